"""A forest plot of estimates and their intervals."""

from math import ceil
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOR, PANELS_IN_A_ROW = "#2f5d8a", 4


def forest(table: pd.DataFrame, reference: float | None = 0.0, title: str = "") -> "Figure":
    """Draw the columns `estimate`, `lower` and `upper`, with a line for each row.

    With a second level in the index, each of its values gets a panel with its own scale. `reference` is
    marked in the panels whose intervals reach it.
    """
    from matplotlib import pyplot

    panels = {"": table}
    if table.index.nlevels > 1:
        panels = {name: rows.droplevel(1) for name, rows in table.groupby(level=1, sort=False)}
    labels = table.index.unique(0)
    across, down = min(len(panels), PANELS_IN_A_ROW), ceil(len(panels) / PANELS_IN_A_ROW)
    size = (2.5 + max(2.4 * across, 4), (1 + 0.3 * len(labels)) * down + 0.3)
    figure, grid = pyplot.subplots(down, across, figsize=size, sharey=True, squeeze=False, layout="constrained")
    for axes, (name, rows) in zip(grid.flat, panels.items(), strict=False):
        _panel(axes, rows.reindex(labels), reference)
        axes.set_title(str(name), parse_math=False, size=10)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    if title:
        figure.suptitle(title, parse_math=False)
    return figure


def _panel(axes: Any, rows: pd.DataFrame, reference: float | None) -> None:
    places = range(len(rows))
    axes.hlines(places, rows["lower"], rows["upper"], color=COLOR)
    axes.plot(rows["estimate"].to_numpy(), places, "o", color=COLOR, markersize=5)
    if reference is not None and rows["lower"].min() <= reference <= rows["upper"].max():
        axes.axvline(reference, color="0.6", linewidth=0.8, zorder=0)
    axes.set_yticks(places, map(str, rows.index), parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=4)
    axes.spines[["top", "right"]].set_visible(False)
