import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

import bayesimpute as bi
from bayesimpute.pooling.bootstrap import pool_bootstrap
from bayesimpute.pooling.likelihood import score_based, shrink, within_between


def assert_matches(fit, expected):
    assert_allclose(fit.estimates, expected["estimate"], rtol=1e-9)
    assert_allclose(fit.covariance, expected["covariance"], rtol=1e-9)
    assert_allclose(fit.df, expected["df"], rtol=1e-9)


def test_within_between_matches_mlmi(reference):
    for case in reference("ml_imputation")["within_between"].values():
        given = case["inputs"]
        pooled = bi.pool_estimates(given["estimates"], given["covariances"], given["dfcom"])
        assert_matches(within_between(pooled), case["expected"])


def test_score_based_matches_mlmi(reference):
    case = reference("ml_imputation")["score_based"]["normal_regression"]
    given = case["inputs"]
    fit = score_based(
        pd.Index(case["parameters"]), np.array(given["estimates"]), np.array(given["scores"]), given["dfcom"]
    )
    assert_matches(fit, case["expected"])


def test_shrinkage_matches_mlmi(reference):
    table = pd.DataFrame(reference("ml_imputation")["shrinkage_function"]).astype(float).dropna()
    assert_allclose(list(map(shrink, table["gamma"], table["nu"])), table["h"], rtol=1e-9)


@pytest.mark.parametrize(("gamma", "df"), [(0.3, 9), (1.5, 19), (5, 999), (1.2, 50_000)])
def test_shrinkage_is_its_integral_even_where_the_tails_underflow(gamma, df):
    def integral(power):
        return quad(lambda s: np.exp(power * np.log1p(s / df) - gamma * s / 2), 0, np.inf)[0]

    assert shrink(gamma, df) == pytest.approx(integral(df / 2 - 2) / integral(df / 2 - 1), rel=1e-8)


def test_within_between_takes_a_singular_between_variance():
    estimates = np.random.default_rng(0).normal(scale=0.3, size=(5, 8))
    fit = within_between(bi.pool_estimates(estimates, [np.eye(8)] * 5))
    assert (fit.variances > 1).all()
    unvaried = within_between(bi.pool_estimates([1.0] * 5, [2.0] * 5))
    assert_allclose([unvaried.variances[0], unvaried.df[0]], [2, np.inf])


def test_within_between_refuses_three_imputations():
    with pytest.raises(bi.DataError, match="at least 4"):
        within_between(bi.pool_estimates([1.0, 2.0, 3.0], [1.0] * 3))


@pytest.mark.parametrize("name", ["ordinary", "three_per_bootstrap"])
def test_bootstrap_matches_bootimpute(reference, name):
    case = reference("bootstrap_impute")[name]
    table = pool_bootstrap(pd.RangeIndex(2), np.array(case["inputs"]["estimates"])).summary()
    table["variance"] = table["se"] ** 2
    for ours, theirs in {"lower": "ci95_low", "upper": "ci95_high"}.items():
        assert_allclose(table[ours], case["expected"][theirs], rtol=1e-10)
    for column in ("estimate", "variance", "df"):
        assert_allclose(table[column], case["expected"][column], rtol=1e-10)


def test_a_negative_component_gets_the_variance_of_an_estimate_and_not_of_their_mean(reference):
    case = reference("bootstrap_impute")["negative_component"]
    with pytest.warns(bi.ImputationWarning, match="slope"):
        fit = pool_bootstrap(pd.Index(["intercept", "slope"]), np.array(case["inputs"]["estimates"]))
    assert_allclose(fit.variances / [1, 6 * 2], case["expected"]["variance"], rtol=1e-10)
    assert_allclose(fit.df, case["expected"]["df"], rtol=1e-10)


def test_bootstrap_removes_the_imputation_noise():
    rng = np.random.default_rng(0)
    estimates = rng.normal(size=(20_000, 1, 1)) + 2 * rng.normal(size=(20_000, 2, 1))
    assert pool_bootstrap(pd.RangeIndex(1), estimates).variances[0] == pytest.approx(1, abs=0.12)
