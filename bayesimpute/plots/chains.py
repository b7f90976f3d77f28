"""Plots of chains. Draws have shape (chain, draw, quantity)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesimpute.plots.panels import IMPUTED, OBSERVED, grid, legend

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RANK_BINS = 20


def trace(draws: np.ndarray, names: Sequence[str]) -> "Figure":
    figure, panels = grid(names)
    for k, axes in enumerate(panels):
        axes.plot(draws[..., k].T, linewidth=0.5, alpha=0.75)
    legend(figure, {f"Chain {chain}": f"C{chain}" for chain in range(len(draws))})
    figure.supxlabel("Draw", size=10)
    return figure


def rank(draws: np.ndarray, names: Sequence[str]) -> "Figure":
    """A histogram of each chain's ranks among all the draws, with a line at the height that mixing gives."""
    figure, panels = grid(names)
    chains, edges = np.arange(len(draws)), np.linspace(0, 1, RANK_BINS + 1)
    for k, axes in enumerate(panels):
        ranks = pd.Series(draws[..., k].ravel()).rank(pct=True).to_numpy().reshape(draws.shape[:2])
        counts = np.array([np.histogram(row, edges)[0] for row in ranks])
        heights = 0.9 * counts / max(counts.max(), 1)
        for chain in chains:
            axes.stairs(chain + heights[chain], edges, baseline=chain, fill=True, color=f"C{chain}", alpha=0.8)
        axes.hlines(heights.mean() + chains, 0, 1, color="black", linewidth=0.7, linestyle="--")
        axes.set_yticks(chains)
    figure.supxlabel("Rank among all draws", size=10)
    figure.supylabel("Chain", size=10)
    return figure


def overview(table: pd.DataFrame, r_hat_limit: float, ess_limit: float) -> "Figure":
    """Draw the columns `r_hat` and `ess_bulk`, marking the rows that are `key`."""
    figure, (axes,) = grid([""])
    axes.title.set_text(f"{len(table):,} quantities. Key ones must lie below and to the right of the lines.")
    figure.set_size_inches(7.5, 4)
    for key, color, size in (False, OBSERVED, 9), (True, IMPUTED, 16):
        rows = table[table["key"] == key]
        axes.scatter(rows["ess_bulk"], rows["r_hat"], size, color, alpha=0.6, linewidths=0)
    axes.axhline(r_hat_limit, color="0.4", linewidth=0.8, linestyle="--")
    axes.axvline(ess_limit, color="0.4", linewidth=0.8, linestyle="--")
    axes.set(xscale="log", xlabel="Bulk effective sample size", ylabel="R-hat")
    axes.xaxis.get_major_locator().set_params(subs=(1, 2, 5))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_formatter("")
    legend(figure, {"Key": IMPUTED, "Other": OBSERVED})
    return figure
