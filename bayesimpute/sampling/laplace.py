"""The normal approximation that shapes a regression block's proposals."""

import numpy as np

from bayesimpute.kernels.regression import Regression, log_posterior, predict
from bayesimpute.sampling.workspace import State

DIFFERENCE = 1e-5


def fit_laplace(block: Regression, state: State) -> None:
    """Move `theta` to the posterior mode by Newton's method, and overwrite `root` from the curvature there."""
    theta = block.theta
    density, gradient = _evaluate(block, state)
    if not np.isfinite(density):
        theta[:] = block.prior_mean
        density, gradient = _evaluate(block, state)
    for _ in range(50):
        block.root[:] = _covariance_root(_curvature(block, state, gradient))
        start, step = theta.copy(), block.root @ (gradient @ block.root)
        remaining = gradient @ step
        for halving in range(30):
            theta[:] = start + step / 2**halving
            new_density, new_gradient = _evaluate(block, state)
            if new_density >= density and np.isfinite(new_gradient).all():
                break
        else:
            theta[:] = start
            return
        density, gradient = new_density, new_gradient
        if remaining < 1 + len(theta):  # within the posterior's own spread of the mode
            return


def _evaluate(block: Regression, state: State) -> tuple[float, np.ndarray]:
    predict(block)
    gradient = np.empty(len(block.theta))
    return log_posterior(block, gradient, state.cells, state.numbers, state.rng), gradient


def _curvature(block: Regression, state: State, gradient: np.ndarray) -> np.ndarray:
    """Minus the Hessian, by differences of each row's score, given that the scores are up to date."""
    design, (parts, terms) = block.design, (len(block.eta), len(block.design))
    curvature, scores = np.zeros_like(block.prior_precision), block.scores.copy()
    for a in range(parts):
        block.eta[a] += DIFFERENCE
        log_posterior(block, np.empty_like(gradient), state.cells, state.numbers, state.rng)
        block.eta[a] -= DIFFERENCE
        for b in range(a + 1):
            weights = (scores[b] - block.scores[b]) / DIFFERENCE
            curvature[a * terms : (a + 1) * terms, b * terms : (b + 1) * terms] = design * weights @ design.T
    curvature += block.prior_precision
    for k in range(parts * terms, len(gradient)):
        block.theta[k] += DIFFERENCE
        curvature[k] = (gradient - _evaluate(block, state)[1]) / DIFFERENCE
        block.theta[k] -= DIFFERENCE
    return curvature


def _covariance_root(curvature: np.ndarray) -> np.ndarray:
    """From the lower triangle. Away from the mode a curvature can be negative, and then its size serves."""
    scale = np.abs(np.diag(curvature)) ** -0.5
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature * scale * scale[:, None]))
    return scale[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-12))
