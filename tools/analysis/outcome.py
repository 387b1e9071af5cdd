"""The answer for one entry: what was distilled, how much of the gap it closed, for how much, and what to take."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from statistics import fmean

from opd.shared.run_folder import checkpoint_name
from opd.tools.analysis.amounts import duration, usd
from opd.tools.analysis.entries import Entry, Member
from opd.tools.analysis.formulas import known, mean
from opd.tools.analysis.report_schema import Answer, Checkpoint, Progress
from opd.tools.analysis.schema import CaseStudy, Meta
from opd.tools.analysis.students import Scale, Student, benchmarked_updates, model_at, scales_of, students_of
from opd.tools.analysis.verdict import listed

_SMALLEST_GAP = 0.02
"""A share of a smaller gap would be noise over noise."""


def _teachers(meta: Meta) -> Iterator[str]:
    for task, settings in meta.recipe["tasks"].items():
        if teacher := settings.get("teacher"):
            yield f"{teacher.get('model') or teacher.get('url')} for {task}"


def hardware(meta: Meta) -> str:
    if meta.gpu is None:
        return "a hosted service" if meta.hosted else "no GPU"
    price = meta.gpu.usd_per_hour
    return f"{meta.gpus['total']} x {meta.gpu.name}" + ("" if price is None else f" at ${price:g} an hour each")


def setting_of(studies: Sequence[CaseStudy]) -> list[str]:
    """Which student, which teachers, on what and when."""
    metas = [study.meta for study in studies]
    students = list(dict.fromkeys(meta.recipe["student"]["model"] for meta in metas))
    teachers = list(dict.fromkeys(each for meta in metas for each in _teachers(meta)))
    ends = known(row.ended_at for study in studies for row in study.updates[-1:] if not study.meta.imported)
    days = sorted({f"{datetime.fromtimestamp(end, UTC):%Y-%m-%d}" for end in ends if 0 <= end < 1e11})
    when = f", {' to '.join(dict.fromkeys([days[0], days[-1]]))} (UTC)" if days else ""
    frameworks = listed(list(dict.fromkeys(meta.framework for meta in metas)))
    machines = listed(list(dict.fromkeys(map(hardware, metas))))
    lines = [
        f"Student{'s' if students[1:] else ''}: {listed(students)}.",
        f"Teacher{'s' if teachers[1:] else ''}: {listed(teachers)}.",
        f"Trained by {frameworks} {'with' if machines == 'no GPU' else 'on'} {machines}{when}.",
    ]
    origins = list(dict.fromkeys(meta.imported.origin for meta in metas if meta.imported))
    return [*lines, f"Imported from {listed(origins)}, and not measured by opd-bench."] if origins else lines


def checkpoint_of(student: Student, scales: Sequence[Scale]) -> Checkpoint:
    """Of the seed that did best."""

    def quality(member: Member) -> float:
        return scales[0].sign * (scales[0].of(member, model_at(student.update)) or 0) if scales else 0

    best = max(student.entry.members, key=quality)
    folder = best.run.checkpoint(student.update)
    has_weights = any(folder.glob("*.safetensors"))  # an archive keeps only the config
    path = folder.relative_to(best.run.path).as_posix() if has_weights else None
    return Checkpoint(best.typed.meta.name, student.update, path)


def where(checkpoint: Checkpoint) -> str:
    if checkpoint.path:
        return f"{checkpoint.run}/{checkpoint.path}"
    return f"{checkpoint_name(checkpoint.update)} of {checkpoint.run} (its weights are not in this folder)"


def _gap_closed(base: float | None, student: float, teacher: float | None) -> float | None:
    if base is None or teacher is None or teacher - base < _SMALLEST_GAP:
        return None
    return (student - base) / (teacher - base)


def _progress(student: Student, base: Student | None, scale: Scale) -> Progress:
    members, value = student.entry.members, student.value(scale)
    teachers = [mean(member.score(f"teacher-{task}", task) for member in members) for task in scale.tasks]
    teacher = None if scale.is_kl or None in teachers else mean(teachers)
    before, lead = (base.value(scale), student.lead(base, scale)) if base else (None, None)
    is_clear = None if lead is None or lead.over_problems is None else lead.is_ahead or lead.is_behind
    measure = "reverse_kl" if scale.is_kl else "score"
    return Progress(list(scale.tasks), measure, before, value, teacher, _gap_closed(before, value, teacher), is_clear)


def _told(found: Progress) -> str:
    doubt = " (within the noise)" if found.is_clear is False else ""
    if found.measure == "reverse_kl":
        if found.base is None:
            return f"{found.student:z.4f} nats a token (0 is the teacher), with no benchmark of the base"
        return f"{found.base:z.4f} to {found.student:z.4f} nats a token{doubt}, where 0 is the teacher"
    if found.base is None:
        return f"{found.student:.2f}, with no benchmark of the base"
    change = f"{found.base:.2f} to {found.student:.2f}{doubt}"
    if found.teacher is None:
        return change
    change += f", teacher{'s' if found.tasks[1:] else ''} {found.teacher:.2f}"
    if found.gap_closed is None:
        return f"{change}: there was no gap to close"
    if found.gap_closed < 0:
        return f"{change}: none of the gap closed"
    return f"{change}: {found.gap_closed:.0%} of the gap closed"


def _price(entry: Entry) -> str:
    """To end a sentence."""
    each = " a run" if len(entry.members) > 1 else ""
    about = "an estimated " if entry.about.cost_is_estimate else ""
    if (whole := entry.figure("total", "usd")) is not None and not entry.about.imported:
        return f", for {about}{usd(whole)}{each}"
    if (training := entry.figure("cost_usd")) is not None:
        return f", for {about}{usd(training)} of training{each}"
    seconds = entry.figure("total", "seconds")
    return "" if seconds is None else f", in {duration(seconds)}{each} (no price is set)"


def _to_take(students: list[Student], scales: Sequence[Scale]) -> tuple[Student, str]:
    """The last, unless an earlier one is clearly better. The highest of several is often the luckiest."""
    last = students[-1]
    if better := [each for each in students[:-1] if each.beats(last, scales)]:
        best = max(better, key=lambda each: scales[0].sign * each.value(scales[0]))
        figures = (f"{scale.say(best.value(scale))} against {scale.say(last.value(scale))}" for scale in scales)
        said = listed([f"{scale.title} {each}" for scale, each in zip(scales, figures, strict=True)])
        return best, f"it is clearly better than {model_at(last.update)} ({said})"
    return last, ""


def _unmeasured(entry: Entry, done: str) -> Answer:
    best = entry.furthest[0]
    reasons = [f"To measure a checkpoint: opd benchmark {best.typed.meta.name}/checkpoints/update-N."]
    checkpoint = None
    if exported := best.run.exported_updates():
        checkpoint = checkpoint_of(Student(replace(entry, members=[best]), exported[-1]), [])
        reasons = [f"The last checkpoint is {where(checkpoint)}. Give it to `opd benchmark` before you use it."]
    if entry.about.imported:
        reasons = []
    headline = f"Whether the student learnt is unknown: it has no benchmark. {done}{_price(entry)}."
    return Answer("unmeasured", headline, reasons, setting_of([m.typed for m in entry.members]), checkpoint=checkpoint)


def outcome_of(whole: Entry) -> Answer:
    """Of the runs whose benchmarks got furthest."""
    count, wanted = len(whole.furthest[0].typed.updates), whole.about.recipe["updates"]
    lasts = [max(benchmarked_updates(member), default=0) for member in whole.members]
    entry = replace(
        whole, members=[each for each, last in zip(whole.members, lasts, strict=True) if last == max(lasts)]
    )
    if not scales_of(entry.members, model_at(max(lasts))):  # such as seeds that each have their own teacher
        entry = replace(entry, members=entry.members[:1])
    if not max(lasts) or not (scales := scales_of(entry.members, model_at(max(lasts)))):
        return _unmeasured(whole, f"{count} of {wanted} updates are done")
    students = students_of(entry, scales)
    last, base = students[-1], None if students[0].update else students[0]
    trained = tuple(task for task in scales[0].tasks if entry.about.recipe["tasks"][task].get("teacher"))
    main = replace(scales[0], tasks=trained or scales[0].tasks)
    overall = _progress(last, base, main)
    by_task = [_progress(last, base, replace(scale, tasks=(task,))) for scale in scales for task in scale.tasks]
    subject = f"{main.title} {f'over {len(main.tasks)} tasks' if main.tasks[1:] else f'on {main.tasks[0]}'}"
    headline = f"{subject[0].upper()}{subject[1:]}: {_told(overall)}{_price(entry)}."
    if last.update < wanted:
        headline = f"Unfinished: {count} of {wanted} updates, benchmarked up to {last.update}. {headline}"
    reasons = [
        f"{each.tasks[0]}{'' if entry.about.recipe['tasks'][each.tasks[0]].get('teacher') else ' (not trained on)'}: "
        f"{'held-out reverse KL ' if each.measure == 'reverse_kl' else ''}{_told(each)}."
        for each in by_task
        if each.tasks != overall.tasks
    ]
    if len(whole.members) > 1:
        values = last.values(main)
        spread = f", from {main.say(min(values))} to {main.say(max(values))}; the mean is {main.say(fmean(values))}"
        reasons.append(f"{len(values)} of {len(whole.members)} seeds count here{spread if values[1:] else ''}.")
    taken, why = _to_take(students, scales)
    checkpoint = checkpoint_of(taken, scales) if taken.update and not entry.about.imported else None
    if not taken.update:
        reasons.append(f"Keep the base: {why}.")
    elif checkpoint and overall.is_clear is False and taken is last:
        doubt = f"Its {main.title} is not shown to be better than the base's."
        reasons.append(f"The last checkpoint is {where(checkpoint)}. {doubt}")
    elif checkpoint:
        reasons.append(f"Take {where(checkpoint)}{f': {why}' if why else ''}.")
    setting = setting_of([member.typed for member in whole.members])
    return Answer("measured", headline, reasons, setting, checkpoint=checkpoint, overall=overall, tasks=by_task)
