"""From a table, or from its imputations, to estimates with the variance that suits the method."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.classical import direct, normal
from bayesimpute.classical.imputed_regression import score_based_regression, within_between_regression
from bayesimpute.classical.moments import has_moment_form
from bayesimpute.classical.pairwise import pairwise_regression
from bayesimpute.classical.task import SINGLE_IMPUTATION, Task
from bayesimpute.errors import DataError, check_count, warn
from bayesimpute.formulas.expression import columns_read
from bayesimpute.pooling import likelihood
from bayesimpute.pooling.analysis import fit_analysis, pool_analysis
from bayesimpute.pooling.bootstrap import pool_bootstrap
from bayesimpute.pooling.cox import CoxDesign
from bayesimpute.pooling.fits import Fit, align
from bayesimpute.pooling.mixed import MixedDesign
from bayesimpute.pooling.rubin import Pooled

COLUMNS = ["estimate", "se", "lower", "upper", "rows"]
RESAMPLES = 200
Tables = Sequence[pd.DataFrame]


class Estimate(NamedTuple):
    """`table` has `COLUMNS` and a row for each term."""

    table: pd.DataFrame
    notes: list[str]


def fit_table(task: Task, frame: pd.DataFrame, table: Any = None) -> Fit:
    """The analysis of one table. Its terms are coded from `table`, by default the task's."""
    options = {} if callable(task.analysis) else {"table": table or task.table}
    return fit_analysis(frame, task.analysis, **options)


def listwise(task: Task) -> Estimate:
    frame = task.table.frame
    if not callable(task.analysis):
        return _estimate(fit_table(task, frame), len(frame))
    complete = frame[~task.table.missing[[variable.position for variable in task.targets]].any(axis=0)]
    note = "A function does not say which columns it uses, so rows with a gap in any column were dropped."
    return _estimate(fit_table(task, complete), len(complete), note)


def pairwise(task: Task) -> Estimate:
    return _estimate(pairwise_regression(task), task.table.rows)


def analyse_tables(task: Task, completed: Tables) -> Estimate:
    """Rubin's rules, or for a single table its ordinary fit."""
    if len(completed) == 1:
        fit = fit_table(task, completed[0], getattr(completed, "table", None))
        return _estimate(fit, task.table.rows, SINGLE_IMPUTATION)
    pooled = pool_analysis(completed, task.analysis)
    return _estimate(pooled, task.table.rows, *_caveats(task, completed))


def maximum_likelihood(task: Task) -> Estimate:
    if has_moment_form(task):
        return _estimate(direct.direct_likelihood(task), task.table.rows, *_caveats(task))
    table, _ = bootstrap(task, partial(normal.likelihood_imputation, m=2), RESAMPLES)
    note = "Computed as 'bootstrap_ml', because EM's moments do not give this analysis."
    return Estimate(table, [note, *_caveats(task)])


def within_between(task: Task, completed: Tables) -> Estimate:
    if has_moment_form(task):
        return _estimate(within_between_regression(task, completed), task.table.rows, *_caveats(task))
    pooled = pool_analysis(completed, task.analysis)
    note = "This variance takes the imputation model's other parameters as known. 'bootstrap_ml' does not."
    return _estimate(likelihood.within_between(pooled), _rows(pooled, task.table.rows), note, *_caveats(task))


def score_based(task: Task, *, m: int = 40) -> Estimate:
    return _estimate(score_based_regression(task, m), task.table.rows, *_caveats(task))


def bootstrap(task: Task, impute: Callable[[Task], Tables], resamples: int) -> Estimate:
    """Resample the rows, and impute each resample twice."""
    check_count("resamples", resamples, 2)
    if isinstance(task.design, MixedDesign):
        raise DataError("This method resamples rows, and those of a cluster are not independent. Use 'rubin'.")
    table = task.table
    # Repeated rows would hide an identifier, and lost levels would change a kind.
    columns = {
        v.name: replace(v.rule, kind=v.kind) if v.categorical or v.kind == "identifier" else v.rule
        for v in table.variables
    }
    analyse = task.design.fit if task.design else lambda frame: fit_table(task, frame)
    fits: list[Fit] = []
    failed = 0
    while len(fits) < 2 * resamples:
        sample = table.frame.iloc[task.rng.integers(table.rows, size=table.rows)]
        try:
            completed = impute(Task(sample, task.analysis, columns, int(task.rng.integers(2**31)), task.cores))
            pair = [analyse(completed[0]), analyse(completed[-1])]
            fits += list(align(fits[:1] + pair))[-2:]
        except DataError:
            if (failed := failed + 1) > max(5, len(fits) / 2):
                raise
    if failed:
        warn(f"{failed} resamples could not be analysed, as when a rare level is lost, and were replaced.")
    estimates = np.reshape([fit.estimates for fit in fits], (resamples, 2, -1))
    return _estimate(pool_bootstrap(fits[0].terms, estimates), table.rows)


def bayesian_imputation(task: Task, *, model: Any = None, m: int = 40) -> Tables:
    from bayesimpute.imputing import impute  # loads the sampler, which the other methods do not need

    analysis = None if callable(task.analysis) else task.analysis
    return impute(
        task.data, model, analysis=analysis, columns=task.columns, m=m, seed=task.seed, cores=task.cores, progress=False
    )


def posterior(task: Task, imputations: Any) -> Estimate:
    table = imputations.posterior_summary(task.analysis).rename(columns={"mean": "estimate", "sd": "se"})
    rows = task.design.fit(imputations[0]).rows if task.design else task.table.rows
    return Estimate(table.assign(rows=rows)[COLUMNS], [])


def _estimate(result: Fit | Pooled, rows: int, *notes: str) -> Estimate:
    return Estimate(result.summary().assign(rows=_rows(result, rows))[COLUMNS], list(notes))


def _rows(result: Fit | Pooled, default: int) -> int:
    return default if result.rows is None else int(np.min(result.rows))


def _caveats(task: Task, completed: Tables | None = None) -> list[str]:
    """Only the Bayesian models draw a predictor from the analysis's own likelihood."""
    if hasattr(completed, "posterior_summary"):
        return []
    if isinstance(task.design, MixedDesign):
        return ["The imputer has no random effects, so the variances and standard errors may be biased."]
    if isinstance(task.design, CoxDesign):
        return ["The imputer takes time and event for plain columns, so the hazard ratios may be biased."]
    incomplete = {variable.position: variable for variable in task.targets}
    for term in task.terms:
        read, logged = columns_read(term), term.op == "log" and term.args[0].op == "column"
        for position in read & incomplete.keys():
            if len(read) > 1 or not (term.op == "column" or logged or incomplete[position].categorical):
                return ["A product or transform of an incomplete column is only approximated, and may be biased."]
    return []
