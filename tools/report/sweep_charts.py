"""Quality and cost against each swept key. In a grid, each setting of the other keys has its line."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes

from opd.tools.analysis.entries import Entry, Member
from opd.tools.analysis.formulas import known
from opd.tools.analysis.naming import short_key
from opd.tools.analysis.report_schema import Report
from opd.tools.analysis.scores import spent_until
from opd.tools.analysis.students import Scale, scales_of
from opd.tools.analysis.sweeps import numbers
from opd.tools.report import drawing
from opd.tools.report.charts import finished, new_axes
from opd.tools.report.document import Block, Chart, Charts

_WIDE_RANGE = 8
Value = Callable[[Member], float | None]


def _shown(value: object) -> str:
    if isinstance(value, float) and 0 < value < 0.01:
        return np.format_float_scientific(value, trim="-", exp_digits=1)
    return f"{value:g}" if isinstance(value, float) else str(value)[:24]


def _places(axes: Axes, entries: Sequence[Entry], key: str) -> list[float]:
    """Each entry's x. The ticks are the values that were tried."""
    labels = [_shown(entry.swept[key]) for entry in entries]
    places = numbers(entries, key)
    if places and min(places) > 0 and (short_key(key) == "lr" or max(places) >= _WIDE_RANGE * min(places)):
        axes.set_xscale("log")
    places = places or [float(list(dict.fromkeys(labels)).index(label)) for label in labels]
    ticks = dict(zip(places, labels, strict=True))
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.minorticks_off()
    axes.set_xlabel(short_key(key) + (" (log scale)" if axes.get_xscale() == "log" else ""))
    return places


def _line_name(entry: Entry, entries: Sequence[Entry], others: Sequence[str]) -> str:
    parts = [f"{short_key(key)}={_shown(entry.swept[key])}" for key in others]
    has_frameworks = len({each.about.framework for each in entries}) > 1
    return " ".join([entry.about.framework, *parts] if has_frameworks else parts)


def _against(entries: Sequence[Entry], key: str, swept: Sequence[str], value: Value, title: str) -> Chart | None:
    axes = new_axes(2.8)
    lines: dict[str, list[tuple[float, list[float]]]] = defaultdict(list)
    for place, entry in zip(_places(axes, entries, key), entries, strict=True):
        if values := known(map(value, entry.members)):
            lines[_line_name(entry, entries, [each for each in swept if each != key])].append((place, values))
    if not lines:
        return None
    for index, (name, points) in enumerate(lines.items()):
        drawing.with_intervals(axes, [(place, fmean(values), None) for place, values in sorted(points)], index, name)
        for place, values in points:
            axes.plot([place] * len(values), values, "_", markersize=12, color=drawing.colour(index))
    axes.set_ylim(min(0, 1.08 * axes.dataLim.y0), 1.08 * axes.dataLim.y1 if axes.dataLim.y1 > 0 else 1)
    return finished(axes, title, "The line joins the means, and each dash is one seed.")


def _final(scale: Scale) -> Value:
    return lambda member: scale.of(member, "final")


def _whole(column: str) -> Value:
    """None for a run that broke off, which would look cheap."""
    return lambda member: spent_until(member.typed.updates, member.typed.meta.recipe["updates"], column)


def blocks(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    members = [member for entry in entries for member in entry.members]
    scales = scales_of([member for member in members if scales_of([member])])
    figures = {f"Final {scale.title}{' (lower is better)' if scale.is_kl else ''}": _final(scale) for scale in scales}
    if known(map(_whole("cost_usd"), members)):
        figures["Training cost ($)"] = _whole("cost_usd")
    else:
        figures["Training time (seconds)"] = _whole("window_s")
    found = (
        _against(entries, key, report.swept, value, title) for key in report.swept for title, value in figures.items()
    )
    yield Charts([chart for chart in found if chart])
