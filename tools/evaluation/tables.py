"""What `opd benchmark` prints."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from opd.shared.summaries import Summary, TaskSummary, average, by_value, miss_counts
from opd.shared.tasks import unanswered
from opd.tools.report.terminal import console, say, table

UNKNOWN = "-"


def samples_of(scores: TaskSummary) -> int:
    return int(average(scores)[0].removeprefix("avg@"))


def shown(form: str, *values: Any) -> str:
    return UNKNOWN if None in values else form.format(*values)


def _average(scores: TaskSummary | None) -> str:
    if not scores:
        return "" if scores is None else UNKNOWN
    interval = " [{:.3f}, {:.3f}]".format(*scores["ci95"]) if scores["ci95"] else ""
    return shown("{:.3f}", average(scores)[1]) + interval + ("" if scores["complete"] else " incomplete")


def _of(form: str, *keys: str) -> Callable[[TaskSummary], str]:
    return lambda scores: shown(form, *(scores.get(key) for key in keys))


def _lengths(scores: TaskSummary) -> str:
    return "{p50:,.0f} / {p90:,.0f} / {p99:,.0f}".format(**found) if (found := scores["response_tokens"]) else UNKNOWN


def _misses(scores: TaskSummary) -> str:
    return " / ".join(f"{count:,}" for count in miss_counts(scores) or ()) or UNKNOWN


def _notes(summary: Summary) -> Iterator[str]:
    yield from summary.get("notes", ())
    for task, scores in summary["tasks"].items():
        if not scores["complete"]:
            yield (
                f"{task} is incomplete: {scores['errors']} of {scores['errors'] + scores['scored']} samples were lost "
                f"to failures, and the limit is {summary['max_error_share'] * 100:g}%."
            )
        if (average(by_value(scores))[1] or 0) < (average(scores)[1] or 0) and scores.get("by_value"):
            yield f"The verifier of {task} gave full marks to wrong answers. Go by the score by value."


def warn_of_unanswered(summaries: Mapping[str, Summary]) -> None:
    for warning in unanswered.warnings(unanswered.of_benchmarks({name: s["tasks"] for name, s in summaries.items()})):
        say(f"Warning: {warning}")


def print_benchmark(summary: Summary) -> None:
    tasks = summary["tasks"]
    counts = sorted(set(map(samples_of, tasks.values())))
    shown_k = sorted({*counts, *(2**power for power in range(counts[-1].bit_length()))})
    rows: dict[str, Callable[[TaskSummary], str]] = {
        f"avg@{'/'.join(map(str, counts))} [95% interval]": _average,
        "by value, whatever the spelling": lambda scores: _average(by_value(scores)),
        "cut off / no answer / spelling / wrong": _misses,
        **{f"pass@{k}": _of("{:.3f}", f"pass@{k}") for k in shown_k},
        "always / sometimes / never solved": _of("{:.0%} / {:.0%} / {:.0%}", "always", "sometimes", "never"),
        "mean with partial credit": _of("{:.3f}", "mean_credit"),
        "finished thinking": _of("{:.1%}", "finished_thinking"),
        "truncated": _of("{:.1%}", "truncated"),
        "tokens p50 / p90 / p99": _lengths,
        "problems / samples / errors": _of("{:,} / {:,} / {:,}", "problems", "scored", "errors"),
        "tokens per second": _of("{:,.0f}", "tokens_per_s"),
        "cost": _of("${:,.2f}", "cost_usd"),
    }
    console.print(table([summary["name"], *tasks], ([name, *map(cell, tasks.values())] for name, cell in rows.items())))
    for note in _notes(summary):
        say(note)
    warn_of_unanswered({summary["name"]: summary})


def print_models(summaries: Mapping[str, Summary]) -> None:
    tasks = {task: samples_of(scores) for each in summaries.values() for task, scores in each["tasks"].items()}
    rows = []
    for name, summary in summaries.items():
        found = [summary["tasks"].get(task) for task in tasks]
        rows += [[name, *map(_average, found)], ["  by value", *(_average(each and by_value(each)) for each in found)]]
    console.print(table([f"avg@{max(tasks.values())} [95% interval]", *tasks], rows))
    warn_of_unanswered(summaries)
