"""Tests of several coefficients at once: the D1, D2, D3 and D4 rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesimpute.errors import DataError
from bayesimpute.pooling.display import Displayed
from bayesimpute.pooling.inference import adjusted_df


@dataclass(frozen=True, repr=False)
class JointTest(Displayed):
    """A pooled test. `statistic` is referred to F(`df1`, `df2`), and `riv` is the relative increase in variance."""

    method: str
    statistic: float
    df1: float
    df2: float
    riv: float
    terms: tuple[Any, ...] = ()

    @property
    def p(self) -> float:
        statistic = max(self.statistic, 0)
        if self.df2 > 1e12:
            return float(special.chdtrc(self.df1, self.df1 * statistic))
        return float(special.fdtrc(self.df1, self.df2, statistic))

    def summary(self) -> pd.DataFrame:
        """One row: ``statistic, df1, df2, p, riv``."""
        names = ("statistic", "df1", "df2", "p", "riv")
        return pd.DataFrame({name: getattr(self, name) for name in names}, index=[self.method])

    def _display(self) -> tuple[str, pd.DataFrame, list[str]]:
        title = f"Joint test of {', '.join(map(str, self.terms))}" if self.terms else "Pooled test"
        return title, self.summary(), []


def d1(estimates: np.ndarray, covariances: np.ndarray, df_complete: float) -> JointTest:
    """The Wald test on the pooled estimates, of shape (m, k), with Reiter's small-sample df where it exists."""
    m, k = estimates.shape
    mean, within = estimates.mean(axis=0), covariances.mean(axis=0)
    riv = (1 + 1 / m) * _wald(estimates - mean, within).sum() / (m - 1) / k
    df = _large_sample_df(riv, k * (m - 1), k)
    if np.isfinite(df_complete):
        observed = adjusted_df(df_complete)
        # Where Reiter's series is undefined, combine the two df as Barnard and Rubin do for one coefficient.
        df = _reiter_df(riv, k * (m - 1), observed) or 1 / (1 / df + (1 + riv) / observed)
    return JointTest("D1", _wald(mean, within).item() / (k * (1 + riv)), k, df, riv)


def d2(estimates: np.ndarray, covariances: np.ndarray) -> JointTest:
    """Combine each imputation's own Wald statistic."""
    return pool_chi_squares(_wald(estimates, covariances), estimates.shape[1])


def pool_chi_squares(statistics: Any, df: float) -> JointTest:
    """Combine one chi-square statistic on `df` degrees of freedom from each imputation, by the D2 rule.

    Examples
    --------
    >>> round(pool_chi_squares([7.1, 9.4, 6.2, 8.8], df=2).p, 3)
    0.032
    """
    statistics = np.asarray(statistics, float)
    if statistics.ndim != 1 or len(statistics) < 2 or not (np.isfinite(statistics) & (statistics >= 0)).all():
        raise DataError("Give a chi-square statistic of zero or more for each of at least 2 imputations.")
    if not df > 0:
        raise DataError(f"df must be positive, not {df}.")
    m = len(statistics)
    riv = (1 + 1 / m) * np.sqrt(statistics).var(ddof=1)
    statistic = (statistics.mean() / df - riv * (m + 1) / (m - 1)) / (1 + riv)
    return JointTest("D2", statistic, df, df ** (-3 / m) * (m - 1) * (1 + _reciprocal(riv)) ** 2, riv)


def likelihood_ratio(method: str, own: np.ndarray, common: float, k: int) -> JointTest:
    """D3 or D4, from each table's `own` likelihood-ratio statistic and their mean at `common` parameters.

    D3 (Meng and Rubin) takes the parameters' mean, and D4 (Chan and Meng) those of the stacked tables.
    """
    m = len(own)
    riv = max(0, (m + 1) * (own.mean() - common) / (k * (m - 1)))
    df = _large_sample_df(riv, k * (m - 1), k) if method == "D3" else k * (m - 1) * (1 + _reciprocal(riv)) ** 2
    return JointTest(method, common / (k * (1 + riv)), k, df, riv)


def _wald(estimates: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        sd = np.sqrt(covariances.diagonal(axis1=-2, axis2=-1))
        correlations, z = covariances / sd[..., None] / sd[..., None, :], estimates / sd
    if not np.isfinite(correlations).all() or np.linalg.eigvalsh(correlations).min() < 1e-12:
        raise DataError(
            "The tested terms have a singular covariance: one follows from the others, or there are too few "
            "clusters. Test fewer terms."
        )
    return (z * np.linalg.solve(correlations, z[..., None])[..., 0]).sum(axis=-1)


def _large_sample_df(riv: float, t: int, k: int) -> float:
    if t > 4:
        return 4 + (t - 4) * (1 + (1 - 2 / t) * _reciprocal(riv)) ** 2
    return t * (1 + 1 / k) * (1 + _reciprocal(riv)) ** 2 / 2


def _reiter_df(riv: float, t: int, observed: float) -> float | None:
    if t <= 4:
        return None
    a = riv * t / (t - 2)
    g, e = observed - 2 * (1 + a), observed - 4 * (1 + a)
    if e <= 0:
        return None
    series = g / ((1 + a) ** 2 * e) + 8 * g / ((1 + a) * e**2) + 4 / ((1 + a) * e) + 4 / (g * e) + 16 * g / e**3
    return 4 + 1 / (1 / e + a**2 / (t - 4) * (series + 8 / e**2))


def _reciprocal(riv: float) -> float:
    return 1 / riv if riv > 1e-100 else np.inf
