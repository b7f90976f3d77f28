"""Products with a regression's design, in which groups of terms may take only a few patterns of values."""

from typing import NamedTuple

import numpy as np

from bayesimpute.kernels.compiled import kernel
from bayesimpute.kernels.products import multiply

# Rows handled at a time, so that every linear predictor finds them in cache.
CHUNK = 512


class Design(NamedTuple):
    """`matrix` is (term, row). Group g has the terms `terms[starts[g]:starts[g + 1]]`, and the last group the rest.

    In each of the others, row i has pattern `pattern_of[g, i]` of `patterns[g]`, whose values are in `packed`.
    """

    matrix: np.ndarray
    terms: np.ndarray
    starts: np.ndarray
    pattern_of: np.ndarray
    patterns: np.ndarray
    packed: np.ndarray


@kernel
def _combine(coefficients: np.ndarray, matrix: np.ndarray, terms: np.ndarray, count: int, out: np.ndarray) -> None:
    """Overwrite `out[:, :count]` with coefficients[:, terms] @ matrix[terms, :count]."""
    weights = np.zeros(coefficients.shape)
    for j in range(len(weights)):
        for k in terms:
            weights[j, k] = coefficients[j, k]
    multiply(weights, matrix, np.int64(0), count, out)


@kernel
def _project(values: np.ndarray, matrix: np.ndarray, terms: np.ndarray, count: int, out: np.ndarray) -> None:
    """Add values[:, :count] @ matrix[terms, :count]ᵀ to `out[:, terms]`."""
    last = len(terms) - 1
    for first in range(0, count, CHUNK):
        for k in range(0, len(terms), 4):
            a, b, c, d = terms[k], terms[min(k + 1, last)], terms[min(k + 2, last)], terms[min(k + 3, last)]
            for j in range(len(out)):
                sa = sb = sc = sd = 0.0
                for i in range(np.uint64(first), np.uint64(min(first + CHUNK, count))):
                    v = values[j, i]
                    sa, sb = sa + v * matrix[a, i], sb + v * matrix[b, i]
                    sc, sd = sc + v * matrix[c, i], sd + v * matrix[d, i]
                out[j, a] += sa
                out[j, b] += sb * (b != a)
                out[j, c] += sc * (c != b)
                out[j, d] += sd * (d != c)


@kernel
def combine(design: Design, coefficients: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with coefficients @ matrix."""
    terms, starts, pattern_of = design.terms, design.starts, design.pattern_of
    _combine(coefficients, design.matrix, terms[starts[-2] :], out.shape[1], out)
    by_pattern = np.empty((len(out), design.packed.shape[1]))
    for g in range(len(pattern_of)):
        _combine(coefficients, design.packed, terms[starts[g] : starts[g + 1]], design.patterns[g], by_pattern)
        for j in range(len(out)):
            for i in range(out.shape[1]):
                out[j, i] += by_pattern[j, pattern_of[g, i]]


@kernel
def project(design: Design, values: np.ndarray, out: np.ndarray) -> None:
    """Add values @ matrixᵀ to `out`."""
    terms, starts, pattern_of = design.terms, design.starts, design.pattern_of
    _project(values, design.matrix, terms[starts[-2] :], values.shape[1], out)
    for g in range(len(pattern_of)):
        by_pattern = np.zeros((len(values), design.patterns[g]))
        for j in range(len(values)):
            for i in range(values.shape[1]):
                by_pattern[j, pattern_of[g, i]] += values[j, i]
        _project(by_pattern, design.packed, terms[starts[g] : starts[g + 1]], design.patterns[g], out)
