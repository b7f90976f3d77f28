"""How often each check flags a sound model, and a normal model of a skewed column."""

import numpy as np
import pandas as pd
from scipy import special

import bayesimpute as bi

ROWS, REPEATS = 500, 100


def table(seed):
    """A skewed, a normal and a binary column, each with about 25% of gaps that depend on `x`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=ROWS)
    z = 0.6 * x + 0.5 * rng.normal(size=ROWS) + rng.normal(size=(3, ROWS))
    data = pd.DataFrame({"skewed": np.exp(z[0]), "normal": z[1], "binary": 1.0 * (z[2] > 0)})
    return data.mask(rng.random((ROWS, 3)) < special.expit(x - 1.3)[:, None]).assign(x=x)


def flags(model, seed):
    imp = bi.impute(table(seed), model, seed=seed, progress=False)
    return {
        name: not getattr(imp, f"check_{name}")().passed for name in ("calibration", "propensity", "autocorrelation")
    }


for name, model in {"default": None, "normal": bi.MultivariateNormal()}.items():
    print(name, pd.DataFrame([flags(model, seed) for seed in range(REPEATS)]).sum().to_dict(), f"of {REPEATS}")
