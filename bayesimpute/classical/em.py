"""The maximum-likelihood mean and covariance of a table with gaps."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd

from bayesimpute.classical.em_fit import Errors, maximum_likelihood
from bayesimpute.errors import DataError, warn
from bayesimpute.table.events import Event
from bayesimpute.table.numeric import numeric_view
from bayesimpute.table.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class EMResult:
    """What `em` estimated.

    Attributes
    ----------
    mean, covariance
        The maximum-likelihood estimates (divisor n). The covariance of two columns that are never observed
        together is NaN, as is all of it for Student-t errors with at most 2 degrees of freedom.
    scale
        The scale matrix of Student-t errors, or the covariance of the uncontaminated rows.
    loglik
        The log-likelihood of the observed cells, constants included.
    shape
        ``df`` for Student-t errors; ``contamination`` and ``inflation`` for contaminated ones.
    weights
        Each row's weight in the estimates. Outliers get small ones, and empty rows NaN.
    events
        The columns that were left out, and why.
    """

    mean: pd.Series
    covariance: pd.DataFrame
    scale: pd.DataFrame
    loglik: float
    errors: Errors
    shape: dict[str, float]
    weights: pd.Series
    steps: int
    converged: bool
    events: list[Event]

    @property
    def correlation(self) -> pd.DataFrame:
        sd = np.sqrt(np.diag(self.scale))
        return self.scale / np.outer(sd, sd)

    def __repr__(self) -> str:
        shape = "".join(f", {name} {value:.3g}" for name, value in self.shape.items())
        verdict = "converged" if self.converged else "NOT converged"
        moments = pd.DataFrame({"mean": self.mean, "sd": np.sqrt(np.diag(self.covariance))})
        heading = f"EM with {self.errors} errors{shape}: log-likelihood {self.loglik:.3f}, {verdict}"
        return "\n".join([heading, repr(moments), *map(str, self.events)])


def em(data: pd.DataFrame, errors: Errors = "normal", *, df: float | None = None) -> EMResult:
    """Estimate the mean and covariance by maximum likelihood, assuming that gaps are missing at random.

    Parameters
    ----------
    data
        Unordered labels enter as indicators, ordered ones as 0, 1, 2, ..., and dates as seconds.
        Identifiers and constant or empty columns are left out, and listed in `.events`.
    errors
        ``"normal"``; or, to give outlying rows less weight, ``"student"`` or ``"contaminated"`` (a mixture
        of two normals with one mean, whose share and variance ratio are estimated).
    df
        Fixes the degrees of freedom of Student-t errors, which are otherwise estimated.

    Examples
    --------
    >>> em(datasets.card_krueger()[["wage_st", "emptot"]]).mean
    """
    if errors not in get_args(Errors):
        raise DataError(f"Unknown errors {errors!r}. Choose from {', '.join(get_args(Errors))}.")
    if df is not None and (errors != "student" or not 0 < df < np.inf):
        raise DataError(f"df={df!r} must be a positive number, and needs errors='student'.")
    table = Table(data)
    view = numeric_view(table)
    if not view.names:
        raise DataError(f"No column can be estimated. {'; '.join(map(str, view.events))}. Pass columns that vary.")
    fit = maximum_likelihood(view.values, view.names, errors, df)
    fit.warn_unless_converged()
    names = pd.Index(view.names)
    observed = (~np.isnan(view.values)).astype(np.float32)
    scale = pd.DataFrame(np.where(observed.T @ observed > 0, fit.scale, np.nan), names, names)
    return EMResult(
        mean=pd.Series(fit.mean, names, name="mean"),
        covariance=scale * _variance_ratio(fit.shape),
        scale=scale,
        loglik=fit.loglik,
        errors=errors,
        shape=fit.shape,
        weights=pd.Series(fit.weights, table.frame.index, name="weight"),
        steps=fit.steps,
        converged=fit.converged,
        events=view.events,
    )


def _variance_ratio(shape: dict[str, float]) -> float:
    if "df" not in shape:
        return 1 + shape["contamination"] * (shape["inflation"] - 1) if shape else 1.0
    if shape["df"] <= 2:
        warn(f"Student-t errors with {shape['df']:.2g} degrees of freedom have no covariance. Use .scale instead.")
        return np.nan
    return shape["df"] / (shape["df"] - 2)
