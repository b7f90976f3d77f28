"""exp and log of many numbers at once, to about 13 digits.

Numba calls the C library for each number. These loops hold only arithmetic, so they vectorise.
"""

import math

import numpy as np

from bayesimpute.kernels.compiled import kernel

LOG_2 = math.log(2)
FRACTION_BITS, EXPONENT_BIAS = 52, 1023
SMALLEST_NORMAL = 2.0**-1022
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Taylor series, highest power first: of exp(r) in r, and of log((1 + s) / (1 − s)) / s in s².
EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
LOG_SERIES = tuple(2 / k for k in range(19, 0, -2))


@kernel
def exp_into(x: np.ndarray, out: np.ndarray) -> None:
    """exp(x) = 2ᵏ exp(r) with r near 0. Results under 10⁻³⁰⁷ become 0, and those over 10³⁰⁸ infinite."""
    for i in range(len(x)):
        inside = x[i] if -708 < x[i] < 709 else 0.0
        k = np.floor(inside / LOG_2 + 0.5)
        r, series = inside - k * LOG_2, 0.0
        for coefficient in EXP_SERIES:
            series = series * r + coefficient
        power = np.int64((np.int32(k) + EXPONENT_BIAS) << FRACTION_BITS).view(np.float64)
        out[i] = series * power if -708 < x[i] < 709 else 0.0 if x[i] < 0 else x[i] * math.inf


@kernel
def log_into(x: np.ndarray, out: np.ndarray) -> None:
    """log(x) = k log(2) + log(m) with m near 1. Numbers under 10⁻³⁰⁷ count as 0."""
    for i in range(len(x)):
        bits = np.float64(x[i]).view(np.int64)
        k = (bits - ROOT_HALF_BITS) >> FRACTION_BITS
        m = np.int64(bits - (k << FRACTION_BITS)).view(np.float64)
        s, series = (m - 1) / (m + 1), 0.0
        for coefficient in LOG_SERIES:
            series = series * (s * s) + coefficient
        special = math.nan if x[i] < 0 else -math.inf if x[i] < 1 else x[i]
        out[i] = np.int32(k) * LOG_2 + s * series if SMALLEST_NORMAL <= x[i] < math.inf else special
