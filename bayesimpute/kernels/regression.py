"""Update the parameters of a regression block of any family."""

import math
from typing import NamedTuple

import numpy as np

from bayesimpute.kernels.compiled import kernel
from bayesimpute.kernels.interpreter import Program, run


class Regression(NamedTuple):
    """`theta` holds the coefficients, one linear predictor after another, then the family's extras.

    `likelihood` reads `eta` and the extras. It stores each row's derivatives in `eta` into `scores`,
    and adds the log-likelihood and its derivatives in the extras to `totals`. The prior is normal.
    `root` is a square root of the posterior's approximate covariance.
    """

    design: np.ndarray
    eta: np.ndarray
    scores: np.ndarray
    theta: np.ndarray
    totals: np.ndarray
    likelihood: Program
    prior_mean: np.ndarray
    prior_precision: np.ndarray
    root: np.ndarray


@kernel
def predict(block: Regression) -> None:
    """Overwrite `eta` from `theta`."""
    terms = len(block.design)
    for k in range(len(block.eta)):
        np.dot(block.theta[k * terms : (k + 1) * terms], block.design, block.eta[k])


@kernel
def log_posterior(
    block: Regression, gradient: np.ndarray, cells: np.ndarray, numbers: np.ndarray, rng: np.random.Generator
) -> float:
    """The log-density at `theta`, given that `eta` is up to date. Overwrites `gradient`."""
    terms, predictors, size = len(block.design), len(block.eta), len(block.theta)
    for k in range(len(block.totals)):
        block.totals[k] = 0.0
    run(block.likelihood, cells, numbers, rng)
    for k in range(predictors):
        np.dot(block.design, block.scores[k], gradient[k * terms : (k + 1) * terms])
    for k in range(1, len(block.totals)):
        gradient[predictors * terms + k - 1] = block.totals[k]
    total = block.totals[0]
    for a in range(size):
        pull = 0.0
        for b in range(size):
            pull += block.prior_precision[a, b] * (block.theta[b] - block.prior_mean[b])
        gradient[a] -= pull
        total -= pull * (block.theta[a] - block.prior_mean[a]) / 2
    return total


@kernel
def update(block: Regression, steps: int, cells: np.ndarray, numbers: np.ndarray, rng: np.random.Generator) -> float:
    """One Metropolis step along a quarter period of Hamiltonian dynamics. Returns its chance of acceptance.

    The kicks and drifts are sized to be exact for a normal posterior with covariance root @ rootᵀ, so
    one step is the Laplace proposal, and more steps follow a posterior that is further from normal.
    Overwrites `theta` and `eta`.
    """
    theta, size = block.theta, len(block.theta)
    work = np.empty((4, size))
    start, momentum, gradient, change = work[0], work[1], work[2], work[3]
    kick, drift = math.tan(math.pi / (4 * steps)), math.sin(math.pi / (2 * steps))
    log_ratio = 0.0
    for k in range(size):
        start[k], momentum[k] = theta[k], rng.standard_normal()
        log_ratio += momentum[k] * momentum[k] / 2
    for step in range(steps + 1):
        density = log_posterior(block, gradient, cells, numbers, rng)
        np.dot(gradient, block.root, change)
        for k in range(size):
            momentum[k] += (2 if 0 < step < steps else 1) * kick * change[k]
        if step == 0:
            log_ratio -= density
        if step < steps:
            np.dot(block.root, momentum, change)
            for k in range(size):
                theta[k] += drift * change[k]
            predict(block)
    log_ratio += density
    for k in range(size):
        log_ratio -= momentum[k] * momentum[k] / 2
    if not log_ratio > -rng.standard_exponential():
        for k in range(size):
            theta[k] = start[k]
        predict(block)
    return math.exp(min(log_ratio, 0.0)) if math.isfinite(log_ratio) else 0.0
