"""A covariate imputed compatibly with a Cox model."""

import numpy as np
import pandas as pd

import bayesimpute as bi

rng = np.random.default_rng(0)
age, marker = rng.normal(60, 8, 400), rng.normal(size=400)
death = rng.exponential(5 / np.exp(0.04 * (age - 60) + 0.8 * marker))
cohort = pd.DataFrame({"years": death.clip(max=6), "died": death < 6, "age": age, "marker": marker})
cohort["marker"] = cohort.marker.mask(rng.random(400) < 0.3)

cox = bi.Equation("years ~ age + marker", family="cox", event="died")
imp = bi.impute(cohort, analysis=cox, seed=1)
print(imp.pool(cox).ratios())
print(bi.pool_survival(imp, cox, {"age": 60, "marker": [-1, 1]}, times=[1, 3, 5]))
