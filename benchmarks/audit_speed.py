"""CPU time of the audit's verdict, beside ArviZ's R-hat and ESS of the same quantities."""

import time
from functools import partial

import numpy as np
from arviz_stats.base import array_stats

from bayesimpute.convergence.audit import Audit, Quantity


def ours(draws, key):
    return Audit(draws, [Quantity("x", str(k), k, k < key) for k in range(draws.shape[2])]).converged


def arviz(draws, key):
    by_quantity = draws.transpose(2, 0, 1)
    array_stats.rhat(by_quantity)
    array_stats.ess(by_quantity[:key])
    array_stats.ess(by_quantity[:key], method="tail", prob=(0.05, 0.95))


def seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


for count, key in (112, 24), (6000, 400):
    draws = np.random.default_rng(0).normal(size=(4, 400, count))
    own, peer = (min(seconds(partial(judge, draws, key)) for _ in range(3)) for judge in (ours, arviz))
    print(f"{count} quantities, {key} key: {own:.3f} s, ArviZ {peer:.3f} s, ratio {peer / own:.1f}")
