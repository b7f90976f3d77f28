import numpy as np
import pandas as pd
import pytest
from studies.tables import linear_table, mixed_table

import bayesimpute as bi


@pytest.fixture(scope="module")
def table():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 3)), columns=["a", "b", "c"])


@pytest.mark.parametrize(("mechanism", "slopes"), [("MCAR", [0, 0, 0]), ("MAR", [1.5, 0, 0]), ("MNAR", [0, 1.5, 0])])
def test_the_log_odds_of_a_gap_follow_the_mechanism(table, mechanism, slopes):
    from sklearn.linear_model import LogisticRegression

    gaps = bi.ampute(table, 0.3, mechanism, seed=1)["b"].isna()
    assert gaps.sum() == 6000
    assert LogisticRegression().fit(table, gaps).coef_[0] == pytest.approx(slopes, abs=0.08)


def test_rates_by_column_count_observed_cells_and_weights_set_the_direction(table):
    once = bi.ampute(table, {"a": 0.5}, seed=1)
    twice = bi.ampute(once, {"a": 0.1, "b": 0.2}, "mar", depends_on={"c": -1}, seed=1)
    assert twice.isna().sum().tolist() == [11_000, 4000, 0]
    assert table["c"][twice["b"].isna()].mean() < -0.5


def test_patterns_go_missing_together(table):
    gaps = bi.ampute(table, 0.4, "MAR", patterns=[["a", "b"], "c"], seed=1).isna()
    expected = {(False, False, False): 12_000, (True, True, False): 4000, (False, False, True): 4000}
    assert gaps.value_counts().to_dict() == expected
    assert table["c"][gaps["a"]].mean() > 0.4
    assert abs(table["c"][gaps["c"]].mean()) < 0.06


def test_only_the_deleted_cells_change_and_a_seed_repeats_them():
    data = mixed_table(np.random.default_rng(0)).assign(id=np.arange(200), big=2**60 + 1000 * np.arange(200))
    before = data.copy()
    amputed = bi.ampute(data, 0.25, seed=3)
    pd.testing.assert_frame_equal(data, before)
    pd.testing.assert_frame_equal(amputed, bi.ampute(data, 0.25, seed=3))
    assert (amputed.drop(columns=["id", "same"]).isna().sum() == 50).all()
    assert amputed["id"].notna().all()
    for name in data:
        assert amputed[name].dropna().tolist() == data[name][amputed[name].notna()].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 20}, "between 0 and 1"),
        ({"mechanism": "NMAR"}, "Unknown mechanism"),
        ({"columns": ["yy"]}, "Did you mean 'y'"),
        ({"depends_on": "x"}, "MCAR gaps depend on nothing"),
        ({"mechanism": "MAR", "columns": ["x", "y"], "depends_on": "x"}, "'x' gets gaps"),
        ({"mechanism": "MAR", "columns": ["x", "y", "aux"]}, "stays observed"),
        ({"rate": {"x": 0.1}, "columns": "y"}, "once"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(bi.DataError, match=message):
        bi.ampute(linear_table(np.random.default_rng(0)), **options)
