"""Single imputation along time: carrying values forward or back, and interpolating."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
import pandas as pd

from bayesimpute.classical.constants import group_numbers, key_values
from bayesimpute.classical.task import Filled, Task
from bayesimpute.errors import DataError, check_count

Keys = Hashable | list[Hashable] | None


class Neighbours:
    """For each gap of some series laid end to end: the observed values before and after it in its own series.

    They are NaN where there is none. `share` is how far the gap lies from the one to the other, in time.
    """

    def __init__(self, times: np.ndarray, values: np.ndarray, groups: np.ndarray) -> None:
        self.times, self.values, self.groups = times, values, groups
        missing = np.isnan(values)
        gaps, seen = np.flatnonzero(missing), np.r_[0, np.flatnonzero(~missing), len(values) - 1]
        place = gaps - np.arange(len(gaps))
        before, after = seen[place], seen[place + 1]
        self.before, self.after = (np.where(groups[at] == groups[gaps], values[at], np.nan) for at in (before, after))
        with np.errstate(divide="ignore", invalid="ignore"):
            self.share = (times[gaps] - times[before]) / (times[after] - times[before])

    def or_the_only(self, between: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(self.before), self.after, np.where(np.isnan(self.after), self.before, between))


Rule = Callable[[Neighbours], np.ndarray]
"""Gives a value for each gap."""


def forward(near: Neighbours) -> np.ndarray:
    return near.before


def backward(near: Neighbours) -> np.ndarray:
    return near.after


def linear(near: Neighbours) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return near.or_the_only(near.before + near.share * (near.after - near.before))


def carry(rule: Rule, task: Task, *, order: Hashable = None, by: Keys = None) -> Filled:
    return _along_time(task, order, by, rule, rule)


def interpolate(task: Task, *, order: Hashable = None, by: Keys = None) -> Filled:
    return _along_time(task, order, by, linear, _nearest)


def interpolate_seasonally(task: Task, *, period: int, order: Hashable = None, by: Keys = None) -> Filled:
    check_count("period", period, 2)
    return _along_time(task, order, by, partial(_seasonal, period), _nearest)


def _nearest(near: Neighbours) -> np.ndarray:
    return near.or_the_only(np.where(near.share <= 0.5, near.before, near.after))


def _seasonal(period: int, near: Neighbours) -> np.ndarray:
    values = near.values.copy()
    starts = np.flatnonzero(np.diff(near.groups)) + 1
    for times, series in zip(np.split(near.times, starts), np.split(values, starts), strict=True):
        if 0 < np.isnan(series).sum() < len(series):
            series[:] = _around_season(period, times, series)
    return values[np.isnan(near.values)]


def _around_season(period: int, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate one seasonally adjusted series, and put the season back."""
    from statsmodels.tsa.seasonal import seasonal_decompose

    intervals, seen = np.diff(times), ~np.isnan(values)
    if len(values) < 2 * period or intervals.max() > 1.5 * intervals.min():
        raise DataError(
            f"Seasonal interpolation needs at least {2 * period} evenly spaced rows in each group. "
            "Add an empty row for each absent time, or use 'linear'."
        )

    def filled(season: np.ndarray) -> np.ndarray:
        return np.interp(times, times[seen], (values - season)[seen]) + season

    season = np.zeros(len(values))
    # The first season is estimated from straight lines through the gaps, which flatten it.
    for _ in range(10):
        season = seasonal_decompose(filled(season), period=period).seasonal
    return filled(season)


def _along_time(task: Task, order: Hashable, by: Keys, for_numbers: Rule, for_levels: Rule) -> Filled:
    times = _times(task, order)
    groups = np.zeros(len(times), int) if by is None else group_numbers(task, by)
    rows = np.lexsort([times, groups])
    rows = rows[groups[rows] >= 0]
    times, groups = times[rows], groups[rows]
    if ((np.diff(groups) == 0) & (np.diff(times) == 0)).any():
        raise DataError(f"Rows share a value of {order or 'the index'!r}. Name the column of their units with by=.")
    fills = {}
    for variable in task.targets:
        values, rule = task.table.values[variable.position], for_levels if variable.categorical else for_numbers
        ordered, filled = values[rows], np.full(len(values), np.nan)
        filled[rows[np.isnan(ordered)]] = rule(Neighbours(times, ordered, groups))
        fills[variable.position] = filled[task.table.missing[variable.position]]
    return Filled(task, [fills])


def _times(task: Task, order: Hashable) -> np.ndarray:
    """The column `order`, or else an index of times, or else the row numbers."""
    index = task.table.frame.index
    if order is None and not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return np.arange(len(index), dtype=float)
    times = pd.Series(index if order is None else key_values(task, order))
    if times.hasnans:
        raise DataError(f"{order or 'The index'!r} has gaps, so the rows have no order. Fill or drop them.")
    if isinstance(times.dtype, pd.CategoricalDtype) and times.dtype.ordered:
        return times.cat.codes.to_numpy(float)
    if times.dtype.kind in "mM" or isinstance(times.dtype, pd.PeriodDtype):
        times = times.astype("int64")
    if times.dtype.kind not in "iuf":
        raise DataError(f"Column {order!r} is text, so its order is unknown. Convert it to dates or numbers.")
    return (times - times.min()).to_numpy(float)
