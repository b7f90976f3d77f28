"""Record one draw."""

import math
from typing import NamedTuple

import numpy as np

from bayesimpute.kernels.compiled import leaf_kernel


class Recorder(NamedTuple):
    """What a draw holds: `numbers[chosen]`, then a mean and a standard deviation for each slot.

    The summaries of `slots[j]` are over `rows[starts[j]:starts[j + 1]]`, its column's gaps.
    """

    cells: np.ndarray
    numbers: np.ndarray
    chosen: np.ndarray
    slots: np.ndarray
    starts: np.ndarray
    rows: np.ndarray


@leaf_kernel
def record(recorder: Recorder, draw: np.ndarray) -> None:
    """Overwrite `draw`."""
    kept = len(recorder.chosen)
    for k in range(kept):
        draw[k] = recorder.numbers[recorder.chosen[k]]
    for j in range(len(recorder.slots)):
        values, rows = recorder.cells[recorder.slots[j]], recorder.rows[recorder.starts[j] : recorder.starts[j + 1]]
        total, squares = 0.0, 0.0
        for i in range(len(rows)):
            total += values[rows[i]]
            squares += values[rows[i]] * values[rows[i]]
        mean = total / len(rows)
        draw[kept + 2 * j] = mean
        draw[kept + 2 * j + 1] = math.sqrt(max(0.0, squares / len(rows) - mean * mean))
