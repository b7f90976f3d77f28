import numpy as np

import bayesimpute as bi


def assert_samplers_agree(data, model=None, draws=3000, nuts_draws=500, **options):
    """Every traced mean within 4.5 Monte Carlo errors, and every spread within 30%."""
    options |= {"seed": 1, "m": 2, "progress": False}
    gibbs = bi.impute(data, model, chains=2, draws=draws, **options).diagnostics().drop("slowest")
    nuts = bi.impute(data, model, chains=1, draws=nuts_draws, sampler="nuts", **options).diagnostics().drop("slowest")
    errors = (gibbs["mean"] - nuts["mean"]) / np.hypot(gibbs["mcse"], nuts["mcse"])
    assert errors.abs().max() < 4.5, errors
    assert np.abs(np.log(gibbs["sd"] / nuts["sd"])).max() < 0.3, gibbs["sd"] / nuts["sd"]
