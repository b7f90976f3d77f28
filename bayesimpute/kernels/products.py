"""Products of matrices that are a few rows by very many columns.

For these shapes a BLAS matrix product spends as long copying its operands as multiplying them.
"""

import numpy as np

from bayesimpute.kernels.compiled import kernel

# Columns handled at a time, so that the pieces of every row stay in cache.
CHUNK = 1024
MOST_ROWS = 128


@kernel
def cross_products(matrix: np.ndarray, first: int, gram: np.ndarray) -> None:
    """Overwrite the lower triangle of `gram[first:]` with that of matrix @ matrixᵀ."""
    d, n = matrix.shape
    if d > MOST_ROWS:
        np.dot(matrix[first:], matrix.T, gram[first:])
        return
    for a in range(first, d):
        for b in range(d):
            gram[a, b] = 0.0
    for start in range(0, n, CHUNK):
        for a in range(first, d, 2):
            a1 = min(a + 1, d - 1)
            for b in range(0, a1 + 1, 4):
                b1, b2, b3 = min(b + 1, d - 1), min(b + 2, d - 1), min(b + 3, d - 1)
                s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = 0.0
                for i in range(np.uint64(start), np.uint64(min(start + CHUNK, n))):
                    x, y = matrix[a, i], matrix[a1, i]
                    c0, c1, c2, c3 = matrix[b, i], matrix[b1, i], matrix[b2, i], matrix[b3, i]
                    s0, s1, s2, s3 = s0 + x * c0, s1 + x * c1, s2 + x * c2, s3 + x * c3
                    t0, t1, t2, t3 = t0 + y * c0, t1 + y * c1, t2 + y * c2, t3 + y * c3
                sums = ((s0, s1, s2, s3), (t0, t1, t2, t3))
                for row in range(a1 - a + 1):
                    for k in range(b3 - b + 1):
                        gram[a + row, b + k] += sums[row][k]


@kernel
def multiply(weights: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with weights @ matrix."""
    if len(weights) > 2:
        np.dot(weights, matrix, out)
    else:
        for j in range(len(weights)):
            np.dot(weights[j], matrix, out[j])
