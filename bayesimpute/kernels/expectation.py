"""The E step of EM for a multivariate normal."""

import numpy as np

from bayesimpute.kernels.compiled import kernel


@kernel
def expect_gaps(
    residuals: np.ndarray,
    missing: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    precision: np.ndarray,
    spread: np.ndarray,
) -> float:
    """Overwrite the zeros in the gaps of `residuals` (rows, columns) with their conditional means.

    Pattern g has the gaps M = `missing[g]`, holds rows `starts[g]` to `starts[g + 1]`, and stands for
    `counts[g]` cases. With precision P, its gaps have covariance C = inv(P[M, M]) and mean -C (P r)[M].
    Adds the cases' C to `spread`, and returns their sum of log det P[M, M].
    """
    p = len(precision)
    gaps = np.empty(p, np.int64)
    pull = np.empty(p)
    buffer = np.empty(p * p)
    log_determinant = 0.0
    for g in range(len(counts)):
        k = 0
        for j in range(p):
            gaps[k] = j
            k += int(missing[g, j])
        # Build the inverse W of the block's Cholesky factor row by row, in the lower triangle. Then C = W'W.
        c = buffer[: k * k].reshape((k, k))
        for a in range(k):
            row = precision[gaps[a]]
            pivot = row[gaps[a]]
            for b in range(a):
                total = 0.0
                for d in range(b + 1):
                    total += c[b, d] * row[gaps[d]]
                pull[b] = total
                pivot -= total * total
                c[a, b] = 0.0
            c[a, a] = 1 / np.sqrt(pivot)
            for b in range(a):
                ratio = pull[b] * c[a, a]
                for d in range(b + 1):
                    c[a, d] -= ratio * c[b, d]
            log_determinant += counts[g] * np.log(pivot)
        for a in range(k):
            for b in range(a + 1):
                total = 0.0
                for d in range(a, k):
                    total += c[d, a] * c[d, b]
                c[a, b] = c[b, a] = total
        for i in range(starts[g], starts[g + 1]):
            for a in range(k):
                total = 0.0
                for j in range(p):
                    total += precision[gaps[a], j] * residuals[i, j]
                pull[a] = total
            for a in range(k):
                total = 0.0
                for b in range(k):
                    total -= c[a, b] * pull[b]
                residuals[i, gaps[a]] = total
        for a in range(k):
            for b in range(k):
                spread[gaps[a], gaps[b]] += counts[g] * c[a, b]
    return log_determinant
