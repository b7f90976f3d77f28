"""High earners withhold their income more often: a selection model."""

import numpy as np
import pandas as pd

import bayesimpute as bi

rng = np.random.default_rng(0)
survey = pd.DataFrame({"schooling": rng.normal(size=500)})
income = 0.5 * survey.schooling + rng.normal(size=500)
survey["income"] = income.mask(rng.logistic(size=500) < income - 1)

refusal = bi.Equation("missing(income) ~ income", priors={"income": bi.Normal(1, 0.1)})
imp = bi.impute(survey, bi.MultivariateNormal(), selection=refusal, seed=1)
print(imp.pool("income ~ 1"), f"Before deletion: {income.mean():.3f}", sep="\n")
