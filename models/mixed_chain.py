"""A chain of regressions for a category, a count and an amount with a spike at zero."""

import numpy as np
import pandas as pd

import bayesimpute as bi

rng, n = np.random.default_rng(0), 500
age, plan = rng.normal(50, 12, n), rng.choice(["none", "public", "private"], n)
visits = rng.negative_binomial(2, 2 / (2 + np.exp(age / 50 + (plan != "none") / 2)))
spending = rng.lognormal(4 + visits / 10, 0.5) * (rng.random(n) < 0.7)
df = (
    pd.DataFrame({"plan": plan, "visits": visits, "spending": spending}).mask(rng.random((n, 3)) < 0.15).assign(age=age)
)

visits_model = bi.Equation("visits ~ age + plan", family="negbinomial")
model = bi.RegressionChain(["plan ~ age", visits_model, bi.Equation("spending ~ visits + plan", family="twopart")])
imp = bi.impute(df, model, seed=1)
print(imp.posterior_summary(visits_model))
