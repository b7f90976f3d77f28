"""Variances for maximum-likelihood multiple imputation (von Hippel and Bartlett 2021).

Such imputations all share one parameter estimate, so they vary too little for Rubin's rules.
"""

import numpy as np
import pandas as pd
from scipy import linalg, special

from bayesimpute.errors import DataError
from bayesimpute.pooling.fits import Fit
from bayesimpute.pooling.rubin import Pooled

FEWEST_IMPUTATIONS = 4
SMALLEST_DF = 3


def within_between(pooled: Pooled) -> Fit:
    """Inflate the within variance W by the shrunken eigenvalues of W⁻¹B, and add B / m."""
    m, within, between = pooled.m, pooled.within.to_numpy(), pooled.between.to_numpy()
    if m < FEWEST_IMPUTATIONS:
        raise DataError(f"The within/between variance needs at least {FEWEST_IMPUTATIONS} imputations, not {m}.")
    if pooled.covariances is None:
        raise DataError("The within/between variance needs a covariance matrix. Return a fitted model that has one.")
    shares, axes = _missing_shares(between, within, m - 1)
    variance = within @ (axes / (1 - shares)) @ axes.T @ within
    total, share = variance + between / m, shares.mean()
    with np.errstate(divide="ignore"):
        inverse_df = 1 / _satterthwaite(variance, between, m, (m - 1) * (1 / share - 1) ** 2 - 4)
        df = 1 / (inverse_df + 1 / _observed_df(share, pooled.df_complete))
    return Fit(pooled.terms, pooled.estimate.to_numpy(), total, np.maximum(df, SMALLEST_DF))


def score_based(terms: pd.Index, estimates: np.ndarray, scores: np.ndarray, df_complete: float) -> Fit:
    """Take the information from scores of shape (imputation, row, parameter), evaluated at the mean estimate."""
    m, rows, size = scores.shape
    flat, centred = scores.reshape(-1, size), (scores - scores.mean(axis=0)).reshape(-1, size)
    complete, between = flat.T @ flat / m, np.atleast_2d(np.cov(estimates, rowvar=False))
    shares, axes = _missing_shares(centred.T @ centred / (m - 1), complete, (m - 1) * rows)
    variance = (axes / (1 - shares)) @ axes.T
    own_shares = (complete @ (axes * shares) @ axes.T).diagonal()
    df = _satterthwaite(variance, between, m, _observed_df(own_shares, df_complete))
    return Fit(terms, estimates.mean(axis=0), variance + between / m, np.maximum(df, SMALLEST_DF))


def shrink(gamma: float, df: float) -> float:
    """The posterior mean of a fraction of missing information that is estimated as `gamma`. It is below 1."""
    a, z = df / 2, df * gamma / 2
    if (tail := special.gammaincc(a, z)) > 1e-100:
        return gamma * df / (df - 2) * special.gammaincc(a - 1, z) / tail
    # The tails underflow. Their ratio is the mean of 1 / (1 + t) under a nearly exponential density of t.
    nodes, weights = special.roots_laguerre(32)
    t = nodes / (z - a + 1)
    weights = weights * np.exp((a - 1) * (np.log1p(t) - t))
    return weights @ (1 / (1 + t)) / weights.sum()


def _missing_shares(missing: np.ndarray, complete: np.ndarray, df: float) -> tuple[np.ndarray, np.ndarray]:
    try:
        raw, axes = linalg.eigh(missing, complete)
    except linalg.LinAlgError as error:
        raise DataError("Some estimates are exact functions of the others. Remove them from the analysis.") from error
    return np.array([shrink(gamma, df) for gamma in raw.clip(0)]), axes


def _observed_df(share: np.ndarray, df_complete: float | np.ndarray) -> np.ndarray:
    return (1 - share) * df_complete * (1 + 2 / (df_complete + 1))


def _satterthwaite(variance: np.ndarray, between: np.ndarray, m: int, df: np.ndarray) -> np.ndarray:
    main, simulation = variance.diagonal(), between.diagonal() / m
    with np.errstate(divide="ignore"):
        return (main + simulation) ** 2 / (main**2 / df + simulation**2 / (m - 1))
