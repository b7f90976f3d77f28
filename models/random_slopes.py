"""Pupils in schools, with a random slope and a column that belongs to the school."""

import numpy as np
import pandas as pd

import bayesimpute as bi

rng = np.random.default_rng(0)
school, (funding, level, slope) = np.repeat(np.arange(40), 12), rng.normal(size=(3, 40))
pupils = pd.DataFrame({"school": school, "funding": funding[school], "prior": rng.normal(size=480)})
pupils["score"] = (funding + level)[school] + (1 + 0.5 * slope[school]) * pupils.prior + rng.normal(size=480)
pupils = pupils.mask(rng.random(pupils.shape) < [0, 0, 0.1, 0.2])
pupils.loc[school < 4, "funding"] = np.nan

analysis = "score ~ prior + funding + (1 + prior | school)"
imp = bi.impute(pupils, analysis=analysis, seed=1)
print(imp.pool(analysis))
