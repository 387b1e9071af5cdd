"""What the report says, from the verdict down to the evidence."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from opd.tools.analysis import spelling
from opd.tools.analysis.comparison import tasks_of
from opd.tools.analysis.entries import Entry
from opd.tools.analysis.formulas import known, mean
from opd.tools.analysis.report_schema import Report
from opd.tools.analysis.schema import Scores, Target, also_as_dicts
from opd.tools.analysis.scores import scores_by_value, whole_score
from opd.tools.analysis.spending import parts_to_show
from opd.tools.analysis.verdict import Gap
from opd.tools.report import charts, formatting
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
        yield Table([corner, *(entry.caption for entry in entries)], filled)


def _figure(entry: Entry, say: Say, *path: str) -> str:
    text = say(entry.figure(*path))
    return f"{text} (est.)" if say is usd and entry.about.cost_is_estimate and text != UNKNOWN else text


def _verdict(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    verdict = report.verdict
    yield Text(verdict.headline, "lead")
    if len(entries) > 1 and not verdict.controlled:
        yield Text(formatting.UNCONTROLLED, "caution")
    rows = []
    for entry, stored in zip(entries, report.entries, strict=True):
        names, meta = ", ".join(run.meta.name for run in stored.runs), entry.about
        setup = f"{meta.framework}{meta.marks}; {meta.recipe['name']} on {meta.layout} ({stored.hardware})"
        rows.append([entry.key, names, setup])
    yield Table(["Entry", "Runs", "Set-up"], rows, text_columns=3)
    is_one_run = len(entries) == len(entries[0].members) == 1
    findings = [finding.text for finding in verdict.findings]
    yield Items(list(formatting.answers(entries[0].members[0].typed)) if is_one_run else findings)
    yield Items([warning.text for warning in report.warnings], "caution")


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
            rows[f"{task}, {label}, by value"] = [_final(runs, model, task) for runs in valued]
        if target := report.targets.get(task):
            rows[f"{task}, to {target.score:.3g}"] = [_reached(target.entries[each.key]) for each in entries]
    if not (scores := list(_side_by_side(entries, "Score [95% interval]", rows))) and not kl_tasks:
        yield Text("No run has a benchmark score.")
    yield from scores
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


def _gap_table(gaps: list[Gap], title: str, digits: int) -> Table:
    rows = [
        [
            f"{gap.a} \u2212 {gap.b}, {gap.task}",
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
        yield Text("Pairing needs two benchmarks of the same problems, with each problem's result. There are none.")
        return
    yield Text(
        "Final scores, compared problem by problem, which takes out how much the problems differ. A difference is "
        "clear when zero lies outside its 95% interval over problems, and over seeds where there are several."
    )
    yield _charts(
        *(charts.paired(gaps, task) for task in tasks_of(entries)),
        *(charts.paired(kl_gaps, task, "reverse KL (lower is better)") for task in tasks_of(entries)),
    )
    if gaps:
        yield _gap_table(gaps, "Difference", 3)
    if kl_gaps:
        yield _gap_table(kl_gaps, "Reverse KL (lower is better)", 4)
    if len(gaps) + len(kl_gaps) < len(report.paired) + len(report.paired_kl):
        yield Text("Pairs are left out where one has no results by problem, or has other problems.", "small")


def _misses(entries: Sequence[Entry]) -> Iterator[list[str]]:
    for entry, task in itertools.product(entries, tasks_of(entries)):
        for label, model in (("base", "base"), ("final", "final"), ("teacher", f"teacher-{task}")):
            if shares := spelling.miss_shares(entry, model, task):
                yield [f"{entry.key}, {task}, {label}", *(f"{share:.1%}" for share in shares)]


def _spelling(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    yield Text(
        "The strict score counts 185.0 for 185 as wrong, and the score by value does not. What a difference loses when "
        "it is taken by value is spelling. The rest includes finishing in time and giving an answer at all."
    )
    rows = [
        [
            f"{gap.a} \u2212 {gap.b}, {gap.task}",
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
    if misses := list(_misses(entries)):
        yield Table(["Share of responses", "Cut off", "No answer", "Right, spelt otherwise", "Wrong"], misses)


def _seeds(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    rows = []
    for each in report.seeds:
        label, say = _FIGURES.get(each.measure, (each.measure.removeprefix("score."), _as("{:.3f}")))
        if each.measure.startswith("reverse_kl."):
            label, say = f"reverse KL on {each.measure.removeprefix('reverse_kl.')}", _as("{:z.4f}")
        figures = (each.mean, each.sd, min(each.values), max(each.values))
        rows.append([f"{each.entry}, {label}", *map(say, figures), str(len(each.values))])
    if rows:
        yield Table(["Measure", "Mean", "SD", "Lowest", "Highest", "Runs"], rows)
    else:
        yield Text("Not measured: no entry has two runs. Run again with --set seed=1 and another --out, and compare.")


def _parity(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    header, rows, agreed = [entry.caption for entry in entries], [], []
    reasons: list[str] = []
    for row in report.parity:
        cells = []
        for key, cell in row.entries.items():
            if cell.reasons:
                reasons.append(f"[{len(reasons) + 1}] {key}, {row.field}: {' '.join(cell.reasons)}")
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
    if len(unplanned := [entry.key for entry in entries if entry.members[0].plan is None]) < len(entries):
        others = " in any other field" if rows else ""
        where = f" in {', '.join(agreed)}" if agreed else others
        yield Text(f"No plan declares a deviation{where}.", "small" if rows else "")
    if unplanned:
        yield Text(f"How closely {', '.join(unplanned)} followed the recipe is unknown: there is no plan to read.")
    if differing := report.recipe_differences:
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
    is_one_run = len(entries) == len(entries[0].members) == 1
    for entry in entries:
        for study in (member.typed for member in entry.members):
            meta = study.meta
            seed = "" if meta.imported else f", seed {meta.recipe['seed']}"
            yield Text(f"{entry.key}: {meta.name}{seed}", "heading")
            yield Items([] if is_one_run else list(formatting.answers(study)))
            basis = []
            if meta.gpu and meta.active_parameters:
                peak, count = meta.gpu.peak_tflops, meta.active_parameters / 1e9
                basis = [f"MFU assumes {peak:g} TFLOPS a GPU and {count:.3g} billion active parameters."]
            yield Items([*formatting.remarks(meta), *basis], "small")


@also_as_dicts
def sections(report: Report, entries: Sequence[Entry]) -> list[Section]:
    writers = {
        "Verdict": _verdict,
        "Quality against cost": _quality,
        "Paired intervals": _paired,
        "Learning or spelling": _spelling,
        "Spread over seeds": _seeds,
        "Parity": _parity,
        "Time and money": _time_and_money,
        "Runs": _runs,
    }
    studies = [member.typed.summary for entry in entries for member in entry.members]
    if any(each.reverse_kl for each in studies) and not any(any(each.benchmarks.values()) for each in studies):
        del writers["Learning or spelling"]  # no answer is judged
    return [Section(title, list(write(report, entries))) for title, write in writers.items()]
