"""Update the parameters of a regression block of any family.

Where `effects` is None, the code for clusters is not compiled.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesimpute.kernels.cluster_effects import Effects, add_effects, log_density, place
from bayesimpute.kernels.compiled import kernel
from bayesimpute.kernels.design import Design, combine, project
from bayesimpute.kernels.held import Held
from bayesimpute.kernels.interpreter import Program, run


class Regression(NamedTuple):
    """`theta` holds the coefficients, one linear predictor after another, then the family's extras. Those have the
    normal prior. With cluster effects, their entries and noise follow.

    `likelihood` reads `eta` and `extras`. It stores each row's derivatives in `eta` into `scores`,
    and adds the log-likelihood and its derivatives in the extras to `totals`.
    `root` is a square root of the posterior's approximate covariance, for all but the noise.
    """

    design: Design
    eta: np.ndarray
    extras: np.ndarray
    scores: np.ndarray
    theta: np.ndarray
    totals: np.ndarray
    likelihood: Program
    prior_mean: np.ndarray
    prior_precision: np.ndarray
    root: np.ndarray


@kernel
def coefficients_in(vector: np.ndarray, block: Regression) -> np.ndarray:
    """A view, of shape (linear predictor, term), of a vector that is laid out like `theta`."""
    predictors, terms = len(block.eta), len(block.design.matrix)
    return vector[: predictors * terms].reshape((predictors, terms))


@kernel
def predict(block: Regression, effects: Effects | None) -> None:
    """Overwrite `eta` and `extras` from `theta`."""
    coefficients = coefficients_in(block.theta, block)
    for k in range(len(block.extras)):
        block.extras[k] = block.theta[coefficients.size + k]
    combine(block.design, coefficients, block.eta)
    if effects is not None:
        place(effects, coefficients)
        add_effects(effects, block.design.matrix, block.eta)


@kernel
def log_posterior(
    block: Regression,
    effects: Effects | None,
    gradient: np.ndarray,
    cells: np.ndarray,
    numbers: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """The log-density at `theta`, given that `eta` is up to date. Overwrites `gradient`."""
    size, of_coefficients = len(block.prior_mean), coefficients_in(gradient, block)
    for k in range(len(block.totals)):
        block.totals[k] = 0.0
    run(block.likelihood, cells, numbers, rng)
    total = block.totals[0]
    for a in range(size):
        pull = 0.0
        for b in range(size):
            pull += block.prior_precision[a, b] * (block.theta[b] - block.prior_mean[b])
        gradient[a] = -pull
        total -= pull * (block.theta[a] - block.prior_mean[a]) / 2
    project(block.design, block.scores, of_coefficients)
    for k in range(1, len(block.totals)):
        gradient[of_coefficients.size + k - 1] += block.totals[k]
    if effects is not None:
        total += log_density(effects, block.design.matrix, block.scores, of_coefficients, gradient[size:])
    return total


@kernel
def update(
    block: Regression,
    effects: Effects | None,
    fineness: int,
    steps: int,
    cells: np.ndarray,
    numbers: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """One Metropolis step along a Hamiltonian path. Returns its chance of acceptance.

    For a normal posterior with covariance root @ rootᵀ, `fineness` steps make a quarter period and an exact draw.
    So a fineness of 1 is the Laplace proposal, and more follows a posterior that is further from normal.
    Overwrites `theta` and `eta`.
    """
    theta, size, shaped = block.theta, len(block.theta), len(block.root)
    work = np.empty((4, size))
    start, momentum, gradient, change = work[0], work[1], work[2], work[3]
    kick, drift = math.tan(math.pi / (4 * fineness)), math.sin(math.pi / (2 * fineness))
    log_ratio = 0.0
    for k in range(size):
        start[k], momentum[k] = theta[k], rng.standard_normal()
        log_ratio += momentum[k] * momentum[k] / 2
    for step in range(steps + 1):
        density = log_posterior(block, effects, gradient, cells, numbers, rng)
        if not math.isfinite(density):
            break
        np.dot(gradient[:shaped], block.root, change[:shaped])
        for k in range(size):
            momentum[k] += (2 if 0 < step < steps else 1) * kick * (change[k] if k < shaped else gradient[k])
        if step == 0:
            log_ratio -= density
        if step < steps:
            np.dot(block.root, momentum[:shaped], change[:shaped])
            for k in range(size):
                theta[k] += drift * (change[k] if k < shaped else momentum[k])
            predict(block, effects)
    log_ratio += density
    for k in range(size):
        log_ratio -= momentum[k] * momentum[k] / 2
    if not log_ratio > -rng.standard_exponential():
        for k in range(size):
            theta[k] = start[k]
        predict(block, effects)
    return math.exp(min(log_ratio, 0.0)) if math.isfinite(log_ratio) else 0.0


@kernel
def update_held(held: Held, fineness: int, steps: int) -> float:
    """`held` has the other arguments of `update`."""
    block, effects, cells, numbers, rng = held.arguments
    return update(block, effects, fineness, steps, cells, numbers, rng)
