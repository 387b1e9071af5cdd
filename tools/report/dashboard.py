"""`dashboard.png`: one run at a glance. A panel without data is left out."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from opd.shared.files import write_bytes
from opd.tools.report.summary import average

_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]  # Okabe and Ito's
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 11,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "text.parse_math": False,  # a `$` in a run's name is text
}
Row = dict[str, Any]


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


@dataclass(frozen=True)
class Lines:
    """A panel of per-update values. A long run gets a moving median over the faint raw line."""

    title: str
    values: Callable[[Row], dict[str, float | None]]

    def series(self, rows: list[Row]) -> dict[str, list[tuple[int, float]]]:
        found: dict[str, list[tuple[int, float]]] = {}
        for row in rows:
            for label, value in self.values(row).items():
                if value is not None:
                    found.setdefault(label, []).append((row["update"], value))
        return found

    def draw(self, axes: Axes, rows: list[Row]) -> None:
        series = self.series(rows)
        for index, (label, points) in enumerate(series.items()):
            x, y = np.array(points).T
            if reach := len(y) // 60:
                axes.plot(x, y, color=_colour(index), alpha=0.2, linewidth=0.7)
                y = np.array([np.median(y[max(0, at - reach) : at + reach + 1]) for at in range(len(y))])
            axes.plot(x, y, color=_colour(index), label=label, marker="" if reach else ".")
        axes.set(title=self.title, xlabel="update")
        axes.set_ylim(bottom=min(0, *(value for points in series.values() for _, value in points)))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if any(series):
            axes.legend()


def _columns(**labelled: str) -> Callable[[Row], dict[str, float | None]]:
    return lambda row: {label.strip("_"): row.get(column) for label, column in labelled.items()}


_PANELS = [
    Lines("Score of the trained samples", lambda row: row["train_score"] or {}),
    Lines("Reverse KL (nats per token)", _columns(_="reverse_kl")),
    Lines("Seconds per update", _columns(whole="step_s", train="train_s", wait="wait_s", sync="sync_s")),
    Lines("Median length (tokens)", _columns(response="response_p50", prompt="prompt_p50")),
    Lines("Median request latency (s)", _columns(policy="rollout_e2e_p50_s", teachers="teacher_p50_s")),
    Lines("MFU", _columns(trainer="mfu", teachers="teacher_mfu")),
]


def _draw_benchmarks(axes: Axes, benchmarks: dict[str, dict[str, Any]]) -> None:
    students = {0: benchmarks.get("base", {})}
    students |= {
        int(name.removeprefix("update-")): each for name, each in benchmarks.items() if name.startswith("update-")
    }
    measures = {task: average(scores)[0] for each in benchmarks.values() for task, scores in each.items()}
    for index, task in enumerate(measures):
        scored = {update: each[task] for update, each in students.items() if task in each}
        axes.plot(list(scored), [average(each)[1] for each in scored.values()], "o-", color=_colour(index), label=task)
        for update, each in scored.items():
            axes.vlines(update, *(each["ci95"] or (0, 0)), color=_colour(index))
        if teacher := benchmarks.get(f"teacher-{task}"):
            axes.axhline(average(teacher[task])[1] or 0, color=_colour(index), linestyle="--", linewidth=1)
    axes.set(title=f"{next(iter(measures.values()))}, 95% interval (dashed: teacher)", xlabel="update", ylim=(0, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="lower right")


def write_dashboard(study: dict[str, Any], path: Path) -> None:
    meta, rows, benchmarks = study["meta"], study["updates"], study["summary"]["benchmarks"]
    panels = [panel for panel in _PANELS if panel.series(rows)]
    count = len(panels) + bool(benchmarks)
    height = max(1, math.ceil(count / 3))
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(14, 3.7 * height + 0.4), layout="constrained")
        title = f"{meta['framework']} on {meta['layout']}, recipe {meta['recipe']['name']}"
        figure.suptitle(title if count else f"{title}: no update has finished yet", fontsize=14, fontweight="bold")
        places = (figure.add_subplot(height, 3, number + 1) for number in range(count))
        if benchmarks:
            _draw_benchmarks(next(places), benchmarks)
        for panel, axes in zip(panels, places, strict=True):
            panel.draw(axes, rows)
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=100)
    write_bytes(path, picture.getvalue())
