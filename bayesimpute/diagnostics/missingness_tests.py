"""Tests of whether gaps are related to the observed values."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, stdtr

from bayesimpute.errors import DataError
from bayesimpute.table.numeric import NumericView
from bayesimpute.table.table import Table

MOST_COLLINEAR_TERMS = 10


class LittleTest(NamedTuple):
    """Little's chi-square test of MCAR. `left_out` names the columns that could not take part."""

    statistic: float
    df: int
    p: float
    left_out: list[Hashable]

    def __str__(self) -> str:
        p = "p < 0.001" if self.p < 0.001 else f"p = {self.p:.3f}"
        without = f" (without {', '.join(map(str, self.left_out))})" if self.left_out else ""
        return f"chi-square {self.statistic:.1f} on {self.df} df, {p}{without}"


def little_test(view: NumericView) -> LittleTest:
    """Sum, over patterns, the squared distance of the pattern's mean from the maximum-likelihood mean."""
    from bayesimpute.classical.em_fit import Cases, SingularCovariance, maximum_likelihood

    values, names, left_out = view.values, list(view.names), [event.column for event in view.events]
    for _ in range(MOST_COLLINEAR_TERMS + 1):
        if not np.isnan(values).any():
            raise DataError("None of the columns that can be tested has gaps.")
        try:
            fit = maximum_likelihood(values, names)
            break
        except SingularCovariance as error:
            left_out.append(names.pop(error.position))
            values = np.delete(values, error.position, axis=1)
    else:
        raise DataError("The columns are collinear, or too many for the rows. Test fewer of them.")
    if not fit.converged:
        raise DataError("EM did not converge. Drop the columns with fewest values.")

    sd = np.sqrt(fit.scale.diagonal())
    cases = Cases((values - fit.mean) / sd, np.isnan(values))
    df = int(np.count_nonzero(~cases.missing)) - len(names)
    if df <= 0:
        raise DataError("No column is observed in two patterns, so there is nothing to compare.")
    precision = np.linalg.inv(fit.scale / np.outer(sd, sd))
    # With gaps at their conditional means, a full-length distance equals that of the observed part.
    sums = np.add.reduceat(cases.expect(np.zeros(len(sd)), precision)[0], cases.starts[:-1])
    statistic = float(np.vdot(sums @ precision, sums / cases.counts[:, None]))
    return LittleTest(statistic, df, float(chdtrc(df, statistic)), left_out)


def t_tests(table: Table, view: NumericView) -> pd.DataFrame:
    """Welch's test of each term's mean, between the rows where a column is observed and where it is missing."""
    positions = partly_observed(table)
    seen = ~np.isnan(view.values)
    centre = np.nanmean(view.values, axis=0)
    centred = np.where(seen, view.values - centre, 0)
    gaps = table.missing[positions].astype(float)
    # Each has the shape (observed or missing, incomplete column, term).
    n, sums, squares = (np.array([(1 - gaps) @ x, gaps @ x]) for x in (seen.astype(float), centred, centred**2))
    with np.errstate(divide="ignore", invalid="ignore"):
        means = sums / n
        spread = squares - sums * means
        variances = np.where(spread > 1e-12 * squares, spread, 0) / (n - 1) / n
        t = (means[0] - means[1]) / np.sqrt(variances.sum(axis=0))
        df = variances.sum(axis=0) ** 2 / (variances**2 / (n - 1)).sum(axis=0)
    results = {
        "n_observed": n[0].astype(int),
        "n_missing": n[1].astype(int),
        "mean_observed": means[0] + centre,
        "mean_missing": means[1] + centre,
        "t": t,
        "df": df,
        "p": np.where(np.isinf(t), 0, 2 * stdtr(df, -np.abs(t))),
    }
    testable = (n >= 2).all(axis=0)
    index = pair_index([(table.variables[positions[j]].name, view.names[k]) for j, k in np.argwhere(testable)])
    return pd.DataFrame({name: result[testable] for name, result in results.items()}, index)


def partly_observed(table: Table) -> np.ndarray:
    return np.flatnonzero(table.missing.any(axis=1) & ~table.missing.all(axis=1))


def pair_index(pairs: list[tuple[Hashable, Hashable]]) -> pd.MultiIndex:
    return pd.MultiIndex.from_tuples([(str(column), str(term)) for column, term in pairs], names=["gaps_in", "term"])
