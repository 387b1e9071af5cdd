"""`dashboard.png`: one run at a glance. A panel without data is left out."""

import io
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from opd.shared.files import write_bytes
from opd.shared.summaries import average
from opd.tools.analysis.divergence import kl_curve
from opd.tools.analysis.formulas import ratio
from opd.tools.analysis.outcome import setting_of
from opd.tools.analysis.schema import CaseStudy, Kls, Row, Scores, also_as_dicts
from opd.tools.analysis.scores import curve, scores_by_value, whole_score
from opd.tools.report import drawing, formatting

_ROLES = ["trainer", "policy", "teacher", "unused"]
_PANEL_INCHES = (4.5, 3.1)


@dataclass(frozen=True)
class Panel:
    title: str
    values: Callable[[Row], dict[str, float | None]]
    is_share: bool = False
    unless: str | None = None
    """A column that says the same better."""

    @also_as_dicts
    def labels(self, rows: list[Row]) -> list[str]:
        if self.unless and any(row[self.unless] is not None for row in rows):
            return []
        found = (label for row in rows for label, value in self.values(row).items() if value is not None)
        return list(dict.fromkeys(found))

    @also_as_dicts
    def draw(self, axes: Axes, rows: list[Row], fixed: list[str]) -> None:
        """A role or a task in `fixed` looks the same in every panel."""
        labels, values = self.labels(rows), [self.values(row) for row in rows]
        order = next((names for names in (_ROLES, fixed) if set(labels) <= set(names)), labels)
        for label in sorted(labels, key=order.index):
            series = [each.get(label) for each in values]
            drawing.line(axes, [row.update for row in rows], series, order.index(label), label)
        drawing.by_update(axes, self.is_share)
        axes.set_xlim(0, 1.03 * rows[-1]["update"] + 0.2)
        drawing.title_and_legend(axes, self.title)


def _columns(**labelled: str) -> Callable[[Row], dict[str, float | None]]:
    return lambda row: {label.replace("_", " ").strip(): row[column] for label, column in labelled.items()}


def _by_key(column: str) -> Callable[[Row], dict[str, float | None]]:
    return lambda row: row[column] or {}


def _per_second(row: Row) -> dict[str, float | None]:
    return {"policy": ratio(row.rollout_tokens, row.window_s), "teacher": ratio(row.teacher_tokens, row.window_s)}


PANELS = [
    Panel("Score of the trained samples", _by_key("train_score")),
    Panel("Training reverse KL (nats per token)", _columns(_="reverse_kl"), unless="task_reverse_kl"),
    Panel("Reverse KL to each teacher (nats per token)", _by_key("task_reverse_kl")),
    Panel("Gradient norm", _columns(_="grad_norm")),
    Panel("Learning rate", _columns(_="lr")),
    Panel("Seconds per update", _columns(whole="step_s", train="train_s", wait="wait_s", sync="sync_s")),
    Panel("Response length (tokens)", _columns(median="response_p50", p90="response_p90", p99="response_p99")),
    Panel("Samples cut short or dropped", _columns(truncated="truncated", dropped_as_stale="filtered_ratio"), True),
    Panel("Trained tokens per update", _columns(_="train_tokens")),
    Panel("MFU", _columns(trainer="mfu", with_attention="mfu_with_attention", teacher="teacher_mfu"), True),
    Panel(
        "Policy throughput (tokens/s per GPU)",
        _columns(generated="rollout_tok_s_gpu", trained="effective_tok_s_gpu_policy"),
    ),
    Panel("Teacher throughput (tokens/s per GPU)", _columns(_="teacher_tok_s_gpu")),
    Panel("Server throughput (tokens/s)", _per_second, unless="rollout_tok_s_gpu"),
    Panel("Policy latency (s)", _columns(median="rollout_e2e_p50_s", p90="rollout_e2e_p90_s", p99="rollout_e2e_p99_s")),
    Panel("Teacher latency (s)", _columns(median="teacher_p50_s", p90="teacher_p90_s", p99="teacher_p99_s")),
    Panel("GPU use", _by_key("gpu_use"), True),
    Panel("Peak memory per GPU (GB)", _by_key("gpu_memory_gb")),
    Panel("Power per GPU (W)", _by_key("gpu_power_w")),
    Panel("Peak host memory (GB)", _columns(_="host_memory_gb")),
]


def _draw_benchmarks(axes: Axes, benchmarks: Scores, tasks: list[str]) -> None:
    measure, has_values = "", False
    for index, task in enumerate(tasks):
        if points := list(curve(benchmarks, task)):
            updates, scores, _ = zip(*points, strict=True)
            axes.plot(updates, scores, label=task, **drawing.look(index))
        if valued := [(update, score) for update, score, _ in curve(scores_by_value(benchmarks), task)]:
            axes.plot(*zip(*valued, strict=True), alpha=0.35, **drawing.look(index))
            has_values = True
        for update, _, each in points:
            measure = average(each)[0]
            if interval := each.get("ci95"):
                axes.vlines(update, interval[0], interval[1], color=drawing.colour(index))
        if (teacher := whole_score(benchmarks, f"teacher-{task}", task)) is not None:
            axes.axhline(teacher, color=drawing.colour(index), linestyle=drawing.look(index)["ls"], linewidth=0.8)
    if has_values:
        axes.plot([], [], color=drawing.GREY, alpha=0.35, label="pale: by value")
    drawing.by_update(axes)
    axes.set_ylim(0, 1.04)
    drawing.title_and_legend(axes, f"Benchmark {measure} (level lines: teachers)")


def _draw_kls(axes: Axes, kls: Kls, tasks: list[str]) -> None:
    for index, task in enumerate(tasks):
        if points := [(update, found.mean, found.ci95) for update, found in kl_curve(kls, task)]:
            drawing.with_intervals(axes, points, index, task)
    drawing.by_update(axes)
    axes.set_ylabel("nats per token")
    drawing.title_and_legend(axes, "Held-out reverse KL (lower is better)")


def _heading(study: CaseStudy, columns: int) -> tuple[str, str]:
    meta = study.meta
    title = f"{meta.name}: {meta.framework} on {meta.layout}, recipe {meta.recipe['name']}"
    lines = [next(formatting.answers(study)) if study.updates else "No update has finished yet."]
    lines.insert(0, " ".join(setting_of([study])))
    if source := meta.imported:
        lines.append(f"Imported from {source.origin}; not measured by opd-bench.")
    if count := len(meta.missing) + len(meta.warnings):
        first = [*meta.warnings, *meta.missing][0]
        lines.append(first + (f" ({count - 1} more in case-study.json)" if count > 1 else ""))
    return textwrap.fill(title, 36 * columns), "\n".join(textwrap.fill(each, 54 * columns) for each in lines)


@also_as_dicts
def write_dashboard(study: CaseStudy, path: Path) -> None:
    rows, benchmarks, tasks = study.updates, study.summary.benchmarks, list(study.meta.recipe["tasks"])
    panels = [panel for panel in PANELS if panel.labels(rows)]
    has_scores = any(whole_score(benchmarks, model, task) is not None for model in benchmarks for task in tasks)
    has_kls = any(any(kl_curve(study.summary.reverse_kl, task)) for task in tasks)
    count = len(panels) + has_scores + has_kls
    columns = 4 if count > 9 else 3
    title, facts = _heading(study, columns)
    title_inches = 0.2 + 0.26 * len(title.splitlines())
    head, down = title_inches + 0.15 + 0.19 * len(facts.splitlines()), math.ceil(count / columns)
    width, height = _PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * down + head
    with drawing.styled():
        figure = Figure(figsize=(width, height))
        figure.text(0.2 / width, 1 - 0.15 / height, title, fontsize=14, fontweight="bold", va="top")
        figure.text(0.2 / width, 1 - title_inches / height, facts, fontsize=10.5, color=drawing.GREY, va="top")

        def place(number: int) -> Axes:
            """By fixed margins: a layout engine would take longer than all the drawing."""
            left, top = _PANEL_INCHES[0] * (number % columns), head + _PANEL_INCHES[1] * (number // columns)
            return figure.add_axes(((left + 0.7) / width, 1 - (top + 2.6) / height, 3.6 / width, 1.9 / height))

        if has_scores:
            _draw_benchmarks(place(0), benchmarks, tasks)
        if has_kls:
            _draw_kls(place(int(has_scores)), study.summary.reverse_kl, tasks)
        for number, panel in enumerate(panels, count - len(panels)):
            panel.draw(place(number), rows, tasks)
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=100)
    write_bytes(path, picture.getvalue())
