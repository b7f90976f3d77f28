import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import bayesimpute as bi
from bayesimpute.pooling.joint_tests import likelihood_ratio
from bayesimpute.table.table import Table


def assert_as_in_r(test, expected, tolerance=1e-10):
    ours = [test.statistic, test.df1, test.df2, test.p, test.riv]
    np.testing.assert_allclose(ours, [expected[name] for name in ("F", "df1", "df2", "p", "riv")], tolerance)


def test_wald_tests_match_mice_and_mitml(reference):
    for name, case in reference("multiparameter_tests").items():
        inputs, expected = case["inputs"], case["expected"]
        results = inputs["tested_estimates"], inputs["tested_covariances"]
        assert_as_in_r(bi.pool_estimates(*results).test(), expected["D1_large_sample"])
        assert_as_in_r(bi.pool_estimates(*results).test(method="D2"), expected["D2_wald"])
        ratios = 2 * np.subtract(inputs["loglik_full"], inputs["loglik_null"])
        assert_as_in_r(bi.pool_chi_squares(ratios, len(inputs["tested"])), expected["D2_likelihood"])
        pooled = bi.pool_estimates(*results, inputs["dfcom"])
        if name == "lm_nhanes_one_term":
            # mice's df is 4 here whatever the data. One term's F test should be its t test.
            assert pooled.test().p == pytest.approx(pooled.summary()["p"].item())
        else:
            assert_as_in_r(pooled.test(), expected["D1_reiter"])


def test_likelihood_ratios_match_mitml(reference, completed_in_r):
    for case in reference("multiparameter_tests").values():
        for method, name in [("D2", "D2_likelihood"), ("D3", "D3_mitml")]:
            if "data" in case["inputs"] and name in case["expected"]:
                test = bi.pool_likelihood_ratio(completed_in_r(case["inputs"]), case["full"], case["null"], method)
                assert_as_in_r(test, case["expected"][name], 1e-8)


def test_d3_matches_mice_once_the_intercept_is_refitted_as_mice_does(reference, completed_in_r):
    case = reference("multiparameter_tests")["logistic_pbc"]
    tables, logliks = completed_in_r(case["inputs"]), []
    for formula in case["full"], case["null"]:
        beta = bi.pool_analysis(tables, formula).estimate[1:]
        models = [smf.glm("hepato ~ 1", t, family=sm.families.Binomial(), offset=t[beta.index] @ beta) for t in tables]
        logliks.append(np.mean([model.fit().llf for model in models]))
    own = 2 * np.subtract(case["inputs"]["loglik_full"], case["inputs"]["loglik_null"])
    assert_as_in_r(likelihood_ratio("D3", own, 2 * (logliks[0] - logliks[1]), 3), case["expected"]["D3_mice"], 1e-8)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lm_airquality", [10.7873425, 379.9805504, 0.4624926055]),
        ("lm_nhanes", [1.333727996, 18.90792418, 1.860933212]),
        ("logistic_pbc", [3.122173605, 362.519651, 0.3753415807]),
    ],
)
def test_d4_matches_mitml(reference, completed_in_r, name, expected):
    """The values are from mitml 0.4.5, testModels(method = "D4")."""
    case = reference("multiparameter_tests")[name]
    test = bi.pool_likelihood_ratio(completed_in_r(case["inputs"]), case["full"], case["null"])
    np.testing.assert_allclose([test.statistic, test.df2, test.riv], expected, 1e-7)


@pytest.mark.parametrize("method", ["D2", "D3", "D4"])
def test_without_gaps_it_is_the_usual_likelihood_ratio(data, method):
    full, null = (smf.logit(formula, data).fit(disp=0) for formula in ("sick ~ x + g", "sick ~ x"))
    test = bi.pool_likelihood_ratio([data] * 3, "sick ~ x + g", "sick ~ x", method)
    assert test.p == pytest.approx(stats.chi2.sf(2 * (full.llf - null.llf), 2))
    assert "g[T.b], g[T.c]" in repr(test)


def test_a_factor_is_tested_by_its_name(data):
    test = bi.pool_analysis([data] * 5, "y ~ x * g").test("x:g")
    assert test.terms == ("x:g[T.b]", "x:g[T.c]")
    assert test.statistic == pytest.approx(smf.ols("y ~ x * g", data).fit().f_test(np.eye(6)[4:]).fvalue)
    assert bi.pool_analysis([data] * 2, "g ~ x + z").test("x").terms == ("b: x", "c: x")


def test_both_models_use_the_same_rows(tables):
    skipped = [table.assign(z=table.z.mask(table.g == "a")) for table in tables]
    with pytest.warns(bi.ImputationWarning, match="Dropped"):
        test = bi.pool_likelihood_ratio(skipped, "y ~ x + z", "y ~ x")
    assert test == bi.pool_likelihood_ratio([table.dropna() for table in skipped], "y ~ x + z", "y ~ x")


def test_both_models_use_the_same_knots(data, tables):
    class Imputed(list):
        table = Table(data.assign(x=data.x.mask(data.index < 80)))

    assert bi.pool_likelihood_ratio(Imputed(tables), "y ~ bs(x, df=5) + z", "y ~ bs(x, df=5)").terms == ("z",)


@pytest.mark.parametrize(("full", "null"), [("y ~ x", "y ~ x + z"), ("y ~ x + g", "y ~ z"), ("y ~ x + z", "w ~ x")])
def test_models_must_be_nested(tables, full, null):
    with pytest.raises(bi.DataError, match="not nested"):
        bi.pool_likelihood_ratio(tables, full, null)


def test_bad_tests_are_explained(tables):
    pooled = bi.pool_analysis(tables, "y ~ x + z")
    with pytest.raises(bi.DataError, match="no term 'q'"):
        pooled.test(["x", "q"])
    with pytest.raises(bi.DataError, match="singular"):
        pooled.contrast("x", "2 * x").test()
    with pytest.raises(bi.DataError, match="covariance matrices"):
        bi.pool_estimates(pooled.estimates, pooled.variances).test()
