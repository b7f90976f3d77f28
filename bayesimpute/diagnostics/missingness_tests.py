"""Tests of whether gaps are related to the observed values."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, expit, ndtr, stdtr

from bayesimpute.errors import DataError
from bayesimpute.table.numeric import NumericView
from bayesimpute.table.table import Table

MOST_COLLINEAR_TERMS = 10
# The standard deviation of a normal prior on each log odds ratio, which keeps it finite under separation.
PRIOR_SD = 2.5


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
    positions = _partly_observed(table)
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
    index = _pairs([(table.variables[positions[j]].name, view.names[k]) for j, k in np.argwhere(testable)])
    return pd.DataFrame({name: result[testable] for name, result in results.items()}, index)


def logistic_regressions(table: Table, view: NumericView) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Regress each column's missingness on the other columns: a test for each column, and the coefficients.

    A predictor's own gaps take its mean and get an indicator. The indicators are in the null model too,
    because MCAR allows gaps to go together.
    """
    positions = _partly_observed(table)
    seen = ~np.isnan(view.values.T)
    scores = np.nan_to_num((view.values - np.nanmean(view.values, axis=0)) / np.nanstd(view.values, axis=0)).T
    tests, terms, estimates = {}, [], [np.empty((0, 2))]
    for position in positions:
        name, gaps = table.variables[position].name, table.missing[position]
        used = np.flatnonzero((seen & gaps).any(axis=1) & (seen & ~gaps).any(axis=1))
        if not len(used):
            continue
        null = np.vstack([np.ones(table.rows), table.missing[np.intersect1d(positions, view.sources[used])]])
        start, _, null_fit = fit_logistic(
            null, gaps, np.r_[np.log(gaps.sum() / (~gaps).sum()), np.zeros(len(null) - 1)]
        )
        slopes, information, fit = fit_logistic(
            np.vstack([null, scores[used]]), gaps, np.r_[start, np.zeros(len(used))]
        )
        estimate = np.column_stack([slopes, np.sqrt(np.linalg.inv(information).diagonal())])[len(null) :]
        statistic = max(2 * (fit - null_fit), 0)
        strongest = view.names[used[np.abs(estimate[:, 0] / estimate[:, 1]).argmax()]]
        tests[position] = (statistic, len(used), chdtrc(len(used), statistic), strongest)
        terms += [(name, view.names[k]) for k in used]
        estimates.append(estimate)
    slope, se = np.vstack(estimates).T
    coefficients = {"estimate": slope, "se": se, "odds_ratio": np.exp(slope), "p": 2 * ndtr(-np.abs(slope / se))}
    return (
        pd.DataFrame(list(tests.values()), table.frame.columns[list(tests)], ["chi2", "df", "p", "strongest"]),
        pd.DataFrame(coefficients, _pairs(terms)),
    )


def fit_logistic(design: np.ndarray, outcome: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The posterior mode, its information and its log density, for a design (terms, rows) led by an intercept."""
    penalty = np.r_[0, np.full(len(design) - 1, PRIOR_SD**-2)]

    def log_density(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        linear = slopes @ design
        softplus = np.maximum(linear, 0) + np.log1p(np.exp(-np.abs(linear)))
        return linear @ outcome - softplus.sum() - penalty @ slopes**2 / 2, linear

    fit, linear = log_density(slopes)
    for _ in range(100):
        chance = expit(linear)
        weighted = design * np.sqrt(chance * (1 - chance))
        information = weighted @ weighted.T + np.diag(penalty)
        gradient = design @ (outcome - chance) - penalty * slopes
        step = np.linalg.solve(information, gradient)
        if gradient @ step < 1e-6:
            break
        while (trial := log_density(slopes + step))[0] < fit:
            step /= 2
        slopes, (fit, linear) = slopes + step, trial
    return slopes, information, fit


def _partly_observed(table: Table) -> np.ndarray:
    return np.flatnonzero(table.missing.any(axis=1) & ~table.missing.all(axis=1))


def _pairs(pairs: list[tuple[Hashable, Hashable]]) -> pd.MultiIndex:
    return pd.MultiIndex.from_tuples([(str(column), str(term)) for column, term in pairs], names=["gaps_in", "term"])
