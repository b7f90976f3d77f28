"""One column as numbers, and the way back to its dtype."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesimpute.errors import DataError
from bayesimpute.table.column import Column, Kind
from bayesimpute.table.kinds import infer_label_kind, infer_numeric_kind, is_whole

CATEGORICAL_KINDS = ("binary", "ordinal", "nominal")


@dataclass(frozen=True, eq=False)
class Variable:
    """How a column is held as floats.

    Numbers stand for themselves, labels for their place in `labels`, and dates and durations for
    seconds. `support` lists the floats that a binary, ordinal or nominal column takes, ascending.
    """

    name: Hashable
    position: int
    kind: Kind
    dtype: Any
    rule: Column
    labels: pd.Index | None = None
    support: np.ndarray | None = None

    @property
    def categorical(self) -> bool:
        return self.kind in CATEGORICAL_KINDS

    @property
    def whole(self) -> bool:
        """Whether the dtype, or the user, allows whole numbers only."""
        return types.is_integer_dtype(self.dtype) or self.rule.kind in ("integer", "count")

    def level_name(self, value: float) -> str:
        return f"{value:g}" if self.labels is None else str(self.labels[int(value)])

    def encode(self, series: pd.Series) -> np.ndarray:
        """Floats with NaN in the gaps."""
        if self.labels is not None:
            codes = self.labels.get_indexer(series)
            return np.where(codes < 0, np.nan, codes)
        if self.dtype.kind in "mM":
            return (series - self._time_origin()).dt.total_seconds().to_numpy(float, na_value=np.nan)
        return pd.to_numeric(series).to_numpy(float, na_value=np.nan)

    def decode(self, values: np.ndarray) -> Any:
        """An array of the column's dtype; NaN becomes its missing marker."""
        if self.labels is not None:
            codes = np.nan_to_num(values, nan=-1).astype(int)
            return pd.array(self.labels, dtype=self.dtype).take(codes, allow_fill=True)
        if self.dtype.kind in "mM":
            return pd.array(self._time_origin() + pd.to_timedelta(values.round(6), unit="s")).astype(self.dtype)
        if types.is_integer_dtype(self.dtype):
            limits = np.iinfo(getattr(self.dtype, "numpy_dtype", self.dtype))
            values = np.clip(values, limits.min, limits.max)
        return pd.array(np.rint(values) if self.whole else values, dtype=self.dtype)

    def _time_origin(self) -> pd.Timestamp | pd.Timedelta:
        if self.dtype.kind == "m":
            return pd.Timedelta(0, unit="s")
        return pd.Timestamp(0, unit="s", tz=pd.Series([], dtype=self.dtype).dt.tz)


def read_variable(series: pd.Series, position: int, rule: Column) -> tuple[Variable, np.ndarray]:
    """Infer or check the column's kind, and encode it."""
    variable = Variable(series.name, position, "continuous", series.dtype, rule)
    if not _holds_numbers(series):
        variable = replace(variable, labels=_labels(series))
    values = variable.encode(series)
    observed = values[~np.isnan(values)]
    if rule.kind is not None:
        kind = rule.kind
    elif not len(observed):
        kind = "continuous" if variable.labels is None else "nominal"
    elif variable.labels is not None:
        kind = infer_label_kind(series.dropna(), len(pd.unique(observed)))
    else:
        kind = infer_numeric_kind(str(series.name), observed, complete=len(observed) == len(values))
    variable = replace(variable, kind=kind, support=np.unique(observed) if kind in CATEGORICAL_KINDS else None)
    if kind != "identifier" and rule.role != "ignore":
        _check_values(variable, observed)
    return variable, values


def _holds_numbers(series: pd.Series) -> bool:
    if types.is_object_dtype(series):
        return types.infer_dtype(series) in ("integer", "floating", "mixed-integer-float", "decimal")
    return series.dtype.kind in "iufmM"


def _labels(series: pd.Series) -> pd.Index:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.categories
    try:
        return pd.Categorical(series.dropna()).categories
    except TypeError as error:
        raise DataError(
            f"Column {series.name!r} holds lists or other values that cannot be compared. Drop it, or convert it."
        ) from error


def _check_values(variable: Variable, observed: np.ndarray) -> None:
    name, kind = variable.name, variable.kind
    if np.isinf(observed).any():
        raise DataError(f"Column {name!r} has infinite values. Replace them with a number, or with NaN to impute them.")
    if variable.labels is not None and not variable.categorical:
        raise DataError(f"Column {name!r} holds labels, so it cannot be {kind}. Convert it with pandas.to_numeric.")
    if kind == "binary" and (levels := len(np.unique(observed))) > 2:
        raise DataError(f"Column {name!r} has {levels} values, so it cannot be binary. Use 'ordinal' or 'nominal'.")
    if variable.rule.kind in ("integer", "count") and not is_whole(observed):
        raise DataError(f"Column {name!r} has fractions, so it cannot be {kind}. Use kind='continuous'.")
    if kind == "count" and (observed < 0).any():
        raise DataError(f"Column {name!r} has negative values, so it cannot be a count. Use kind='integer'.")
    if kind == "ordinal" and variable.labels is not None and types.is_string_dtype(variable.dtype):
        raise DataError(
            f"Column {name!r} is text, so the order of its levels is unknown. "
            "Convert it with pandas.Categorical(..., categories=[...], ordered=True)."
        )
