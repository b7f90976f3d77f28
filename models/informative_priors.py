"""A small study that borrows an earlier estimate of a slope, and a known mean height."""

import numpy as np
import pandas as pd

import bayesimpute as bi

rng, n = np.random.default_rng(0), 30
height = rng.normal(170, 9, n)
df = pd.DataFrame({"height": height, "weight": rng.normal(0.8 * height - 65, 10)}).mask(rng.random((n, 2)) < 0.2)

model = bi.MultivariateNormal(priors=bi.Priors(means={"height": bi.Normal(170, 1)}))
analysis = bi.Equation("weight ~ height", priors={"height": bi.Normal(0.8, 0.1)})
imp = bi.impute(df, model, analysis=analysis, seed=1)
print(imp.posterior_summary(analysis))
