import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesimpute as bi


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    values = rng.multivariate_normal([10, 0], [[4, 1.2], [1.2, 1]], 60)
    frame = pd.DataFrame(values, [f"r{k}" for k in range(60)], ["a", "b/c"])
    frame.iloc[:8, 0] = frame.iloc[6:12, 1] = np.nan
    return frame


def test_gaps_are_named_latents_with_row_labels(data):
    model = bi.MultivariateNormal().to_pymc(data)
    assert isinstance(model, pm.Model)
    assert {"a_latent", "b|c_latent"} <= {variable.name for variable in model.free_RVs}
    assert model.named_vars_to_dims["a_missing"] == ("a_row",)
    assert model.coords["a_row"] == tuple(data.index[:8])


def test_log_density_is_the_bivariate_normal_in_partly_observed_rows(data):
    model = bi.MultivariateNormal().to_pymc(data)
    point, log_density = model.initial_point(), model.compile_logp()
    mean, (slope,) = point["a_and_1_more_mean"], point["a_and_1_more_coefficients"]
    first, second = np.exp(point["a_and_1_more_variance_log__"])
    normal = stats.multivariate_normal(mean, [[first, slope * first], [slope * first, second + slope**2 * first]])

    def both(rng):
        scores = ((data - data.mean()) / data.std(ddof=0)).to_numpy(copy=True)
        scores[:8, 0], scores[6:12, 1] = rng.normal(size=8), rng.normal(size=6)
        gaps = {"a_latent": scores[:8, 0].copy(), "b|c_latent": scores[6:12, 1].copy()}
        return np.array([log_density(point | gaps), normal.logpdf(scores).sum()])

    ours, expected = both(np.random.default_rng(1)) - both(np.random.default_rng(2))
    assert ours == pytest.approx(expected)


def test_gibbs_step_refuses_a_model_that_was_given_more_data(data):
    with bi.MultivariateNormal().to_pymc(data) as model:
        pm.Normal("survey", model["a_missing"].mean(), 1, observed=9.0)
        with pytest.raises(bi.DataError, match="'survey'"):
            bi.GibbsStep()


@pytest.mark.slow
@pytest.mark.parametrize(("model", "cores"), [(bi.MultivariateNormal(), 1), (bi.Copula(), 2)], ids=["normal", "copula"])
def test_gibbs_step_in_pm_sample_matches_impute(data, model, cores):
    with model.to_pymc(data):
        idata = pm.sample(800, tune=50, chains=2, cores=cores, step=bi.GibbsStep(), random_seed=1, progressbar=False)
    stepped = idata.posterior["a_missing"].to_numpy().reshape(-1, 8)
    direct = np.array([table["a"].to_numpy()[:8] for table in bi.impute(data, model, m=1600, seed=2)])
    error = direct.std(axis=0) * np.sqrt(3 / 1600)
    assert (np.abs(stepped.mean(axis=0) - direct.mean(axis=0)) < 4 * error).all()
    np.testing.assert_allclose(stepped.std(axis=0), direct.std(axis=0), rtol=0.12)


def own_model(y):
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 100)
        pm.Normal("seen", mean, 2, observed=y.dropna())
        pm.Normal("unseen", mean, 2, shape=int(y.isna().sum()))
    return model


def test_own_model_names_the_column_that_it_lacks(data):
    with pytest.raises(bi.DataError, match="Column 'a' has gaps.*latents="):
        bi.impute(data[["a"]], own_model(data["a"]))


@pytest.mark.slow
def test_own_model_gives_its_closed_form_posterior(data):
    y = data["a"]
    imp = bi.impute(data[["a"]], own_model(y), latents={"a": "unseen"}, m=200, seed=1, progress=False)
    assert imp.converged
    mean = imp.diagnostics().loc["mean"]
    assert mean["mean"] == pytest.approx(y.mean(), abs=4 * mean.mcse)
    assert mean.sd == pytest.approx(2 / np.sqrt(52), rel=0.08)
    assert np.std([table["a"].iloc[:8] for table in imp]) == pytest.approx(2 * np.sqrt(1 + 1 / 52), rel=0.07)
    assert imp.pool("a ~ 1").summary().estimate.iloc[0] == pytest.approx(y.mean(), abs=0.03)
