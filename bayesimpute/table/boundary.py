"""Accept a table from pandas, NumPy, Polars or Arrow, and check its shape."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.errors import DataError

MOST_COLUMNS = 2_000
MOST_CELLS = 200_000_000


def as_frame(data: Any) -> pd.DataFrame:
    """The data as a DataFrame, which may share memory with it."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        return data.to_frame()
    if isinstance(data, np.ndarray):
        if data.ndim != (1 if data.dtype.names else 2):
            raise DataError(f"The array has the shape {data.shape}. Pass one of shape (rows, columns).")
        return pd.DataFrame(data, copy=False)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        return from_arrow(data)
    hint = " Open a file with bayesimpute.read(path)." if isinstance(data, str | PathLike) else ""
    raise DataError(
        f"The data must be a pandas or Polars DataFrame, an Arrow table or an array, not {type(data).__name__}.{hint}"
    )


def from_arrow(data: Any) -> pd.DataFrame:
    """Integers and booleans with gaps become nullable, where pandas alone would make them floats and objects."""
    import pyarrow as pa

    table = pa.table(data)
    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        nullable = column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type))
        if nullable and list(frame.columns).count(name) == 1:
            values = column.fill_null(pa.scalar(0).cast(column.type)).to_numpy()
            frame[name] = pd.Series(pd.array(values), frame.index).mask(column.is_null().to_numpy())
    return frame


def checked_frame(data: Any) -> pd.DataFrame:
    """`as_frame`, for a table that holds data, has distinct column names and is within the limits."""
    frame = as_frame(data)
    rows, columns = frame.shape
    if frame.empty:
        raise DataError(f"The table has {rows} rows and {columns} columns. Pass a table that holds data.")
    if columns > MOST_COLUMNS:
        raise DataError(
            f"The table has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Keep the columns of the analysis and those that best predict their gaps."
        )
    if rows * columns > MOST_CELLS:
        raise DataError(
            f"The table has {rows * columns:,} cells, and the limit is {MOST_CELLS:,}. "
            "Drop columns, or split the rows into groups and impute each."
        )
    spelt = set()
    for name in map(str, frame.columns):
        if name in spelt:
            raise DataError(f"The column name {name!r} is used twice. Rename one of them.")
        spelt.add(name)
    return frame
