import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from studies.tables import linear_table, mixed_table

import bayesimpute as bi

NAN = np.nan
OPTIONS = {"group_mean": {"by": "site"}, "seasonal": {"period": 4}, "trees": {"trees": 3}}
OPTIONS |= dict.fromkeys(["norm", "pmm", "sklearn", "mlmi"], {"m": 2})
IMPUTERS = bi.methods().query("imputes").index.drop(["rubin", "posterior"])


@pytest.fixture(scope="module")
def amputed():
    data = mixed_table(np.random.default_rng(0), 120)
    amputed = bi.ampute(data, 0.15, columns=list(data.columns.drop("site")), seed=1)
    amputed.iloc[[0, -1]] = data.iloc[[0, -1]]
    return amputed


@pytest.mark.parametrize("name", IMPUTERS)
def test_every_imputer_fills_every_gap_and_nothing_else(amputed, name):
    before = amputed.copy()
    filled, again = (bi.fill(amputed, name, seed=1, **OPTIONS.get(name, {})) for _ in range(2))
    completed = filled[-1]
    pd.testing.assert_frame_equal(amputed, before)
    pd.testing.assert_frame_equal(completed, again[-1])
    assert completed.notna().all(axis=None)
    assert ("Single imputation understates uncertainty" in repr(filled)) == (len(filled) == 1)
    pd.testing.assert_frame_equal(completed.mask(amputed.isna()).astype(str), amputed.astype(str))
    if name != "missing_category":
        assert completed.dtypes.equals(amputed.dtypes)


@pytest.mark.parametrize("name", IMPUTERS)
def test_every_imputer_takes_a_lone_column_and_a_table_without_gaps(name):
    options = OPTIONS.get(name, {})
    data = pd.DataFrame({"x": np.sqrt(np.arange(12.0))}, index=pd.Index(["a", "b"] * 6, name="site"))
    pd.testing.assert_frame_equal(bi.fill(data, name, **options)[0], data)
    assert bi.fill(data.mask(data == 2), name, seed=1, **options)[0]["x"].notna().all()


@pytest.mark.parametrize("name", ["regression", "iterated", "logistic", "em", "knn", "trees", "cluster"])
def test_predictions_beat_the_mean_and_the_mode(name):
    data = mixed_table(np.random.default_rng(1), 600)
    amputed = bi.ampute(data, 0.3, columns=["x", "flag", "grade", "region"], seed=1)
    ours, plain = (bi.score(data, amputed, bi.fill(amputed, method, seed=1)) for method in (name, "mean"))
    assert ours.loc["x", "rmse"] < 0.95 * plain.loc["x", "rmse"]
    assert ours["accuracy"].mean() > plain["accuracy"].mean() + 0.06


@pytest.mark.parametrize(
    ("name", "options", "number", "label"),
    [
        ("mean", {}, 4, "u"),
        ("median", {}, 2, "u"),
        ("mode", {}, 1, "u"),
        ("group_mean", {"by": "g"}, 7, "v"),
        ("missing_category", {}, 4, "missing"),
    ],
)
def test_typical_values(name, options, number, label):
    data = pd.DataFrame({"x": [1, 1, 2, 7, 9, NAN], "w": ["u", "u", "u", "v", "w", None], "g": list("aaabab")})
    assert bi.fill(data, name, **options)[0].iloc[-1].tolist() == [number, label, "b"]


@pytest.mark.parametrize("name", ["regression", "iterated", "em"])
def test_one_incomplete_column_gets_its_least_squares_predictions(name):
    data = bi.ampute(linear_table(np.random.default_rng(0)), {"y": 0.3}, seed=1)
    x, gaps = data[["x", "aux"]].assign(one=1).to_numpy(), data["y"].isna().to_numpy()
    expected = x[gaps] @ np.linalg.lstsq(x[~gaps], data["y"][~gaps])[0]
    assert_allclose(bi.fill(data, name)[0]["y"][gaps], expected, atol=1e-3)


@pytest.mark.parametrize("name", ["stochastic", "mlmi", "norm", "pmm"])
def test_draws_restore_the_moments_that_gaps_at_random_distort(name):
    data = linear_table(np.random.default_rng(0), 10_000)
    data["high"] = 1.0 * (data["aux"] + np.random.default_rng(1).normal(size=10_000) > 1.5)
    amputed = bi.ampute(data, 0.3, "MAR", seed=1)
    completed = bi.fill(amputed, name, seed=1, **OPTIONS.get(name, {}))[0]
    assert (amputed.mean() - data.mean())["y"] < -0.1
    assert_allclose(completed.mean(), data.mean(), atol=0.035)
    assert_allclose(completed.std(), data.std(), rtol=0.03)
    assert_allclose(completed.corr(), data.corr(), atol=0.035)


@pytest.mark.parametrize("name", ["em", "mlmi", "norm"])
def test_a_rescaled_copy_stays_one(name):
    data = bi.ampute(linear_table(np.random.default_rng(0)), 0.2, seed=1).assign(copy=lambda d: 2 * d["y"] + 1)
    completed = bi.fill(data, name, seed=1)[0]
    assert_allclose(completed["copy"], 2 * completed["y"] + 1, atol=0.02)


def test_gaps_that_stay_empty_are_announced():
    data = pd.DataFrame({"x": [1.0, 2, NAN, 4, 5], "name": ["a", "b", "c", "d", None], "void": NAN})
    with pytest.warns(bi.ImputationWarning) as caught:
        filled = bi.fill(data, "mean")
    assert [str(warning.message).split(":")[0] for warning in caught] == ["name", "void"]
    assert filled[0].isna().sum().tolist() == [0, 1, 5]


PANEL = pd.DataFrame({"unit": list("abababab"), "t": [4, 1, 1, 2, 2, 3, 5, 4], "x": [7, NAN, 1, 10, NAN, NAN, NAN, 20]})


@pytest.mark.parametrize(("name", "expected"), [("locf", [NAN, 1, 10, 7]), ("nocb", [10, 7, 20, NAN])])
def test_values_are_carried_in_order_and_never_across_groups(name, expected):
    with pytest.warns(bi.ImputationWarning, match="1 of 4 gaps left empty"):
        completed = bi.fill(PANEL, name, order="t", by="unit")[0]
    assert_allclose(completed["x"][PANEL["x"].isna()], expected)


def test_interpolation_follows_the_times_in_a_column_or_in_the_index():
    dated = PANEL.set_index(pd.to_datetime(PANEL["t"], unit="D").rename(None))
    for completed in (bi.fill(PANEL, "linear", order="t", by="unit")[0], bi.fill(dated, "linear", by="unit")[0]):
        assert_allclose(completed["x"].to_numpy()[PANEL["x"].isna()], [10, 3, 15, 7])
    with pytest.raises(bi.DataError, match="by="):
        bi.fill(PANEL, "linear", order="t")


def test_seasonal_interpolation_recovers_a_trend_plus_a_season():
    series = pd.DataFrame({"x": 0.1 * np.arange(48) + np.tile([5, -1, -3, -1], 12)})
    amputed = series.mask(series.index.to_series().isin([8, 9, 20, 34]), axis=0)
    assert_allclose(bi.fill(amputed, "seasonal", period=4)[0], series, atol=1e-3)
    with pytest.raises(bi.DataError, match="evenly spaced"):
        bi.fill(amputed.rename_axis("t").drop(index=5), "seasonal", period=4, order="t")
