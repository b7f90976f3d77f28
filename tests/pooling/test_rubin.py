import tracemalloc

import numpy as np
import pandas as pd
import pytest

import bayesimpute as bi
from bayesimpute.pooling.rubin import imputations_for

NAMES_IN_R = {"estimate": "estimate", "se": "std.error", "df": "df", "p": "p.value", "fmi": "fmi", "riv": "riv"}
NAMES_IN_R |= {"lower": "ci95_low", "upper": "ci95_high"}


def assert_as_in_r(pooled, expected):
    ours = {theirs: pooled.summary()[name] for name, theirs in NAMES_IN_R.items()}
    ours |= {"ubar": np.diag(pooled.within), "b": np.diag(pooled.between), "t": np.diag(pooled.covariance)}
    if "ci90_low" in expected:
        ours["ci90_low"] = pooled.summary(level=0.9)["lower"]
    for name, values in ours.items():
        np.testing.assert_allclose(values, np.array(expected[name], float), rtol=1e-10, err_msg=name)


def test_models_match_mice(reference):
    for case in reference("pooling")["models"].values():
        inputs = case["inputs"]
        assert_as_in_r(bi.pool_estimates(inputs["estimates"], inputs["covariances"], inputs["dfcom"]), case["expected"])


def test_scalars_and_edge_cases_match_mice(reference):
    runs = [run for name, run in reference("card_krueger").items() if name.startswith("mice")]
    for case in [*reference("pooling")["scalar"].values(), *(run[y] for run in runs for y in ("emptot", "wage_st"))]:
        inputs = case["inputs"]
        pooled = bi.pool_estimates(inputs["estimates"], inputs["variances"], float(inputs["dfcom"]))
        assert_as_in_r(pooled, case["expected"])
        if "monte_carlo_se" in case:
            assert pooled.summary()["mcse"].item() == pytest.approx(case["monte_carlo_se"]["estimate"], rel=1e-9)


def test_imputations_needed_match_the_reference(reference):
    for case in reference("how_many_imputations").values():
        inputs = case["inputs"]
        needed = imputations_for(max(inputs["fmi"]), inputs["m"], inputs["cv"], inputs["alpha"])
        assert needed == case["expected"]["imputations"]


def test_a_case_worked_by_hand():
    pooled = bi.pool_estimates([1, 2, 3], [3, 4, 5])
    row = pooled.summary().loc["estimate"]
    expected = [2, (16 / 3) ** 0.5, 32, 1 / 3, (1 / 3 + 2 / 35) * 3 / 4, 3**-0.5]
    np.testing.assert_allclose(row[["estimate", "se", "df", "riv", "fmi", "mcse"]], expected)
    assert pooled.imputations_needed() == 92


def test_terms_are_aligned_by_name():
    first, second = pd.Series({"a": 1.0, "b": 10.0}), pd.Series({"b": 12.0, "a": 3.0})
    covariance = pd.DataFrame([[1, 0.5], [0.5, 4]], ["a", "b"], ["a", "b"])
    pooled = bi.pool_estimates([first, second], [covariance, covariance])
    assert pooled.estimate.to_dict() == {"a": 2, "b": 11}
    pd.testing.assert_frame_equal(pooled.within, covariance)
    variances = pd.DataFrame({"b": [4, 4], "a": [1, 1]})
    pd.testing.assert_frame_equal(
        bi.pool_estimates(pd.DataFrame([first, second]), variances).summary(), pooled.summary()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1], [1]), "at least 2"),
        ((1, 1), "each imputation"),
        (([1, 2], [1]), "one per imputation"),
        (([1, 2], [1, -1]), "imputation 2"),
        (([np.nan, 2], [1, 1]), "imputation 1"),
        (([1, 2], [1, 1], 0), "positive"),
        (([[1, 2], [1, 2]], [1, 1]), "shape"),
        (([{"a": 1}, {"b": 1}], [1, 1]), r"\['a', 'b'\]"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(bi.DataError, match=message):
        bi.pool_estimates(*arguments)


def test_names_stay_text_in_a_notebook():
    pooled = bi.pool_estimates([{"<script>": 1}, {"<script>": 2}], [1, 1])
    assert "<script>" in repr(pooled)
    assert "<script>" not in pooled._repr_html_()
    assert "&lt;script&gt;" in pooled._repr_html_()


def test_memory_is_linear_in_m():
    estimates = np.random.default_rng(0).normal(size=(4000, 3))
    tracemalloc.start()
    bi.pool_estimates(estimates, np.broadcast_to(np.eye(3), (4000, 3, 3))).summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 3000
