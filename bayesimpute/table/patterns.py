"""Group rows by which of their cells are missing."""

from typing import NamedTuple

import numpy as np


class Patterns(NamedTuple):
    """Missingness patterns in lexicographic order, observed before missing.

    Pattern g has the gaps `missing[g]`, and the rows `order[starts[g] : starts[g + 1]]`.
    """

    missing: np.ndarray
    starts: np.ndarray
    order: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)


def find_patterns(missing: np.ndarray) -> Patterns:
    """The patterns of a mask of gaps with shape (rows, columns)."""
    packed = np.packbits(missing, axis=1)
    order = np.lexsort(packed.T[::-1])
    packed = packed[order]
    first = np.flatnonzero(np.r_[True, (packed[1:] != packed[:-1]).any(axis=1)])
    return Patterns(np.ascontiguousarray(missing[order[first]]), np.r_[first, len(order)], order)
