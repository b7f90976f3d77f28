"""CPU seconds and error when filling unseen rows of the diabetes data, beside scikit-learn's imputers.

Run `python benchmarks/new_rows_speed.py` with OMP_NUM_THREADS=1.
"""

import time

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.impute import IterativeImputer, KNNImputer

import bayesimpute as bi
from bayesimpute.sklearn import BayesianImputer

TRAINING_ROWS = 300


def timed(call, *args):
    start = time.process_time()
    return call(*args), time.process_time() - start


if __name__ == "__main__":
    truth = load_diabetes().data
    truth /= truth.std(axis=0)
    gappy = np.where(np.random.default_rng(0).random(truth.shape) < 0.15, np.nan, truth)
    old, new = gappy[:TRAINING_ROWS], gappy[TRAINING_ROWS:]
    BayesianImputer().fit(old[:, :3]).transform(new[:5, :3])
    methods = {
        "`BayesianImputer`": (BayesianImputer(random_state=0).fit, BayesianImputer.transform),
        "`impute_new`, mean of 40": (
            lambda rows: bi.impute(rows, seed=0, cores=1, progress=False),
            lambda imp, rows: np.mean(imp.impute_new(rows), axis=0),
        ),
        "`IterativeImputer`": (IterativeImputer().fit, IterativeImputer.transform),
        "`KNNImputer`": (KNNImputer().fit, KNNImputer.transform),
    }
    print(f"| Method | Fit, s | {np.isnan(new).any(axis=1).sum()} incomplete rows, s | RMSE |\n|---|--:|--:|--:|")
    for name, (fit, fill) in methods.items():
        fitted, fitting = timed(fit, old)
        filled, filling = timed(fill, fitted, new)
        error = np.sqrt(np.mean((filled - truth[TRAINING_ROWS:])[np.isnan(new)] ** 2))
        print(f"| {name} | {fitting:.2g} | {filling:.2g} | {error:.2f} |")
