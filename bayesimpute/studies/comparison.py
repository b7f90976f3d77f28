"""One analysis of one table, under each way of handling its gaps."""

import time
import warnings
from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.classical.task import Task
from bayesimpute.errors import ConvergenceWarning, DataError, ImputationWarning, warn
from bayesimpute.plots.forest import forest
from bayesimpute.pooling.display import Displayed
from bayesimpute.studies.estimators import COLUMNS
from bayesimpute.studies.methods import Method, Methods, labelled
from bayesimpute.table.column import Column

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Outcome(NamedTuple):
    """One method's run on one table. `table` is None if it raised `error`. `unconverged` are some of its warnings."""

    table: pd.DataFrame | None
    seconds: float
    notes: list[str]
    warnings: list[str]
    error: Exception | None = None
    unconverged: Container[str] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """What `compare` found.

    Attributes
    ----------
    notes
        For each method, its caveats and warnings.
    failures
        For each method that gave no result, the error. Its rows in the summary are NaN.
    """

    _table: pd.DataFrame
    notes: dict[str, list[str]]
    failures: dict[str, Exception]

    def summary(self) -> pd.DataFrame:
        """A row for each method and term: ``estimate, se, lower, upper, rows, seconds``.

        Intervals are 95%. `rows` counts the rows used, and `seconds` the processor's time.
        """
        return self._table.copy()

    def plot(self, terms: str | list[str] | None = None) -> "Figure":
        """A forest plot with a panel for each of `terms`. The default is all but the intercept."""
        known = list(self._table.index.unique("term"))
        chosen = [terms] if isinstance(terms, str) else terms or [t for t in known if t != "Intercept"] or known
        if unknown := [term for term in chosen if term not in known]:
            raise DataError(f"The analysis has no term {unknown[0]!r}. Choose from {known}.")
        return forest(self._table[self._table.index.isin(chosen, "term")])

    def _display(self) -> tuple[str, pd.DataFrame, list[str]]:
        by_term = self._table.swaplevel().loc[self._table.index.unique("term")]
        notes = [f"{label}: {note}" for label, notes in self.notes.items() for note in notes]
        return "Estimates and 95% intervals, by method", by_term, notes


def compare(
    data: pd.DataFrame,
    analysis: Any,
    methods: Methods = None,
    *,
    columns: Mapping[Hashable, Column] | None = None,
    seed: int | None = None,
) -> Comparison:
    """Run one analysis under several ways of handling the gaps, each with its own variance.

    Parameters
    ----------
    analysis
        A formula, an `Equation`, or a function from a DataFrame to a fitted model. Formulas are passed
        on to the imputers, which add their terms to the imputation model.
    methods
        Names from `methods()`, `Method` objects or imputing functions, in a list or in a dict by label.
        The default is listwise, mean, pmm, ml, rubin and posterior.

    Examples
    --------
    >>> compare(datasets.card_krueger(), "emptot ~ nj * treatment", seed=1).summary()
    """
    outcomes = run_methods(Task(data, analysis, columns, seed), labelled(methods))
    failures = {label: outcome.error for label, outcome in outcomes.items() if outcome.error}
    if len(failures) == len(outcomes):
        raise next(iter(failures.values()))
    terms = next(outcome.table.index for outcome in outcomes.values() if outcome.table is not None)
    tables, notes = {}, {}
    for label, outcome in outcomes.items():
        table = pd.DataFrame(np.nan, terms, COLUMNS) if outcome.table is None else outcome.table
        tables[label] = table.assign(seconds=outcome.seconds)
        alerts = outcome.warnings + ([f"Failed. {describe(outcome.error)}"] if outcome.error else [])
        notes[label] = outcome.notes + alerts
        for alert in alerts:
            warn(f"{label}: {alert}", ConvergenceWarning if alert in outcome.unconverged else ImputationWarning)
    return Comparison(pd.concat(tables, names=["method", "term"]), notes, failures)


def run_methods(task: Task, methods: Mapping[str, Method]) -> dict[str, Outcome]:
    """Run each method from the same seed. Methods with the same imputer share its work, and each count its time."""
    if task.analysis is None:
        raise DataError("The analysis must be a formula such as 'y ~ x + z', an Equation or a function.")
    task = replace(task, seed=int(np.random.default_rng().integers(2**31))) if task.seed is None else task
    imputed: dict[Any, tuple[Any, float, list[Any]]] = {}
    outcomes = {}
    for label, method in methods.items():
        own, start = task.again(), time.process_time()
        notes: list[str] = []
        table, failure = None, None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ImputationWarning)
            try:
                completed = None
                if method.imputes:
                    key = method.imputer_key
                    if key not in imputed:
                        imputed[key] = method.impute(own), time.process_time() - start, list(caught)
                    completed, seconds, caught[:] = imputed[key]
                    start = time.process_time() - seconds
                table, notes = method.estimate(own, completed)
            except Exception as error:
                failure = error
        heard = list(dict.fromkeys(str(warning.message) for warning in caught))
        unconverged = {str(warning.message) for warning in caught if warning.category is ConvergenceWarning}
        outcomes[label] = Outcome(table, time.process_time() - start, notes, heard, failure, unconverged)
    return outcomes


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, DataError) else f"{type(error).__name__}: {error}"
