"""The look that all pictures share. No series is told from another by its colour alone."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]  # Okabe and Ito's
GREY = "#555555"
_MARKERS = "os^DvPX*"
_DASHES: list[Any] = ["-", (0, (5, 1.5)), (0, (1.5, 1.2)), (0, (6, 1.5, 1.5, 1.5)), (0, (3, 3))]
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 11,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.handlelength": 2.4,
    "legend.columnspacing": 1.2,
    "text.parse_math": False,  # a `$` in a run's name is text
    "svg.hashsalt": "opd",  # the same report, byte for byte, from the same runs
}
_POINTS_PER_SIDE = 60


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def look(index: int) -> dict[str, Any]:
    return {"color": colour(index), "marker": _MARKERS[index % len(_MARKERS)], "ls": _DASHES[index % len(_DASHES)]}


def line(axes: Axes, updates: Sequence[int], values: Sequence[float | None], index: int, label: str) -> None:
    """An unknown value breaks the line. A long run gets the means of 60 stretches over the faint raw line."""
    x, y, style = np.array(updates, float), np.array(values, float), look(index)
    if len(y) < 2 * _POINTS_PER_SIDE:
        axes.plot(x, y, label=label, markersize=3.5, linewidth=1.4, **style)
        return
    axes.plot(x, y, color=style["color"], alpha=0.2, linewidth=0.6)
    stretches = [np.ma.masked_invalid(part) for part in np.array_split(y, _POINTS_PER_SIDE)]
    middles = [part.mean() for part in np.array_split(x, _POINTS_PER_SIDE)]
    means = [part.mean() if part.count() else np.nan for part in stretches]
    axes.plot(middles, means, label=label, linewidth=1.6, color=style["color"], ls=style["ls"])


Point = tuple[float, float, list[float] | None]
"""x, y, and the interval of y."""


def with_intervals(axes: Axes, points: Sequence[Point], index: int, label: str) -> None:
    x, y, _ = zip(*points, strict=True)
    axes.plot(x, y, label=label, linewidth=1.3, **look(index))
    for at, _, interval in points:
        if interval:
            axes.vlines(at, interval[0], interval[1], color=colour(index), linewidth=1)


def _short(value: float, _: object) -> str:
    return f"{value / 1e6:g}M" if abs(value) >= 1e6 else f"{value / 1e3:g}k" if abs(value) >= 1e3 else f"{value:g}"


def by_update(axes: Axes, is_share: bool = False) -> None:
    """Every scale takes in zero, so that a small change does not look large."""
    axes.set_xlabel("update")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    low, high = axes.dataLim.intervaly
    axes.set_ylim(min(0, 1.08 * low), 1.08 * high if high > 0 else float(low >= 0))
    axes.yaxis.set_major_formatter(PercentFormatter(1) if is_share else FuncFormatter(_short))


def title_and_legend(axes: Axes, title: str) -> None:
    """The legend stands between title and plot, where it hides no data."""
    labels = axes.get_legend_handles_labels()[1]
    columns = max(1, min(len(labels), 52 // (7 + max(map(len, labels), default=0))))
    if labels:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, borderaxespad=0, borderpad=0.2)
    axes.set_title(title, pad=7 + 14 * max(1, -(-len(labels) // columns)))
