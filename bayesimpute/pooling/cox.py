"""Cox regression of one table, with Efron's method for ties."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.errors import DataError
from bayesimpute.formulas.equation import Equation
from bayesimpute.formulas.expression import columns_read, evaluate
from bayesimpute.formulas.formula import check_events
from bayesimpute.pooling.completed import Frame
from bayesimpute.pooling.design import Design
from bayesimpute.pooling.fits import Fit
from bayesimpute.pooling.solver import MOST_STEPS, independent_triangle
from bayesimpute.table.table import Table


class Hazards(NamedTuple):
    """A fit. For each event in turn: its time, the baseline hazard's step, and the risk set's mean of x − `centre`."""

    beta: np.ndarray
    covariance: np.ndarray
    centre: np.ndarray
    times: np.ndarray
    steps: np.ndarray
    means: np.ndarray
    rows: int


class CoxDesign(Design):
    def __init__(self, analysis: Equation, first: pd.DataFrame, **options: Any) -> None:
        self._analysis = analysis
        super().__init__(replace(analysis, family="normal", event=None), first, **options)
        if self.robust or self.weights is not None:
            raise DataError("A Cox analysis takes no weights, cluster or robust. Pass a function that fits your model.")
        self.slopes = [k for k, term in enumerate(self.terms) if term.name != "Intercept"]
        self.names = self.names[self.slopes]

    @property
    def title(self) -> str:
        return f"Cox regression {self.equation.formula} (event: {self._analysis.event})"

    def _read(self, table: Table, first: pd.DataFrame) -> None:
        super()._read(table, first)
        self._event = self.reader.number(str(self._analysis.event))
        status = columns_read(self._event)
        self.terms = tuple(term for term in self.terms if not columns_read(term.expr) & status)
        self.positions |= status

    def hazards(self, frame: Frame) -> Hazards:
        sample = self.sample(frame)
        events = evaluate(self._event, self.values(frame, columns_read(self._event)))[sample.used]
        happened = check_events(events, self._analysis)
        fitted = fit_cox(sample.x.T[self.slopes], sample.y, happened, list(self.names), self.last_maximum)
        self.last_maximum = fitted.beta
        return fitted

    def fit(self, frame: Frame) -> Fit:
        if not self.slopes:
            raise DataError(f"{self.equation.formula!r} has no hazard ratio. For its curve, use pool_survival.")
        fitted = self.hazards(frame)
        return Fit(self.names, fitted.beta, fitted.covariance, max(len(fitted.times) - len(self.names), 1), fitted.rows)


def fit_cox(
    x: np.ndarray, times: np.ndarray, happened: np.ndarray, names: list[str], start: np.ndarray | None
) -> Hazards:
    """Maximise the partial likelihood of `x`, of shape (terms, rows). A `start` nearby only saves steps."""
    risk_sets = _RiskSets(x, times, happened)
    if start is not None:
        with suppress(DataError):
            return _newton(risk_sets, start, names)
    independent_triangle(np.vstack([np.ones(len(times)), x]).T, ["Intercept", *names])
    return _newton(risk_sets, np.zeros(len(names)), names)


class _RiskSets:
    """Rows are put in order of time, events before censorings, and the terms are centred."""

    def __init__(self, x: np.ndarray, times: np.ndarray, happened: np.ndarray) -> None:
        order, self.centre = np.lexsort((~happened, times)), x.mean(axis=1)
        self.x, times = x.take(order, axis=1) - self.centre[:, None], times[order]
        events = np.flatnonzero(happened[order])
        self.event_times, self.event_sum = times[events], self.x @ happened[order]
        # Each event's risk set starts at `first`, and at `after` once the events tied with it are `gone`.
        self.first = np.searchsorted(times, self.event_times)
        tied = np.bincount(self.first)[self.first]
        self.after, self.gone = self.first + tied, (events - self.first) / tied

    def at(self, beta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The log-likelihood, its gradient and information, and each event's hazard step and mean of x."""
        x, risk = self.x, np.exp(beta @ self.x)
        later = np.zeros(len(risk) + 1)

        def risk_set_sums(values: np.ndarray) -> np.ndarray:
            np.cumsum(values[::-1], out=later[-2::-1])
            return (1 - self.gone) * later[self.first] + self.gone * later[self.after]

        steps = 1 / risk_set_sums(risk)
        means = np.reshape([risk_set_sums(term * risk) * steps for term in x], (len(x), len(steps)))
        entering = np.bincount(self.first, (1 - self.gone) * steps, len(later))
        exposure = risk * np.cumsum(entering + np.bincount(self.after, self.gone * steps, len(later)))[:-1]
        value, information = self.event_sum @ beta + np.log(steps).sum(), (x * exposure) @ x.T - means @ means.T
        return value, self.event_sum - means.sum(axis=1), information, steps, means.T


def _newton(risk_sets: _RiskSets, beta: np.ndarray, names: list[str]) -> Hazards:
    spread, rows = risk_sets.x.std(axis=1), risk_sets.x.shape[1]
    with np.errstate(all="ignore"):
        value, gradient, information, steps, means = risk_sets.at(beta)
        for _ in range(MOST_STEPS):
            unit_free = information / np.outer(spread, spread)
            if not np.isfinite(unit_free).all() or np.abs(beta * spread).max(initial=0) > 30:
                break
            if np.linalg.eigvalsh(unit_free).min(initial=1) < 1e-8:
                break
            step = np.linalg.solve(information, gradient)
            if np.abs(step * spread).max(initial=0) < 1e-8:
                covariance = np.linalg.inv(information)
                return Hazards(beta, covariance, risk_sets.centre, risk_sets.event_times, steps, means, rows)
            while not (trial := risk_sets.at(beta + step))[0] >= value - 1e-9 * abs(value):
                step /= 2
            beta, (value, gradient, information, steps, means) = beta + step, trial
    raise DataError(
        f"The Cox regression has no finite estimate of {names[np.abs(beta * spread).argmax()]}, as when a group has "
        "no events. Remove the term, or merge rare levels."
    )
