"""The answer for several entries: the best quality, and among equals the least money or time to reach it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opd.shared.statistics import t975
from opd.tools.analysis import noise, sweeps, verdict
from opd.tools.analysis.amounts import amount
from opd.tools.analysis.entries import Entry
from opd.tools.analysis.outcome import checkpoint_of, setting_of, where
from opd.tools.analysis.report_schema import Answer, Needed, Race, Standing
from opd.tools.analysis.students import Lead, Scale, Student, scales_of, students_of
from opd.tools.analysis.verdict import listed

WORTH_SAVING = 0.1
"""Two runs of one setup differ by about this share in cost and time."""
_POWER = math.sqrt(2)
"""A margin this many times under a difference finds it four times in five."""
_MOST_SEEDS = 30


@dataclass(frozen=True, eq=False)
class _Rival:
    entry: Entry
    """With its runs that reached a final benchmark."""
    base: Student | None
    trained: list[Student]

    @property
    def final(self) -> Student:
        return self.trained[-1]


def _rivals(entries: Sequence[Entry]) -> tuple[list[_Rival], list[Scale]]:
    finished = [replace(entry, members=[m for m in entry.members if scales_of([m])]) for entry in entries]
    finished = [entry for entry in finished if entry.members]
    scales, rivals = scales_of([member for entry in finished for member in entry.members]), []
    for entry in finished if scales else ():
        students = students_of(entry, scales)
        rivals.append(_Rival(entry, None if students[0].update else students[0], [s for s in students if s.update]))
    return sorted(rivals, key=lambda each: -scales[0].sign * each.final.value(scales[0])), scales


def _estimates(student: Student, column: str) -> list[noise.Estimate]:
    """Of each run's sum up to the checkpoint. The first update holds the start-up, and says nothing of the noise."""
    found = []
    for member in student.entry.members:
        values = [row[column] for row in member.typed.updates if row.update <= student.update]
        later = np.array([[row[column]] for row in member.typed.updates[1:] if row[column] is not None], float)
        usual = noise.over_updates(later, lambda rows: rows[..., 0].mean(axis=-1)) if len(later) else None
        error = None if usual is None or usual.error is None else usual.error * len(later) ** 0.5 * len(values) ** 0.5
        found.append(noise.Estimate(sum(values), error, usual.degrees if usual else 1))
    return found


def _is_less(a: Student, b: Student, column: str) -> bool:
    ours, theirs = a.spent(column), b.spent(column)
    if ours is None or theirs is None or ours > (1 - WORTH_SAVING) * theirs:
        return False
    margin = noise.margin(_estimates(a, column), _estimates(b, column))
    return margin is not None and theirs - ours > margin


def _is_cheaper(a: Student, b: Student, column: str) -> bool:
    """An optimizer's settings do not make a machine faster: between them, only less work is a saving."""
    if a.entry.members[0].machinery == b.entry.members[0].machinery and not _is_less(a, b, "train_tokens"):
        return False
    return _is_less(a, b, column)


def _soonest_as_good(rival: _Rival, other: Student, scales: Sequence[Scale]) -> Student:
    """With the benefit of every doubt, so that no saving comes from luck or from being benchmarked more often."""
    found = next((each for each in rival.trained if not other.beats(each, scales)), rival.final)
    was_tried = any(other.update <= each.update < found.update for each in rival.trained)
    if found.update > other.update and not was_tried and other.update < other.entry.about.recipe["updates"]:
        return Student(rival.entry, other.update)
    return found


def _needed(a: Student, b: Student, scale: Scale) -> Needed:
    """To show either that the two differ, or that they are the same."""
    lead = a.lead(b, scale)
    wanted = max(abs(lead.size), scale.tolerance - abs(lead.size), 1e-9) / _POWER
    problems = seeds = None
    if lead.over_problems is not None and lead.over_problems > wanted:
        problems = math.ceil(lead.problems * (lead.over_problems / wanted) ** 2 / 10) * 10
    if lead.over_seeds is not None and lead.over_seeds > wanted:
        sd, counts = noise.pooled_sd(a.values(scale), b.values(scale)), range(2, _MOST_SEEDS)
        seeds = next((n for n in counts if t975(2 * n - 2) * sd * math.sqrt(2 / n) <= wanted), _MOST_SEEDS)
    return Needed(seeds, problems)


def _what_would(needed: Needed, lead: Lead) -> str:
    more = [f"about {needed.problems:,} problems a task, in place of {lead.problems:,}"] if needed.problems else []
    if needed.seeds:
        more.append(f"{'at least' if needed.seeds == _MOST_SEEDS else 'about'} {needed.seeds} seeds of each")
    return f"To tell would take {', and '.join(more) or 'more seeds of each'}."


def _took(student: Student) -> str:
    return amount(student.spent("cost_usd"), student.spent("window_s")).replace(", ", " in ")


class _Contest:
    def __init__(self, rivals: list[_Rival], scales: list[Scale]) -> None:
        self.rivals, self.scales, self.main = rivals, scales, scales[0]
        self.leader = rivals[0]
        self.level = [each for each in rivals if not self.leader.final.beats(each.final, scales)]
        """Those that the leader does not clearly beat, itself among them."""
        is_priced = all(each.final.spent("cost_usd") for each in self.level)
        self.column = "cost_usd" if is_priced else "window_s"
        self.enough = {each: found for each in self.level if (found := self._first_good_enough(each))}
        undercut = [each for each in self.level if self._is_undercut(each)]
        if all(each in undercut for each in self.enough):  # they undercut one another, so none of them is cheapest
            undercut = [each for each in undercut if each not in self.enough]
        self.left = [each for each in self.level if each not in undercut]

    def _first_good_enough(self, rival: _Rival) -> Student | None:
        finals = [each.final for each in self.level]
        return next((s for s in rival.trained if all(s.matches(final, self.scales) for final in finals)), None)

    def _is_undercut(self, rival: _Rival) -> bool:
        return any(
            _is_cheaper(student, _soonest_as_good(rival, student, self.scales), self.column)
            for other, student in self.enough.items()
            if other is not rival
        )

    def pick(self, rival: _Rival) -> Student:
        """An earlier checkpoint only where stopping there is what wins."""
        others = [each for each in self.level if each is not rival]
        wins_anyway = all(
            _is_cheaper(rival.final, _soonest_as_good(each, rival.final, self.scales), self.column) for each in others
        )
        return rival.final if wins_anyway or self.left != [rival] else self.enough.get(rival, rival.final)

    def has_learnt(self) -> bool:
        """False only where that could be tested. It goes by the problems: two seeds would hide a large gain."""
        if self.leader.base is None:
            return True
        leads = [self.leader.final.lead(self.leader.base, scale) for scale in self.scales]
        return any(lead.over_problems is None or replace(lead, over_seeds=None).is_ahead for lead in leads)

    def standing(self, rival: _Rival) -> str:
        if rival in self.left:
            return "use" if len(self.left) == 1 else "level"
        if rival in self.level:
            return "dearer" if self.column == "cost_usd" else "slower"
        return "worse"

    def figure(self, student: Student) -> str:
        return self.main.say(student.value(self.main))


def _use(contest: _Contest) -> tuple[str, list[str]]:
    (best,), main = contest.left, contest.main
    name, pick = best.entry.name, contest.pick(best)
    if len(contest.level) == 1:
        second = contest.rivals[1]
        scale = next(each for each in contest.scales if pick.lead(second.final, each).is_ahead)
        ours, theirs = (scale.say(each.value(scale)) for each in (pick, second.final))
        headline = f"Use {name}: it ends best, with a {scale.title} of {ours} against {theirs} for {second.entry.name}."
        took = f"Its training took {_took(pick)}; that of {second.entry.name} took {_took(second.final)}."
        return headline, [f"That lead is larger than the noise. {took}"]
    others = [_soonest_as_good(each, pick, contest.scales) for each in contest.level if each is not best]
    nearest = min(others, key=lambda each: each.spent(contest.column) or math.inf)
    how = "for the least money" if contest.column == "cost_usd" else "soonest"
    headline = (
        f"Use {name}: it reaches the same quality {how}, {_took(pick)} against {_took(nearest)} "
        f"for {nearest.entry.name}."
    )
    finals = listed(
        [f"{each.entry.name} ends at {contest.figure(each.final)}" for each in contest.level if each is not best]
    )
    reasons = [
        f"It has a {main.title} of {contest.figure(pick)} at update {pick.update}, and {finals}. "
        f"It is shown to be no more than {main.say(main.tolerance)} worse."
    ]
    if contest.column == "cost_usd":
        reasons += [f"{s.entry.name} gets there sooner: {_took(s)}." for s in others if _is_less(s, pick, "window_s")]
    return headline, reasons


def _untested(contest: _Contest) -> Answer:
    top, column = contest.leader, contest.column
    seen = f"{top.entry.name} has the best {contest.main.title} ({contest.figure(top.final)})"
    if all(each.final.spent(column) for each in contest.level):
        least = min(contest.level, key=lambda each: each.final.spent(column) or 0)
        seen += f", and {least.entry.name} {'cost' if column == 'cost_usd' else 'took'} least ({_took(least.final)})"
    why = "A reported score has no interval" if any(each.entry.about.imported for each in contest.level) else ""
    mend = f"{why or 'Their results cannot be paired'}. To tell, benchmark their checkpoints on the same problems."
    return Answer("cannot tell", f"These runs cannot tell which to use. As they stand, {seen}.", [mend], [])


def _open(contest: _Contest) -> Answer:
    """Several are left."""
    left, main = contest.left, contest.main
    names, first = [each.entry.name for each in left], left[0]
    if all(each in contest.enough for each in left):
        less = "cheaper" if contest.column == "cost_usd" else "quicker"
        headline = f"Use {' or '.join(names)}: they reach the same quality, and none is clearly {less}."
        figures = listed([f"{contest.figure(each.final)} for {each.entry.name}" for each in left])
        reason = f"The {main.title} is {figures}. They are shown to lie within {main.say(main.tolerance)}."
        return Answer("either", headline, [reason], [], use=[each.entry.key for each in left])
    second = next((each for each in left[1:] if each not in contest.enough), left[1])
    leads = {scale: first.final.lead(second.final, scale) for scale in contest.scales}
    if any(lead.over_problems is None for lead in leads.values()):
        return _untested(contest)
    if any(lead.is_ahead for lead in leads.values()) and any(lead.is_behind for lead in leads.values()):
        headline = f"It depends on the task: {names[0]} scores higher, and {second.entry.name} is nearer its teacher."
        return Answer("cannot tell", headline, ["Choose by the task that matters more."], [])
    scale = max(leads, key=lambda each: (leads[each].margin + abs(leads[each].size)) / (each.tolerance or 1e-9))
    lead, needed = leads[scale], _needed(first.final, second.final, scale)
    reasons = [
        f"{names[0]} and {second.entry.name} differ by {scale.say(abs(lead.size))} in {scale.title}, "
        f"and the noise is {scale.say(lead.margin)}.",
        _what_would(needed, lead),
        f"If you must choose now, {names[0]} has the best {main.title} of them, {contest.figure(first.final)}.",
    ]
    if out := [each.entry.name for each in contest.rivals if each not in contest.level]:
        reasons.append(f"Clearly worse: {listed(out)}.")
    headline = f"These runs cannot tell whether to use {' or '.join(names)}: the difference is within the noise."
    return Answer("cannot tell", headline, reasons, [], needed=needed)


def _task_caveats(best: _Rival, contest: _Contest) -> Iterator[str]:
    """What the mean over tasks hides."""
    for scale in contest.scales:
        for task in scale.tasks:
            own = replace(scale, tasks=(task,))
            ahead = [each for each in contest.rivals if each is not best and each.final.lead(best.final, own).is_ahead]
            if ahead:
                top = max(ahead, key=lambda each: own.sign * each.final.value(own))
                figures = " against ".join(own.say(each.final.value(own)) for each in (top, best))
                yield f"On {task} alone, {top.entry.name} is better: {own.title} {figures}."
            finding = None if scale.is_kl else verdict.quality(task, [each.entry for each in contest.rivals])
            if finding and finding.winner == best.entry.key and finding.title.endswith(verdict.NOT_BY_VALUE):
                yield f"Its lead on {task} may be spelling alone: by value it is not clear."


def _if_less_will_do(best: _Rival, contest: _Contest, targets: dict[str, Race]) -> Iterator[str]:
    def reaching(rival: _Rival) -> Student | None:
        runs = [race.entries[rival.entry.key] for race in targets.values()]
        updates = [each.update for found in runs for each in found]
        if not runs or None in updates or any(len(found) < len(rival.entry.members) for found in runs):
            return None
        return Student(rival.entry, max(each or 0 for each in updates))

    ours = reaching(best) or best.final
    cheaper = [
        s for each in contest.rivals if (s := reaching(each)) and s.update and _is_cheaper(s, ours, contest.column)
    ]
    if cheaper:
        other = min(cheaper, key=lambda each: each.spent(contest.column) or 0)
        levels = listed([f"{race.score:.2f} on {task}" for task, race in targets.items()])
        took = f"{_took(other)} against {_took(ours)}"
        yield f"If a score of {levels} is enough, {other.entry.name} had it for less: {took}."


def _decided(contest: _Contest, targets: dict[str, Race]) -> Answer:
    main = contest.main
    if not contest.has_learnt() and (base := contest.leader.base):
        best = f"{contest.leader.entry.name}, has a {main.title} of {contest.figure(contest.leader.final)}"
        reason = f"The best, {best}. The base has {contest.figure(base)}."
        return Answer("none", "Use none of them yet: no student is shown to be better than the base.", [reason], [])
    if len(contest.left) > 1:
        answer = _open(contest)
        if answer.outcome != "either":
            return answer
    else:
        answer = Answer("use", *_use(contest), [], use=[contest.left[0].entry.key])
    chosen = contest.left[0]
    reasons = [*answer.reasons, *_task_caveats(chosen, contest)]
    if len(contest.level) == 1:
        reasons += _if_less_will_do(chosen, contest, targets)
        reasons += sweeps.at_the_edge(chosen.entry, [each.entry for each in contest.rivals])
    if any(len(each.entry.members) == 1 for each in contest.rivals):
        reasons.append("With one seed, this holds for these runs. Run with --seeds 3 to see whether it repeats.")
    checkpoint = checkpoint_of(contest.pick(chosen), contest.scales)
    return replace(answer, reasons=[*reasons, f"Take {where(checkpoint)}."], checkpoint=checkpoint)


def _left_out(entries: Sequence[Entry], rivals: Sequence[_Rival]) -> Iterator[str]:
    judged = {each.entry.key: len(each.entry.members) for each in rivals}
    if rivals and (absent := [entry.name for entry in entries if entry.key not in judged]):
        yield f"Not judged, for want of a final benchmark: {listed(absent)}."
    for entry in entries:
        if (count := judged.get(entry.key, 0)) and count < len(entry.members):
            yield f"Only {count} of the {len(entry.members)} seeds of {entry.name} reached a final benchmark."


def _standings(
    entries: Sequence[Entry], rivals: Sequence[_Rival], scales: list[Scale], states: dict[str, str]
) -> list[Standing]:
    found = []
    for rival in rivals:
        final, key = rival.final, rival.entry.key
        spent = final.spent("cost_usd"), final.spent("window_s")
        found.append(Standing(key, states.get(key, "not judged"), final.value(scales[0]), *spent))
    for entry in entries:
        if all(each.entry != entry.key for each in found):
            whole = Student(replace(entry, members=entry.furthest), len(entry.furthest[0].typed.updates))
            spent = (whole.spent("cost_usd"), whole.spent("window_s")) if whole.update else (None, None)
            found.append(Standing(entry.key, "not judged", None, *spent))
    return found


def _other_training(rivals: Sequence[_Rival], scales: Sequence[Scale]) -> Iterator[str]:
    for task in (task for scale in scales for task in scale.tasks):
        without = [each.entry.name for each in rivals if not each.entry.about.recipe["tasks"][task].get("teacher")]
        if 0 < len(without) < len(rivals):
            yield f"{listed(without)} did not train on {task}, which counts here."


def _other_sampling(rivals: Sequence[_Rival]) -> Iterator[str]:
    """A swept key is no breach of parity, but one of these changes the benchmark as well as the training."""
    own = [each.entry.about.recipe["sampling"] for each in rivals]
    if keys := [f"sampling.{key}" for key in own[0] if any(each.get(key) != own[0][key] for each in own)]:
        yield f"Each was benchmarked with its own {listed(keys)}, so a lead need not come from the training."


def _apart_from_imports(rivals: list[_Rival]) -> list[_Rival]:
    """A score that cannot be tested would hide what the others do show."""
    ours = [each for each in rivals if not each.entry.about.imported]
    return ours if len(ours) > 1 else rivals


def decide(entries: Sequence[Entry], targets: dict[str, Race]) -> Answer:
    rivals, scales = _rivals(entries)
    states = {}
    if len(rivals) < 2:
        has = f"only {rivals[0].entry.name} has a final benchmark" if rivals else "they share no final benchmark"
        mend = "To tell, each needs a benchmark of its last checkpoint, on the same tasks. Speed alone does not decide."
        answer = Answer("cannot tell", f"These runs cannot tell which to use: {has}.", [mend], [])
    else:
        contest = _Contest(_apart_from_imports(rivals), scales)
        answer = _decided(contest, targets)
        reasons = [*answer.reasons, *_other_sampling(contest.rivals), *_other_training(rivals, scales)]
        reasons += _left_out(entries, rivals)
        if reported := [each.entry.name for each in rivals if each not in contest.rivals]:
            reasons.append(f"Not judged, since a reported score has no interval: {listed(reported)}.")
        answer = replace(answer, reasons=reasons)
        if answer.outcome != "none":
            states = {each.entry.key: contest.standing(each) for each in contest.rivals}
    return replace(
        answer,
        setting=setting_of([member.typed for entry in entries for member in entry.members]),
        quality=scales[0].title if scales else None,
        quality_tasks=list(scales[0].tasks) if scales else [],
        standings=_standings(entries, rivals, scales, states),
    )
