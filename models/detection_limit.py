"""Concentrations below each laboratory's limit of detection. The true slope is 0.5."""

import numpy as np
import pandas as pd

import bayesimpute as bi

rng, n = np.random.default_rng(0), 500
traffic, limit = rng.normal(size=n), rng.choice([0.5, 0.7], n)
lead = rng.lognormal(0.5 * traffic, 0.8)
df = pd.DataFrame({"traffic": traffic, "limit": limit, "lead": np.where(lead < limit, np.nan, lead)})

analysis = bi.Equation("lead ~ traffic", family="lognormal")
imp = bi.impute(df, analysis=analysis, columns={"lead": bi.Column(bounds=(0, "limit"))}, seed=1)
print(imp.pool(analysis))
