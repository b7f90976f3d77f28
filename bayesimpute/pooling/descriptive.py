"""Pooled means, proportions and correlations."""

from collections.abc import Hashable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from bayesimpute.errors import DataError, warn
from bayesimpute.pooling.completed import as_list, each_table, series_named
from bayesimpute.pooling.fits import Fit
from bayesimpute.pooling.inference import back_transformed
from bayesimpute.pooling.rubin import Pooled, combine, require_several

Names = Hashable | list[Hashable] | None


def pool_means(tables: Sequence[pd.DataFrame], column: Hashable, by: Names = None) -> Pooled:
    """The mean of a column, overall or in each group of the columns `by`, which may be imputed too."""
    groups = as_list(by)

    def means(frame: pd.DataFrame) -> Fit:
        frame = _filled_rows(frame, [column, *groups])
        keys = [frame[name] for name in groups] or (lambda _: column)
        moments = _numbers(frame, column).groupby(keys).agg(["mean", "var", "count"])
        mean, variance, count = moments.to_numpy(float).T
        if count.min() < 2:
            raise DataError(f"The group {moments.index[count.argmin()]!r} has only one row. Merge it with another.")
        return Fit(moments.index, mean, np.diag(variance / count), count - 1, len(frame))

    return combine(each_table(tables, means), title=f"Mean of {column}")


def pool_proportions(tables: Sequence[pd.DataFrame], column: Hashable, by: Names = None) -> pd.DataFrame:
    """The share of each level of a column, overall or within each group of the columns `by`.

    Returns
    -------
    DataFrame
        ``estimate, se, df, lower, upper, fmi, riv, mcse``. The limits are Wilson's, at the sample size that
        the gaps leave in effect, so they stay between 0 and 1 even if some tables lack a level.
    """
    names = [*as_list(by), column]
    counted = list(each_table(tables, lambda frame: _filled_rows(frame, names).groupby(names).size()))
    require_several(len(counted))
    counts = pd.concat(counted, axis=1).fillna(0).sort_index()
    if len(names) > 1:
        counts = counts.unstack(fill_value=0).stack()
    keys = counts.index.droplevel(-1) if len(names) > 1 else np.zeros(len(counts))
    sizes = counts.groupby(keys).transform("sum").to_numpy(float).T
    if not sizes.all():
        raise DataError(
            f"The group {keys[sizes.min(axis=0).argmin()]!r} is empty in some tables. Merge it with another."
        )
    shares = counts.to_numpy(float).T / sizes
    summary = combine(Fit(counts.index, p, p * (1 - p) / n) for p, n in zip(shares, sizes, strict=True)).summary()
    share, se = summary["estimate"], summary["se"]
    effective = (share * (1 - share) / se**2).where(se > 0, sizes.mean(axis=0))
    pull = special.stdtrit(summary["df"], 0.975) ** 2 / effective
    centre, margin = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    lower, upper = (((centre + sign * margin) / (1 + pull)).clip(0, 1) for sign in (-1, 1))
    return summary.drop(columns="p").assign(lower=lower, upper=upper)


def pool_correlations(tables: Sequence[pd.DataFrame], columns: Sequence[Hashable] | None = None) -> pd.DataFrame:
    """Pearson's correlation of each pair of columns, by default all numeric ones, pooled on Fisher's z scale.

    Returns
    -------
    DataFrame
        A row for each pair: ``estimate, lower, upper, p, fmi``.
    """

    def correlations(frame: pd.DataFrame) -> Fit:
        names = as_list(frame.select_dtypes(["number", "bool"]).columns if columns is None else columns)
        if len(names) < 2:
            raise DataError(f"Correlations need at least two numeric columns, not {names}.")
        numbers = pd.DataFrame({place: _numbers(frame, name) for place, name in enumerate(names)})
        present, pairs = numbers.notna().to_numpy(float), np.triu_indices(len(names), 1)
        if not present.all():
            warn("Some cells are still empty, so each correlation uses the rows that have both of its columns.")
        terms, r = pd.MultiIndex.from_tuples(combinations(names, 2)), numbers.corr(min_periods=4).to_numpy()[pairs]
        if np.isnan(r).any():
            raise DataError(f"{terms[np.isnan(r)][0]} have no correlation: one is constant, or under 4 rows have both.")
        return Fit(terms, np.arctanh(r.clip(-1 + 1e-15, 1 - 1e-15)), 1 / ((present.T @ present)[pairs] - 3))

    return back_transformed(combine(each_table(tables, correlations)).summary(), np.tanh)


def _filled_rows(frame: pd.DataFrame, names: list[Hashable]) -> pd.DataFrame:
    if len(set(names)) < len(names):
        raise DataError(f"A column is named twice in {names}. Group by other columns.")
    if empty := [str(name) for name in names if series_named(frame, name).hasnans]:
        warn(f"Dropped the rows that have no value for {', '.join(empty)}.")
    frame = frame[names].dropna().reset_index(drop=True)
    if frame.empty:
        raise DataError(f"No row has a value for all of {names}.")
    return frame


def _numbers(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    series = series_named(frame, name)
    try:
        return pd.Series(series.astype("Float64").to_numpy(float, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Column {name!r} does not hold numbers. For its levels' shares, use pool_proportions."
        ) from error
