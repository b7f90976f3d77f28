"""Single imputation by a typical value of the column or of a group."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.classical.task import Filled, Task
from bayesimpute.errors import DataError
from bayesimpute.table.variable import Variable

Statistic = Callable[[Variable, np.ndarray], float]


def mode(variable: Variable, observed: np.ndarray) -> float:
    values, counts = np.unique(observed, return_counts=True)
    return values[counts.argmax()]


def mean(variable: Variable, observed: np.ndarray) -> float:
    return mode(variable, observed) if variable.categorical else observed.mean()


def median(variable: Variable, observed: np.ndarray) -> float:
    if variable.kind == "nominal":
        return mode(variable, observed)
    return np.quantile(observed, 0.5, method="lower" if variable.categorical else "linear")


def typical_value(statistic: Statistic, task: Task) -> Filled:
    observed = task.table.observed
    return Filled(task, [{v.position: np.full(task.gaps(v), statistic(v, observed(v.position))) for v in task.targets}])


def group_mean(task: Task, *, by: Hashable | list[Hashable]) -> Filled:
    return fill_by_group(task, group_numbers(task, by))


def fill_by_group(task: Task, groups: np.ndarray) -> Filled:
    """Each group's mean or mode. Rows in group -1, or in a group with nothing observed, get that of the column."""
    fills = {}
    for variable in task.targets:
        values, missing = task.table.values[variable.position], task.table.missing[variable.position]
        typical = np.full(groups.max() + 2, mean(variable, values[~missing]))
        known = ~missing & (groups >= 0)
        seen = pd.DataFrame({"group": groups[known], "value": values[known]})
        if variable.categorical:
            counts = seen.groupby(["group", "value"]).size().sort_values(ascending=False, kind="stable")
            by_group = counts.index.to_frame(index=False).groupby("group")["value"].first()
        else:
            by_group = seen.groupby("group")["value"].mean()
        typical[by_group.index] = by_group
        fills[variable.position] = typical[groups[missing]]
    return Filled(task, [fills])


def missing_category(task: Task) -> Filled:
    """Columns of labels gain the level "missing". Numeric columns get their mean."""
    data = task.table.frame.copy()
    for variable in task.targets:
        if variable.labels is not None:
            series = data.iloc[:, variable.position]
            if "missing" in variable.labels:
                raise DataError(f"Column {variable.name!r} already has a level 'missing'. Rename it, or make it NaN.")
            if not isinstance(series.dtype, pd.StringDtype):
                series = series.astype("category").cat.add_categories("missing").cat.as_unordered()
            data.isetitem(variable.position, series.fillna("missing"))
    relabelled = {variable.name for variable in task.targets if variable.labels is not None}
    columns = {name: rule for name, rule in (task.columns or {}).items() if name not in relabelled}
    return typical_value(mean, replace(task, data=data, columns=columns))


def group_numbers(task: Task, by: Hashable | list[Hashable]) -> np.ndarray:
    """Each row's group, or -1 where a key is missing."""
    keys = pd.DataFrame(dict(enumerate(key_values(task, name) for name in (by if isinstance(by, list) else [by]))))
    return keys.groupby(list(keys)).ngroup().fillna(-1).to_numpy(int)


def key_values(task: Task, name: Hashable) -> Any:
    """The values of a column, or of a level of the index."""
    frame = task.table.frame
    if name in frame.index.names and name not in frame.columns:
        return frame.index.get_level_values(name).array
    return frame.iloc[:, task.table.position(name)].array
