"""A hand-written PyMC model: a saturating dose response, with gaps in the response."""

import numpy as np
import pandas as pd
import pymc as pm

import bayesimpute as bi

rng, n = np.random.default_rng(0), 80
dose = rng.uniform(0, 10, n)
df = pd.DataFrame(
    {"dose": dose, "response": np.where(rng.random(n) < 0.25, np.nan, rng.normal(5 * dose / (2 + dose), 0.4))}
)
gaps = df["response"].isna().to_numpy()

with pm.Model() as model:
    mean = pm.HalfNormal("top", 10) * dose / (pm.HalfNormal("half", 5) + dose)
    sigma = pm.HalfNormal("sigma", 1)
    pm.Normal("seen", mean[~gaps], sigma, observed=df["response"][~gaps])
    pm.Normal("unseen", mean[gaps], sigma)

imp = bi.impute(df, model, latents={"response": "unseen"}, seed=1)
print(imp.pool("response ~ 1"))
