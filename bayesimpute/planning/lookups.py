"""Columns that a complete category decides, as a town decides its region or a quarter its year.

A regression could hold such a relation only at infinite slopes, towards which its chains would creep for ever.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayesimpute.formulas.expression import Curve, Expr, column, interp, where
from bayesimpute.planning.terms import MOST_INDICATORS
from bayesimpute.table.table import Table

# Minus the log of the chance that unrelated columns would agree as often.
LEAST_EVIDENCE = 50
FIRST_ROWS = 200


class Lookup(NamedTuple):
    """`value` reads the first of the `keys`. At a level never seen with the column, it keeps the column's own draw."""

    keys: list[int]
    value: Expr


def find_lookups(table: Table, targets: Iterable[int], complete: Iterable[int]) -> dict[int, Lookup]:
    # A key stands in for its column in the other equations, so they must tell all its levels apart.
    categories = [
        at
        for at in sorted(complete)
        if table.variables[at].categorical and len(np.unique(table.values[at])) <= MOST_INDICATORS + 1
    ]
    lookups = {}
    for target in sorted(targets) if categories else ():
        seen = np.flatnonzero(~table.missing[target])
        keys = [
            key
            for key in categories
            if _is_function(*table.values[np.ix_([key, target], seen[:FIRST_ROWS])])
            and _is_function(*(pair := table.values[np.ix_([key, target], seen)]))
            and _evidence(*pair) > LEAST_EVIDENCE
        ]
        if keys:
            keys.sort(key=lambda key: -np.isin(table.values[key], table.values[key, seen]).sum())
            levels, first = np.unique(table.values[keys[0], seen], return_index=True)
            key, every = column(keys[0]), np.unique(table.values[keys[0]])
            known = interp(key, Curve(every, np.isin(every, levels) * 1.0)).equals(1)
            value = interp(key, Curve(levels, table.values[target, seen[first]]))
            lookups[target] = Lookup(keys, where(known, value, column(target)))
    return lookups


def _is_function(key: np.ndarray, values: np.ndarray) -> bool:
    order = np.argsort(key)
    return not np.diff(values[order])[np.diff(key[order]) == 0].any()


def _evidence(key: np.ndarray, values: np.ndarray) -> float:
    """Each row but the first of its level could have disagreed."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    surprise = -np.log(counts[which] / len(values))
    return float(surprise.sum() - surprise[np.unique(key, return_index=True)[1]].sum())
