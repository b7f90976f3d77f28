"""An estimate and its interval against the size of a shift."""

from typing import TYPE_CHECKING

import pandas as pd

from bayesimpute.plots.forest import COLOR

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def tipping_plot(table: pd.DataFrame, null: float, point: float | None, across: str, up: str) -> "Figure":
    """Draw the columns `estimate`, `lower` and `upper` against the index."""
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(6, 3.8), layout="constrained")
    axes.fill_between(table.index, table["lower"], table["upper"], color=COLOR, alpha=0.2, linewidth=0)
    axes.plot(table.index, table["estimate"], "o-", color=COLOR, markersize=4)
    axes.axhline(null, color="0.6", linewidth=0.8, zorder=0)
    if point is not None:
        axes.axvline(point, color="0.2", linestyle="--", linewidth=0.8, label=f"tipping point {point:.3g}")
        axes.legend(frameon=False)
    axes.set_xlabel(across, parse_math=False)
    axes.set_ylabel(up, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
