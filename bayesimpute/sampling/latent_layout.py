"""Sort the cells of a latent normal block into the lists that its kernel walks."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesimpute.joint.margins import FAR, Margin
from bayesimpute.kernels.latent import Latents, Lists
from bayesimpute.sampling.roles import Role
from bayesimpute.table.table import Table

# A row's gaps are drawn together once their partial correlations add up to this. One at a time is cheaper.
TIGHT_COUPLING = 0.5
ROWS_TO_JUDGE_COUPLING = 4000


class ColumnCells:
    """Where each observed cell of a column lies on the score scale.

    Attributes
    ----------
    scores
        Each observed cell's score, or the median of its interval if it is tied; 0 in the gaps.
    tied, tied_limits
        The rows whose place in an interval is latent, and those intervals.
    """

    def __init__(self, margin: Margin, table: Table) -> None:
        observed = np.flatnonzero(~table.missing[margin.position])
        low, high = margin.locate(table.values[margin.position, observed])
        tied = low < high
        self.tied, self.tied_limits = observed[tied], np.array([low[tied], high[tied]])
        self.scores = np.zeros(table.rows)
        self.scores[observed] = low
        self.scores[self.tied] = special.ndtri(special.ndtr(self.tied_limits).mean(axis=0))


def list_latents(
    margins: Sequence[Margin], roles: Sequence[Role], columns: Sequence[ColumnCells], known: np.ndarray | None
) -> Latents:
    """`known` stacks the columns' scores and the design's fixed terms, on some rows, with NaN in the gaps.

    Without it, each row's gaps are drawn together.
    """
    free = np.array([role.gaps & role.active & ~role.shared & ~role.bounded for role in roles])
    together = np.flatnonzero(free.any(axis=0)) if known is None else _coupled_rows(free, known)
    pattern_columns, pattern_rows = list_patterns(free, together)
    free[:, together] = False

    confined, interval_of, intervals, tracked = [], [], [], []
    for margin, role, column in zip(margins, roles, columns, strict=True):
        bounded = np.flatnonzero(role.bounded & ~role.shared)
        limits = column.tied_limits if role.limits is None else np.hstack([column.tied_limits, role.limits[:, bounded]])
        limits = np.clip(limits, -FAR, FAR)
        distinct, which = np.unique(limits[0] + 1j * limits[1], return_inverse=True)
        # Rows in one interval take the same branches, so they run faster side by side.
        order = np.argsort(which, kind="stable")
        confined.append(np.concatenate([column.tied, bounded])[order])
        interval_of.append(which[order])
        intervals.append(distinct.view(float))
        tracked.append(np.flatnonzero((role.bounded | role.shared) & margin.segments.is_learnt.any()))
    return Latents(
        lists([np.flatnonzero(rows) for rows in free]),
        pattern_columns,
        pattern_rows,
        np.zeros(len(pattern_rows.starts) - 1),
        lists(confined),
        lists(interval_of).items,
        lists(intervals, float),
        lists(tracked),
    )


def lists(items: Sequence[np.ndarray], dtype: type = np.uint32) -> Lists:
    starts = np.cumsum([0, *map(len, items)])
    return Lists(starts, np.concatenate(items).astype(dtype) if len(items) else np.empty(0, dtype))


def _coupled_rows(free: np.ndarray, known: np.ndarray) -> np.ndarray:
    several = np.flatnonzero(free.sum(axis=0) > 1)
    if not len(several):
        return several
    seen = np.isfinite(known) * 1.0
    centred = np.nan_to_num(
        known - np.nansum(known, axis=1, keepdims=True) / np.maximum(seen.sum(axis=1, keepdims=True), 1)
    )
    squares = centred**2 @ seen.T + 1e-9
    values, vectors = np.linalg.eigh(centred @ centred.T / np.sqrt(squares * squares.T))
    precision = (vectors / np.maximum(values, 0.01) @ vectors.T)[: len(free), : len(free)]
    scale = np.sqrt(np.diag(precision))
    partial = np.abs(precision / scale / scale[:, None] - np.eye(len(free))).astype(np.float32)
    gaps = free[:, several].astype(np.float32)
    return several[(partial @ gaps * gaps).max(axis=0) > TIGHT_COUPLING]


def list_patterns(free: np.ndarray, rows: np.ndarray) -> tuple[Lists, Lists]:
    """The columns and the rows of each pattern of gaps among `rows`."""
    rows = rows[np.lexsort(np.packbits(free[:, rows], axis=0))]
    gaps = free[:, rows]
    starts = np.flatnonzero(np.r_[len(rows) > 0, (gaps[:, 1:] != gaps[:, :-1]).any(axis=0)])
    patterns = gaps[:, starts].T
    columns = Lists(np.r_[0, np.cumsum(patterns.sum(axis=1))], np.nonzero(patterns)[1].astype(np.uint32))
    return columns, Lists(np.r_[starts, len(rows)], rows.astype(np.uint32))
