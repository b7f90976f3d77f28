"""Single imputation along time: carrying values forward or back, and interpolating."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
import pandas as pd

from bayesimpute.classical.constants import group_numbers, key_values
from bayesimpute.classical.task import Filled, Task
from bayesimpute.errors import DataError, check_count

Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From one group's ascending times and its values, of which some are observed, to the filled values."""
Keys = Hashable | list[Hashable] | None


def forward(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]


def backward(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    return forward(times, values[::-1])[::-1]


def linear(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    observed = ~np.isnan(values)
    return np.interp(times, times[observed], values[observed])


def carry(rule: Rule, task: Task, *, order: Hashable = None, by: Keys = None) -> Filled:
    return _along_time(task, order, by, rule, rule)


def interpolate(task: Task, *, order: Hashable = None, by: Keys = None) -> Filled:
    return _along_time(task, order, by, linear, _nearest)


def interpolate_seasonally(task: Task, *, period: int, order: Hashable = None, by: Keys = None) -> Filled:
    check_count("period", period, 2)
    return _along_time(task, order, by, partial(_seasonal, period), _nearest)


def _nearest(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    observed = ~np.isnan(values)
    known = times[observed]
    return values[observed][((known[1:] + known[:-1]) / 2).searchsorted(times)]


def _seasonal(period: int, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate the seasonally adjusted series, and put the season back."""
    from statsmodels.tsa.seasonal import seasonal_decompose

    intervals = np.diff(times)
    if len(values) < 2 * period or intervals.max() > 1.5 * intervals.min():
        raise DataError(
            f"Seasonal interpolation needs at least {2 * period} evenly spaced rows in each group. "
            "Add an empty row for each absent time, or use 'linear'."
        )
    season = np.zeros(len(values))
    # The first season is estimated from straight lines through the gaps, which flatten it.
    for _ in range(10):
        season = seasonal_decompose(linear(times, values - season) + season, period=period).seasonal
    return linear(times, values - season) + season


def _along_time(task: Task, order: Hashable, by: Keys, for_numbers: Rule, for_levels: Rule) -> Filled:
    times = _times(task, order)
    groups = np.zeros(len(times), int) if by is None else group_numbers(task, by)
    rows = np.lexsort([times, groups])
    rows = rows[groups[rows] >= 0]
    same_group = np.diff(groups[rows]) == 0
    if (same_group & (np.diff(times[rows]) == 0)).any():
        raise DataError(f"Rows share a value of {order or 'the index'!r}. Name the column of their units with by=.")
    fills = {}
    for variable in task.targets:
        values, missing = task.table.values[variable.position].copy(), task.table.missing[variable.position]
        rule = for_levels if variable.categorical else for_numbers
        for group in np.split(rows, np.flatnonzero(~same_group) + 1):
            if 0 < missing[group].sum() < len(group):
                values[group] = rule(times[group], values[group])
        fills[variable.position] = values[missing]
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
