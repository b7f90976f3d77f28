"""Data files, and the long layout in which completed tables are exchanged."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesimpute.errors import DataError


def stack(original: pd.DataFrame | None, completed_tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """The tables one below the other, as in mice: `.imp` numbers the table and `.id` the row, both from 1.

    The `original`, with its gaps, comes first as ``.imp == 0``. Pass None to leave it out.
    """
    tables = [*([] if original is None else [original]), *completed_tables]
    for name in (".imp", ".id"):
        if name in tables[0].columns:
            raise DataError(f"The table already has a column {name!r}, which the long layout needs. Rename or drop it.")
    rows, index = len(tables[0]), tables[0].index
    long = pd.concat(tables, ignore_index=index.name is None and index.equals(pd.RangeIndex(rows)))
    long = long.copy()  # Joins the columns' blocks, without which pandas warns about inserting into a wide table.
    long.insert(0, ".id", np.tile(np.arange(1, rows + 1), len(tables)))
    long.insert(0, ".imp", np.repeat(np.arange(len(tables)) + (original is None), rows))
    return long
