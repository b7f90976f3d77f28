"""What the plots with a panel for each column share."""

from collections.abc import Container, Hashable, Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OBSERVED, IMPUTED = "#2f5d8a", "#c8452d"
IN_A_ROW, LONGEST_TITLE, MOST_POINTS = 3, 40, 1500


def grid(titles: Sequence[Hashable], flagged: Container[Hashable] = (), **shared: Any) -> tuple["Figure", list[Any]]:
    """A figure with a titled panel for each of `titles`."""
    from matplotlib import pyplot

    across, down = min(len(titles), IN_A_ROW), ceil(len(titles) / IN_A_ROW)
    size = (max(3.3 * across, 5.5), max(2.3 * down, 2.6) + 0.6)
    figure, cells = pyplot.subplots(down, across, figsize=size, squeeze=False, layout="constrained", **shared)
    for axes in cells.flat[len(titles) :]:
        axes.remove()
    for axes, title in zip(cells.flat, titles, strict=False):
        text, color = (f"{shorten(title, 30)} (flagged)", IMPUTED) if title in flagged else (shorten(title), "black")
        axes.set_title(text, parse_math=False, size=10, color=color)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    return figure, list(cells.flat[: len(titles)])


def legend(figure: "Figure", colors: dict[str, str]) -> None:
    from matplotlib.patches import Patch

    handles = [Patch(color=color, label=label) for label, color in colors.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=min(len(colors), 8), frameon=False, fontsize=9)


def shorten(name: Hashable, longest: int = LONGEST_TITLE) -> str:
    text = str(name)
    return text if len(text) <= longest else f"{text[: longest * 2 // 3]}…{text[1 - longest // 3 :]}"


def some(count: int) -> np.ndarray:
    """The places of as many points as a panel can show."""
    return np.random.default_rng(0).permutation(count)[:MOST_POINTS]
