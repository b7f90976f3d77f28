"""Work out how a column is encoded and what kind it is, and check its values."""

from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesimpute.errors import DataError
from bayesimpute.table import kinds
from bayesimpute.table.column import Column, Kind
from bayesimpute.table.events import Event
from bayesimpute.table.text import review_labels
from bayesimpute.table.times import Clock, holds_times
from bayesimpute.table.variable import CATEGORICAL_KINDS, DecimalBox, Variable, densify

LARGEST_VALUE = 1e150


def read_variable(series: pd.Series, position: int, rule: Column) -> tuple[Variable, np.ndarray]:
    """Infer or check the column's kind, and encode it."""
    dtype = series.dtype
    if isinstance(dtype, pd.SparseDtype):
        series = densify(series)
    carried = rule.kind == "identifier" or rule.role == "ignore"
    try:
        variable = Variable(series.name, position, "continuous", dtype, rule, **_encoding(series))
        values = variable.encode(series)
    except (TypeError, NotImplementedError) as error:
        if not carried:
            raise DataError(
                f"Column {series.name!r} holds lists, complex numbers or other values that cannot be modelled. "
                "Drop it, convert it, or give it the kind 'identifier' to carry it along."
            ) from error
        return Variable(series.name, position, "identifier", dtype, rule), np.where(series.isna(), np.nan, 0.0)
    gaps = np.isnan(values)
    observed = values[~gaps] if gaps.any() else values
    kind = rule.kind or _infer_kind(variable, observed, complete=len(observed) == len(values))
    variable = replace(variable, kind=kind, support=np.sort(pd.unique(observed)) if kind in CATEGORICAL_KINDS else None)
    if not carried and len(observed):
        events = _review_numbers(variable, observed) if variable.labels is None else _review_labels(variable)
        if rule.kind is not None:
            _check_declared_kind(variable, observed)
        if events:
            variable = replace(variable, events=tuple(events))
    return variable, values


def _encoding(series: pd.Series) -> dict[str, Any]:
    """The fields of `Variable` that say how values map to floats."""
    dtype = series.dtype
    if dtype.kind in "iuf":
        return {}
    if dtype.kind == "c":
        raise TypeError("complex numbers have no order")
    if isinstance(dtype, pd.CategoricalDtype):
        return {"labels": dtype.categories}
    if holds_times(series):
        return {"clock": Clock.of(series)}
    if isinstance(dtype, pd.ArrowDtype):
        if dtype.type is Decimal:
            return {"box": DecimalBox(dtype.pyarrow_dtype.scale, dtype.pyarrow_dtype.precision)}
        if hasattr(dtype.pyarrow_dtype, "ordered"):
            return {"labels": series.array.__arrow_array__().to_pandas().cat.categories}
    if types.is_object_dtype(dtype):
        present = series.dropna()
        content = types.infer_dtype(present)
        if content == "decimal":
            places = max((-value.as_tuple().exponent for value in present if value.is_finite()), default=0)
            return {"box": DecimalBox(max(places, 0))}
        if content in ("integer", "floating", "mixed-integer-float"):
            return {"box": int if content == "integer" else float}
    return {"labels": pd.Categorical(series.dropna()).categories}


def _infer_kind(variable: Variable, observed: np.ndarray, complete: bool) -> Kind:
    if not len(observed):
        return "continuous" if variable.labels is None else "nominal"
    if variable.labels is not None:
        return kinds.infer_label_kind(variable.dtype, len(observed), len(pd.unique(observed)))
    if variable.clock is not None:
        return "binary" if kinds.is_two_valued(observed) else "continuous"
    return kinds.infer_numeric_kind(str(variable.name), observed, complete)


def _review_numbers(variable: Variable, observed: np.ndarray) -> list[Event]:
    name, low, high = variable.name, observed.min(), observed.max()
    if np.isinf(low) or np.isinf(high):
        raise DataError(f"Column {name!r} has infinite values. Replace them with a number, or with NaN to impute them.")
    if max(-low, high) > LARGEST_VALUE:
        raise DataError(
            f"Column {name!r} has values beyond {LARGEST_VALUE:g}, whose squares overflow. "
            "Rescale it or, if they are codes for missing data, replace them with NaN."
        )
    if (code := kinds.suspected_code(observed, low, high)) is not None:
        return [Event(name, f"kept {code:g} as a value", "if it is a code for missing data, replace it with NaN")]
    return []


def _review_labels(variable: Variable) -> list[Event]:
    declared = variable.rule.kind is not None or isinstance(variable.dtype, pd.CategoricalDtype)
    if declared or not _is_text(variable):
        return []
    return review_labels(variable.name, variable.labels, variable.kind == "identifier")


def _is_text(variable: Variable) -> bool:
    return types.infer_dtype(variable.labels) in ("string", "mixed", "mixed-integer")


def _check_declared_kind(variable: Variable, observed: np.ndarray) -> None:
    name, kind = variable.name, variable.kind
    if variable.labels is not None and not variable.categorical:
        raise DataError(f"Column {name!r} holds labels, so it cannot be {kind}. Convert it with pandas.to_numeric.")
    if kind == "binary" and (levels := len(np.unique(observed))) > 2:
        raise DataError(f"Column {name!r} has {levels} values, so it cannot be binary. Use 'ordinal' or 'nominal'.")
    if kind in ("integer", "count") and not kinds.is_whole(observed):
        raise DataError(f"Column {name!r} has fractions, so it cannot be {kind}. Use kind='continuous'.")
    if kind == "count" and (observed < 0).any():
        raise DataError(f"Column {name!r} has negative values, so it cannot be a count. Use kind='integer'.")
    if kind == "ordinal" and variable.labels is not None and types.is_string_dtype(variable.dtype):
        raise DataError(
            f"Column {name!r} is text, so the order of its levels is unknown. Convert it with "
            "pandas.Categorical(..., categories=[...], ordered=True), or use --order on the command line."
        )
