"""Sums over the rows of each cluster."""

import numpy as np

from bayesimpute.kernels.compiled import kernel


@kernel
def cluster_sums(
    weights: np.ndarray,
    multipliers: np.ndarray,
    values: np.ndarray,
    of_row: np.ndarray,
    squares: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each row's u uᵀ to its cluster's `squares`, and u · values to its `sums`.

    Entry (j, r) of u, in that order, is weights[j] · multipliers[r], and goes with values[j].
    """
    size = len(weights) * len(multipliers)
    u = np.empty(size)
    for i in range(len(of_row)):
        cluster, a = of_row[i], 0
        for j in range(len(weights)):
            for r in range(len(multipliers)):
                u[a] = weights[j, i] * multipliers[r, i]
                sums[cluster, a] += u[a] * values[j, i]
                a += 1
        for a in range(size):
            for b in range(size):
                squares[cluster, a, b] += u[a] * u[b]
