"""Two benchmarks, compared problem by problem."""

import contextlib
import dataclasses
from pathlib import Path
from statistics import fmean
from typing import NotRequired, TypedDict, cast

from opd.shared.errors import BadInput
from opd.shared.files import read_json
from opd.shared.spec.spec import differences
from opd.shared.statistics import paired_difference, paired_per_token, per_token, problem_means
from opd.shared.summaries import FORMAT_VERSION, Summary, TaskSummary, by_value, limit_notes, miss_counts, teacher_of
from opd.shared.tasks.rescoring import with_by_value
from opd.tools.evaluation.tables import UNKNOWN, shown
from opd.tools.report.formatting import kl, kl_change
from opd.tools.report.terminal import console, say, table

_MAY_DIFFER = ("model", "weights", "seed", "limit")


class PairedTask(TypedDict):
    score: float
    against: float
    difference: float
    ci95: list[float] | None
    problems: int
    distinguishable: bool
    by_value: dict[str, object] | None
    """The same figures for the scores by value."""
    spelling: float | None
    """The part of `difference` that is not there by value."""


class PairedKl(TypedDict):
    mean: float | None
    against: float | None
    difference: float
    ci95: list[float] | None
    problems: int
    distinguishable: bool


class Paired(TypedDict):
    """`comparison.json`."""

    format_version: int
    name: str
    against: str
    tasks: dict[str, PairedTask]
    cautions: list[str]
    reverse_kl: NotRequired[dict[str, PairedKl]]


def read_summary(given: Path) -> Summary:
    """Of a benchmark's folder, or of its `summary.json`."""
    path = given / "summary.json" if given.is_dir() else given
    if not path.is_file():
        mend = "Give the --out of `opd benchmark`, or a folder such as RUN/benchmarks/base."
        raise BadInput(f"{given} is not a finished benchmark: it has no summary.json. {mend}")
    summary = read_json(path)
    with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError):
        if summary["format_version"] > FORMAT_VERSION:
            raise BadInput(f"{path} has format {summary['format_version']}, from a newer opd-bench. Upgrade.")
        if (summary["tasks"] or summary["reverse_kl"]) and summary["name"] and summary["settings"]:
            for found in summary.get("reverse_kl", {}).values():
                per_token(found["per_problem"])
                teacher_of(found)
            for scores in summary["tasks"].values():
                problem_means(scores["per_problem"])
                miss_counts(scores)
                problem_means(by_value(scores).get("per_problem", {}))
            return with_by_value(cast(Summary, summary), path.parent)
    raise BadInput(f"{path} is not a summary that `opd benchmark` wrote. Score its responses again with --responses.")


def _cautions(ours: Summary, theirs: Summary) -> list[str]:
    found = differences(theirs["settings"], ours["settings"])
    known = [each for each in found if each.key not in _MAY_DIFFER and None not in (each.before, each.after)]
    incomplete = [each["name"] for each in (ours, theirs) if not each.get("complete", True)]
    return [
        *(f"The settings differ in {each}" for each in known),
        *(f"{name} is incomplete." for name in incomplete),
        *limit_notes(ours),
        *limit_notes(theirs),
    ]


def _figures(ours: TaskSummary, theirs: TaskSummary, shared: list[str]) -> dict[str, object]:
    a, b = (problem_means({problem: each["per_problem"][problem] for problem in shared}) for each in (ours, theirs))
    return {"score": fmean(a.values()), "against": fmean(b.values())} | dataclasses.asdict(paired_difference(a, b))


def _paired_task(ours: TaskSummary, theirs: TaskSummary, shared: list[str]) -> PairedTask:
    found = cast(PairedTask, _figures(ours, theirs, shared) | {"by_value": None, "spelling": None})
    if all(by_value(each).get("per_problem", {}).keys() >= set(shared) for each in (ours, theirs)):
        found["by_value"] = figures = _figures(by_value(ours), by_value(theirs), shared)
        found["spelling"] = found["difference"] - cast(float, figures["difference"])
    return found


def _paired_kls(ours: Summary, theirs: Summary, cautions: list[str]) -> dict[str, PairedKl]:
    found = {}
    for task, own in ours.get("reverse_kl", {}).items():
        if (other := theirs.get("reverse_kl", {}).get(task)) is None:
            continue
        if not (shared := own["per_problem"].keys() & other["per_problem"].keys()):
            continue
        if teacher_of(own) != teacher_of(other):
            cautions.append(f"{task} is left out: its teachers differ ({own['teacher']}, {other['teacher']}).")
            continue
        a, b = ({problem: each["per_problem"][problem] for problem in sorted(shared)} for each in (own, other))
        means = {"mean": per_token(a)[0], "against": per_token(b)[0]}
        found[task] = cast(PairedKl, means | dataclasses.asdict(paired_per_token(a, b)))
    return found


def compare(ours: Summary, theirs: Summary) -> Paired:
    """In saved responses ids are the user's own, so one id with two truths is two problems."""
    tasks = {}
    for task in (task for task in ours["tasks"] if task in theirs["tasks"]):
        a, b = (problem_means(each["tasks"][task]["per_problem"]) for each in (ours, theirs))
        own, other = (each.get("truths", {}).get(task, {}) for each in (ours, theirs))
        a = {
            problem: mean
            for problem, mean in a.items()
            if problem not in own or other.get(problem) in (None, own[problem])
        }
        if shared := sorted(a.keys() & b.keys()):
            tasks[task] = _paired_task(ours["tasks"][task], theirs["tasks"][task], shared)
    left_out: list[str] = []
    kls = _paired_kls(ours, theirs, left_out)
    if left_out and not tasks and not kls:
        raise BadInput(f"{left_out[0]} Benchmark both with one --recipe.")
    if not tasks and not kls:
        raise BadInput(
            f"{ours['name']} and {theirs['name']} share no problem, so they cannot be compared. "
            "Benchmark both on the same tasks and split."
        )
    cautions = [*_cautions(ours, theirs), *left_out]
    paired = Paired(
        format_version=FORMAT_VERSION, name=ours["name"], against=theirs["name"], tasks=tasks, cautions=cautions
    )
    if kls:
        paired["reverse_kl"] = kls
    return paired


def _kl_row(task: str, found: PairedKl) -> list[object]:
    verdict = "further" if found["difference"] > 0 else "nearer"
    return [
        task,
        found["problems"],
        *(UNKNOWN if mean is None else kl(mean) for mean in (found["mean"], found["against"])),
        kl_change(found["difference"], found["ci95"]),
        verdict if found["distinguishable"] else "not distinguishable",
    ]


def print_comparison(comparison: Paired) -> None:
    shown_tasks = {}
    for task, strict in comparison["tasks"].items():
        shown_tasks[task] = strict
        if strict.get("by_value"):
            shown_tasks[f"{task}, by value"] = cast(PairedTask, strict["by_value"])
    rows = [
        [
            task,
            each["problems"],
            shown("{:.3f}", each["score"]),
            shown("{:.3f}", each["against"]),
            shown("{:+.3f}", each["difference"]),
            "[{:+.3f}, {:+.3f}]".format(*each["ci95"]) if each["ci95"] else UNKNOWN,
            ("higher" if each["difference"] > 0 else "lower") if each["distinguishable"] else "not distinguishable",
        ]
        for task, each in shown_tasks.items()
    ]
    say(f"{comparison['name']} against {comparison['against']}, on the problems that both have:")
    if rows:
        console.print(table(["task", "problems", "score", "against", "difference", "95% interval", ""], rows))
    if kls := comparison.get("reverse_kl"):
        header = ["task", "problems", "reverse KL", "against", "difference [95%]", "to the teacher"]
        console.print(table(header, [_kl_row(*each) for each in kls.items()]))
    for task, each in comparison["tasks"].items():
        if spelling := each.get("spelling"):
            say(f"{task}: of the difference of {each['difference']:+.3f}, {spelling:+.3f} is spelling.")
    for caution in comparison["cautions"]:
        say(caution)
