import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesimpute as bi

SCALE = np.array([[1.0, 0.6, -0.3], [0.6, 2.0, 0.2], [-0.3, 0.2, 0.5]])


def with_gaps(rng, stretch):
    values = rng.multivariate_normal(np.zeros(3), SCALE, len(stretch)) * np.sqrt(stretch)[:, None] + [1, 20, -3]
    values[:, 1:][rng.random((len(values), 2)) < np.where(values[:, :1] > 1, 0.5, 0.1)] = np.nan
    return pd.DataFrame(values, columns=list("abc"))


def loglik(table, log_density, mean, scale):
    values = table.to_numpy()
    observed = ~np.isnan(values)
    return sum(
        np.sum(log_density(values[(observed == seen).all(axis=1)][:, seen], mean[seen], scale[np.ix_(seen, seen)]))
        for seen in np.unique(observed, axis=0)
    )


def density(errors, shape):
    normal = stats.multivariate_normal.logpdf
    if errors == "student":
        return lambda x, mean, scale: stats.multivariate_t.logpdf(x, mean, scale, shape[0])
    if errors == "contaminated":
        return lambda x, mean, scale: np.logaddexp(
            np.log1p(-shape[0]) + normal(x, mean, scale), np.log(shape[0]) + normal(x, mean, scale * shape[1])
        )
    return normal


@pytest.mark.parametrize("name", ["airquality", "airquality_four_columns", "nhanes"])
def test_matches_r(reference, name):
    case = reference("em_and_patterns")[name]
    fit, expected = bi.em(pd.DataFrame(case["inputs"]["data"])), case["expected"]["em"]
    sd = np.sqrt(np.diag(expected["covariance"]))
    np.testing.assert_allclose(fit.mean, expected["mean"], rtol=1e-8)
    np.testing.assert_allclose((fit.covariance - np.array(expected["covariance"])) / np.outer(sd, sd), 0, atol=1e-8)
    assert fit.loglik == pytest.approx(expected["loglik"], rel=1e-10)


@pytest.mark.parametrize("errors", ["normal", "student", "contaminated"])
def test_is_a_stationary_point_of_the_likelihood(errors):
    rng = np.random.default_rng(1)
    table = with_gaps(rng, np.where(rng.random(1500) < 0.15, 8, 1))
    fit = bi.em(table, errors)

    def objective(theta):
        scale = theta[3:12].reshape(3, 3)
        return loglik(table, density(errors, theta[12:]), theta[:3], (scale + scale.T) / 2)

    best = np.r_[fit.mean, fit.scale.to_numpy().ravel(), list(fit.shape.values())]
    assert fit.converged
    assert fit.loglik == pytest.approx(objective(best), rel=1e-11)
    np.testing.assert_allclose(optimize.approx_fprime(best, objective, 1e-7), 0, atol=0.01)


def test_heavy_tails_are_recovered():
    rng = np.random.default_rng(2)
    student = bi.em(with_gaps(rng, 5 / rng.chisquare(5, 20_000)), "student")
    assert student.shape["df"] == pytest.approx(5, abs=0.4)
    np.testing.assert_allclose(student.covariance, SCALE * 5 / 3, atol=0.12)
    mixture = bi.em(with_gaps(rng, np.where(rng.random(20_000) < 0.1, 10, 1)), "contaminated")
    assert mixture.shape == pytest.approx({"contamination": 0.1, "inflation": 10}, rel=0.1)
    np.testing.assert_allclose(mixture.covariance, SCALE * 1.9, atol=0.15)


@pytest.mark.parametrize("errors", ["student", "contaminated"])
def test_an_outlier_gets_the_smallest_weight(errors):
    table = with_gaps(np.random.default_rng(3), np.ones(300)).set_axis(range(1000, 1300))
    assert bi.em(table, errors).converged
    table.loc[1007, "a"] = 200
    fit = bi.em(table, errors)
    assert fit.weights.idxmin() == 1007
    assert fit.mean["a"] == pytest.approx(1, abs=0.2)


def test_many_patterns():
    rng = np.random.default_rng(4)
    table = pd.DataFrame(rng.normal(size=(300, 10)) + rng.normal(size=(300, 1))).mask(rng.random((300, 10)) < 0.3)
    fit = bi.em(table)
    expected = loglik(table, density("normal", ()), fit.mean.to_numpy(), fit.covariance.to_numpy())
    assert fit.loglik == pytest.approx(expected, rel=1e-11)


def test_labels_identifiers_and_empty_rows():
    table = pd.DataFrame({"who": list("stuvwxyz"), "group": list("aabbbccc"), "x": [1, 4, 2, 8, 5, 7, 3, 9.5], "k": 1})
    fit = bi.em(table.reindex(range(9)))
    assert fit.mean.to_dict() == pytest.approx({"group[b]": 3 / 8, "group[c]": 3 / 8, "x": table["x"].mean()})
    assert fit.covariance.loc["x", "x"] == pytest.approx(table["x"].var(ddof=0))
    assert [event.column for event in fit.events] == ["who", "k"]


def test_columns_never_seen_together_have_no_covariance():
    table = pd.DataFrame({"a": [1, 2, 4.5, None, None, None], "b": [None, None, None, 3, 1, 7.5]})
    assert bi.em(table).covariance.isna().to_numpy().tolist() == [[False, True], [True, False]]


def test_a_rounded_total_is_estimated():
    rng = np.random.default_rng(6)
    table = pd.DataFrame(rng.normal(size=(300, 4)))
    table[4] = table.sum(axis=1).round(2)
    table = table.mask(rng.random(table.shape) < 0.2)
    fit = bi.em(table)
    expected = loglik(table, density("normal", ()), fit.mean.to_numpy(), fit.covariance.to_numpy())
    assert fit.converged
    assert fit.loglik == pytest.approx(expected, rel=1e-8)


def test_a_total_is_named():
    table = with_gaps(np.random.default_rng(5), np.ones(200)).assign(total=lambda t: t.a + t.b)
    with pytest.raises(bi.DataError, match="'total' is constant or an exact linear function"):
        bi.em(table)
