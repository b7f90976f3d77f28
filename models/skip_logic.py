"""Only the employed are asked for pay and hours, and the hourly rate follows from those."""

import numpy as np
import pandas as pd

import bayesimpute as bi

rng, n = np.random.default_rng(0), 500
age, works = rng.uniform(20, 65, n), rng.random(n) < 0.7
hours = np.where(works, rng.normal(36, 5, n), np.nan)
answers = pd.DataFrame(
    {"employed": np.where(works, "yes", "no"), "hours": hours, "pay": hours * rng.lognormal(2 + age / 60, 0.3)}
)
df = answers.mask(rng.random((n, 3)) < 0.15).assign(age=age, rate=lambda table: table["pay"] / table["hours"])

asked = bi.Column(when="employed == 'yes'")
imp = bi.impute(
    df, columns={"hours": asked, "pay": asked, "rate": bi.Column(derive="pay / hours", when=asked.when)}, seed=1
)
print(imp[0].groupby("employed")[["hours", "pay", "rate"]].mean())
