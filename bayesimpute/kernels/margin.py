"""Update the learnt margin of one column of a latent normal block.

The latent is z = h(u), with h piecewise linear: on segment k, z = intercepts[k] · slopes + slopes[k] u.
The model fixes c = shares · slopes at 1. The update frees c and then divides it out again, which
moves the column's scale far faster than updating it given z would (Liu and Wu 1999).
"""

import math
from typing import NamedTuple

import numpy as np

from bayesimpute.kernels.compiled import kernel, leaf_kernel
from bayesimpute.kernels.numerics import cholesky, multiply_upper, solve_lower, solve_upper
from bayesimpute.kernels.vectors import add_tuple


class ScalePrior(NamedTuple):
    """What the priors add to the log-density of c: power · log c − (grow · c² + shrink / c²) / 2."""

    power: float
    grow: float
    shrink: float


class SlopeDensity(NamedTuple):
    """log p(s) = linear · s − sᵀ quadratic s / 2 + counts · log s + the scale prior at c = shares · s."""

    quadratic: np.ndarray
    linear: np.ndarray
    counts: np.ndarray
    shares: np.ndarray
    scale: ScalePrior


@leaf_kernel
def _log_density(density: SlopeDensity, s: np.ndarray) -> float:
    total, c = 0.0, 0.0
    for k in range(len(density.linear)):
        # The extra half is the Jacobian of the proposal's square-root scale.
        total += density.linear[k] * s[k] + (density.counts[k] + 0.5) * math.log(s[k])
        c += density.shares[k] * s[k]
        for j in range(len(density.linear)):
            total -= s[k] * density.quadratic[k, j] * s[j] / 2
    scale = density.scale
    return total + scale.power * math.log(c) - (scale.grow * c * c + scale.shrink / (c * c)) / 2


@kernel
def draw_slopes(density: SlopeDensity, slopes: np.ndarray, rng: np.random.Generator) -> None:
    """One Metropolis step from the Laplace approximation to √slopes. Overwrites `slopes`."""
    size, scale, shares = len(slopes), density.scale, density.shares
    factor, work = np.empty((size, size)), np.empty((3, size))
    mode, step, proposal = work[0], work[1], work[2]
    for k in range(size):
        mode[k] = slopes[k]
    for _ in range(100):
        c = 0.0
        for k in range(size):
            c += shares[k] * mode[k]
        pull = scale.power / c - scale.grow * c + scale.shrink / (c * c * c)
        bend = max(0.0, scale.power / (c * c) + scale.grow + 3 * scale.shrink / (c * c * c * c))
        for k in range(size):
            gradient = density.linear[k] + density.counts[k] / mode[k] + pull * shares[k]
            for j in range(size):
                gradient -= density.quadratic[k, j] * mode[j]
                factor[k, j] = density.quadratic[k, j] + bend * shares[k] * shares[j]
            factor[k, k] += density.counts[k] / (mode[k] * mode[k])
            step[k] = gradient
        cholesky(factor, size)
        solve_lower(factor, step, size)
        solve_upper(factor, step, size)
        largest = 0.0
        for k in range(size):
            largest = max(largest, abs(step[k]) / mode[k])
        for k in range(size):
            mode[k] += step[k] / max(1.0, 2 * largest)
        if largest < 1e-4:
            break

    for k in range(size):
        step[k] = 2 * (math.sqrt(mode[k] * slopes[k]) - mode[k])
    multiply_upper(factor, step, size)
    log_ratio = 0.0
    for k in range(size):
        proposal[k] = rng.standard_normal()
        log_ratio += (proposal[k] * proposal[k] - step[k] * step[k]) / 2
    solve_upper(factor, proposal, size)
    for k in range(size):
        root = 1 + proposal[k] / (2 * mode[k])
        if not root > 0:
            return
        proposal[k] = mode[k] * root * root
    if log_ratio + _log_density(density, proposal) - _log_density(density, slopes) > -rng.standard_exponential():
        for k in range(size):
            slopes[k] = proposal[k]


class Margins(NamedTuple):
    """The margins of a block's columns, padded to one number of segments.

    Column j has `segments[j]` segments, of which `learnt[j, 0]:learnt[j, 1]` have free slopes.
    `segment[j, i]` is where row i lies, or `segments[j]` for a gap whose latent does not move with h.
    """

    segments: np.ndarray
    learnt: np.ndarray
    intercepts: np.ndarray
    shares: np.ndarray
    concentration: np.ndarray
    knot_scores: np.ndarray
    knot_latents: np.ndarray
    slopes: np.ndarray
    segment: np.ndarray


@leaf_kernel
def add_segment_sums(segment: np.ndarray, z: np.ndarray, expected: np.ndarray, sums: np.ndarray) -> None:
    """Add the rows of `expected` to each segment's sums of z, its mean, z², z times its mean, and 1."""
    for i in range(len(expected)):
        k, value, mean = segment[i], z[i], expected[i]
        add_tuple(sums, sums.shape[1] * k, (value, mean, value * value, mean * value))
        sums[k, 4] += 1


@kernel
def update_margin(
    margins: Margins,
    j: int,
    z: np.ndarray,
    sums: np.ndarray,
    precision: float,
    scale: ScalePrior,
    rng: np.random.Generator,
) -> float:
    """Redraw column j's slopes given z ~ Normal(expected, 1 / precision), holding each row's u.

    `sums` come from `add_segment_sums`. Overwrites `z` and the column's slopes and knots, all divided by c,
    and returns c.
    """
    count, first, last = margins.segments[j], margins.learnt[j, 0], margins.learnt[j, 1]
    intercepts, slopes, segment = margins.intercepts[j], margins.slopes[j], margins.segment[j]
    size = last - first
    work = np.zeros((7, count + 1))
    linear, counts, shares, free, offset, stretch, row = work[0], work[1], work[2], work[3], work[4], work[5], work[6]
    quadratic = np.zeros((size, size))
    for k in range(count):
        fixed = 0.0
        for a in range(count):
            offset[k] += intercepts[k, a] * slopes[a]
            if first <= a < last:
                row[a - first] = intercepts[k, a]
            else:
                fixed += intercepts[k, a]
        stretch[k] = 1 / slopes[k]
        n, sum_mean = sums[k, 4], sums[k, 1]
        sum_u = (sums[k, 0] - n * offset[k]) * stretch[k]
        is_free = first <= k < last
        unexplained = sum_mean - n * fixed - (0.0 if is_free else sum_u)
        for a in range(size):
            linear[a] += precision * row[a] * unexplained
            for b in range(size):
                quadratic[a, b] += precision * n * row[a] * row[b]
        if is_free:
            own = k - first
            for a in range(size):
                quadratic[a, own] += precision * sum_u * row[a]
                quadratic[own, a] += precision * sum_u * row[a]
            squares = sums[k, 2] - 2 * offset[k] * sums[k, 0] + n * offset[k] * offset[k]
            quadratic[own, own] += precision * squares * stretch[k] * stretch[k]
            linear[own] += precision * ((sums[k, 3] - offset[k] * sum_mean) * stretch[k] - fixed * sum_u)
            counts[own] = n + margins.concentration[j, k] - 1
            shares[own], free[own] = margins.shares[j, k], slopes[k]
    draw_slopes(SlopeDensity(quadratic, linear[:size], counts, shares, scale), free[:size], rng)

    c = 0.0
    for a in range(size):
        slopes[first + a] = free[a]
        c += shares[a] * free[a]
    for k in range(count):
        stretch[k] *= slopes[k]
        offset[k] *= -stretch[k]
        for a in range(count):
            offset[k] += intercepts[k, a] * slopes[a]
    stretch[count] = 1.0
    for k in range(count + 1):
        offset[k] /= c
        stretch[k] /= c
    for i in range(len(z)):
        z[i] = offset[segment[i]] + stretch[segment[i]] * z[i]

    for a in range(first, last):
        slopes[a] /= c
    for knot in range(count + 1):
        k = min(knot, count - 1)
        latent = slopes[k] * margins.knot_scores[j, knot]
        for a in range(count):
            latent += intercepts[k, a] * slopes[a]
        margins.knot_latents[j, knot] = latent
    return c
