"""Two benchmarks, compared problem by problem."""

import contextlib
import dataclasses
from pathlib import Path
from statistics import fmean
from typing import TypedDict, cast

from opd.shared.errors import BadInput
from opd.shared.files import read_json
from opd.shared.spec.spec import differences
from opd.shared.statistics import paired_difference, problem_means
from opd.shared.summaries import FORMAT_VERSION, Summary
from opd.tools.evaluation.tables import UNKNOWN, shown
from opd.tools.report.terminal import console, say, table

_MAY_DIFFER = ("model", "weights", "seed")


class PairedTask(TypedDict):
    score: float
    against: float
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


def read_summary(given: Path) -> Summary:
    """Of a benchmark's folder, or of its `summary.json`."""
    path = given / "summary.json" if given.is_dir() else given
    if not path.is_file():
        mend = "Give the --out of `opd benchmark`, or a folder such as RUN/benchmarks/base."
        raise BadInput(f"{given} is not a finished benchmark: it has no summary.json. {mend}")
    summary = read_json(path)
    with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError):
        if summary["format_version"] > FORMAT_VERSION:
            raise BadInput(f"{path} has format {summary['format_version']}, from a newer opd-bench. Upgrade.")
        if summary["tasks"] and summary["name"] and summary["settings"]:
            for scores in summary["tasks"].values():
                problem_means(scores["per_problem"])
            return cast(Summary, summary)
    raise BadInput(f"{path} is not a summary that `opd benchmark` wrote. Score its responses again with --responses.")


def _cautions(ours: Summary, theirs: Summary) -> list[str]:
    found = differences(theirs["settings"], ours["settings"])
    known = [each for each in found if each.key not in _MAY_DIFFER and None not in (each.before, each.after)]
    incomplete = [each["name"] for each in (ours, theirs) if not each.get("complete", True)]
    return [*(f"The settings differ in {each}" for each in known), *(f"{name} is incomplete." for name in incomplete)]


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
            means = {"score": fmean(a[each] for each in shared), "against": fmean(b[each] for each in shared)}
            tasks[task] = cast(PairedTask, means | dataclasses.asdict(paired_difference(a, b)))
    if not tasks:
        raise BadInput(
            f"{ours['name']} and {theirs['name']} share no problem, so they cannot be compared. "
            "Benchmark both on the same tasks and split."
        )
    cautions = _cautions(ours, theirs)
    return Paired(
        format_version=FORMAT_VERSION, name=ours["name"], against=theirs["name"], tasks=tasks, cautions=cautions
    )


def print_comparison(comparison: Paired) -> None:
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
        for task, each in comparison["tasks"].items()
    ]
    say(f"{comparison['name']} against {comparison['against']}, on the problems that both have:")
    console.print(table(["task", "problems", "score", "against", "difference", "95% interval", ""], rows))
    for caution in comparison["cautions"]:
        say(caution)
