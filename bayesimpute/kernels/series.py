"""Kalman filters for u = loading · state + sigma · noise, with rows in order of time.

The state has variance 1, and correlation exp(−step / memory) with the state before it. An infinite step starts a
new series. Rows that are not `seen` hold no observation.
"""

import math

import numpy as np

from bayesimpute.kernels.compiled import kernel

# Each round takes one step of each kind. A short series says little, and its steps are cheap.
KINDS, FEWEST_ROUNDS, MOST_ROUNDS = 5, 4, 10
SETTLED = 1e-12


@kernel
def _log_posterior(u: np.ndarray, seen: np.ndarray, steps: np.ndarray, point: np.ndarray, prior: np.ndarray) -> float:
    signal, noise, memory = math.exp(2 * point[0]), math.exp(2 * point[1]), math.exp(point[2])
    mean, variance, step, rho, squares, product = 0.0, 0.0, -1.0, 0.0, 0.0, 1.0
    i = 0
    while i < len(u):
        if steps[i] != step:
            step, rho = steps[i], math.exp(-steps[i] / memory)
        before, mean, variance = variance, rho * mean, signal + rho * rho * (variance - signal)
        i += 1
        if not seen[i - 1]:
            continue
        spread, error = variance + noise, u[i - 1] - mean
        gain = variance / spread
        squares += error * error / spread
        mean, variance, product = mean + gain * error, gain * noise, product * spread
        if not 1e-100 < product < 1e100:
            squares, product = squares + math.log(product), 1.0
        if abs(variance - before) < SETTLED * variance:  # so it stays while the rows are alike, and needs no division
            first, total, kept = i, 0.0, rho * (1 - gain)
            while i < len(u) and seen[i] and steps[i] == step:
                total += (u[i] - rho * mean) ** 2
                mean = kept * mean + gain * u[i]
                i += 1
            squares += total / spread + (i - first) * math.log(spread)
    squares += math.log(product) + signal / prior[0] ** 2 + prior[2] / noise + ((point[2] - prior[3]) / prior[4]) ** 2
    return point[0] - prior[1] * point[1] - squares / 2


@kernel
def draw_dynamics(
    u: np.ndarray, seen: np.ndarray, steps: np.ndarray, point: np.ndarray, prior: np.ndarray, rng: np.random.Generator
) -> None:
    """Overwrite `point`, the logs of (loading, sigma, memory), by Metropolis steps with the states integrated out.

    `prior` is the loading's sd; sigma's df and sum of squares; and the mean and sd of log(memory). With df 0,
    sigma is fixed. Each kind of step has a Jacobian of 1.
    """
    current, new, size = _log_posterior(u, seen, steps, point, prior), np.empty(3), 1.5 / math.sqrt(len(u))
    for attempt in range(KINDS * min(FEWEST_ROUNDS + 1500 // len(u), MOST_ROUNDS)):
        for k in range(3):
            new[k] = point[k]
        jump, kind = rng.standard_normal() * size ** rng.random() * 3, attempt % KINDS
        if kind == 0:  # the memory, holding the variance of the state's innovation
            new[2] += jump
            new[0] += math.log(math.expm1(-2 * math.exp(-point[2])) / math.expm1(-2 * math.exp(-new[2]))) / 2
        elif kind == 1:
            new[2] += jump
        elif kind == 2 or prior[1] == 0:
            new[0] += jump / 2
        elif kind == 3:
            new[1] += jump
        else:  # the noise's share, holding the total variance
            ratio = math.exp(2 * (point[1] - point[0]))
            new[0] += math.log((1 + ratio) / (1 + ratio * math.exp(2 * jump))) / 2
            new[1] += new[0] - point[0] + jump
            new[2] += jump * rng.standard_normal()
        proposed = _log_posterior(u, seen, steps, new, prior)
        if proposed - current > -rng.standard_exponential():
            current = proposed
            for k in range(3):
                point[k] = new[k]


@kernel
def whiten(x: np.ndarray, seen: np.ndarray, rho: np.ndarray, signal: float, noise: float, out: np.ndarray) -> None:
    """Overwrite `out` with the standardised errors of predicting each column of `x`, and 0 in the rows not seen."""
    mean, variance = np.zeros(x.shape[1]), 0.0
    for i in range(len(x)):
        variance = signal + rho[i] * rho[i] * (variance - signal)
        gain, scale = seen[i] * variance / (variance + noise), seen[i] / math.sqrt(variance + noise)
        for k in range(x.shape[1]):
            error = x[i, k] - rho[i] * mean[k]
            mean[k], out[i, k] = rho[i] * mean[k] + gain * error, error * scale
        variance *= 1 - gain


@kernel
def draw_banded(diagonal: np.ndarray, beside: np.ndarray, pull: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From Normal(Q⁻¹ pull, Q⁻¹), where Q is tridiagonal and `beside[i]` joins i to i − 1."""
    draw, variances = np.empty(len(pull)), np.empty(len(pull))
    mean, variance = 0.0, 0.0
    for i in range(len(pull)):
        variance = 1 / (diagonal[i] - beside[i] * beside[i] * variance)
        mean = variance * (pull[i] - beside[i] * mean)
        draw[i], variances[i] = mean, variance
    after = 0.0
    for i in range(len(pull) - 1, -1, -1):
        draw[i] += math.sqrt(variances[i]) * rng.standard_normal() - variances[i] * after
        after = beside[i] * draw[i]
    return draw
