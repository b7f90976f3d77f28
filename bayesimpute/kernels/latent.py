"""One Gibbs sweep of a latent normal block: parameters, then each column's latent cells and margin."""

import math
from typing import NamedTuple

import numpy as np

from bayesimpute.kernels.compiled import kernel
from bayesimpute.kernels.latent_parameters import Parameters, describe, draw_parameters, set_weights
from bayesimpute.kernels.margin import Margins, ScalePrior, update_margin
from bayesimpute.kernels.numerics import (
    cholesky,
    find_segments,
    interpolate,
    solve_lower,
    solve_upper,
    truncated_normal,
)
from bayesimpute.kernels.products import cross_products, multiply
from bayesimpute.kernels.trace import Recorder, record

# Conditional means are computed for this many columns in one pass over the table.
PANEL = 10


class Lists(NamedTuple):
    """List k is `items[starts[k]:starts[k + 1]]`."""

    starts: np.ndarray
    items: np.ndarray


class Latents(NamedTuple):
    """The rows of each column whose latent is unknown.

    `free` are gaps drawn one at a time. `pattern_rows` draw their `pattern_columns` together. Where
    a pattern has `spare_rows`, its last rows, one for each of its columns, stand for that many rows of zeros.
    `confined` rows lie in number `interval_of` among their column's `intervals`, each a low and a high score.
    `tracked` rows can change segment.
    """

    free: Lists
    pattern_columns: Lists
    pattern_rows: Lists
    spare_rows: np.ndarray
    confined: Lists
    interval_of: np.ndarray
    intervals: Lists
    tracked: Lists


class Block(NamedTuple):
    """`matrix` stacks the design and the latents, with zeros in the rows that the block leaves out.

    Its first `static` rows never change, so their part of `gram` is computed once. Without
    `has_latents` no column has a cell or a margin to draw. `residuals` is empty unless other blocks need it.
    `regression` and `dependence` are outputs for the trace.
    """

    matrix: np.ndarray
    static: int
    has_latents: bool
    gram: np.ndarray
    residuals: np.ndarray
    scratch: np.ndarray
    parameters: Parameters
    margins: Margins
    latents: Latents
    regression: np.ndarray
    dependence: np.ndarray


@kernel
def _draw_patterns(matrix: np.ndarray, precision: np.ndarray, latents: Latents, rng: np.random.Generator) -> None:
    p, d = precision.shape
    factor, step, row = np.empty((p, p)), np.empty(p), np.empty(d)
    for pattern in range(len(latents.pattern_rows.starts) - 1):
        first, last = latents.pattern_columns.starts[pattern], latents.pattern_columns.starts[pattern + 1]
        columns, size = latents.pattern_columns.items[first:last], last - first
        for a in range(size):
            for b in range(a + 1):
                factor[a, b] = precision[columns[a], d - p + columns[b]]
        cholesky(factor, size)
        for at in range(latents.pattern_rows.starts[pattern], latents.pattern_rows.starts[pattern + 1]):
            i = latents.pattern_rows.items[at]
            for k in range(d):
                row[k] = matrix[k, i]
            for a in range(size):
                gradient = 0.0
                for k in range(d):
                    gradient -= precision[columns[a], k] * row[k]
                step[a] = gradient
            solve_lower(factor, step, size)
            # Bartlett's factor of a Wishart matrix: a chi on the diagonal, normals below it and zeros above.
            diagonal = at - (latents.pattern_rows.starts[pattern + 1] - size) if latents.spare_rows[pattern] else -1
            if diagonal >= 0:
                step[diagonal] += math.sqrt(2 * rng.standard_gamma((latents.spare_rows[pattern] - diagonal) / 2))
            for a in range(max(diagonal + 1, 0), size):
                step[a] += rng.standard_normal()
            solve_upper(factor, step, size)
            for a in range(size):
                matrix[d - p + columns[a], i] += step[a]


@kernel
def _draw_column(
    latents: Latents, margins: Margins, j: int, z: np.ndarray, expected: np.ndarray, sd: float, rng: np.random.Generator
) -> None:
    for i in latents.free.items[latents.free.starts[j] : latents.free.starts[j + 1]]:
        z[i] = expected[i] + sd * rng.standard_normal()

    scores, knots = (
        margins.knot_scores[j, : margins.segments[j] + 1],
        margins.knot_latents[j, : margins.segments[j] + 1],
    )
    intervals = latents.intervals.items[latents.intervals.starts[j] : latents.intervals.starts[j + 1]]
    limits = np.empty(len(intervals))
    interpolate(intervals, scores, knots, limits)
    for at in range(latents.confined.starts[j], latents.confined.starts[j + 1]):
        i, k = latents.confined.items[at], 2 * latents.interval_of[at]
        mean = expected[i]
        z[i] = mean + sd * truncated_normal((limits[k] - mean) / sd, (limits[k + 1] - mean) / sd, rng)

    tracked = latents.tracked.items[latents.tracked.starts[j] : latents.tracked.starts[j + 1]]
    places, found = np.empty(len(tracked)), np.empty(len(tracked))
    for at in range(len(tracked)):
        places[at] = z[tracked[at]]
    find_segments(places, knots, found)
    for at in range(len(tracked)):
        margins.segment[j, tracked[at]] = found[at]


@kernel
def _scale_prior(parameters: Parameters, j: int, concentration: np.ndarray) -> ScalePrior:
    """The priors and the Jacobian of dividing column j's latent by c."""
    p, d = parameters.weights.shape
    own = d - p + j
    power = parameters.sigma_df[j] + (p - 1 - j) - own
    for alpha in concentration:
        power -= alpha
    grow = parameters.sigma_squares[j] / parameters.sigma[j] ** 2
    for later in range(j + 1, p):
        grow += parameters.penalty[later, own] * parameters.coefficients[later, own] ** 2
    shrink = parameters.mean_penalty[j] * parameters.mean[j] ** 2
    for k in range(1, own):
        shrink += parameters.penalty[j, k] * parameters.coefficients[j, k] ** 2
    return ScalePrior(power, grow, shrink)


@kernel
def _rescale(parameters: Parameters, j: int, c: float) -> None:
    p, d = parameters.weights.shape
    parameters.mean[j] /= c
    parameters.sigma[j] /= c
    for k in range(d):
        parameters.coefficients[j, k] /= c
    for later in range(j + 1, p):
        parameters.coefficients[later, d - p + j] *= c


@kernel
def sweep(block: Block, learn: bool, recorder: Recorder, trace: np.ndarray, rng: np.random.Generator) -> None:
    """Sweep once for each row of `trace` and record it there, or once unrecorded if `trace` is empty.

    With `learn` false the parameters and margins stay as they are, and only latent cells are drawn.
    """
    matrix, parameters, margins = block.matrix, block.parameters, block.margins
    (p, d), rows = parameters.weights.shape, matrix.shape[1]
    expected, mixture = block.scratch[-1], np.empty(PANEL)
    precision, scales, turned = np.empty((p, d)), np.ones(p), np.empty((p, p))
    for draw in range(max(1, len(trace))):
        if learn:
            cross_products(matrix, block.static, block.gram)
            draw_parameters(parameters, block.gram, rng)
        # precision[j] · (x, z) is the derivative of half the squared residuals in z[j].
        for a in range(p):
            for b in range(p):
                turned[a, b] = parameters.weights[b, d - p + a]
        np.dot(turned, parameters.weights, precision)
        _draw_patterns(matrix, precision, block.latents, rng)

        for first in range(0, p if block.has_latents else 0, PANEL):
            last = min(first + PANEL, p)
            panel = block.scratch[: last - first]
            multiply(precision[first:last], matrix, panel)
            for j in range(first, last):
                # Each row of the panel holds its column's derivative until the column is drawn, and then its change.
                z, own, change = matrix[d - p + j], precision[j, d - p + j], panel[j - first]
                for k in range(first, j):
                    mixture[k - first] = precision[j, d - p + k] / own
                mixture[j - first] = 1 / own
                np.dot(mixture[: j - first + 1], panel[: j - first + 1], expected)
                for i in range(rows):
                    change[i] = z[i]
                    expected[i] = z[i] - expected[i]
                _draw_column(block.latents, margins, j, z, expected, 1 / math.sqrt(own), rng)
                if learn and margins.learnt[j, 0] < margins.learnt[j, 1]:
                    prior = _scale_prior(parameters, j, margins.concentration[j])
                    scales[j] = update_margin(margins, j, z, expected, own, prior, rng)
                    _rescale(parameters, j, scales[j])
                for i in range(rows if j + 1 < last else 0):
                    change[i] = z[i] - change[i]

        for j in range(p):
            if scales[j] != 1:
                z, shrink = matrix[d - p + j], 1 / scales[j]
                for i in range(rows):
                    z[i] *= shrink
        set_weights(parameters)
        describe(parameters.weights, block.regression, block.dependence)
        if len(trace):
            record(recorder, trace[draw])
    if len(block.residuals):
        multiply(parameters.weights, matrix, block.residuals)
