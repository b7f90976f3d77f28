"""A user's own function as an imputer."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.classical.task import Filled, Task
from bayesimpute.errors import DataError
from bayesimpute.table.table import Fills, Table


def call_imputer(function: Callable[..., Any], task: Task, **options: Any) -> Filled:
    """Only the values in the gaps are taken from the function's tables."""
    offered = {"rng": task.rng, "seed": int(task.rng.integers(2**31)), "analysis": task.analysis}
    wanted = {name: offered[name] for name in inspect.signature(function).parameters if name in offered}
    result = function(task.table.frame.copy(), **wanted | options)
    single = isinstance(result, pd.DataFrame) or not np.iterable(result) or getattr(result, "ndim", 0) == 2
    draws = [_gap_values(task.table, completed) for completed in ([result] if single else result)]
    if not draws:
        raise DataError("The imputing function returned no table. Return a DataFrame, or a list of them.")
    return Filled(task, draws)


def _gap_values(table: Table, completed: Any) -> Fills:
    frame = table.frame
    if isinstance(completed, np.ndarray) and completed.shape == frame.shape:
        completed = pd.DataFrame(completed, frame.index, frame.columns)
    if not (
        isinstance(completed, pd.DataFrame) and completed.index.equals(frame.index) and set(frame) <= set(completed)
    ):
        raise DataError("The imputing function must return tables with the same columns, and rows in the same order.")
    fills = {}
    for variable in table.variables:
        if (missing := table.missing[variable.position]).any():
            cells = completed[variable.name][missing]
            fills[variable.position] = values = variable.encode(cells)
            if (np.isnan(values) & cells.notna().to_numpy()).any():
                raise DataError(f"The imputing function gave column {variable.name!r} a new level. Use its own levels.")
    return fills
