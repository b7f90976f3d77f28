"""A table as plain numeric columns, for methods that know only means and covariances."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from bayesimpute.table.events import Event
from bayesimpute.table.table import Table

MOST_INDICATORS = 30


class NumericView(NamedTuple):
    """`values` has shape (rows, terms). `sources` gives each term's column, by position in the table."""

    values: np.ndarray
    names: list[Hashable]
    sources: np.ndarray
    events: list[Event]


def numeric_view(table: Table) -> NumericView:
    """Numbers stay as they are, ordered labels become 0, 1, 2, ... and other labels become indicators."""
    terms: list[tuple[Hashable, int, np.ndarray]] = []
    events = []
    for position, variable in enumerate(table.variables):
        values, name = table.values[position], variable.name
        levels = () if variable.support is None else variable.support
        if variable.rule.role == "ignore":
            events.append(Event(name, "left out", "it is to be ignored"))
        elif variable.kind == "identifier":
            events.append(Event(name, "left out", "an identifier or free text"))
        elif table.missing[position].all():
            events.append(Event(name, "left out", "nothing is observed"))
        elif np.nanmin(values) == np.nanmax(values):
            events.append(Event(name, "left out", "it is constant"))
        elif variable.kind == "nominal" and len(levels) > MOST_INDICATORS:
            events.append(Event(name, "left out", f"it has more than {MOST_INDICATORS} levels"))
        elif variable.kind == "nominal" or (variable.kind == "binary" and variable.labels is not None):
            for level in levels[1:]:
                indicator = np.where(table.missing[position], np.nan, values == level)
                terms.append((f"{name}[{variable.level_name(level)}]", position, indicator))
        else:
            terms.append((name, position, values))
    stacked = np.array([values for _, _, values in terms]).reshape(len(terms), table.rows)
    return NumericView(stacked.T, [term[0] for term in terms], np.array([term[1] for term in terms], int), events)
