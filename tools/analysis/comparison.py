"""`report.json`: several runs side by side, with all that keeps the comparison from being fair."""

import itertools
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opd import __version__
from opd.shared.parity import FRAMEWORK, SITE, flattened, standing
from opd.tools.analysis import report_schema as shape
from opd.tools.analysis import scores, verdict
from opd.tools.analysis.entries import Entry
from opd.tools.analysis.formulas import known
from opd.tools.analysis.schema import Target
from opd.tools.analysis.verdict import listed

FORMAT_VERSION = 1

_TOKEN_TOLERANCE = 1.1
_MOST_FOR_ALL_PAIRS = 5


def tasks_of(entries: Sequence[Entry]) -> list[str]:
    return list(dict.fromkeys(task for entry in entries for task in entry.about.recipe["tasks"]))


def _recipe_differences(entries: Sequence[Entry]) -> dict[str, dict[str, object]]:
    """By key and entry. The `hosted` section means nothing to a run on GPUs."""
    recipes = {entry.key: flattened(entry.members[0].recipe) for entry in entries}
    has_hosted = any(entry.about.hosted for entry in entries)
    keys = dict.fromkeys(key for each in recipes.values() for key in each if has_hosted or not key.startswith("hosted"))
    values = {key: {name: recipe.get(key) for name, recipe in recipes.items()} for key in keys}
    return {key: each for key, each in values.items() if any(a != b for a, b in itertools.pairwise(each.values()))}


def _hardware(entry: Entry) -> str:
    meta = entry.about
    if meta.gpu is None:
        return "a hosted service" if meta.hosted else "no GPU"
    price = meta.gpu.usd_per_hour
    return f"{meta.gpus['total']} x {meta.gpu.name}" + ("" if price is None else f" at ${price:g} an hour each")


def _uncontrolled(entries: Sequence[Entry], recipe_keys: list[str]) -> Iterator[tuple[str, str]]:
    """Why a difference need not be the framework's doing."""
    if recipe_keys:
        more = f" and {len(recipe_keys) - 4} more" if len(recipe_keys) > 4 else ""
        yield "recipe", f"The recipes differ in {', '.join(recipe_keys[:4])}{more}."
    if len(set(map(_hardware, entries))) > 1:
        yield "hardware", f"The hardware differs: {'; '.join(f'{e.key} has {_hardware(e)}' for e in entries)}."
    for entry in entries:
        if entry.about.hosted:
            fields = list(dict.fromkeys(each["field"] for each in entry.about.deviations))
            departs = f", and departs from the recipe in {listed(fields)}" if fields else ""
            yield "hosted", f"{entry.label} ran on a hosted service{departs}. Its cost is an estimate."
        if any(member.typed.meta.recipe_changes for member in entry.members):
            yield "recipe", f"The recipe of {entry.label} was changed after it had begun."


def _cautions(entries: Sequence[Entry]) -> Iterator[tuple[str, str]]:
    tokens = {entry.key: found for entry in entries if (found := entry.figure("train_tokens"))}
    if tokens and max(tokens.values()) > _TOKEN_TOLERANCE * min(tokens.values()):
        amounts = ", ".join(f"{key} {value:,.0f}" for key, value in tokens.items())
        yield "tokens", f"The trained tokens differ ({amounts}), so time and cost per update compare unequal work."
    for entry in entries:
        if source := entry.about.imported:
            yield "imported", f"{entry.label} comes from {source.origin}. opd-bench did not measure it."
        elif (count := len({each["field"] for each in entry.about.deviations})) and not entry.about.hosted:
            yield (
                "deviations",
                f"{entry.label} deviates in {count} field{'s' if count > 1 else ''}: see the parity table.",
            )
        for meta in (member.typed.meta for member in entry.members):
            yield from (("evidence", f"{meta.name}: {warning}") for warning in meta.warnings)
            if meta.missing:
                more = f" ({len(meta.missing) - 1} more under Runs.)" if len(meta.missing) > 1 else ""
                yield "partial", f"{meta.name} is partial. {meta.missing[0]}{more}"
    setups = Counter(entry.members[0].setup for entry in entries)
    if repeats := [entry.key for entry in entries if setups[entry.members[0].setup] > 1]:
        yield "seeds", f"{listed(repeats)} repeat a seed of one setup, so they are not counted as further seeds."
    if len(entries) > 1 and (single := [entry.key for entry in entries if len(entry.members) == 1]):
        yield "seeds", f"There is one run only of {listed(single)}: how much another seed would differ is not measured."


def _parity(entries: Sequence[Entry]) -> list[shape.Parity]:
    plans = {entry.key: entry.members[0].plan for entry in entries}
    fields = [each.field for plan in plans.values() if plan for each in plan.deviations]
    fields += [each.field for plan in plans.values() if plan for each in plan.settings]
    rows = []
    for field in dict.fromkeys(fields):
        cells = {}
        for key, plan in plans.items():
            reasons = [each.reason for each in (plan.deviations if plan else ()) if each.field == field]
            settings = {each.key: each.value for each in (plan.settings if plan else ()) if each.field == field}
            cells[key] = shape.Mapped(standing(plan, field) if plan else "unknown", reasons, settings)
        if field not in (SITE, FRAMEWORK) or any(cell.reasons for cell in cells.values()):
            rows.append(shape.Parity(field, cells))
    return rows


def _spread(entry: Entry, tasks: list[str]) -> Iterator[shape.Spread]:
    measures = {f"score.{task}": entry.scores("final", task) for task in tasks}
    measures |= {f"reverse_kl.{task}": [each.mean for each in entry.kls("final", task)] for task in tasks}
    for name in ("median_update_s", "cost_usd", "usd_per_million_tokens", "train_tokens"):
        measures[name] = known(member.typed.summary[name] for member in entry.furthest)
    for name, values in measures.items():
        if len(values) > 1:
            yield shape.Spread(entry.key, name, statistics.fmean(values), statistics.stdev(values), values)


def _reached(entry: Entry, task: str, wanted: float) -> Iterator[Target]:
    """A run has missed the target only if its checkpoints have whole benchmarks."""
    for member in entry.members:
        benchmarks = member.typed.summary.benchmarks
        tried = [
            member.score(model, task) for model in benchmarks if scores.update_of(model) and task in benchmarks[model]
        ]
        target = scores.reach(benchmarks, member.typed.updates, task, wanted)
        if tried and (target.update is not None or None not in tried):
            yield target


def _targets(entries: Sequence[Entry], tasks: list[str]) -> dict[str, shape.Race]:
    """One target a task for everybody: that of the first run that has one."""
    found = {}
    studies = [member.typed for entry in entries for member in entry.members]
    for task in tasks:
        if own := [study.summary.targets[task] for study in studies if task in study.summary.targets]:
            wanted = own[0].score
            reached = {entry.key: list(_reached(entry, task, wanted)) for entry in entries}
            found[task] = shape.Race(wanted, reached)
    return found


def _paired(
    entries: Sequence[Entry], tasks: list[str], gap_of: Callable[[Entry, Entry | None, str], verdict.Gap | None]
) -> list[verdict.Gap]:
    pairs: list[tuple[Entry, Entry | None]] = [(entry, None) for entry in entries]
    is_few = len(entries) <= _MOST_FOR_ALL_PAIRS
    pairs += [(a, b) for a, b in itertools.combinations(entries, 2) if is_few or a is entries[0]]
    return [gap for task in tasks for a, b in pairs if (gap := gap_of(a, b, task))]


def _doubt(gap: verdict.Gap) -> str:
    return "" if gap.distinguishable else " (within the noise)" if gap.ci95 else " (untested)"


def _alone(entry: Entry, gains: list[verdict.Gap], kl_changes: list[verdict.Gap]) -> str:
    """With nothing to compare, the question is whether the student learnt."""
    if not gains and not kl_changes:
        return f"{entry.label} has no benchmark of both its base and its final student."
    changes = [
        f"{gap.difference:+.3f} on {gap.task}"
        + _doubt(gap)
        + (f" ({gap.spelling:+.3f} of it is spelling)" if round(gap.spelling or 0, 3) else "")
        for gap in gains
    ]
    moves = [
        f"{'raised' if gap.difference > 0 else 'lowered'} the held-out reverse KL on {gap.task} by "
        f"{abs(gap.difference):.4f} nats a token{_doubt(gap)}"
        for gap in kl_changes
    ]
    scored = [f"changed the student's score by {listed(changes)}"] if changes else []
    return f"{entry.label} {', and '.join([*scored, *moves])}."


def _listed(entry: Entry) -> shape.Listed:
    runs = [shape.Run(member.typed.meta, member.typed.summary) for member in entry.members]
    return shape.Listed(entry.key, entry.label, _hardware(entry), entry.members[0].site_settings, runs)


def report_of(entries: Sequence[Entry]) -> shape.Report:
    tasks, recipe = tasks_of(entries), _recipe_differences(entries)
    measures = list(verdict.MEASURES)
    if len(set(map(_hardware, entries))) == 1 and (gpu := entries[0].about.gpu) and gpu.usd_per_hour:
        measures.remove(verdict.TIME_PER_TOKEN)  # at one price, it is the cost over again
    found = [verdict.speed_or_cost(measure, entries) for measure in measures]
    qualities = [of(task, entries) for task in tasks for of in (verdict.quality, verdict.nearness)]
    findings = [each for each in (*qualities, *found) if each]
    paired, paired_kl = _paired(entries, tasks, verdict.score_gap), _paired(entries, tasks, verdict.kl_gap)
    uncontrolled = list(_uncontrolled(entries, list(recipe)))
    is_controlled = not uncontrolled and not any(entry.about.imported for entry in entries)
    headline = verdict.headline(findings, entries) if len(entries) > 1 else _alone(entries[0], paired, paired_kl)
    return shape.Report(
        format_version=FORMAT_VERSION,
        opd_bench=__version__,
        verdict=shape.Verdict(headline, is_controlled, findings),
        warnings=[shape.Caution(*each) for each in (*uncontrolled, *_cautions(entries))],
        entries=[_listed(entry) for entry in entries],
        targets=_targets(entries, tasks),
        paired=paired,
        paired_kl=paired_kl,
        seeds=[row for entry in entries for row in _spread(entry, tasks)],
        recipe_differences=recipe,
        parity=_parity(entries),
    )


def compare(entries: Sequence[Entry]) -> dict[str, Any]:
    """`report_of`, as plain data."""
    return report_of(entries).model_dump(mode="json")
