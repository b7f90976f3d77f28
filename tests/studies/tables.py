import numpy as np
import pandas as pd


def linear_table(rng, rows=200):
    """y = 1 + 0.5 x + noise, and an auxiliary column that knows about y."""
    x, noise, other = rng.normal(size=(3, rows))
    y = 1 + 0.5 * x + noise
    return pd.DataFrame({"x": x, "y": y, "aux": y + other})


def mixed_table(rng, rows=200):
    z = rng.normal(size=(7, rows)) + rng.normal(size=rows)
    columns = {
        "x": z[0],
        "amount": np.exp(z[1] / 2),
        "visits": np.rint(np.abs(z[2]) * 3).astype(int),
        "flag": z[3] > 0,
        "grade": pd.cut(z[4], [-np.inf, -1, 0.5, np.inf], labels=["low", "mid", "high"]),
        "region": np.array(["north", "east", "south"])[np.digitize(z[5], [-0.5, 0.5])],
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.rint(z[6] * 30), unit="D"),
        "site": np.resize(["a", "b"], rows),
        "same": 7.0,
    }
    return pd.DataFrame(columns, index=[f"row {i}" for i in range(rows)])
