"""From the drawn gaps to one imputation: bounds, rounding, derived columns and skip logic."""

import numpy as np

from bayesimpute.joint.blocks import Plan
from bayesimpute.joint.expression import evaluate
from bayesimpute.joint.rules import gap_limits
from bayesimpute.table.table import Fills, Table


def finish(plan: Plan, table: Table, drawn: Fills) -> Fills:
    fills = {}
    for position, values in drawn.items():
        if (limits := gap_limits(table, position)) is not None:
            values = np.clip(values, *limits)  # rounding error only
        fills[position] = np.rint(values) if table.variables[position].whole else values
    if plan.computed or plan.conditions:
        _apply_rules(plan, table, fills)
    return {position: fills[position] for position in plan.filled if position in fills}


def _apply_rules(plan: Plan, table: Table, fills: Fills) -> None:
    """Derived columns are listed after those they read, and stay empty where one of those is."""
    columns = list(table.values)

    def fill(position: int, values: np.ndarray) -> None:
        fills[position], columns[position] = values, table.values[position].copy()
        columns[position][table.missing[position]] = values

    for position, values in list(fills.items()):
        fill(position, values)
    for position in plan.rule_order:
        gaps = table.missing[position]
        if position in plan.computed:
            values = np.broadcast_to(evaluate(plan.computed[position], columns), table.rows)[gaps]
            fill(position, np.where(np.isfinite(values), values, np.nan))
        if position in plan.conditions and position in fills:
            applies = np.broadcast_to(evaluate(plan.conditions[position], columns), table.rows)[gaps]
            fill(position, np.where(applies != 0, fills[position], np.nan))
