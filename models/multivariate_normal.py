"""The classical joint model: the columns with gaps are jointly normal."""

import bayesimpute as bi

imp = bi.impute(bi.datasets.card_krueger(), bi.MultivariateNormal(), analysis="emptot ~ nj * treatment", seed=1)
print(imp.model)
print(imp.pool("emptot ~ nj * treatment"))
