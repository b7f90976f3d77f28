"""A copula keeps each column's own shape: imputed wages are wages that restaurants really paid."""

import bayesimpute as bi

df = bi.datasets.card_krueger()
imp = bi.impute(df, bi.Copula(), seed=1)
print(imp.model)
print(imp[0].loc[df["wage_st"].isna(), "wage_st"].value_counts())
