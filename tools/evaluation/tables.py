"""What `opd benchmark` prints."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from opd.shared.summaries import (
    KlSummary,
    Summary,
    TaskSummary,
    average,
    by_value,
    limit_notes,
    miss_counts,
    own_tasks,
    unscored_warnings,
)
from opd.shared.tasks import unanswered
from opd.tools.report.formatting import KL_HEADING, kl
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


def _kl(found: KlSummary | None) -> str:
    if found is None:
        return ""
    return UNKNOWN if found["mean"] is None else kl(found["mean"], found["ci95"], found["complete"])


def _of(form: str, *keys: str) -> Callable[[Mapping[str, object]], str]:
    return lambda scores: shown(form, *(scores.get(key) for key in keys))


def _lengths(scores: TaskSummary | KlSummary) -> str:
    return "{p50:,.0f} / {p90:,.0f} / {p99:,.0f}".format(**found) if (found := scores["response_tokens"]) else UNKNOWN


def _misses(scores: TaskSummary) -> str:
    return " / ".join(f"{count:,}" for count in miss_counts(scores) or ()) or UNKNOWN


def _notes(summary: Summary) -> Iterator[str]:
    yield from summary.get("notes", ())
    yield from limit_notes(summary)
    every: dict[str, TaskSummary | KlSummary] = {**summary["tasks"], **summary.get("reverse_kl", {})}
    for task, scores in every.items():
        if not scores["complete"] and scores["errors"]:
            yield (
                f"{task} is incomplete: {scores['errors']} of {scores['errors'] + scores['scored']} samples were lost "
                f"to failures, and the limit is {summary['max_error_share'] * 100:g}%."
            )
    for task, scores in summary["tasks"].items():
        if (average(by_value(scores))[1] or 0) < (average(scores)[1] or 0) and scores.get("by_value"):
            yield f"The verifier of {task} gave full marks to wrong answers. Go by the score by value."


def warn_of_unanswered(summaries: Mapping[str, Summary]) -> None:
    tasks = {name: summary["tasks"] for name, summary in summaries.items()}
    for warning in (*unscored_warnings(tasks), *unanswered.warnings(unanswered.of_benchmarks(tasks, own_tasks(tasks)))):
        say(f"Warning: {warning}")


def _print_scores(name: str, tasks: Mapping[str, TaskSummary]) -> None:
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
    }
    if any(scores.get("unscored") for scores in tasks.values()):
        rows["unscored, and left out"] = _of("{:,}", "unscored")
    _print_rows(name, tasks, rows)


def _print_kls(name: str, tasks: Mapping[str, KlSummary]) -> None:
    rows: dict[str, Callable[[KlSummary], str]] = {
        "reverse KL [95% interval]": _kl,
        "truncated": _of("{:.1%}", "truncated"),
        "tokens p50 / p90 / p99": _lengths,
        "problems / samples / errors": _of("{:,} / {:,} / {:,}", "problems", "scored", "errors"),
    }
    _print_rows(name, tasks, rows)
    say("The reverse KL is to the task's teacher, in nats per token. Lower is better.")


def _print_rows(name: str, tasks: Mapping[str, Any], rows: Mapping[str, Callable[[Any], str]]) -> None:
    cells = {**rows, "tokens per second": _of("{:,.0f}", "tokens_per_s"), "cost": _of("${:,.2f}", "cost_usd")}
    console.print(table([name, *tasks], ([label, *map(cell, tasks.values())] for label, cell in cells.items())))


def print_benchmark(summary: Summary) -> None:
    if summary["tasks"]:
        _print_scores(summary["name"], summary["tasks"])
    if kls := summary.get("reverse_kl"):
        _print_kls(summary["name"], kls)
    for note in _notes(summary):
        say(note)
    warn_of_unanswered({summary["name"]: summary})


def print_models(summaries: Mapping[str, Summary]) -> None:
    tasks = {task: samples_of(scores) for each in summaries.values() for task, scores in each["tasks"].items()}
    rows = []
    for name, summary in summaries.items():
        found = [summary["tasks"].get(task) for task in tasks]
        rows += [[name, *map(_average, found)], ["  by value", *(_average(each and by_value(each)) for each in found)]]
    if tasks:
        console.print(table([f"avg@{max(tasks.values())} [95% interval]", *tasks], rows))
    kls = {name: summary["reverse_kl"] for name, summary in summaries.items() if "reverse_kl" in summary}
    if names := list(dict.fromkeys(task for found in kls.values() for task in found)):
        rows = [[name, *(_kl(found.get(task)) for task in names)] for name, found in kls.items()]
        console.print(table([KL_HEADING, *names], rows))
    for note in (note for summary in summaries.values() for note in limit_notes(summary)):
        say(note)
    warn_of_unanswered(summaries)
