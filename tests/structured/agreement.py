import numpy as np

import bayesimpute as bi


def assert_samplers_agree(data, model=None, m=2, **options):
    """Every traced mean within 4.5 Monte Carlo errors, and every spread within 30%. Returns both results."""
    options |= {"seed": 1, "m": m, "progress": False}
    both = [
        bi.impute(data, model, chains=2, draws=3000, **options),
        bi.impute(data, model, chains=1, draws=500, sampler="nuts", **options),
    ]
    gibbs, nuts = (imp.diagnostics().drop("slowest") for imp in both)
    errors = (gibbs["mean"] - nuts["mean"]) / np.hypot(gibbs["mcse"], nuts["mcse"])
    assert errors.abs().max() < 4.5, errors
    assert np.abs(np.log(gibbs["sd"] / nuts["sd"])).max() < 0.3, gibbs["sd"] / nuts["sd"]
    return both
