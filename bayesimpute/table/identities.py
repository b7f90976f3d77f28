"""Keep exact linear identities among columns true in the imputations."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesimpute.table.encoded import EncodedTable
from bayesimpute.table.kinds import is_whole
from bayesimpute.table.table import Fills, Table

MOST_ROUNDS = 8
# A computed column with so few values is a scale, whose ends are limits.
MOST_SCALE_POINTS = 11
TOLERANCE = 1e-11


class Identity(NamedTuple):
    """weights · columns = constant. The first weight is 1, and that column is computed from the others."""

    columns: tuple[int, ...]
    weights: np.ndarray
    constant: float

    def shortfall(self, values: np.ndarray) -> np.ndarray:
        """What the left side lacks in each row, counting gaps as zero."""
        # A matrix product would round a row's sum differently according to its place.
        terms = (self.weights * np.nan_to_num(values[list(self.columns)]).T).T
        return self.constant - terms.cumsum(axis=0)[-1]

    def deduce(self, values: np.ndarray) -> bool:
        """Fill each gap that is the identity's only one in its row, in place. Says whether there were any."""
        gaps = np.isnan(values[list(self.columns)])
        rows = np.flatnonzero(gaps.sum(axis=0) == 1)
        which = gaps[:, rows].argmax(axis=0)
        values[np.array(self.columns)[which], rows] = self.shortfall(values[:, rows]) / self.weights[which] + 0.0
        return bool(len(rows))


class DeducedTable(EncodedTable):
    """The table that is modelled: gaps of `source` that its identities determine count as observed."""

    def __init__(self, source: Table) -> None:
        values = source.values.copy()
        while sum(identity.deduce(values) for identity in source.identities):
            pass
        for position in {at for identity in source.identities for at in identity.columns}:
            gaps = source.missing[position]
            values[position, gaps] = allowed(source, position, values[position, gaps])
        super().__init__(source.frame, source.variables, values, source.identities, _fitted(source))
        self.source = source

    def source_fills(self, fills: Fills, filled: tuple[int, ...]) -> Fills:
        """The fills of the source's gaps, deduced or drawn."""
        values = {at: self.values[at, self.source.missing[at]] for at in filled}
        for position in values.keys() & fills.keys():
            values[position][np.isnan(values[position])] = fills[position]
        return values


def deduced(table: Table) -> Table:
    return DeducedTable(table) if table.identities and not isinstance(table, DeducedTable) else table


def _fitted(table: Table) -> Table | None:
    return table.fitted if isinstance(table, EncodedTable) else None


def allowed(table: Table, position: int, values: np.ndarray) -> np.ndarray:
    """The nearest values that the column's kind and dtype can take."""
    variable = table.variables[position]
    if (support := variable.support) is not None:
        nearest = support[np.searchsorted((support[1:] + support[:-1]) / 2, values)]
        return np.where(np.isnan(values), np.nan, nearest)
    return np.rint(values) if variable.whole else values


def reconcile(table: Table, drawn: Fills) -> Fills:
    """Move drawn values so that every identity holds.

    That is needed where the computed column is observed, or would take a value that it cannot.
    """
    values = table.values.copy()
    for position, fills in drawn.items():
        values[position, table.missing[position]] = fills
    for _ in range(MOST_ROUNDS):
        # Later identities come first, since an earlier one may read their computed columns.
        if not sum(_meet(identity, table, values) for identity in reversed(table.identities)):
            break
    else:
        _solve_together(table, values)
    return {position: values[position, table.missing[position]] for position in drawn}


def _meet(identity: Identity, table: Table, values: np.ndarray) -> bool:
    """Share each row's shortfall among its gaps by their variances, within their observed ranges if that can be."""
    (own, *parts), weights = identity.columns, identity.weights[1:]
    unknown, reference = table.missing[own], _fitted(table) or table
    values[own, unknown] = 0
    computed, levels = identity.shortfall(values[:, unknown]), np.unique(reference.observed(own))
    if 1 < len(levels) <= MOST_SCALE_POINTS:
        computed = np.clip(computed, levels[0], levels[-1])
    values[own, unknown] = allowed(table, own, computed)
    rows = np.flatnonzero(_unmet(identity, values) & table.missing[parts].any(axis=0))
    if not len(rows):
        return False
    observed, before = [reference.observed(at) for at in parts], values[:, rows]
    current, gaps = before.copy(), table.missing[parts][:, rows]
    variances = gaps * (weights**2 * [seen.var() for seen in observed])[:, None]
    shares = np.divide(variances, variances[::-1].cumsum(axis=0)[::-1], out=np.zeros(gaps.shape), where=variances > 0)
    whole = [is_whole(seen) & (before[at] % 1 == 0) for at, seen in zip(parts, observed, strict=True)]
    for portions, confined in ((shares, True), (gaps, True), (gaps, False)):
        for k, at in enumerate(parts):
            new = current[at] + portions[k] * _unmet(identity, current) * identity.shortfall(current) / weights[k]
            if confined:
                new = np.clip(new, np.minimum(observed[k].min(), before[at]), np.maximum(observed[k].max(), before[at]))
                new = np.where(whole[k], np.rint(new), new)
            current[at] = np.where(gaps[k], allowed(table, at, new), current[at])
    values[:, rows] = current
    return not np.array_equal(before[parts], current[parts])


def _solve_together(table: Table, values: np.ndarray) -> None:
    """Where identities undo one another's changes, solve them all for as few gaps as will do.

    Sums of whole numbers then give whole numbers.
    """
    weights = np.zeros((len(table.identities), len(values)))
    for row, identity in zip(weights, table.identities, strict=True):
        row[list(identity.columns)] = identity.weights
    for k in np.flatnonzero(np.any([_unmet(identity, values) for identity in table.identities], axis=0)):
        if len(gaps := np.flatnonzero(table.missing[:, k] & weights.any(axis=0))):
            pivots = linalg.qr(weights[:, gaps], mode="r", pivoting=True)[1]
            basis = gaps[pivots[: np.linalg.matrix_rank(weights[:, gaps])]]
            shortfalls = [identity.shortfall(values[:, k]) for identity in table.identities]
            for at, change in zip(basis, np.linalg.lstsq(weights[:, basis], shortfalls)[0], strict=True):
                nearly_whole = abs(change - round(change)) < TOLERANCE * abs(values[at, k])
                values[at, k] = allowed(table, at, values[at, k] + (round(change) if nearly_whole else change))


def _unmet(identity: Identity, values: np.ndarray) -> np.ndarray:
    size = np.abs(identity.weights) @ np.abs(values[list(identity.columns)])
    return np.abs(identity.shortfall(values)) > TOLERANCE * size
