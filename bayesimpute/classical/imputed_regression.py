"""The variance of a linear regression after maximum-likelihood imputation.

Both variances invert a matrix of information, so they are too small unless it also covers the parameters
from which the gaps were drawn: the residual variance, and the distribution of the incomplete predictors.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from bayesimpute.classical.moments import analysis_columns
from bayesimpute.classical.normal import likelihood_imputation
from bayesimpute.classical.task import Task
from bayesimpute.errors import check_count
from bayesimpute.pooling.fits import Fit
from bayesimpute.pooling.likelihood import score_based, within_between
from bayesimpute.pooling.rubin import pool_estimates
from bayesimpute.table.column import Column

IMPUTATIONS_PER_PARAMETER = 4


def score_based_regression(task: Task, m: int) -> Fit:
    """Impute from the analysis's own columns, because the scores must be those of the imputation model."""
    check_count("m", m, 2)
    terms, values = analysis_columns(task)
    frame = pd.DataFrame(values, columns=[*terms[1:], "the outcome"])
    imputed = likelihood_imputation(Task(frame, None, dict.fromkeys(frame, Column(kind="continuous")), task.seed), m=m)
    tables = np.array([np.column_stack([np.ones(len(frame)), table]) for table in imputed])
    parts = [normal_scores(x, y) for x, y in _regressions(tables, values, range(1, len(terms)))]
    estimates, scores = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
    fit = score_based(pd.RangeIndex(estimates.shape[1]), estimates, scores, len(frame) - len(terms))
    return _leading(fit, terms, len(frame))


def within_between_regression(task: Task, completed: Sequence[pd.DataFrame]) -> Fit:
    """Pool the analysis together with as many of its numeric predictors' models as the imputations can bear."""
    terms, values = analysis_columns(task)
    assert task.design is not None
    tables = np.array([np.column_stack([sample.x, sample.y]) for sample in map(task.design.sample, completed)])
    numeric = [j for j, term in enumerate(task.terms) if term.op in ("column", "log") and len(set(tables[0, :, j])) > 2]
    parts = [_least_squares(x, y) for x, y in _regressions(tables, values, numeric)]
    sizes = np.cumsum([estimates.shape[1] for estimates, _ in parts])
    estimates, blocks = zip(*parts[: max(1, sum(sizes * IMPUTATIONS_PER_PARAMETER <= len(tables)))], strict=True)
    covariances, rows = [block_diag(*own) for own in zip(*blocks, strict=True)], tables.shape[1]
    return _leading(within_between(pool_estimates(np.hstack(estimates), covariances, rows - len(terms))), terms, rows)


def normal_scores(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each table's coefficients and residual variance, and each row's scores at their mean over the tables."""
    slopes, squares, _ = _solve(x, y)
    variances = squares / y.shape[1]
    variance, residuals = variances.mean(), (y - x @ slopes.mean(axis=0))[..., None]
    scores = np.concatenate([residuals * x / variance, (residuals**2 / variance - 1) / (2 * variance)], axis=-1)
    return np.column_stack([slopes, variances]), scores


def _regressions(tables: np.ndarray, values: np.ndarray, places: Sequence[int]) -> Iterator[tuple[np.ndarray, ...]]:
    """The analysis, then each incomplete predictor at `places` given the complete ones and those before it."""
    yield tables[..., :-1], tables[..., -1]
    known = np.r_[True, ~np.isnan(values[:, :-1]).any(axis=0)]
    for j in places:
        if not known[j]:
            yield tables[..., np.flatnonzero(known)], tables[..., j]
            known[j] = True


def _least_squares(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each table's coefficients and residual variance, and their covariance."""
    slopes, squares, inverses = _solve(x, y)
    df = x.shape[1] - x.shape[2]
    covariances = [block_diag(v * inverse, 2 * v**2 / df) for v, inverse in zip(squares / df, inverses, strict=True)]
    return np.column_stack([slopes, squares / df]), covariances


def _solve(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each table: the coefficients, the residual sum of squares, and the inverse of x'x."""
    q, r = np.linalg.qr(x)
    root = np.linalg.inv(r)
    slopes = root @ (q.mT @ y[..., None])
    return slopes[..., 0], ((y - (x @ slopes)[..., 0]) ** 2).sum(axis=1), root @ root.mT


def _leading(fit: Fit, terms: pd.Index, rows: int) -> Fit:
    own = slice(len(terms))
    return Fit(terms, fit.estimates[own], fit.covariance[own, own], np.asarray(fit.df)[own], rows)
