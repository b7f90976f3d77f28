import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bayesimpute as bi
from bayesimpute.table.table import Table

NUMBERS, LABELS = [3, None, 1, 7, None, 3], ["b", None, "a", "c", None, "b"]
FRACTIONS, FLAGS = [0.1, None, 1.5, -7.25, None, 0.1], [True, None, False, True, None, True]
DAYS = pd.to_datetime(["2021-03-02", None, "2021-07-15", "1969-12-30", None, "2021-03-02"])
DATES = [None if pd.isna(day) else day.date() for day in DAYS]
DECIMALS = [None if value is None else Decimal(f"{value:.2f}") for value in FRACTIONS]
SPANS = pd.to_timedelta(NUMBERS, unit="min")


def arrow(values, kind=None):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, kind)))


COLUMNS = {
    **{
        name: (pd.Series(FRACTIONS, dtype=name), "continuous")
        for name in ["float64", "float32", "float16", "Float64", "Float32", "float32[pyarrow]", "object"]
    },
    **{
        name: (pd.Series(NUMBERS, dtype=name), "integer")
        for name in ["Int64", "UInt8", "int16[pyarrow]", "uint64[pyarrow]"]
    },
    **{name: (pd.Series(LABELS, dtype=name), "nominal") for name in ["str", "string", "string[pyarrow]", "category"]},
    **{name: (pd.Series(FLAGS, dtype=name), "binary") for name in ["boolean", "bool[pyarrow]"]},
    "object integers": (pd.Series([pd.NA if n is None else n for n in NUMBERS], dtype=object), "integer"),
    "object floats": (pd.Series([pd.NaT if x is None else x for x in FRACTIONS], dtype=object), "continuous"),
    "object text": (pd.Series(LABELS, dtype=object), "nominal"),
    "object booleans": (pd.Series(FLAGS, dtype=object), "binary"),
    "object mixture": (pd.Series(["b", None, 1, "c", None, "b"]), "nominal"),
    "object decimals": (pd.Series(DECIMALS), "continuous"),
    "object dates": (pd.Series(DATES), "continuous"),
    "object timestamps": (pd.Series(DAYS, dtype=object), "continuous"),
    "object durations": (pd.Series(SPANS, dtype=object), "continuous"),
    "ordered": (pd.Series(LABELS, dtype=pd.CategoricalDtype(list("cxba"), ordered=True)), "ordinal"),
    "intervals": (pd.cut(pd.Series(NUMBERS), [0, 2, 5, 9]), "ordinal"),
    "numbered categories": (pd.Series(NUMBERS, dtype="category"), "nominal"),
    "sparse": (pd.Series(FRACTIONS).astype("Sparse[float]"), "continuous"),
    "sparse around zero": (pd.Series(FRACTIONS).astype(pd.SparseDtype(float, 0.0)), "continuous"),
    "sparse integers": (pd.Series(NUMBERS).astype(pd.SparseDtype(int, np.nan)), "integer"),
    "sparse text": (pd.Series(LABELS, dtype=pd.SparseDtype(object)), "nominal"),
    **{f"dates in {unit}": (pd.Series(DAYS.as_unit(unit)), "continuous") for unit in ["s", "us", "ns"]},
    "zoned dates": (pd.Series(DAYS.tz_localize("America/New_York")), "continuous"),
    "durations": (pd.Series(SPANS), "continuous"),
    "periods": (pd.Series(DAYS.to_period("M")), "continuous"),
    "arrow text": (arrow(LABELS), "nominal"),
    "arrow dictionary": (arrow(LABELS, pa.dictionary(pa.int8(), pa.string())), "nominal"),
    "arrow decimals": (arrow(DECIMALS), "continuous"),
    "arrow dates": (arrow(DATES), "continuous"),
    "arrow zoned dates": (arrow(DAYS.tz_localize("Asia/Kolkata")), "continuous"),
    "arrow durations": (arrow(SPANS), "continuous"),
}


def filled(series, values):
    return Table(series.to_frame("x")).complete({0: np.array(values, float)})["x"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("series", "kind"), COLUMNS.values(), ids=COLUMNS)
def test_fills_come_back_in_the_columns_dtype(series, kind):
    frame = series.to_frame("x").set_axis([5, 5, 2, 9, 0, 2])
    before, table = frame.copy(), Table(frame)
    assert table.kinds["x"] == kind
    assert table.missing[0].tolist() == [False, True, False, False, True, False]
    completed = table.complete({0: table.values[0, [3, 2]]})
    pd.testing.assert_frame_equal(completed, frame.iloc[[0, 3, 2, 3, 2, 5]].set_axis(frame.index), check_exact=True)
    assert type(completed.iloc[1, 0]) is type(frame.iloc[3, 0])
    partly = table.complete({0: np.array([np.nan, table.values[0, 0]])})
    assert partly["x"].isna().tolist() == [False, True, False, False, False, False]
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(table.frame, before)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [name for name, (_, kind) in COLUMNS.items() if kind in ("continuous", "integer")])
def test_any_number_fits_a_numeric_column(name):
    series = COLUMNS[name][0]
    completed = filled(series, [2.3456789, 1e5 + 0.5])
    assert completed.dtype == series.dtype
    assert completed.notna().all()


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_with_nothing_observed_can_be_read(name):
    assert Table(COLUMNS[name][0].iloc[[1, 4]].to_frame("x")).missing.all()


def test_integers_round_and_stay_within_their_dtype():
    assert filled(pd.Series([1, 9, None, None, None], dtype="UInt8"), [-4, 2.6, 300]).tolist() == [1, 9, 0, 3, 255]
    large = filled(pd.Series([2**62 + 1, None], dtype="Int64"), [1e30])
    assert large[0] == 2**62 + 1
    assert large[1] > 2**62


@pytest.mark.parametrize(
    ("observed", "zone", "drawn", "expected"),
    [
        (["2020-01-05", "2020-03-09"], None, "2020-02-10 13:00", "2020-02-11"),
        (["2020-01-05 12:00", "2020-03-09 12:00"], None, "2020-02-10 01:00", "2020-02-10 12:00"),
        (["2020-01-05 08:15", "2020-03-09 09:41"], None, "2020-02-10 01:02:40", "2020-02-10 01:03"),
        (["2020-01-01", "2020-03-01", "2021-08-01"], None, "2020-05-20", "2020-06-01"),
        (["2001-01-01", "2005-01-01", "1990-01-01"], None, "1960-05-20", "1960-01-01"),
        (["2020-01-05", "2020-07-09"], "Europe/Berlin", "2020-08-10 11:00", "2020-08-10"),
        (["2020-01-05 08:00", "2020-07-09 10:00"], "Asia/Kolkata", "2020-08-10 11:20", "2020-08-10 11:00"),
        (["2018-01-05", "2018-07-09"], "America/Sao_Paulo", "2018-11-04 03:00", "2018-11-04 01:00"),
    ],
)
def test_dates_keep_their_resolution(observed, zone, drawn, expected):
    series = pd.Series(pd.to_datetime([*observed, None]).tz_localize(zone))
    assert filled(series, [pd.Timestamp(drawn, tz=zone).timestamp()]).iloc[-1] == pd.Timestamp(expected, tz=zone)


def test_durations_keep_their_resolution():
    assert filled(pd.Series(SPANS), [100, -100])[[1, 4]].tolist() == [dt.timedelta(minutes=2), -dt.timedelta(minutes=2)]


@pytest.mark.filterwarnings("ignore::bayesimpute.ConvergenceWarning")
@pytest.mark.parametrize("model", ["Copula", "MultivariateNormal"])
def test_every_dtype_can_be_imputed(model):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {name: series.iloc[rng.integers(6, size=200)].reset_index(drop=True) for name, (series, _) in COLUMNS.items()}
    )
    completed = bi.impute(frame, getattr(bi, model)(), m=1, chains=1, draws=10, seed=0)[0]
    for name, series in frame.items():
        observed = np.asarray(series.notna())
        assert completed[name].notna().all()
        pd.testing.assert_series_equal(completed[name][observed], series[observed], check_exact=True)
