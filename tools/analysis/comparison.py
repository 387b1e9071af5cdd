"""`report.json`: several runs side by side, with all that keeps the comparison from being fair."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opd import __version__
from opd.shared.kept_estimate import kept_estimate
from opd.shared.parity import FRAMEWORK, SITE, flattened, standing
from opd.tools.analysis import report_schema as shape
from opd.tools.analysis import scores, sweeps, verdict
from opd.tools.analysis.decision import decide
from opd.tools.analysis.entries import Entry, Member
from opd.tools.analysis.formulas import known
from opd.tools.analysis.outcome import hardware, outcome_of
from opd.tools.analysis.schema import Target
from opd.tools.analysis.verdict import listed

FORMAT_VERSION = 1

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
    return hardware(entry.about)


def _uncontrolled(entries: Sequence[Entry], recipe_keys: list[str], swept: list[str]) -> Iterator[tuple[str, str]]:
    """Why a difference need not be the framework's doing."""
    if recipe_keys:
        more = f" and {len(recipe_keys) - 4} more" if len(recipe_keys) > 4 else ""
        yield "recipe", f"The recipes differ in {', '.join(recipe_keys[:4])}{more}."
    machines = {_hardware(entry): [e.name for e in entries if _hardware(e) == _hardware(entry)] for entry in entries}
    used = {(str([e.swept[key] for key in swept if not key.startswith("recipe.")]), _hardware(e)) for e in entries}
    if len(used) > len(dict(used)):  # otherwise the hardware follows from what was swept
        yield "hardware", f"The hardware differs: {'; '.join(f'{m} for {listed(n)}' for m, n in machines.items())}."
    for entry in entries:
        if entry.about.hosted:
            fields = list(dict.fromkeys(each["field"] for each in entry.about.deviations))
            departs = f", and departs from the recipe in {listed(fields)}" if fields else ""
            yield "hosted", f"{entry.name} ran on a hosted service{departs}. Its cost is an estimate."
        if any(member.typed.meta.recipe_changes for member in entry.members):
            yield "recipe", f"The recipe of {entry.name} was changed after it had begun."


def _cautions(entries: Sequence[Entry]) -> Iterator[tuple[str, str]]:
    tokens = {entry.name: found for entry in entries if (found := entry.figure("train_tokens"))}
    if tokens and max(tokens.values()) > verdict.TOKEN_TOLERANCE * min(tokens.values()):
        amounts = ", ".join(f"{key} {value:,.0f}" for key, value in tokens.items())
        yield "tokens", f"The trained tokens differ ({amounts}), so time and cost per update compare unequal work."
    origins = {entry.name: source.origin for entry in entries if (source := entry.about.imported)}
    for origin in dict.fromkeys(origins.values()):
        names = [name for name in origins if origins[name] == origin]
        comes, them = ("come", "them") if names[1:] else ("comes", "it")
        yield "imported", f"{listed(names)} {comes} from {origin}. opd-bench did not measure {them}."
    if absent := sweeps.absent(entries):
        yield "partial", f"Of the sweep, this report lacks {listed(absent)}. `opd status` says how far each got."
    partial = defaultdict(list)
    for entry in entries:
        if (count := len({each["field"] for each in entry.about.deviations})) and not entry.about.hosted:
            yield (
                "deviations",
                f"{entry.name} deviates in {count} field{'s' if count > 1 else ''}: see the parity table.",
            )
        for meta in (member.typed.meta for member in entry.members):
            yield from (("evidence", f"{meta.name}: {warning}") for warning in meta.warnings)
            if meta.missing:
                more = f" ({len(meta.missing) - 1} more under Runs.)" if len(meta.missing) > 1 else ""
                partial[meta.missing[0] + more].append(meta.name)
    for lack, names in partial.items():
        yield "partial", f"{listed(names)} {'are' if names[1:] else 'is'} partial. {lack}"
    setups = Counter(entry.members[0].setup for entry in entries)
    if repeats := [entry.name for entry in entries if setups[entry.members[0].setup] > 1]:
        yield "seeds", f"{listed(repeats)} repeat a seed of one setup, so they are not counted as further seeds."
    if len(entries) > 1 and (single := [e.name for e in entries if len(e.members) == 1 and not e.about.imported]):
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
        return f"{entry.name} has no benchmark of both its base and its final student."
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
    return f"{entry.name} {', and '.join([*scored, *moves])}."


def _foreseen(member: Member) -> Iterator[shape.Foreseen]:
    """An estimate is of the whole recipe as it first was, at the site's price."""
    meta, summary, kept = member.typed.meta, member.typed.summary, kept_estimate(member.run)
    if kept is None or meta.recipe_changes:
        return
    measured = {"median_update_s": summary.median_update_s}
    if summary.updates == meta.recipe["updates"]:
        measured["training_s"] = scores.spent_until(member.typed.updates, summary.updates, "window_s")
        measured |= {"cost_usd": summary.cost_usd, "usd_per_million_tokens": summary.usd_per_million_tokens}
    if not meta.missing:
        measured |= {"total_s": summary.total.seconds, "total_usd": summary.total.usd}
    gpu = member.run.read_spec().gpu
    is_repriced = bool(gpu and meta.gpu and gpu.usd_per_hour != meta.gpu.usd_per_hour)
    for name, value in measured.items():
        if value is not None and (found := kept.figures.get(name)) and not (is_repriced and "usd" in name):
            yield shape.Foreseen(meta.name, name, found.basis.standing, found.value, found.low, found.high, value)


def _listed(entry: Entry) -> shape.Listed:
    runs = [shape.Run(member.typed.meta, member.typed.summary) for member in entry.members]
    return shape.Listed(
        entry.key, entry.label, _hardware(entry), entry.members[0].site_settings, runs, entry.name, entry.swept
    )


def report_of(entries: Sequence[Entry]) -> shape.Report:
    tasks, recipe = tasks_of(entries), _recipe_differences(entries)
    measures = list(verdict.MEASURES)
    if len(set(map(_hardware, entries))) == 1 and (gpu := entries[0].about.gpu) and gpu.usd_per_hour:
        measures.remove(verdict.TIME_PER_TOKEN)  # at one price, it is the cost over again
    found = [verdict.speed_or_cost(measure, entries) for measure in measures]
    qualities = [of(task, entries) for task in tasks for of in (verdict.quality, verdict.nearness)]
    findings = [each for each in (*qualities, *found) if each]
    paired, paired_kl = _paired(entries, tasks, verdict.score_gap), _paired(entries, tasks, verdict.kl_gap)
    swept, targets = sweeps.swept_keys(entries), _targets(entries, tasks)
    uncontrolled = list(_uncontrolled(entries, [k for k in recipe if not sweeps.is_swept(f"recipe.{k}", swept)], swept))
    is_controlled = not uncontrolled and not any(entry.about.imported for entry in entries)
    headline = verdict.headline(findings, entries) if len(entries) > 1 else _alone(entries[0], paired, paired_kl)
    return shape.Report(
        format_version=FORMAT_VERSION,
        opd_bench=__version__,
        answer=decide(entries, targets) if len(entries) > 1 else outcome_of(entries[0]),
        swept=swept,
        verdict=shape.Verdict(headline, is_controlled, findings),
        warnings=[shape.Caution(*each) for each in (*uncontrolled, *_cautions(entries))],
        entries=[_listed(entry) for entry in entries],
        targets=targets,
        paired=paired,
        paired_kl=paired_kl,
        seeds=[row for entry in entries for row in _spread(entry, tasks)],
        recipe_differences=recipe,
        parity=_parity(entries),
        estimates=[row for entry in entries for member in entry.members for row in _foreseen(member)],
    )


def compare(entries: Sequence[Entry]) -> dict[str, Any]:
    """`report_of`, as plain data."""
    return report_of(entries).model_dump(mode="json")
