"""An interaction and a square whose inputs have gaps. Every true slope is 1."""

import numpy as np
import pandas as pd

import bayesimpute as bi

rng, n = np.random.default_rng(0), 600
x, z = rng.normal(size=(2, n))
df = pd.DataFrame({"x": x, "z": z}).mask(rng.random((n, 2)) < 0.25).assign(y=x + z + x * z + x**2 + rng.normal(size=n))

analysis = "y ~ x * z + I(x**2)"
imp = bi.impute(df, analysis=analysis, seed=1)
print(imp.pool(analysis))
print(imp.posterior_summary(analysis))
