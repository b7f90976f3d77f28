"""One table's results in a common form, whatever package computed them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.errors import DataError
from bayesimpute.pooling.inference import t_table


@dataclass(frozen=True, eq=False)
class Fit:
    """An analysis of one table.

    `covariance` is a matrix, or a vector where only variances are known. `df` is the residual
    degrees of freedom, `rows` the number of rows used, and `r_squared` the plain and the adjusted R².
    """

    terms: pd.Index
    estimates: np.ndarray
    covariance: np.ndarray
    df: float | np.ndarray = np.inf
    rows: int | None = None
    r_squared: tuple[float, float] | None = None

    @property
    def variances(self) -> np.ndarray:
        return self.covariance.diagonal() if self.covariance.ndim == 2 else self.covariance

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each term: ``estimate, se, df, p, lower, upper``."""
        return t_table(self.terms, self.estimates, np.sqrt(self.variances), np.asarray(self.df, float), level)


def labelled_fit(estimates: Any, covariance: Any, df: float = np.inf) -> Fit:
    """A fit from numbers, arrays or pandas objects. A labelled covariance is put in the estimates' order."""
    estimates, covariance = (pd.Series(x) if isinstance(x, Mapping) else x for x in (estimates, covariance))
    labels = [x.index for x in (estimates, covariance) if isinstance(x, pd.Series | pd.DataFrame)]
    if len(labels) == 2 and not all(axis.equals(labels[0]) for axis in covariance.axes):
        for axis in covariance.axes:
            _check_same_terms(labels[0], axis, "The estimates and their covariance")
        covariance = covariance.loc[labels[0]] if covariance.ndim == 1 else covariance.loc[labels[0], labels[0]]
    try:
        values, spread = np.array(estimates, float, ndmin=1), np.array(covariance, float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise DataError(f"Estimates and variances must be numbers: {error}.") from error
    size = len(values)
    if values.ndim > 1 or not size or spread.shape not in ((size,), (size, size)):
        raise DataError(
            f"Estimates of shape {values.shape} do not go with a covariance of shape {spread.shape}. For each "
            "imputation give p estimates, and p variances or a p by p matrix."
        )
    terms = labels[0] if labels else pd.RangeIndex(size) if np.ndim(estimates) else pd.Index(["estimate"])
    return Fit(terms, values, spread.reshape(1, 1) if size == 1 else spread, df)


def align(fits: Iterable[Fit]) -> Iterator[Fit]:
    """Check each fit, and put its terms in the order of the first."""
    terms = None
    for number, fit in enumerate(fits, start=1):
        terms = fit.terms if terms is None else terms
        if not fit.terms.equals(terms):
            _check_same_terms(terms, fit.terms, f"Imputations 1 and {number}")
            order = fit.terms.get_indexer(terms)
            covariance = fit.covariance[np.ix_(*[order] * fit.covariance.ndim)]
            fit = replace(fit, terms=terms, estimates=fit.estimates[order], covariance=covariance)
        if not (sound := np.isfinite(fit.estimates + fit.variances) & (fit.variances >= 0)).all():
            raise DataError(
                f"In imputation {number}, {list(terms[~sound])} has an estimate or variance that is missing or "
                "infinite, or a negative variance. Check that the analysis can be fitted to that table."
            )
        yield fit


def _check_same_terms(first: pd.Index, second: pd.Index, subject: str) -> None:
    if differing := [*first.difference(second, sort=False), *second.difference(first, sort=False)]:
        raise DataError(
            f"{subject} have different terms: {differing} are not in both. If a level occurs in only some tables, "
            "merge it with another."
        )
    if first.has_duplicates or second.has_duplicates:
        raise DataError(f"{subject} cannot be aligned, because a term's name is used twice. Rename one.")
