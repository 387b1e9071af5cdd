"""Who is ahead on each measure. A winner must beat every other entry by more than the noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opd.shared.statistics import PairedDifference, paired_difference
from opd.tools.analysis import noise, spelling
from opd.tools.analysis.case_study import steady
from opd.tools.analysis.entries import Entry
from opd.tools.analysis.formulas import ratio
from opd.tools.analysis.schema import Row

TOKEN_TOLERANCE = 1.1
NOT_BY_VALUE = "(but not by value)"


@dataclass(frozen=True)
class Gap:
    """`a` minus `b`."""

    a: str
    b: str
    difference: float
    ci95: list[float] | None
    """None when the noise is unknown."""
    distinguishable: bool
    task: str | None = None
    problems: int | None = None
    seed_ci95: list[float] | None = None
    by_value: PairedDifference | None = None
    """The same difference when spelling is forgiven. None unless every run has scores by value."""
    spelling: float | None = None
    """The part of `difference` that is not there by value."""


@dataclass(frozen=True)
class Finding:
    measure: str
    title: str
    values: dict[str, float]
    """By entry, best first."""
    winner: str | None
    gaps: list[Gap]
    """The first entry against each of the others."""
    text: str


@dataclass(frozen=True)
class Measure:
    """Lower is better."""

    name: str
    title: str
    form: str
    columns: tuple[str, ...]
    updates: Callable[[list[Row]], list[Row]]
    statistic: noise.Statistic

    def estimates(self, entry: Entry) -> list[noise.Estimate]:
        found = []
        for member in entry.furthest:
            rows = [[row[column] for column in self.columns] for row in self.updates(member.typed.updates)]
            if whole := [row for row in rows if None not in row and row[-1] > 0]:
                found.append(noise.over_updates(np.array(whole, float), self.statistic))
        return found


def _per_million(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows[..., 0].sum(axis=-1) / rows[..., 1].sum(axis=-1) * 1e6)


def _per_token(name: str, spent: str, form: str, column: str) -> Measure:
    title = f"{spent} per million trained tokens after start-up"
    return Measure(name, title, form, (column, "train_tokens"), steady, _per_million)


COST_PER_TOKEN = _per_token("cost", "cost", "${:,.2f}", "cost_usd")
TIME_PER_TOKEN = _per_token("rate", "time", "{:,.1f} s", "window_s")
TIME_PER_UPDATE = Measure(
    "update",
    "median time per update",
    "{:.4g} s",
    ("step_s",),
    lambda rows: [row for row in rows if row.update >= 2],
    lambda rows: np.median(rows[..., 0], axis=-1),
)
MEASURES = (COST_PER_TOKEN, TIME_PER_TOKEN, TIME_PER_UPDATE)


def _finding(
    measure: str, title: str, form: str, values: dict[str, float], gaps: list[Gap], entries: Sequence[Entry]
) -> Finding:
    names = {entry.key: entry.name for entry in entries}
    leader, unbeaten = next(iter(values)), [gap for gap in gaps if not gap.distinguishable]
    listing = ", ".join(f"{form.format(value)} for {names[key]}" for key, value in values.items())
    if not unbeaten:
        outcome = f"{names[leader]} is ahead by more than the noise."
    elif within := [names[gap.b] for gap in unbeaten if gap.ci95]:
        outcome = f"No winner: {names[leader]} is within the noise of {listed(within)}."
    else:
        lack = "results by problem" if unbeaten[0].task else "more updates"
        outcome = f"No winner: to test {names[leader]} against {listed([names[g.b] for g in unbeaten])} takes {lack}."
    unranked = " The others lack this figure." if len(values) < len(entries) else ""
    text = f"{title[0].upper()}{title[1:]}: {listing}. {outcome}{unranked}"
    return Finding(measure, title, values, None if unbeaten else leader, gaps, text)


def _does_less(ours: Entry, theirs: Entry, measure: Measure) -> bool:
    """Whether one of the measure's units, a token or an update, may be less work for `ours`."""
    a, b = ours.about.recipe, theirs.about.recipe
    if a["student"]["model"] != b["student"]["model"]:
        return True
    if measure is not TIME_PER_UPDATE:
        return False
    own, other = (ratio(each.figure("train_tokens"), each.figure("updates")) for each in (ours, theirs))
    if own and other:
        return other > TOKEN_TOLERANCE * own
    return any(a[key] != b[key] for key in ("tasks", "batch_prompts", "samples_per_prompt", "sampling"))


def speed_or_cost(measure: Measure, entries: Sequence[Entry]) -> Finding | None:
    estimates = {entry.key: found for entry in entries if (found := measure.estimates(entry))}
    means = {key: float(np.mean([each.value for each in found])) for key, found in estimates.items()}
    if len(means) < 2:
        return None
    leader, *others = order = sorted(means, key=means.__getitem__)
    gaps = []
    for other in others:
        difference, half = means[leader] - means[other], noise.margin(estimates[leader], estimates[other])
        interval = None if half is None else [difference - half, difference + half]
        gaps.append(Gap(leader, other, difference, interval, half is not None and abs(difference) > half + 1e-12))
    finding = _finding(measure.name, measure.title, measure.form, {key: means[key] for key in order}, gaps, entries)
    by_key = {entry.key: entry for entry in entries}
    if finding.winner and any(_does_less(by_key[leader], by_key[other], measure) for other in others):
        ahead = f"{by_key[leader].name} is ahead by more than the noise."
        unequal = f"No winner: {by_key[leader].name} does less work, or other work."
        return replace(finding, winner=None, text=finding.text.replace(ahead, unequal))
    return finding


def _gap(a: Entry, b: Entry | None, task: str, paired: PairedDifference, plain: float, half: float | None) -> Gap:
    """`plain` is the difference of the means over seeds, and `half` its margin."""
    return Gap(
        a=a.key,
        b=b.key if b else "base",
        difference=plain if paired.difference is None else paired.difference,
        ci95=paired.ci95,
        distinguishable=paired.distinguishable and (half is None or abs(plain) > half),
        task=task,
        problems=paired.problems,
        seed_ci95=None if half is None else [plain - half, plain + half],
    )


def score_gap(a: Entry, b: Entry | None, task: str) -> Gap | None:
    """Of the final students. Without `b`, of `a`'s over its base. Where seeds were run, they too must agree."""
    other, model = (b, "final") if b else (a, "base")
    ours, theirs = a.scores("final", task), other.scores(model, task)
    if not ours or not theirs:
        return None
    paired = paired_difference(a.per_problem("final", task), other.per_problem(model, task))
    plain = float(np.mean(ours) - np.mean(theirs))
    half = noise.seed_margin(ours, theirs if b else theirs[:1])  # the seeds share one base
    valued = paired_difference(spelling.per_problem(a, "final", task), spelling.per_problem(other, model, task))
    is_split = paired.difference is not None and valued.problems == paired.problems
    return replace(
        _gap(a, b, task, paired, plain, half),
        by_value=valued if is_split else None,
        spelling=(paired.difference or 0.0) - (valued.difference or 0.0) if is_split else None,
    )


def _is_only_spelling(gap: Gap) -> bool:
    return gap.by_value is not None and not (gap.by_value.distinguishable and (gap.by_value.difference or 0) > 0)


def quality(task: str, entries: Sequence[Entry]) -> Finding | None:
    means = {entry.key: float(np.mean(found)) for entry in entries if (found := entry.scores("final", task))}
    ranked = sorted((entry for entry in entries if entry.key in means), key=lambda entry: -means[entry.key])
    if len(ranked) < 2:
        return None
    gaps = [gap for other in ranked[1:] if (gap := score_gap(ranked[0], other, task))]
    values = {entry.key: means[entry.key] for entry in ranked}
    finding = _finding(f"score.{task}", f"score on {task}", "{:.3f}", values, gaps, entries)
    names = {entry.key: entry.name for entry in entries}
    if finding.winner and (level := [names[gap.b] for gap in gaps if _is_only_spelling(gap)]):
        caveat = f"By value it is not clearly ahead of {listed(level)}: the lead may be spelling alone."
        return replace(finding, title=f"{finding.title} {NOT_BY_VALUE}", text=f"{finding.text} {caveat}")
    return finding


def _teachers(entry: Entry, task: str) -> set[str | None]:
    return {each.teacher for each in entry.kls("final", task)}


def kl_gap(a: Entry, b: Entry | None, task: str) -> Gap | None:
    """As `score_gap`, of the held-out reverse KL. None between entries whose teachers differ."""
    other, model = (b, "final") if b else (a, "base")
    ours, theirs = ([each.mean for each in found] for found in (a.kls("final", task), other.kls(model, task)))
    if not ours or not theirs or _teachers(a, task) != {each.teacher for each in other.kls(model, task)}:
        return None
    paired = paired_difference(a.kl_per_problem("final", task), other.kl_per_problem(model, task), math.inf)
    plain, half = float(np.mean(ours) - np.mean(theirs)), noise.seed_margin(ours, theirs if b else theirs[:1])
    return _gap(a, b, task, paired, plain, half)


def nearness(task: str, entries: Sequence[Entry]) -> Finding | None:
    """Who ends nearest to the task's teacher."""
    means = {e.key: float(np.mean([each.mean for each in found])) for e in entries if (found := e.kls("final", task))}
    ranked = sorted((entry for entry in entries if entry.key in means), key=lambda entry: means[entry.key])
    if len(ranked) < 2:
        return None
    gaps = [gap for other in ranked[1:] if (gap := kl_gap(ranked[0], other, task))]
    measure, title = f"reverse_kl.{task}", f"held-out reverse KL on {task}"
    values = {entry.key: means[entry.key] for entry in ranked}
    if len(gaps) < len(ranked) - 1:
        return Finding(measure, title, values, None, [], f"The {title} is not compared: the teachers differ.")
    finding = _finding(measure, f"{title} (lower is better)", "{:z.4f}", values, gaps, entries)
    return replace(finding, title=title)


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _subject(entry: Entry) -> str:
    done, wanted = len(entry.furthest[0].typed.updates), entry.about.recipe["updates"]
    return entry.name if done >= wanted else f"{entry.name}, with only {done} of its {wanted} updates,"


def _won(finding: Finding, entries: Sequence[Entry]) -> str:
    lacking = [entry.name for entry in entries if entry.key not in finding.values]
    return finding.title + (f" (unknown for {listed(lacking)})" if lacking else "")


def headline(findings: Sequence[Finding], entries: Sequence[Entry]) -> str:
    if not findings:
        return "No winner: these runs have no figure in common yet."
    sentences = [
        f"{_subject(entry)} wins on {listed(won)}."
        for entry in entries
        if (won := [_won(each, entries) for each in findings if each.winner == entry.key])
    ]
    if not sentences:
        return "No winner: no difference on equal work is shown to be larger than the noise."
    scores = [each for each in findings if each.measure.startswith(("score.", "reverse_kl.")) and each.gaps]
    if not any(each.winner for each in scores):
        sentences.append("There is no winner on quality." if scores else "Quality was not compared.")
    return " ".join(sentences)
