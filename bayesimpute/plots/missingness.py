"""Plots of where the gaps lie."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesimpute.plots.panels import shorten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OBSERVED, MISSING = "#dbe4ee", "#b5402c"
MOST_BANDS, MOST_PATTERNS, MOST_LABELS, LONGEST_LABEL, MOST_ANNOTATED = 400, 20, 120, 28, 12


def matrix(missing: np.ndarray, names: pd.Index) -> "Figure":
    """Draw a mask of shape (columns, rows). Long tables are averaged in bands, so that no gap falls between pixels."""
    columns, rows = missing.shape
    edges = np.linspace(0, rows, min(rows, MOST_BANDS) + 1).astype(int)
    shares = np.array([np.add.reduceat(column, edges[:-1], dtype=int) for column in missing]) / np.diff(edges)
    figure, axes = _subplots(_inches(columns) + 2, 5.5)
    image = _cells(axes, shares.T, names, extent=(-0.5, columns - 0.5, rows + 0.5, 0.5))
    axes.set(ylabel="Row", title="Missing cells")
    axes.yaxis.get_major_locator().set_params(integer=True)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    figure.colorbar(image, label="Share missing", shrink=0.5, fraction=0.04, pad=0.02)
    return figure


def patterns(observed: pd.DataFrame) -> "Figure":
    """Draw the first rows of a table of patterns, whose index level `rows` holds their counts."""
    shown = observed.head(MOST_PATTERNS)
    counts, width = shown.index.get_level_values("rows"), _inches(shown.shape[1])
    figure, (cells, bars) = _subplots(width + 2.5, 0.25 * len(shown) + 2, ncols=2, sharey=True, width_ratios=[width, 2])
    _cells(cells, ~shown.to_numpy(), shown.columns)
    cells.hlines(np.arange(len(shown) - 1) + 0.5, -0.5, shown.shape[1] - 0.5, color="white")
    which = "Patterns" if len(shown) == len(observed) else f"The {len(shown)} commonest of {len(observed):,} patterns"
    cells.set(yticks=[], title=f"{which} (red is missing)")
    bars.bar_label(bars.barh(range(len(shown)), counts, color="#5b7796"), fmt="{:,.0f}", padding=3)
    bars.set(xticks=[], xlim=(0, 1.4 * counts.max()), ylim=(len(shown) - 0.5, -0.5), title="Rows", frame_on=False)
    return figure


def heat_map(correlation: pd.DataFrame, title: str) -> "Figure":
    """Draw a correlation matrix. Pairs without a correlation are grey."""
    side = _inches(len(correlation))
    figure, axes = _subplots(side + 2, side + 1)
    axes.set(title=title, facecolor="0.7")
    if correlation.empty:
        axes.text(0.5, 0.5, "No column to compare", ha="center")
        axes.set_axis_off()
        return figure
    figure.colorbar(axes.imshow(correlation.to_numpy(), cmap="RdBu_r", vmin=-1, vmax=1), shrink=0.6, fraction=0.04)
    _label(axes.xaxis, correlation.columns)
    _label(axes.yaxis, correlation.index)
    if len(correlation) <= MOST_ANNOTATED:
        for (row, column), value in np.ndenumerate(correlation.to_numpy()):
            text, color = "" if np.isnan(value) else f"{value:z.2f}", "white" if abs(value) > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", color=color, size=8)
    return figure


def _subplots(width: float, height: float, **layout: Any) -> tuple["Figure", Any]:
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained", **layout)


def _inches(columns: int) -> float:
    return float(np.clip(3.5 + 0.1 * columns, 4, 15))


def _cells(axes: Any, shares: np.ndarray, names: pd.Index, **placement: Any) -> Any:
    from matplotlib.colors import LinearSegmentedColormap

    colors = LinearSegmentedColormap.from_list("gaps", [OBSERVED, MISSING])
    image = axes.imshow(shares, cmap=colors, vmin=0, vmax=1, aspect="auto", interpolation="nearest", **placement)
    if len(names) <= MOST_LABELS:
        axes.vlines(np.arange(len(names) - 1) + 0.5, *axes.get_ylim(), color="white", linewidth=0.6)
    _label(axes.xaxis, names)
    return image


def _label(axis: Any, names: pd.Index) -> None:
    ticks = range(0, len(names), -(-len(names) // MOST_LABELS))
    labels = [shorten(names[tick], LONGEST_LABEL) for tick in ticks]
    rotation = 90 if axis.axis_name == "x" else 0
    axis.set_ticks(ticks, labels, rotation=rotation, size=9 if len(names) <= 30 else 7, parse_math=False)
