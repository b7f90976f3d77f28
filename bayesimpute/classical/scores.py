"""Maximum-likelihood imputation of a linear regression, with the score-based variance."""

import numpy as np
import pandas as pd

from bayesimpute.classical.moments import analysis_columns
from bayesimpute.classical.normal import likelihood_imputation
from bayesimpute.classical.task import Task
from bayesimpute.errors import check_count
from bayesimpute.pooling.fits import Fit
from bayesimpute.pooling.likelihood import score_based
from bayesimpute.table.column import Column


def score_based_regression(task: Task, m: int) -> Fit:
    """Impute from the analysis's own columns, because the scores must be those of the imputation model.

    That model is the analysis, times a normal regression of each incomplete predictor on those before it.
    """
    check_count("m", m, 2)
    terms, values = analysis_columns(task)
    frame = pd.DataFrame(values, columns=[*terms[1:], "the outcome"])
    imputed = likelihood_imputation(Task(frame, None, dict.fromkeys(frame, Column(kind="continuous")), task.seed), m=m)
    tables = np.array([np.column_stack([np.ones(len(frame)), table]) for table in imputed])
    incomplete = np.r_[False, np.isnan(values[:, :-1]).any(axis=0)]
    parts = [normal_scores(tables[..., :-1], tables[..., -1])]
    known = ~incomplete
    for j in np.flatnonzero(incomplete):
        parts.append(normal_scores(tables[..., np.flatnonzero(known)], tables[..., j]))
        known[j] = True
    estimates, scores = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
    fit, own = score_based(pd.RangeIndex(estimates.shape[1]), estimates, scores, len(frame) - len(terms)), len(terms)
    return Fit(terms, fit.estimates[:own], fit.covariance[:own, :own], np.asarray(fit.df)[:own])


def normal_scores(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each table's coefficients and residual variance, and each row's scores at their mean over the tables."""
    slopes = (np.linalg.pinv(x) @ y[..., None])[..., 0]
    variances = ((y - (x @ slopes[..., None])[..., 0]) ** 2).mean(axis=1)
    variance, residuals = variances.mean(), (y - x @ slopes.mean(axis=0))[..., None]
    scores = np.concatenate([residuals * x / variance, (residuals**2 / variance - 1) / (2 * variance)], axis=-1)
    return np.column_stack([slopes, variances]), scores
