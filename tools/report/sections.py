"""What the report says, from the verdict down to the evidence."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from opd.tools.analysis import spelling
from opd.tools.analysis.comparison import tasks_of
from opd.tools.analysis.entries import Entry
from opd.tools.analysis.formulas import known, mean
from opd.tools.analysis.outcome import hardware
from opd.tools.analysis.report_schema import Report
from opd.tools.analysis.schema import Scores, Target, also_as_dicts
from opd.tools.analysis.scores import scores_by_value, whole_score
from opd.tools.analysis.spending import parts_to_show
from opd.tools.analysis.sweeps import is_swept
from opd.tools.analysis.verdict import Gap
from opd.tools.report import charts, formatting, opening, samples, sweep_charts
from opd.tools.report.document import Block, Chart, Charts, Items, Section, Table, Text
from opd.tools.report.formatting import UNKNOWN, duration, shown, usd

Say = Callable[[float | None], str]


def _as(form: str) -> Say:
    return lambda value: shown(value, form)


_FIGURES: dict[str, tuple[str, Say]] = {
    "cost_usd": ("Cost of the updates", usd),
    "usd_per_update": ("$ per update", usd),
    "usd_per_million_tokens": ("$ per million trained tokens", usd),
    "steady_usd_per_million_tokens": ("The same, after start-up", usd),
    "median_update_s": ("Median update", duration),
    "updates": ("Updates", _as("{:,.0f}")),
    "train_tokens": ("Trained tokens", formatting.tokens),
    "trained_token_share": ("Generated tokens trained on", _as("{:.0%}")),
    "filtered_ratio": ("Samples dropped as stale", _as("{:.0%}")),
    "median_mfu": ("Median MFU", _as("{:.1%}")),
    "max_lag": ("Largest policy lag", _as("{:.2g}")),
    "energy_kwh": ("GPU energy", _as("{:.3g} kWh")),
}


def _charts(*found: Chart | None) -> Charts:
    return Charts([chart for chart in found if chart])


def _side_by_side(entries: Sequence[Entry], corner: str, rows: dict[str, list[str]]) -> Iterator[Table]:
    """A row that nobody has a figure for is left out."""
    if filled := [[label, *cells] for label, cells in rows.items() if set(cells) != {UNKNOWN}]:
        yield Table([corner, *(entry.name for entry in entries)], filled)


def _figure(entry: Entry, say: Say, *path: str) -> str:
    text = say(entry.figure(*path))
    return f"{text} (est.)" if say is usd and entry.about.cost_is_estimate and text != UNKNOWN else text


def _names(entries: Sequence[Entry]) -> dict[str, str]:
    return {entry.key: entry.name for entry in entries}


def _measures(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    if len(entries) > 1 and report.verdict.findings:
        yield Text(f"Each measure alone, whatever the others show. {report.verdict.headline}")
        yield Items([finding.text for finding in report.verdict.findings])


def _training(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    by_teacher = [
        chart
        for task in tasks_of(entries)
        if (chart := charts.per_update(entries, "task_reverse_kl", f"{task}: KL to its teacher", task))
    ]
    kls: Sequence[Chart | None] = by_teacher or [charts.per_update(entries, "reverse_kl", "Reverse KL to the teachers")]
    meaning = "Reverse KL in nats per token, on the trained samples. It should fall: 0 is the teacher itself."
    captioned = [
        *((chart, meaning) for chart in kls),
        (
            charts.per_update(entries, "grad_norm", "Gradient norm"),
            "A lasting rise or a spike is a sign of too high a rate.",
        ),
        (charts.per_update(entries, "lr", "Learning rate"), "As the trainer logged it."),
    ]
    yield _charts(*(replace(chart, caption=caption) for chart, caption in captioned if chart))
    rows = {f"{task}, teacher": [_kl_fall(entry, task) for entry in entries] for task in tasks_of(entries)}
    yield from _side_by_side(entries, "Reverse KL, first to last tenth of the updates", rows)


def _kl_fall(entry: Entry, task: str) -> str:
    runs = [known((row.task_reverse_kl or {}).get(task) for row in each.typed.updates) for each in entry.furthest]
    ends = [(fmean(each[: len(each) // 10 or 1]), fmean(each[-(len(each) // 10 or 1) :])) for each in runs if each[1:]]
    return "{:z.3g} to {:z.3g}".format(*map(fmean, zip(*ends, strict=True))) if ends else UNKNOWN


_ESTIMATED: dict[str, tuple[str, Say]] = {
    "median_update_s": ("Median update", duration),
    "training_s": ("Time of the updates", duration),
    "cost_usd": ("Cost of the updates", usd),
    "usd_per_million_tokens": ("$ per million trained tokens", usd),
    "total_s": ("Time of all stages", duration),
    "total_usd": ("Cost of all stages", usd),
}


def _estimate(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    rows = []
    for each in report.estimates:
        label, say = _ESTIMATED[each.figure]
        name = f"{each.run}: {label}" if len({other.run for other in report.estimates}) > 1 else label
        off = f"{each.measured / each.estimated - 1:+z.0%}" if each.estimated else UNKNOWN
        rows.append(
            [name, each.basis, say(each.estimated), f"{say(each.low)} to {say(each.high)}", say(each.measured), off]
        )
    if rows:
        yield Text("What was estimated before the run first trained, beside what was measured.", "small")
        yield Table(
            ["Figure", "Basis", "Estimate", "Its range", "Measured", "Against the estimate"], rows, text_columns=2
        )


def _final(runs: list[Scores], model: str, task: str) -> str:
    if len(runs) == 1:
        return formatting.score(runs[0].get(model, {}).get(task)) or UNKNOWN
    scores = known(whole_score(each, model, task) for each in runs)
    return shown(mean(scores), f"{{:.3f}} (mean of {len(scores)})")


def _reached(runs: list[Target]) -> str:
    if not (hits := [run for run in runs if run.update is not None]):
        return "not reached" if runs else UNKNOWN
    some = f" ({len(hits)} of {len(runs)} runs)" if len(hits) < len(runs) else ""
    return formatting.amount(mean(run.usd for run in hits), mean(run.seconds for run in hits)) + some


def _kl(entry: Entry, model: str, task: str) -> str:
    if len(entry.members) == 1:
        return formatting.held_out_kl(entry.members[0].typed.summary.reverse_kl.get(task, {}).get(model)) or UNKNOWN
    found = [each.mean for each in entry.kls(model, task)]
    return shown(mean(found), f"{{:z.4f}} (mean of {len(found)})")


def _quality(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    tasks = tasks_of(entries)
    has_kls = {task for entry in entries for member in entry.members for task in member.typed.summary.reverse_kl}
    kl_tasks = [task for task in tasks if task in has_kls]
    yield _charts(
        *(charts.quality_against_cost(entries, task) for task in tasks),
        *(charts.kl_against_cost(entries, task) for task in kl_tasks),
    )
    rows = {}
    strict = [[member.typed.summary.benchmarks for member in entry.members] for entry in entries]
    valued = [list(map(scores_by_value, runs)) for runs in strict]
    for task in tasks:
        for label, model in (("final", "final"), ("base", "base"), ("teacher", f"teacher-{task}")):
            rows[f"{task}, {label}"] = [_final(runs, model, task) for runs in strict]
            if (cells := [_final(runs, model, task) for runs in valued]) != rows[f"{task}, {label}"]:
                rows[f"{task}, {label}, by value"] = cells
        if target := report.targets.get(task):
            rows[f"{task}, spent to reach the target of {target.score:.3g}"] = [
                _reached(target.entries[each.key]) for each in entries
            ]
    if scores := list(_side_by_side(entries, "Score [95% interval]", rows)):
        yield from scores
        yield Text(
            "A score is the share of right answers on problems that were not trained on. A target is 80% of the way "
            "from base to teacher, unless you set it. By value, a right answer in another spelling counts.",
            "small",
        )
    rows = {
        f"{task}, {model}": [_kl(entry, model, task) for entry in entries]
        for task in kl_tasks
        for model in ("final", "base")
    }
    yield from _side_by_side(entries, "Held-out reverse KL [95% interval]", rows)
    if kl_tasks:
        yield Text(
            "A task without a verifier is measured by the reverse KL to its teacher, in nats per token. Lower is "
            "better, and 0 is the teacher itself. It shows nearness to the teacher, and not that the teacher is right.",
            "small",
        )
    rows = {label: [_figure(entry, say, name) for entry in entries] for name, (label, say) in _FIGURES.items()}
    yield from _side_by_side(entries, "Cost and speed", rows)


def _interval(bounds: list[float] | None, digits: int = 3) -> str:
    return f"[{bounds[0]:+.{digits}f}, {bounds[1]:+.{digits}f}]" if bounds else UNKNOWN


def _gap_table(gaps: list[Gap], title: str, digits: int, names: dict[str, str]) -> Table:
    rows = [
        [
            f"{charts.pair(gap, names)}, {gap.task}",
            "clear" if gap.distinguishable else "noise",
            f"{gap.difference:+.{digits}f}",
            _interval(gap.ci95, digits),
            _interval(gap.seed_ci95, digits),
            str(gap.problems),
        ]
        for gap in gaps
    ]
    return Table(["Pair", "Finding", title, "Over problems", "Over seeds", "Problems"], rows, text_columns=2)


def _paired(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    gaps, kl_gaps = ([gap for gap in each if gap.ci95] for each in (report.paired, report.paired_kl))
    if not gaps and not kl_gaps:
        return
    names = _names(entries)
    yield Text(
        "Final scores, compared problem by problem, which takes out how much the problems differ. A difference is "
        "clear when zero lies outside its 95% interval over problems, and over seeds where there are several."
    )
    yield _charts(
        *(charts.paired(gaps, task, names=names) for task in tasks_of(entries)),
        *(charts.paired(kl_gaps, task, "reverse KL (lower is better)", names) for task in tasks_of(entries)),
    )
    if gaps:
        yield _gap_table(gaps, "Difference", 3, names)
    if kl_gaps:
        yield _gap_table(kl_gaps, "Reverse KL (lower is better)", 4, names)
    if len(gaps) + len(kl_gaps) < len(report.paired) + len(report.paired_kl):
        yield Text("Pairs are left out where one has no results by problem, or has other problems.", "small")


def _misses(entries: Sequence[Entry]) -> Iterator[list[str]]:
    for entry, task in itertools.product(entries, tasks_of(entries)):
        for label, model in (("base", "base"), ("final", "final"), ("teacher", f"teacher-{task}")):
            if shares := spelling.miss_shares(entry, model, task):
                yield [f"{entry.name}, {task}, {label}", *(f"{share:.1%}" for share in shares)]


def _spelling(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    misses = list(_misses(entries))
    if not misses and not any(gap.by_value for gap in report.paired):
        return
    yield Text(
        "The strict score counts 185.0 for 185 as wrong, and the score by value does not. What a difference loses when "
        "it is taken by value is spelling. The rest includes finishing in time and giving an answer at all."
    )
    rows = [
        [
            f"{charts.pair(gap, _names(entries))}, {gap.task}",
            *(shown(each, "{:+z.3f}") for each in (gap.difference, gap.spelling, gap.by_value.difference)),
            _interval(gap.by_value.ci95),
        ]
        for gap in report.paired
        if gap.by_value
    ]
    if rows:
        yield Table(["Pair", "Difference", "Spelling", "Not spelling", "Its 95% interval"], rows)
    if len(rows) < len(report.paired) or not rows:
        yield Text(
            "A difference is split only where both benchmarks have scores by value, or their responses.", "small"
        )
    if misses:
        yield Table(["Share of responses", "Cut off", "No answer", "Right, spelt otherwise", "Wrong"], misses)


def _seeds(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    rows = []
    for each in report.seeds:
        label, say = _FIGURES.get(each.measure, (each.measure.removeprefix("score."), _as("{:.3f}")))
        if each.measure.startswith("reverse_kl."):
            label, say = f"reverse KL on {each.measure.removeprefix('reverse_kl.')}", _as("{:z.4f}")
        figures = (each.mean, each.sd, min(each.values), max(each.values))
        rows.append([f"{_names(entries)[each.entry]}, {label}", *map(say, figures), str(len(each.values))])
    if rows:
        yield Table(["Measure", "Mean", "SD", "Lowest", "Highest", "Runs"], rows)


def _parity(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    header, rows, agreed = [entry.name for entry in entries], [], []
    reasons: list[str] = []
    for row in report.parity:
        cells = []
        for key, cell in row.entries.items():
            if cell.reasons:
                reasons.append(f"[{len(reasons) + 1}] {_names(entries)[key]}, {row.field}: {' '.join(cell.reasons)}")
            cells.append(f"differs [{len(reasons)}]" if cell.reasons else cell.status)
        if any(cell.status in ("differs", "not measured") for cell in row.entries.values()):
            rows.append([row.field, *cells])
        else:
            agreed.append(row.field)
    runs = [entry.members[0] for entry in entries]
    for key in dict.fromkeys(key for run in runs for key in run.site_settings):
        values = (run.site_settings.get(key, "not set") if run.plan else "unknown" for run in runs)
        rows.append([f"site: {key}", *map(str, values)])
    if rows:
        yield Table(["Field", *header], rows, text_columns=1 + len(header))
        yield Items(reasons, "small")
    if len(unplanned := [entry.name for entry in entries if entry.members[0].plan is None]) < len(entries):
        others = " in any other field" if rows else ""
        where = f" in {', '.join(agreed)}" if agreed else others
        yield Text(f"No plan declares a deviation{where}.", "small" if rows else "")
    if unplanned:
        yield Text(f"How closely {', '.join(unplanned)} followed the recipe is unknown: there is no plan to read.")
    if differing := {k: v for k, v in report.recipe_differences.items() if not is_swept(f"recipe.{k}", report.swept)}:
        yield Text("Where the recipes differ", "heading")
        rows = [[key, *("not set" if v is None else str(v) for v in each.values())] for key, each in differing.items()]
        yield Table(["Key", *header], rows, text_columns=1 + len(header))


def _time_and_money(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    yield _charts(charts.spending(entries), charts.per_update(entries, "step_s", "Seconds per update"))
    parts = parts_to_show(run.summary.split for entry in report.entries for run in entry.runs)
    paths = {**{label: ("split", part) for part, label in parts.items()}, "Total": ("total",)}
    for corner, unit, say in (("Cost", "usd", usd), ("Time", "seconds", duration)):
        rows = {label: [_figure(entry, say, *path, unit) for entry in entries] for label, path in paths.items()}
        yield from _side_by_side(entries, corner, rows)


def _runs(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    for entry in entries:
        for study in (member.typed for member in entry.members):
            meta = study.meta
            seed = "" if meta.imported else f", seed {meta.recipe['seed']}"
            named = "" if entry.name.startswith(meta.name) else f"{entry.name}: "
            yield Text(f"{named}{meta.name}{meta.marks}{seed}", "heading")
            yield Text(f"{meta.framework}, recipe {meta.recipe['name']}, on {meta.layout} ({hardware(meta)}).")
            yield Items(list(formatting.answers(study)))
            basis = []
            if meta.gpu and meta.active_parameters:
                peak, count = meta.gpu.peak_tflops, meta.active_parameters / 1e9
                basis = [f"MFU assumes {peak:g} TFLOPS a GPU and {count:.3g} billion active parameters."]
            yield Items([*formatting.remarks(meta), *basis], "small")


def _is_empty(block: Block) -> bool:
    return (isinstance(block, Items) and not block.items) or (isinstance(block, Charts) and not block.charts)


@also_as_dicts
def sections(report: Report, entries: Sequence[Entry]) -> list[Section]:
    writers = {
        "Answer": opening.answer,
        "The sweep": sweep_charts.blocks,
        "Read with care": opening.cautions,
        "Quality against cost": _quality,
        "Before and after": samples.blocks,
        "Training": _training,
        "Measure by measure": _measures,
        "Paired intervals": _paired,
        "Learning or spelling": _spelling,
        "Spread over seeds": _seeds,
        "Parity": _parity,
        "Time and money": _time_and_money,
        "Estimate and measurement": _estimate,
        "Runs": _runs,
    }
    written = {title: [b for b in write(report, entries) if not _is_empty(b)] for title, write in writers.items()}
    return [Section(title, blocks) for title, blocks in written.items() if blocks]
