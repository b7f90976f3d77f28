"""Pairwise deletion: each mean and covariance from the rows that have it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.classical.moments import analysis_columns, regress
from bayesimpute.classical.task import Task
from bayesimpute.errors import DataError
from bayesimpute.pooling.fits import Fit
from bayesimpute.table.numeric import numeric_view
from bayesimpute.table.table import Table


class Pairwise(NamedTuple):
    """Means with their standard errors, covariances, and the rows behind each covariance."""

    mean: pd.Series
    se: pd.Series
    covariance: pd.DataFrame
    rows: pd.DataFrame


def pairwise(data: pd.DataFrame) -> Pairwise:
    """Estimate each mean and covariance from the rows in which it is observed.

    The estimates are unbiased only if gaps are completely at random, and the covariance matrix need not be
    positive definite. Columns are coded as in `em`. For a regression, use ``compare(..., methods="pairwise")``.
    """
    view = numeric_view(Table(data))
    names, observed = pd.Index(view.names), 1.0 * ~np.isnan(view.values)
    frame = pd.DataFrame(view.values, columns=names, copy=False)
    rows, covariance = pd.DataFrame(observed.T @ observed, names, names).astype(int), frame.cov()
    return Pairwise(frame.mean(), pd.Series(np.sqrt(np.diag(covariance) / np.diag(rows)), names), covariance, rows)


def pairwise_regression(task: Task) -> Fit:
    """Least squares from pairwise moments, with a sandwich variance from each row's influence on them."""
    terms, values = analysis_columns(task)
    frame, observed = pd.DataFrame(values), 1.0 * ~np.isnan(values)
    mean, covariance, counts = frame.mean().to_numpy(), frame.cov().to_numpy(), observed.T @ observed
    sd = np.sqrt(covariance.diagonal())
    if not (
        np.isfinite(covariance).all() and sd.all() and np.linalg.eigvalsh(covariance / np.outer(sd, sd))[0] > 1e-10
    ):
        raise DataError("The pairwise covariances are incomplete or contradict each other. Use 'ml' or an imputer.")
    fitted = regress(mean, covariance, len(terms) - 1)
    centred = np.nan_to_num(values - mean)
    influence = centred / counts.diagonal() @ fitted.by_mean.T
    products = covariance * (counts - 1) / counts
    for term, weights in enumerate(fitted.by_covariance / (counts - 1)):
        influence[:, term] += (centred @ weights * centred - observed @ (weights * products) * observed).sum(axis=1)
    fewest, df = counts.min(), max(counts.min() - len(terms), 1)
    return Fit(terms, fitted.estimates, influence.T @ influence * fewest / df, df, int(observed.any(axis=1).sum()))
