import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

import bayesimpute as bi


def gappy(seed, rows=400, mar=0.0, rarity=1.0):
    """`b` goes missing with `a` when `mar` is set, and `c` is mostly observed where `b` is not."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)) + rng.normal(size=(rows, 1)), columns=list("abc"))
    gaps = rng.logistic(size=rows) + mar * table["a"] > rarity
    return table.assign(b=table["b"].mask(gaps), c=table["c"].mask(rng.random(rows) < np.where(gaps, 0.1, 0.9)))


@pytest.mark.parametrize("name", ["airquality", "airquality_four_columns", "nhanes"])
def test_matches_r(reference, name):
    case = reference("em_and_patterns")[name]
    gaps, expected = bi.missingness(pd.DataFrame(case["inputs"]["data"])), case["expected"]
    little = expected["little"]["converged_em"]
    assert gaps.little[:3] == pytest.approx((little["statistic"], little["df"], little["p.value"]), rel=1e-8)
    patterns = expected["md_pattern"]
    assert list(gaps.patterns.columns) == patterns["columns"]
    assert gaps.patterns.astype(int).to_numpy().tolist() == patterns["observed"]
    assert gaps.patterns.index.get_level_values("rows").tolist() == patterns["count"]
    assert gaps.counts["missing"][patterns["columns"]].tolist() == patterns["missing_per_column"]
    np.testing.assert_allclose(gaps.flux, pd.DataFrame(expected["flux"]), rtol=1e-12)


def test_flux_by_hand():
    flux = bi.missingness(pd.DataFrame({"a": [1.5, 2, 3], "b": [1.5, None, 2], "c": [4.5, None, None]})).flux
    np.testing.assert_allclose(flux[["influx", "outflux", "fico"]], [[0, 1, 2 / 3], [1 / 6, 1 / 3, 0.5], [0.5, 0, 0]])


def test_little_with_one_incomplete_column_is_n_times_r_squared():
    table = gappy(1, mar=0.3)[["a", "b"]]
    assert bi.missingness(table).little[:2] == pytest.approx((400 * table["a"].corr(table["b"].isna()) ** 2, 1))


def test_little_leaves_out_a_copy():
    table = gappy(2)
    test = bi.missingness(table.assign(copy=2 * table["a"])).little
    assert test.left_out == ["copy"]
    assert test.statistic == pytest.approx(bi.missingness(table).little.statistic)


def test_p_values_are_uniform_under_mcar_and_small_under_mar():
    studies = [bi.missingness(gappy(seed, 1000, rarity=2.5)) for seed in range(150)]
    assert stats.kstest([gaps.little.p for gaps in studies], "uniform").pvalue > 0.01
    assert stats.kstest([gaps.logistic["p"]["b"] for gaps in studies], "uniform").pvalue > 0.01
    chi_squares = [gaps.logistic["chi2"]["b"] for gaps in studies]
    assert np.mean(chi_squares) == pytest.approx(2, abs=3 * 2 / np.sqrt(150))
    related = bi.missingness(gappy(0, mar=1))
    assert max(related.little.p, related.logistic["p"]["b"]) < 1e-6
    assert related.logistic["strongest"]["b"] == "a"


def test_t_tests_are_welchs():
    table = gappy(3, mar=0.5) + 1e6
    tests, gaps = bi.missingness(table).t_tests, table["b"].isna()
    expected = stats.ttest_ind(table["c"][~gaps], table["c"][gaps], equal_var=False, nan_policy="omit")
    assert list(tests.index) == [("b", "a"), ("b", "c"), ("c", "a"), ("c", "b")]
    np.testing.assert_allclose(tests.loc[("b", "c"), ["t", "df", "p"]], [expected[0], expected.df, expected[1]], 1e-6)


def test_logistic_recovers_the_mechanism_and_survives_separation():
    table = gappy(4, rows=20_000, mar=0.7)[["a", "b"]]
    slope = bi.missingness(table).logistic_coefficients.loc[("b", "a")]
    assert slope["estimate"] == pytest.approx(0.7 * table["a"].std(), abs=3 * slope["se"])
    separated = bi.missingness(table.assign(b=table["b"].fillna(0).mask(table["a"] > 0)))
    assert 10 < separated.logistic_coefficients["estimate"].item() < np.inf


def mixed():
    return gappy(5, rows=60).assign(
        **{"<script>": ["x", "y", None, "z"] * 15, "$a^$": [True, None, False] * 20},
        day=pd.date_range("2020-01-01", periods=60),
        note=[f"text {row}" for row in range(60)],
        empty=np.nan,
        constant=1,
    )


@pytest.mark.parametrize(
    "table",
    [
        mixed(),
        mixed()[["a"]],
        mixed()[["b"]],
        mixed()[["note", "empty"]],
        mixed().head(3),
        mixed().set_axis(pd.MultiIndex.from_product([["u", "v", "w"], range(3)]), axis=1),
        pd.DataFrame(np.random.default_rng(0).normal(size=(30, 40))).where(lambda t: t < 1.5),
    ],
    ids=["mixed", "no gaps", "one column", "nothing to test", "three rows", "two-level names", "wide"],
)
@pytest.mark.filterwarnings("error")
def test_any_table_can_be_shown(table):
    gaps = bi.missingness(table)
    assert repr(gaps).startswith(f"{len(table)} rows")
    assert ("MNAR" in repr(gaps)) == table.isna().any(axis=None)
    assert "<script>" not in gaps._repr_html_()
    assert gaps.t_tests["p"].dropna().between(0, 1).all()
    assert gaps.logistic["p"].between(0, 1).all()
    for figure in gaps.plot_matrix(), gaps.plot_patterns(), gaps.plot_correlation(), gaps.plot_correlation("values"):
        figure.savefig(io.BytesIO(), dpi=20)  # Fails on "$a^$" if a name is taken for mathematics.
        pyplot.close(figure)


def test_the_matrix_shows_each_gap():
    figure = bi.missingness(mixed()).plot_matrix()
    np.testing.assert_array_equal(figure.axes[0].images[0].get_array(), mixed().isna())
    pyplot.close(figure)


def test_printing_the_demo_imports_and_compiles_nothing_costly():
    script = """
import sys, bayesimpute as bi
assert "Little's test: chi-square" in repr(bi.missingness(bi.datasets.card_krueger()))
assert not {"statsmodels", "scipy.stats", "matplotlib"} & set(sys.modules)
assert not sys.modules["bayesimpute.kernels.expectation"].expect_gaps.signatures
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("rows", [400, 30_000])
def test_logistic_is_the_ratio_of_two_penalised_likelihoods(rows):
    """The longer table is fitted in batches, from a pilot. The null model is fitted to patterns."""
    from scipy import optimize, special

    table = bi.ampute(pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 3))), 0.3, "MAR", strength=0.3, seed=1)
    scores, sign = ((table - table.mean()) / table.std(ddof=0)).fillna(0), 2.0 * table[1].isna().to_numpy() - 1

    def fit(*terms):
        x = np.column_stack([np.ones(rows), *terms])
        return optimize.minimize(
            lambda b: b[1:] @ b[1:] / 12.5 - special.log_expit(sign * (x @ b)).sum(), np.zeros(x.shape[1])
        )

    null, full, gaps = fit(table[2].isna()), fit(table[2].isna(), scores[0], scores[2]), bi.missingness(table)
    assert gaps.logistic.loc[1, "chi2"] == pytest.approx(2 * (null.fun - full.fun), abs=1e-4)
    np.testing.assert_allclose(gaps.logistic_coefficients.loc["1", "estimate"], full.x[2:], atol=1e-5)
