from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import bayesimpute as bi


def assert_same(ours, theirs, tolerance=1e-6):
    np.testing.assert_allclose(ours.summary()[["estimate", "se"]], theirs.summary()[["estimate", "se"]], tolerance)


def test_a_linear_contrast_is_the_coefficient_of_a_recoded_model(tables):
    pooled = bi.pool_analysis(tables, "y ~ x * g")
    recoded = bi.pool_analysis(tables, "y ~ x * C(g, Treatment('b'))").summary().loc["x"]
    contrasts = ["x + x:g[T.b]", "x = -`x:g[T.b]`", [0, 0, 0, 1, 1, 0], pd.Series({"x": 1, "x:g[T.b]": 1})]
    summary = pooled.contrast(*contrasts, {"slope": lambda b: b["x"] + b["x:g[T.b]"]}).summary()
    np.testing.assert_allclose(summary, [recoded] * 5, 1e-7)
    assert list(summary.index[[0, -1]]) == ["x + x:g[T.b]", "slope"]


def test_a_ratio_gets_its_delta_method_variance(tables):
    pooled = bi.pool_analysis(tables, "y ~ 0 + x + np.log(z)")
    a, b = pooled.estimates.T
    slopes = np.column_stack([1 / b, -a / b**2])
    variances = np.einsum("mi,mij,mj->m", slopes, pooled.covariances, slopes)
    assert_same(pooled.contrast("x / np.log(z)"), bi.pool_estimates(a / b, variances))
    for text in "x - q", "1 - 2":
        with pytest.raises(bi.DataError, match="term"):
            pooled.contrast(text)


def test_odds_ratios(data):
    ratio = bi.pool_analysis([data] * 2, "sick ~ I(x > 0)").ratios().iloc[1]
    table = sm.stats.Table2x2(pd.crosstab(data.x > 0, data.sick))
    np.testing.assert_allclose(
        ratio[["estimate", "lower", "upper"]], [table.oddsratio, *table.oddsratio_confint()], 2e-3
    )


def test_r_squared_matches_mice(reference):
    for name, case in reference("r_squared").items():
        inputs = case["inputs"]
        squares = np.column_stack([inputs["r_squared"], inputs["adj_r_squared"]])
        pooled = bi.pool_estimates(squares, squares**2)
        summary = replace(pooled, r_squares=squares, rows=np.full(pooled.m, inputs["n"])).r_squared()
        expected = pd.DataFrame(case["expected"]).T
        np.testing.assert_allclose(summary["fmi"], expected["fmi"], 1e-10)
        if name == "nhanes_near_zero":
            assert summary["estimate"].tolist() == [pytest.approx(expected["estimate"].iloc[0], rel=1e-10), 0]
            assert (summary["lower"] == 0).all()
        else:
            np.testing.assert_allclose(summary.iloc[:, :3], expected.iloc[:, :3], 1e-10)


def test_r_squared_of_formulas_and_of_statsmodels_agree(tables):
    fits = [smf.ols("y ~ x + g", table).fit() for table in tables]
    summary = bi.pool_analysis(tables, "y ~ x + g").r_squared()
    pd.testing.assert_frame_equal(summary, bi.pool(fits).r_squared())
    assert summary["estimate"].iloc[0] == pytest.approx(np.mean([fit.rsquared for fit in fits]), rel=0.01)
    with pytest.raises(bi.DataError, match="linear"):
        bi.pool_analysis(tables, "sick ~ x").r_squared()


def test_means_by_group(tables):
    pooled = bi.pool_means(tables, "x", by="g")
    alone = bi.pool_analysis([table[table.g == "b"] for table in tables], "x ~ 1")
    np.testing.assert_allclose(pooled.summary().loc["b"], alone.summary().iloc[0])
    np.testing.assert_allclose(bi.pool_means(tables, "x").summary(), bi.pool_analysis(tables, "x ~ 1").summary())
    assert pooled.contrast("b - a").estimate.item() == pytest.approx(pooled.estimate["b"] - pooled.estimate["a"])
    assert len(bi.pool_means(tables, "x", by=["g", "sick"]).summary()) == 6
    with pytest.raises(bi.DataError, match="pool_proportions"):
        bi.pool_means(tables, "g")


def test_proportions_without_gaps_have_wilsons_limits(data):
    data = data[(data.g != "a") | (data.grade != "top")]
    summary = bi.pool_proportions([data] * 3, "grade", by="g")
    counts = pd.crosstab(data.g, data.grade)
    assert len(summary) == 12
    for (g, grade), row in summary.iterrows():
        limits = stats.binomtest(counts.loc[g, grade], counts.loc[g].sum()).proportion_ci(method="wilson")
        np.testing.assert_allclose(row[["lower", "upper"]], limits, atol=1e-12)


def test_a_level_that_some_tables_lack_counts_as_zero():
    tables = [pd.DataFrame({"g": ["a"] * (20 - count) + ["b"] * count}) for count in (0, 1, 2, 1)]
    row, certain = bi.pool_proportions(tables, "g").loc["b"], bi.pool_proportions([tables[1]] * 2, "g").loc["b"]
    assert row["estimate"] == pytest.approx(0.05)
    assert 0 < row["lower"] < certain["lower"] < certain["upper"] < row["upper"] < 1


def test_correlations(data, tables):
    row, pearson = bi.pool_correlations([data] * 2).loc[("x", "y")], stats.pearsonr(data.x, data.y)
    np.testing.assert_allclose(row[["estimate", "lower", "upper"]], [pearson.statistic, *pearson.confidence_interval()])
    z = bi.pool_estimates([np.arctanh(table.x.corr(table.y)) for table in tables], [1 / 397] * 6).summary()
    assert bi.pool_correlations(tables, ["x", "y"])["upper"].item() == pytest.approx(np.tanh(z["upper"].item()))


def test_predictions_match_statsmodels(tables):
    at = pd.DataFrame({"x": [-1.0, 2.0], "g": ["a", "c"]}, index=["low", "high"])
    fits = [smf.logit("sick ~ x * g", table).fit(disp=0).get_prediction(at, which="linear") for table in tables]
    linear = bi.pool_estimates([fit.predicted for fit in fits], [fit.se**2 for fit in fits], 394).summary()
    ours = bi.pool_predictions(tables, "sick ~ x * g", at)
    assert list(ours.index) == ["low", "high"]
    np.testing.assert_allclose(ours.iloc[:, :3], stats.logistic.cdf(linear[["estimate", "lower", "upper"]]), 1e-6)


def test_predictors_left_out_are_averaged_over(data):
    result = smf.logit("sick ~ x + g", data).fit(disp=0)
    ours = bi.pool_predictions([data] * 2, "sick ~ x + g", {"g": ["a", "b"]})["estimate"]
    assert ours.to_dict() == pytest.approx({g: result.predict(data.assign(g=g)).mean() for g in "ab"})


@pytest.mark.parametrize(("outcome", "family"), [("w", "lognormal"), ("share", "beta"), ("visits", "negbinomial")])
def test_predictions_are_means_on_the_outcomes_scale(data, outcome, family):
    ours = bi.pool_predictions([data] * 2, bi.Equation(f"{outcome} ~ g", family), {"g": list("abc")})
    np.testing.assert_allclose(ours["estimate"], data.groupby("g")[outcome].mean(), 0.1)


def test_a_two_part_prediction_multiplies_its_parts(data):
    logs = np.log(data.cost[data.cost > 0])
    spread = np.mean((logs - logs.groupby(data.g).transform("mean")) ** 2)
    expected = (data.cost > 0).groupby(data.g).mean() * np.exp(logs.groupby(data.g).mean() + spread / 2)
    ours = bi.pool_predictions([data] * 2, bi.Equation("cost ~ g", "twopart"), {"g": list("abc")})
    np.testing.assert_allclose(ours["estimate"], expected)


def test_predicted_levels_are_their_shares(data):
    shares = pd.crosstab(data.g, data.grade, normalize="index").stack()
    for family, tolerance in [("nominal", 1e-8), ("ordinal", 0.06)]:
        ours = bi.pool_predictions([data] * 2, bi.Equation("grade ~ g", family), {"g": list("abc")})["estimate"]
        assert list(ours.index) == list(shares.index)
        np.testing.assert_allclose(ours, shares, atol=tolerance)


@pytest.mark.parametrize(
    ("at", "message"),
    [({"g": "q"}, "not among its levels"), ({"z": 1}, "not a predictor"), ({"x": np.nan}, "gaps"), ({"x": "a"}, "'x'")],
)
def test_bad_prediction_rows_are_explained(tables, at, message):
    with pytest.raises(bi.DataError, match=message):
        bi.pool_predictions(tables, "y ~ x + g", at)


def test_marginal_effects_match_statsmodels(tables):
    formula = "sick ~ x + z + flag"
    tables = [table.assign(flag=(table.g == "b") * 1) for table in tables]
    effects = [smf.logit(formula, table).fit(disp=0).get_margeff(dummy=True) for table in tables]
    theirs = bi.pool_estimates([each.margeff for each in effects], [each.margeff_cov for each in effects])
    assert_same(bi.pool_marginal_effects(tables, formula), theirs, 1e-5)


def test_marginal_effects_pass_through_every_term(data):
    pooled = bi.pool_analysis([data] * 2, "y ~ z + I(z**2) + z:sick + g")
    slope = f"z + {2 * data.z.mean()} * I(z ** 2) + {data.sick.mean()} * z:sick"
    ours = bi.pool_marginal_effects([data] * 2, "y ~ z + I(z**2) + z:sick + g", of=["z", "g"])
    assert list(ours.terms) == ["z", "g[T.b]", "g[T.c]"]
    assert_same(ours, pooled.contrast(slope, "g[T.b]", "g[T.c]"), 1e-4)
    with pytest.raises(bi.DataError, match="no slope"):
        bi.pool_marginal_effects([data] * 2, "y ~ I(visits > 2)")
