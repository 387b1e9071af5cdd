"""The report's charts, as SVG."""

import io
from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from opd.tools.analysis.divergence import kl_curve
from opd.tools.analysis.entries import Entry, Member
from opd.tools.analysis.formulas import mean
from opd.tools.analysis.schema import also_as_dicts
from opd.tools.analysis.scores import curve, scores_by_value, spent_until
from opd.tools.analysis.spending import PARTS
from opd.tools.analysis.verdict import Gap
from opd.tools.report import drawing
from opd.tools.report.document import Chart
from opd.tools.report.formatting import KL_AXIS

_WIDTH = 4.4
_HATCHES = ["///", "", "...", "\\\\\\", "xxx", "---"]
_PART_COLOURS = ["#E69F00", "#0072B2", "#BBBBBB", "#56B4E9", "#D55E00", "#009E73"]


def new_axes(height: float = 3.3) -> Axes:
    return Figure(figsize=(_WIDTH, height)).add_subplot()


def finished(axes: Axes, title: str, caption: str) -> Chart:
    drawing.title_and_legend(axes, title)
    picture = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.tight_layout(pad=0.4)
    axes.figure.savefig(picture, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Chart(title, caption, picture.getvalue())


def _points(
    member: Member, task: str, column: str, is_by_value: bool = False
) -> Iterator[tuple[float, float, list[float] | None]]:
    benchmarks = member.typed.summary.benchmarks
    for update, score, figures in curve(scores_by_value(benchmarks) if is_by_value else benchmarks, task):
        if (spent := spent_until(member.typed.updates, update, column)) is not None:
            yield spent, score, figures.get("ci95")


def _is_priced(entries: Sequence[Entry]) -> bool:
    return any(entry.figure("cost_usd") is not None for entry in entries)


def quality_against_cost(entries: Sequence[Entry], task: str) -> Chart | None:
    """Against time when nothing has a price."""
    column, unit = ("cost_usd", "$") if _is_priced(entries) else ("window_s", "seconds")
    axes, absent, pale = new_axes(), [], ""
    for index, entry in enumerate(entries):
        curves = [each for member in entry.members if (each := list(_points(member, task, column))) and each[-1][0]]
        if not curves:
            absent.append(entry.name)
        for number, points in enumerate(curves):
            drawing.with_intervals(axes, points, index, "" if number else entry.name)
        for member in entry.members if curves else ():
            valued = list(_points(member, task, column, is_by_value=True))
            if valued and valued != list(_points(member, task, column)):
                axes.plot(*list(zip(*valued, strict=True))[:2], alpha=0.35, linewidth=1.3, **drawing.look(index))
                pale = " Pale lines are by value."
    if len(absent) == len(entries):
        return None
    if (teacher := mean(each for entry in entries for each in entry.scores(f"teacher-{task}", task))) is not None:
        axes.axhline(teacher, color=drawing.GREY, linewidth=0.8, label="teacher")
    axes.set(xlabel=f"{unit} spent, with start-up", ylabel="score", ylim=(0, 1.04))
    axes.set_xlim(-0.03 * axes.dataLim.x1, 1.05 * axes.dataLim.x1)
    left_out = f" Left out for want of a score or a cost: {', '.join(absent)}." if absent else ""
    return finished(axes, task, f"Each benchmarked checkpoint, with its 95% interval.{pale}{left_out}")


def _kl_points(member: Member, task: str, column: str) -> Iterator[drawing.Point]:
    for update, found in kl_curve(member.typed.summary.reverse_kl, task):
        if (spent := spent_until(member.typed.updates, update, column)) is not None:
            yield spent, found.mean, found.ci95


def kl_against_cost(entries: Sequence[Entry], task: str) -> Chart | None:
    column, unit = ("cost_usd", "$") if _is_priced(entries) else ("window_s", "seconds")
    axes = new_axes()
    for index, entry in enumerate(entries):
        curves = [each for member in entry.members if (each := list(_kl_points(member, task, column))) and each[-1][0]]
        for number, points in enumerate(curves):
            drawing.with_intervals(axes, points, index, "" if number else entry.name)
    if not axes.lines:
        return None
    axes.set(xlabel=f"{unit} spent, with start-up", ylabel=KL_AXIS)
    axes.set_ylim(bottom=min(0, 1.08 * axes.dataLim.y0))
    caption = "To the teacher, on held-out prompts: each benchmarked checkpoint, with its 95% interval."
    return finished(axes, f"{task}: reverse KL", caption)


def spending(entries: Sequence[Entry]) -> Chart | None:
    unit = "usd" if _is_priced(entries) else "seconds"
    shown = [entry for entry in entries if entry.figure("total", unit)]
    if not shown:
        return None
    axes, left = new_axes(1.7 + 0.36 * len(shown)), [0.0] * len(shown)
    for (part, label), colour, hatch in zip(PARTS.items(), _PART_COLOURS, _HATCHES, strict=True):
        widths = [entry.figure("split", part, unit) or 0.0 for entry in shown]
        if any(widths):
            keys = [entry.name for entry in shown]
            axes.barh(keys, widths, 0.6, left, label=label, color=colour, hatch=hatch, edgecolor="white")
            left = [a + b for a, b in zip(left, widths, strict=True)]
    axes.set(xlabel="$" if unit == "usd" else "seconds", xlim=(0, 1.03 * max(left)), ylim=(len(shown) - 0.5, -0.5))
    axes.grid(axis="y", visible=False)
    return finished(axes, "Where it went", "Every attempt of every stage. A part that is unknown is not drawn.")


def per_update(entries: Sequence[Entry], column: str, title: str, task: str | None = None) -> Chart | None:
    """`task` picks from a column that has a value for each."""
    axes = new_axes()
    for index, entry in enumerate(entries):
        for number, rows in enumerate(member.typed.updates for member in entry.members):
            values = [(row[column] or {}).get(task) if task else row[column] for row in rows]
            if any(value is not None for value in values):
                label = "" if number or len(entries) == 1 else entry.name
                drawing.line(axes, [row.update for row in rows], values, index, label)
    if not axes.lines:
        return None
    drawing.by_update(axes)
    return finished(axes, title, "A line for each run.")


def pair(gap: Gap, names: dict[str, str]) -> str:
    return f"{names.get(gap.a, gap.a)} \u2212 {names.get(gap.b, gap.b)}"


@also_as_dicts
def paired(gaps: list[Gap], task: str, measure: str = "score", names: dict[str, str] | None = None) -> Chart | None:
    """Between entries where there are several, since the gains over the base would dwarf those differences."""
    own = [gap for gap in gaps if gap.task == task and gap.ci95]
    own = [gap for gap in own if gap.b != "base"] or own
    if not own:
        return None
    axes = new_axes(1.3 + 0.4 * len(own))
    for row, gap in enumerate(own):
        for interval, width in ((gap.ci95, 3), (gap.seed_ci95, 0.8)):
            if interval:
                axes.hlines(row, interval[0], interval[1], color=drawing.colour(0), linewidth=width)
        fill = drawing.colour(0) if gap.distinguishable else "white"
        axes.plot(gap.difference, row, "o", markersize=8, color=drawing.colour(0), markerfacecolor=fill)
    axes.axvline(0, color=drawing.GREY, linewidth=1)
    axes.set_yticks(range(len(own)), [pair(gap, names or {}).replace(" \u2212", "\n\u2212") for gap in own], fontsize=8)
    axes.set(xlabel=f"difference in {measure}", ylim=(len(own) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=5)
    return finished(axes, task, "95% intervals: thick over problems, thin over seeds. An open dot is within the noise.")
