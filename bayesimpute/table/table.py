"""A DataFrame as one float array, and completed DataFrames from it."""

import difflib
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from bayesimpute.errors import DataError
from bayesimpute.table.column import Column
from bayesimpute.table.variable import Variable, read_variable

Fills = dict[int, np.ndarray]
"""For a column's position, the encoded values of its gaps from top to bottom. NaN leaves a gap empty."""


class Table:
    """A private copy of the user's data.

    Attributes
    ----------
    frame
        The data as given.
    variables
        Each column's kind and encoding, by position.
    values, missing
        Arrays of shape (columns, rows): the encoded data with NaN in the gaps, and the mask of gaps.
    """

    def __init__(self, data: pd.DataFrame, columns: Mapping[Hashable, Column] | None = None) -> None:
        self.frame = _checked_copy(data)
        rules = {self.position(name): _checked_rule(name, rule) for name, rule in (columns or {}).items()}
        self.variables: list[Variable] = []
        self.values = np.empty(self.frame.shape[::-1])
        for position, (_, series) in enumerate(self.frame.items()):
            variable, self.values[position] = read_variable(series, position, rules.get(position, Column()))
            self.variables.append(variable)
        self.missing = np.isnan(self.values)

    @property
    def rows(self) -> int:
        return len(self.frame)

    @property
    def kinds(self) -> pd.Series:
        return pd.Series([variable.kind for variable in self.variables], index=self.frame.columns, name="kind")

    def position(self, name: Hashable) -> int:
        """Where the column stands. Formulas can only spell text, so `"0"` also finds a column named `0`."""
        names = list(self.frame.columns)
        if name in names:
            return names.index(name)
        spelt = [str(label) for label in names]
        if name in spelt:
            return spelt.index(str(name))
        close = difflib.get_close_matches(str(name), spelt, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Its columns include {', '.join(spelt[:12])}."
        raise DataError(f"The table has no column {name!r}. {hint}")

    def observed(self, position: int) -> np.ndarray:
        return self.values[position, ~self.missing[position]]

    def complete(self, fills: Fills) -> pd.DataFrame:
        """A new DataFrame with the gaps filled. Observed cells are copied, never decoded."""
        completed = self.frame.copy(deep=False)
        for position, values in fills.items():
            variable, column = self.variables[position], self.frame.iloc[:, position].array.copy()
            column[self.missing[position]] = variable.decode(values)
            completed.isetitem(position, pd.Series(column, index=completed.index, dtype=variable.dtype, copy=False))
        return completed


def _checked_copy(data: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame):
        raise DataError(f"The data must be a pandas DataFrame, not {type(data).__name__}.")
    if data.empty:
        raise DataError(f"The table has {len(data)} rows and {data.shape[1]} columns. Pass a table that holds data.")
    spelt = data.columns.map(str)
    if spelt.has_duplicates:
        raise DataError(f"The column name {spelt[spelt.duplicated()][0]!r} is used twice. Rename one of them.")
    return data.copy()


def _checked_rule(name: Hashable, rule: Column) -> Column:
    if not isinstance(rule, Column):
        raise DataError(f"columns[{name!r}] must be a bayesimpute.Column, such as Column(kind='ordinal').")
    return rule
