"""An entry's scores by value and its misses, over its seeds."""

from collections import defaultdict
from statistics import fmean

from opd.shared.summaries import miss_counts
from opd.tools.analysis.entries import Entry


def per_problem(entry: Entry, model: str, task: str) -> dict[str, float]:
    """Under the keys of `Entry.per_problem`. Empty unless it is of the same runs, so that the two can be subtracted."""
    found = defaultdict(list)
    for member in entry.members:
        keys = member.per_problem(model, task)
        valued = member.per_problem_by_value(model, task) if keys else {}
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
