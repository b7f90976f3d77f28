"""Cox regression of one table, with Efron's method for ties."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.errors import DataError
from bayesimpute.joint.equation import Equation
from bayesimpute.joint.expression import columns_read, evaluate
from bayesimpute.joint.formula import check_events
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

    def hazards(self, frame: pd.DataFrame) -> Hazards:
        sample = self.sample(frame)
        events = evaluate(self._event, self.values(frame, columns_read(self._event)))[sample.used]
        return fit_cox(sample.x[:, self.slopes], sample.y, check_events(events, self._analysis), list(self.names))

    def fit(self, frame: pd.DataFrame) -> Fit:
        if not self.slopes:
            raise DataError(f"{self.equation.formula!r} has no hazard ratio. For its curve, use pool_survival.")
        fitted = self.hazards(frame)
        return Fit(self.names, fitted.beta, fitted.covariance, max(len(fitted.times) - len(self.names), 1), fitted.rows)


def fit_cox(x: np.ndarray, times: np.ndarray, happened: np.ndarray, names: list[str]) -> Hazards:
    """Maximise the partial likelihood by Newton's method."""
    order, centre = np.lexsort((~happened, times)), x.mean(axis=0)
    independent_triangle(np.column_stack([np.ones(len(x)), x]), ["Intercept", *names])
    risk_sets, spread = _RiskSets(x[order] - centre, times[order], happened[order]), x.std(axis=0)
    beta = np.zeros(len(names))
    with np.errstate(all="ignore"):
        for _ in range(MOST_STEPS):
            value, gradient, information, steps, means = risk_sets.at(beta)
            if not np.isfinite(information).all() or np.abs(beta * spread).max(initial=0) > 30:
                break
            if np.linalg.eigvalsh(information / np.outer(spread, spread)).min(initial=1) < 1e-8:
                break
            step = np.linalg.solve(information, gradient)
            if np.abs(step * spread).max(initial=0) < 1e-8:
                return Hazards(beta, np.linalg.inv(information), centre, risk_sets.event_times, steps, means, len(x))
            while not risk_sets.at(beta + step)[0] >= value - 1e-9 * abs(value):
                step /= 2
            beta = beta + step
    raise DataError(
        f"The Cox regression has no finite estimate of {names[np.abs(beta * spread).argmax()]}, as when a group has "
        "no events. Remove the term, or merge rare levels."
    )


class _RiskSets:
    """Rows are in order of time, events before censorings."""

    def __init__(self, x: np.ndarray, times: np.ndarray, happened: np.ndarray) -> None:
        self.x, self.events, self.event_times = x, np.flatnonzero(happened), times[happened]
        self.first = np.searchsorted(times, self.event_times)
        tied = np.searchsorted(self.event_times, self.event_times, "right") - np.searchsorted(
            self.event_times, self.event_times
        )
        self.after = self.first + tied
        self.gone = (self.events - self.first) / tied

    def at(self, beta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The log-likelihood, its gradient and information, and each event's hazard step and mean of x."""
        x, gone, risk = self.x, self.gone[:, None], np.exp(self.x @ beta)
        later = np.cumsum(np.column_stack([risk, x * risk[:, None]])[::-1], axis=0)[::-1]
        later = np.vstack([later, np.zeros(later.shape[1])])
        sums = (1 - gone) * later[self.first] + gone * later[self.after]
        steps, means = 1 / sums[:, 0], sums[:, 1:] / sums[:, :1]
        ends, shares = np.r_[self.first, self.after], np.r_[(1 - self.gone) * steps, self.gone * steps]
        exposure = risk * np.cumsum(np.bincount(ends, shares, len(x) + 1))[:-1]
        value = (x[self.events] @ beta + np.log(steps)).sum()
        return value, (x[self.events] - means).sum(axis=0), (x.T * exposure) @ x - means.T @ means, steps, means
