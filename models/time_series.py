"""A daily series with a weekly season and a gap of three weeks."""

import numpy as np
import pandas as pd

import bayesimpute as bi

rng, t = np.random.default_rng(0), np.arange(200)
level = 10 + 2 * np.sin(2 * np.pi * t / 7) + rng.normal(0, 0.3, 200).cumsum()
river = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=200), "level": level + rng.normal(0, 0.3, 200)})
river.loc[80:100, "level"] = np.nan

imp = bi.impute(river, time="date", seed=1)
print(imp.to_long().groupby("date")["level"].agg(["mean", "std"])[78:103])
