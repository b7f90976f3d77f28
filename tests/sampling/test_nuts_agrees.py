"""NUTS on the PyMC graph and the compiled sampler draw from one posterior."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesimpute as bi

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayesimpute.ConvergenceWarning")]
ROWS = 70


def distance(first, second):
    """The largest gap between two runs' means or standard deviations, in Monte Carlo errors."""
    a, b = (run.diagnostics().drop(index="slowest") for run in (first, second))
    assert list(a.index) == list(b.index)
    means = (a["mean"] - b["mean"]) / np.hypot(a.mcse, b.mcse)
    spreads = np.log(a.sd / b.sd) / np.sqrt(2 / a.ess_tail + 2 / b.ess_tail)
    return max(means.abs().max(), spreads.abs().max())


def both(data, model, **options):
    gibbs = bi.impute(data, model, seed=1, m=2, draws=2000, progress=False, **options)
    nuts = bi.impute(data, model, seed=1, m=2, draws=700, chains=2, sampler="nuts", progress=False, **options)
    assert nuts.audit.least_ess > 40
    return gibbs, nuts


def with_gaps(rng, columns, share=0.15, complete=()):
    frame = pd.DataFrame(columns)
    return frame.mask(pd.DataFrame({c: rng.random(ROWS) < share * (c not in complete) for c in frame}))


@pytest.mark.parametrize("model", [bi.MultivariateNormal(), bi.Copula()], ids=["normal", "copula"])
def test_latent_normal_models(model, monkeypatch):
    monkeypatch.setattr("bayesimpute.planning.sections.MOST_BINARY_BLOCKS", 0)  # keeps the binary column a latent
    rng = np.random.default_rng(0)
    z = rng.multivariate_normal(np.zeros(5), 0.4 + 0.6 * np.eye(5), ROWS).T
    grade = pd.Categorical.from_codes(np.digitize(z[3], [-0.7, 0, 0.7]), list("abcd"), ordered=True)
    columns = {"x": z[0], "a": np.exp(z[1] / 2), "b": np.maximum(z[2], -0.5), "grade": grade, "yes": (z[4] > 0) * 1.0}
    gibbs, nuts = both(with_gaps(rng, columns, complete=["x"]), model)
    assert distance(gibbs, nuts) < 4.5
    assert (
        gibbs.idata.posterior.to_dataset()
        .isel(chain=0, draw=0)
        .coords.equals(nuts.idata.posterior.to_dataset().isel(chain=0, draw=0).coords)
    )
    assert nuts[1].notna().all().all()

    tighter = type(model)(priors=bi.Priors(coefficient_sd=0.2))
    assert distance(bi.impute(gibbs.table.frame, tighter, seed=1, m=2, draws=2000), nuts) > 4.5


OUTCOMES = {
    "normal": lambda rng, eta: 3 + rng.normal(eta),
    "lognormal": lambda rng, eta: rng.lognormal(eta, 0.4),
    "student": lambda rng, eta: eta + rng.standard_t(4, ROWS),
    "transformed": lambda rng, eta: rng.gamma(4, np.exp(eta / 2)),
    "bernoulli": lambda rng, eta: rng.binomial(1, special.expit(eta)),
    "ordinal": lambda rng, eta: np.digitize(rng.logistic(eta), [-1, 0, 1]),
    "nominal": lambda rng, eta: (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(ROWS, 3))).argmax(axis=1),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negbinomial": lambda rng, eta: rng.negative_binomial(2, special.expit(-eta)),
    "twopart": lambda rng, eta: rng.lognormal(eta, 0.4) * (rng.random(ROWS) < special.expit(1 + eta)),
    "beta": lambda rng, eta: rng.beta(8 * special.expit(eta), 8 * special.expit(-eta)),
}


@pytest.mark.parametrize("family", OUTCOMES)
def test_each_family_between_two_other_equations(family):
    rng = np.random.default_rng(1)
    w = rng.normal(size=ROWS)
    x = OUTCOMES[family](rng, 0.6 * w) * 1.0
    data = with_gaps(rng, {"w": w, "x": x, "y": rng.normal(0.6 * x / x.std())})
    priors = {"w": bi.Normal(0.5, 0.2)} if family == "normal" else {}
    model = bi.RegressionChain([bi.Equation("w ~ 1"), bi.Equation("x ~ w", family, priors=priors), "y ~ x"])
    assert distance(*both(data, model)) < 4.5


def test_bounds_skip_logic_and_a_derived_column_together():
    rng = np.random.default_rng(2)
    works, dose = rng.random(ROWS) < 0.65, rng.normal(size=ROWS)
    pay = np.where(works, rng.normal(dose), np.nan)
    y = rng.normal(np.nan_to_num(pay) / 2 + 0.3 * dose**2)
    data = with_gaps(rng, {"works": works * 1.0, "pay": pay, "y": y}).assign(dose=np.where(dose > -1, dose, np.nan))
    columns = {
        "pay": bi.Column(when="works == 1"),
        "dose": bi.Column(bounds=(None, -1)),
        "square": bi.Column(derive="dose**2"),
    }
    runs = both(
        data.assign(square=np.nan), bi.MultivariateNormal(), analysis="y ~ works + pay + square", columns=columns
    )
    assert distance(*runs) < 4.5
