import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from studies.tables import linear_table

import bayesimpute as bi
from bayesimpute.classical.direct import observed_information


def result(data, formula, method):
    return bi.compare(data, formula, method, seed=1).summary().loc[method]


def test_the_information_is_the_curvature_of_the_likelihood():
    from scipy.stats import multivariate_normal
    from statsmodels.tools.numdiff import approx_hess

    values = bi.ampute(linear_table(np.random.default_rng(0), 12), patterns=["x", ["y", "aux"]], rate=0.5, seed=1)
    patterns = [
        rows.dropna(axis=1) for _, rows in values.set_axis(range(3), axis=1).groupby([values.x.isna(), values.y.isna()])
    ]
    upper, covariance = np.triu_indices(3), np.eye(3) + 0.4

    def loglik(theta):
        sigma = np.zeros((3, 3))
        sigma[upper] = sigma.T[upper] = theta[3:]
        return sum(
            multivariate_normal.logpdf(rows, theta[rows.columns], sigma[np.ix_(rows.columns, rows.columns)]).sum()
            for rows in patterns
        )

    expected = -approx_hess(np.r_[np.zeros(3), covariance[upper]], loglik)
    assert_allclose(observed_information(values.to_numpy(), covariance), expected, atol=1e-4)


def test_with_gaps_in_the_outcome_alone_likelihood_is_least_squares():
    data = bi.ampute(linear_table(np.random.default_rng(0)), {"y": 0.3}, "MAR", seed=1)
    ml, listwise = (result(data, "y ~ x * aux", method) for method in ("ml", "listwise"))
    assert_allclose(ml["estimate"], listwise["estimate"], rtol=1e-6)
    assert_allclose(ml["se"], listwise["se"] * np.sqrt(136 / 140), rtol=1e-6)


def test_likelihood_gains_from_an_auxiliary_column_and_survives_a_total():
    data = bi.ampute(linear_table(np.random.default_rng(0), 1000), {"y": 0.5}, seed=1)
    ml = result(data, "y ~ x", "ml")
    assert (ml["se"] < 0.92 * result(data, "y ~ x", "listwise")["se"]).all()
    with pytest.warns(bi.ImputationWarning, match="total: left out"):
        assert_allclose(result(data.assign(total=data["x"] + data["y"]), "y ~ x", "ml")["se"], ml["se"])


def test_pairwise_moments_are_those_of_the_available_rows():
    moments = bi.pairwise(pd.DataFrame({"a": [1, 2, 4, 9, np.nan], "b": [2, 4, 9, np.nan, 1]}))
    assert moments.mean.tolist() == [4, 4]
    assert moments.covariance.loc["a", "b"] == pytest.approx(5.5)
    assert moments.rows.to_numpy().tolist() == [[4, 3], [3, 4]]


def test_pairwise_regression_without_gaps_has_robust_errors():
    import statsmodels.formula.api as smf

    data = linear_table(np.random.default_rng(0))
    expected, ours = smf.ols("y ~ x + aux", data).fit(cov_type="HC1"), result(data, "y ~ x + aux", "pairwise")
    assert_allclose(ours["estimate"], expected.params)
    assert_allclose(ours["se"], expected.bse)
