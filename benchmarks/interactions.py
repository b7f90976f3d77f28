"""Bias and coverage when an interaction's inputs have gaps. `python benchmarks/interactions.py --help`.

Each table has 1,000 rows. About 30% of `x` and of `z` are missing at random given `y`.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

import bayesimpute as bi

ROWS = 1000
# Short fixed runs keep a thousand repeats affordable.
SHORT = {"m": 20, "chains": 2, "draws": 100, "cores": 1, "progress": False}


def linear(rng):
    x, z = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], ROWS).T
    return x, z, x + z + x * z + x**2 + rng.normal(size=ROWS)


def logistic(rng):
    z = rng.binomial(1, 0.5, ROWS)
    x = rng.normal(0.5 * z - 0.25)
    return x, z, rng.binomial(1, special.expit(-0.5 + x + z + x * z))


DESIGNS = {"linear": (linear, "y ~ x * z + I(x**2)"), "logistic": (logistic, "y ~ x * z")}


def table(design, seed):
    rng = np.random.default_rng(seed)
    x, z, y = DESIGNS[design][0](rng)
    hidden = rng.random((2, ROWS)) < special.expit(-1 + (y - y.mean()) / y.std())
    return pd.DataFrame({"y": y, "x": np.where(hidden[0], np.nan, x), "z": np.where(hidden[1], np.nan, z)})


def one_repeat(design, seed):
    """Every slope is 1."""
    data, formula = table(design, seed), DESIGNS[design][1]
    with warnings.catch_warnings(action="ignore", category=bi.ImputationWarning):
        runs = {
            "analysis=": bi.impute(data, analysis=formula, seed=seed, **SHORT),
            "default": bi.impute(data, seed=seed, **SHORT),
        }
        fits = pd.concat({name: imp.pool(formula).summary().drop("Intercept") for name, imp in runs.items()})
    return pd.DataFrame({"bias": fits.estimate - 1, "coverage": (fits.lower < 1) & (fits.upper > 1)})


def time_to_converge(design, seed, sampler):
    data, began = table(design, seed), time.perf_counter()
    imp = bi.impute(data, analysis=DESIGNS[design][1], seed=seed, sampler=sampler, progress=False)
    return round(time.perf_counter() - began, 2), imp.converged


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["coverage", "gibbs", "nuts"], help="the study, or audited fits timed")
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    for design in options.designs:
        if options.task == "coverage":
            repeats = pd.concat(Parallel(options.jobs)(delayed(one_repeat)(design, k) for k in range(options.repeats)))
            print(design, repeats.groupby(level=[0, 1], sort=False).agg(["mean", "sem"]).round(3), sep="\n")
        else:
            one_repeat(design, 0)
            print(design, [time_to_converge(design, seed, options.task) for seed in range(options.repeats)])


if __name__ == "__main__":
    main()
