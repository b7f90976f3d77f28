"""Heavy-tailed errors for EM: normal scale mixtures, in which an outlying row gets a small weight.

Each takes the rows' squared Mahalanobis distances and their numbers of observed cells, and follows
Little (1988), "Robust estimation of the mean and covariance matrix from data with missing values".
"""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, expit, gammaln

DF_RANGE = (1.0, 1000.0)
# Without these limits, the two components could swap places or merge.
CONTAMINATION_RANGE = (1e-4, 0.5)
INFLATION_RANGE = (2.0, 1e6)


class Weighted(NamedTuple):
    """Row weights, the log-likelihood without its determinants and 2 pi, and the updated shape parameters."""

    weights: np.ndarray
    loglik: float
    shape: dict[str, float]


def student(distances: np.ndarray, observed: np.ndarray, df: float | None) -> Weighted:
    """Student-t errors. `df=None` takes the degrees of freedom that maximise the likelihood."""
    cases = np.bincount(observed)
    sizes = np.arange(len(cases))
    if df is None:
        df = _best_df(distances, observed, cases)
    constants = gammaln((df + sizes) / 2) - gammaln(df / 2) - sizes / 2 * np.log(df / 2)
    loglik = cases @ constants - (df + observed) @ np.log1p(distances / df) / 2
    return Weighted((df + observed) / (df + distances), loglik, {"df": df})


def _best_df(distances: np.ndarray, observed: np.ndarray, cases: np.ndarray) -> float:
    from scipy.optimize import brentq

    def score(log_df: float) -> float:
        df = np.exp(log_df)
        gammas = cases @ (digamma((df + np.arange(len(cases))) / 2) - digamma(df / 2))
        return gammas + ((distances - observed) / (df + distances) - np.log1p(distances / df)).sum()

    low, high = np.log(DF_RANGE)
    if score(high) >= 0:
        return DF_RANGE[1]
    return DF_RANGE[0] if score(low) <= 0 else float(np.exp(brentq(score, low, high, xtol=1e-11)))


def contaminated(distances: np.ndarray, observed: np.ndarray, contamination: float, inflation: float) -> Weighted:
    """A share `contamination` of the rows has `inflation` times the covariance of the rest."""
    contamination, inflation = np.clip(contamination, *CONTAMINATION_RANGE), np.clip(inflation, *INFLATION_RANGE)
    clean = np.log1p(-contamination) - distances / 2
    wide = np.log(contamination) - observed / 2 * np.log(inflation) - distances / (2 * inflation)
    chance = expit(wide - clean)
    shape = {
        "contamination": float(np.clip(chance.mean(), *CONTAMINATION_RANGE)),
        "inflation": float(np.clip(chance @ distances / (chance @ observed), *INFLATION_RANGE)),
    }
    return Weighted(1 - chance + chance / inflation, np.logaddexp(clean, wide).sum(), shape)
