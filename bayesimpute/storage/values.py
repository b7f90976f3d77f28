"""The codings of Python, NumPy and pandas values. Saved files hold these names and parts, so they never change."""

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from bayesimpute.storage.codec import Coding, UnlistedType

NUMBER_TYPES = {"int": int, "float": float}
MASKED_DTYPES = {
    str(dtype): dtype
    for dtype in (
        pd.BooleanDtype(),
        *(pd.Float32Dtype(), pd.Float64Dtype()),
        *(pd.Int8Dtype(), pd.Int16Dtype(), pd.Int32Dtype(), pd.Int64Dtype()),
        *(pd.UInt8Dtype(), pd.UInt16Dtype(), pd.UInt32Dtype(), pd.UInt64Dtype()),
    )
}


def attributes(*names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names]


def column_array(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _listed_name(table: dict[str, Any]) -> Callable[[Any], list[str]]:
    def split(value: Any) -> list[str]:
        for name, listed in table.items():
            if type(listed) is type(value) and listed == value:
                return [name]
        raise UnlistedType(str(value))

    return split


def _objects(shape: tuple[int, ...], *items: Any) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _split_scalar(value: np.generic) -> list[Any]:
    return [value.item() if isinstance(value, np.str_ | np.bytes_) else np.asarray(value)]


def _arrow_bytes(values: Any) -> np.ndarray:
    table, sink = pa.table({"values": values}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _from_arrow_bytes(content: np.ndarray) -> Any:
    table = pa.ipc.open_stream(pa.py_buffer(content)).read_all()
    table.validate(full=True)
    return table["values"]


def _split_frame(frame: pd.DataFrame) -> list[Any]:
    return [frame.index, frame.columns, frame.attrs, *(column_array(series) for _, series in frame.items())]


def _frame(index: pd.Index, columns: pd.Index, attrs: dict[Any, Any], *arrays: Any) -> pd.DataFrame:
    frame = pd.DataFrame({k: pd.Series(array, dtype=array.dtype) for k, array in enumerate(arrays)})
    frame.index, frame.columns, frame.attrs = index, columns, attrs
    return frame


def _split_index(index: pd.Index) -> list[Any]:
    """A frequency with a calendar of its own has no name, and is dropped."""
    frequency = getattr(index, "freqstr", None) if index.dtype.kind in "mM" else None
    named = frequency is not None and pd.tseries.frequencies.to_offset(frequency) == index.freq
    return [column_array(index), index.name, frequency if named else None]


def _index(array: Any, name: Any, frequency: str | None) -> pd.Index:
    index = pd.Index(array, array.dtype, name=name, tupleize_cols=False)
    return type(index)(index, freq=frequency) if frequency else index


def _timestamp(utc: np.datetime64, zone: dt.tzinfo | None) -> pd.Timestamp:
    return pd.Timestamp(utc) if zone is None else pd.Timestamp(utc, tz="UTC").tz_convert(zone)


PYTHON = {
    "tuple": Coding(tuple, tuple, lambda *items: items),
    "list": Coding(list, tuple, lambda *items: list(items)),
    "set": Coding(set, tuple, lambda *items: set(items)),
    "frozenset": Coding(frozenset, tuple, lambda *items: frozenset(items)),
    "dict": Coding(
        dict, lambda d: list(chain(*d.items())), lambda *p: dict(zip(p[::2], p[1::2], strict=True)), inherited=True
    ),
    "bytes": Coding(bytes, lambda value: [np.frombuffer(value, np.uint8)], np.ndarray.tobytes),
    "complex": Coding(complex, attributes("real", "imag"), complex),
    "decimal": Coding(Decimal, lambda value: [str(value)], Decimal),
    "uuid": Coding(UUID, attributes("hex"), UUID),
    "number type": Coding(type, _listed_name(NUMBER_TYPES), NUMBER_TYPES.__getitem__),
    "date": Coding(dt.date, attributes("year", "month", "day"), dt.date),
    "time": Coding(dt.time, attributes("hour", "minute", "second", "microsecond", "tzinfo"), dt.time),
    "datetime": Coding(
        dt.datetime,
        lambda value: [value.date(), value.timetz(), value.fold],
        lambda date, time, fold: dt.datetime.combine(date, time).replace(fold=fold),
    ),
    "timedelta": Coding(dt.timedelta, attributes("days", "seconds", "microseconds"), dt.timedelta),
    "time zone": Coding(
        dt.tzinfo, lambda zone: [pa.timestamp("s", zone).tz], lambda name: pd.DatetimeTZDtype(tz=name).tz, True
    ),
}

NUMPY = {
    "objects": Coding(np.ndarray, lambda array: [array.shape, *array.ravel().tolist()], _objects),
    "scalar": Coding(np.generic, _split_scalar, lambda value: np.asarray(value)[()], inherited=True),
    "dtype": Coding(np.dtype, attributes("str"), np.dtype, inherited=True),
}

PANDAS = {
    "NA": Coding(type(pd.NA), attributes(), lambda: pd.NA),
    "NaT": Coding(type(pd.NaT), attributes(), lambda: pd.NaT),
    "Timestamp": Coding(pd.Timestamp, attributes("asm8", "tz"), _timestamp),
    "Timedelta": Coding(pd.Timedelta, attributes("asm8"), pd.Timedelta),
    "Period": Coding(pd.Period, attributes("ordinal", "freqstr"), lambda k, freq: pd.Period(ordinal=k, freq=freq)),
    "Interval": Coding(pd.Interval, attributes("left", "right", "closed"), pd.Interval),
    "masked dtype": Coding(ExtensionDtype, _listed_name(MASKED_DTYPES), MASKED_DTYPES.__getitem__, inherited=True),
    "string dtype": Coding(pd.StringDtype, attributes("storage", "na_value"), pd.StringDtype),
    "categorical dtype": Coding(pd.CategoricalDtype, attributes("categories", "ordered"), pd.CategoricalDtype),
    "zoned dtype": Coding(pd.DatetimeTZDtype, attributes("unit", "tz"), pd.DatetimeTZDtype),
    "period dtype": Coding(pd.PeriodDtype, attributes("name"), pd.PeriodDtype),
    "interval dtype": Coding(pd.IntervalDtype, attributes("subtype", "closed"), pd.IntervalDtype),
    "sparse dtype": Coding(pd.SparseDtype, attributes("subtype", "fill_value"), pd.SparseDtype),
    "arrow dtype": Coding(
        pd.ArrowDtype,
        lambda dtype: [_arrow_bytes(pa.nulls(0, dtype.pyarrow_dtype))],
        lambda content: pd.ArrowDtype(_from_arrow_bytes(content).type),
    ),
    "arrow array": Coding(
        ExtensionArray,
        lambda array: [array.dtype, _arrow_bytes(array)],
        lambda dtype, content: dtype.__from_arrow__(_from_arrow_bytes(content)),
        inherited=True,
    ),
    "categorical array": Coding(
        pd.Categorical, attributes("codes", "dtype"), lambda codes, dtype: pd.Categorical.from_codes(codes, dtype=dtype)
    ),
    "zoned array": Coding(
        pd.arrays.DatetimeArray,
        lambda array: [np.asarray(array.tz_convert(None)), array.tz],
        lambda utc, zone: pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).array,
    ),
    "period array": Coding(pd.arrays.PeriodArray, attributes("asi8", "dtype"), pd.arrays.PeriodArray),
    "interval array": Coding(
        pd.arrays.IntervalArray, attributes("left", "right", "closed"), pd.arrays.IntervalArray.from_arrays
    ),
    "sparse array": Coding(
        pd.arrays.SparseArray,
        lambda array: [np.asarray(array), array.dtype],
        lambda dense, dtype: pd.arrays.SparseArray(dense, dtype=dtype),
    ),
    "Index": Coding(pd.Index, _split_index, _index, inherited=True),
    "RangeIndex": Coding(
        pd.RangeIndex,
        attributes("start", "stop", "step", "name"),
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    "MultiIndex": Coding(
        pd.MultiIndex,
        lambda index: [list(index.levels), list(index.codes), list(index.names)],
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    "DataFrame": Coding(pd.DataFrame, _split_frame, _frame, inherited=True),
}
