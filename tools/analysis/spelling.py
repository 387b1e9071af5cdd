"""An entry's scores by value and its misses, over its seeds."""

import contextlib
from collections import defaultdict
from statistics import fmean

from opd.shared.run_folder import checkpoint_name
from opd.shared.statistics import problem_means
from opd.shared.summaries import by_value, miss_counts
from opd.tools.analysis.entries import Entry, Member
from opd.tools.analysis.partial_reads import UNREADABLE
from opd.tools.analysis.scores import read_tasks


def _of_run(member: Member, model: str, task: str) -> dict[str, float]:
    name = checkpoint_name(member.typed.meta.recipe["updates"]) if model == "final" else model
    with contextlib.suppress(*UNREADABLE):
        scores = read_tasks(member.run.benchmarks / name / "summary.json", member.run.data)[task]
        return problem_means(by_value(scores).get("per_problem", {}))
    return {}


def per_problem(entry: Entry, model: str, task: str) -> dict[str, float]:
    """Under the keys of `Entry.per_problem`. Empty unless it is of the same runs, so that the two can be subtracted."""
    found = defaultdict(list)
    for member in entry.members:
        keys = member.per_problem(model, task)
        valued = _of_run(member, model, task) if keys else {}
        for key in keys:
            if (value := valued.get(key.partition("/")[2])) is None:
                return {}
            found[key].append(value)
    return {key: fmean(values) for key, values in found.items()}


def miss_shares(entry: Entry, model: str, task: str) -> list[float]:
    """Cut off, no answer, spelling and wrong, as shares of the responses. Empty where they are unknown."""
    shares = []
    for member in entry.members:
        scores = member.typed.summary.benchmarks.get(model, {}).get(task, {})
        if (counts := miss_counts(scores)) and (scored := scores.get("scored")):
            shares.append([count / scored for count in counts])
    return [fmean(each) for each in zip(*shares, strict=True)]
