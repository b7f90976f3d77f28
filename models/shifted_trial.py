"""A trial imputed arm by arm, and how much worse the drug's dropouts must be to overturn it."""

import numpy as np
import pandas as pd

import bayesimpute as bi

rng = np.random.default_rng(0)
trial = pd.DataFrame({"arm": ["control", "drug"] * 150, "baseline": rng.normal(size=300)})
trial["score"] = 0.6 * (trial.arm == "drug") + trial.baseline + rng.normal(size=300)
trial["score"] = trial.score.mask(rng.random(300) < 0.25)

imp = bi.impute(trial, by="arm", seed=1)
print(bi.sensitivity(imp, "score ~ arm + baseline", "score", when="arm == 'drug'", term="arm[T.drug]"))
