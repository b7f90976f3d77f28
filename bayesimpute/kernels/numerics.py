"""Small numerical routines for the samplers' inner loops, where a LAPACK or SciPy call costs more than the work."""

import math

import numpy as np

from bayesimpute.kernels.compiled import kernel


@kernel
def find_segments(x: np.ndarray, knots: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with each k for which knots[k] <= x < knots[k + 1]; the end segments reach outward.

    All the searches halve their range together, so that their loads overlap.
    """
    for i in range(len(x)):
        out[i] = 0
    size = len(knots) - 1
    while size > 1:
        half = size >> 1
        for i in range(len(x)):
            out[i] += half * (knots[np.uint64(np.int64(out[i]) + half)] <= x[i])
        size -= half


@kernel
def interpolate(x: np.ndarray, xs: np.ndarray, ys: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with a piecewise linear function that is constant beyond its ends."""
    find_segments(x, xs, out)
    for i in range(len(x)):
        k, after = np.uint64(np.int64(out[i])), np.uint64(np.int64(out[i]) + 1)
        between = ys[k] + (x[i] - xs[k]) * (ys[after] - ys[k]) / (xs[after] - xs[k])
        out[i] = ys[after] if x[i] >= xs[after] else ys[k] if x[i] < xs[k] else between


@kernel
def cholesky(a: np.ndarray, size: int) -> None:
    """Overwrite the lower triangle of `a[:size, :size]` with its Cholesky factor."""
    for j in range(size):
        pivot = a[j, j]
        for k in range(j):
            pivot -= a[j, k] * a[j, k]
        # Rounding can cancel the pivot of a column that is an exact combination of earlier ones.
        a[j, j] = math.sqrt(max(pivot, 1e-14 * a[j, j]))
        scale = 1 / a[j, j]
        for i in range(np.uint64(j + 1), np.uint64(size)):
            entry = a[i, j]
            for k in range(j):
                entry -= a[i, k] * a[j, k]
            a[i, j] = entry * scale


@kernel
def solve_lower(factor: np.ndarray, x: np.ndarray, size: int) -> None:
    """Overwrite `x` with L⁻¹x."""
    for i in range(size):
        entry = x[i]
        for k in range(i):
            entry -= factor[i, k] * x[k]
        x[i] = entry / factor[i, i]


@kernel
def solve_upper(factor: np.ndarray, x: np.ndarray, size: int) -> None:
    """Overwrite `x` with L⁻ᵀx."""
    for i in range(size - 1, -1, -1):
        entry = x[i] / factor[i, i]
        x[i] = entry
        for k in range(i):
            x[k] -= factor[i, k] * entry


@kernel
def multiply_upper(factor: np.ndarray, x: np.ndarray, size: int) -> None:
    """Overwrite `x` with Lᵀx."""
    for i in range(size):
        entry = x[i]
        for k in range(i):
            x[k] += factor[i, k] * entry
        x[i] = factor[i, i] * entry


@kernel
def truncated_normal(low: float, high: float, rng: np.random.Generator) -> float:
    """A standard normal draw between the limits, by rejection from whichever envelope fits (Robert 1995)."""
    sign = 1.0
    if low + high < 0:
        low, high, sign = -high, -low, -1.0
    if not low < high:
        return sign * low
    peak = max(low, 0.0)
    if high * high - peak * peak < 3:
        while True:
            x = low + (high - low) * rng.random()
            if 2 * rng.standard_exponential() > x * x - peak * peak:
                return sign * x
    if low < 0.5:
        while True:
            x = rng.standard_normal()
            if low >= 0:
                x = abs(x)
            if low <= x <= high:
                return sign * x
    rate = (low + math.sqrt(low * low + 4)) / 2
    while True:
        x = low + rng.standard_exponential() / rate
        if x <= high and 2 * rng.standard_exponential() > (x - rate) * (x - rate):
            return sign * x
