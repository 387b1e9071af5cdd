"""The shape of a benchmark's `summary.json`. docs/benchmark.md defines each figure."""

from collections.abc import Iterator, Mapping
from typing import Any, TypedDict, cast

FORMAT_VERSION = 1


class ByValue(TypedDict, total=False):
    """The scores when an answer's spelling is forgiven. Besides these it has `avg@<k>` and each `pass@<j>`."""

    ci95: list[float] | None
    per_problem: dict[str, list[int]]


class Misses(TypedDict):
    """The responses whose strict score is 0, counted by cause."""

    cut_off: int
    no_answer: int
    spelling: int
    wrong: int


class TaskSummary(TypedDict, total=False):
    """Besides these it has `avg@<k>` and each `pass@<j>`. A score that was only reported has nothing else."""

    ci95: list[float] | None
    complete: bool
    problems: int
    scored: int
    errors: int
    unscored: int
    """Responses on which the verifier raised or hung. They are left out of every score."""
    always: float | None
    sometimes: float | None
    never: float | None
    finished_thinking: float | None
    truncated: float | None
    response_tokens: dict[str, float] | None
    generated_tokens: int | None
    tokens_per_s: float | None
    cost_usd: float | None
    per_problem: dict[str, list[int]]
    by_value: ByValue | None
    misses: Misses | None
    mean_credit: float | None
    reasoning_gym: str
    """The version whose verifiers gave the scores."""
    verifier: str
    """In its place, on a task of the user's."""


class KlSummary(TypedDict):
    """Of a task without a verifier: the reverse KL to its teacher, in nats per token."""

    mean: float | None
    ci95: list[float] | None
    teacher: str | None
    teacher_weights: str | None
    complete: bool
    problems: int
    scored: int
    errors: int
    truncated: float | None
    response_tokens: dict[str, float] | None
    generated_tokens: int | None
    tokens_per_s: float | None
    cost_usd: float | None
    per_problem: dict[str, list[float]]
    """[nats, tokens]."""


class Summary(TypedDict, total=False):
    format_version: int
    name: str
    complete: bool
    max_error_share: float
    settings: dict[str, object]
    tasks: dict[str, TaskSummary]
    reverse_kl: dict[str, KlSummary]
    """The tasks without a verifier, which are not among `tasks`."""
    engines: list[str]
    startup_s: float
    generating_s: float
    teacher_s: float
    tokens_per_s: float | None
    cost_usd: float | None
    truths: dict[str, dict[str, str]]
    """Of saved responses, whose ids are the user's own: a digest of each problem's answer."""
    notes: list[str]
    """Of saved responses: what was left out or taken for granted."""


def average(scores: Mapping[str, object]) -> tuple[str, Any]:
    """A task's avg@k, with its name."""
    return next(((name, value) for name, value in scores.items() if name.startswith("avg@")), ("avg@k", None))


def by_value(scores: TaskSummary) -> TaskSummary:
    """The by-value scores in the place of the strict ones. Empty where they are unknown."""
    found = scores.get("by_value")
    return cast(TaskSummary, {**found, "complete": scores.get("complete", True)}) if found else {}


def miss_counts(scores: TaskSummary) -> list[int] | None:
    """In the order of `Misses`."""
    found = scores.get("misses")
    return [int(found[cause]) for cause in ("cut_off", "no_answer", "spelling", "wrong")] if found else None


def own_tasks(by_model: Mapping[str, Mapping[str, TaskSummary]]) -> set[str]:
    return {task for tasks in by_model.values() for task, scores in tasks.items() if "verifier" in scores}


def limit_notes(summary: Summary) -> list[str]:
    limit = summary.get("settings", {}).get("limit")
    return [f"{summary['name']} is limited to the first {limit} problems of each task (--limit)."] if limit else []


def teacher_of(found: KlSummary) -> str | None:
    """Two reverse KLs can be compared only where this is equal."""
    return found["teacher_weights"] or found["teacher"]


def unscored_warnings(by_model: Mapping[str, Mapping[str, TaskSummary]]) -> Iterator[str]:
    """One for each task on which the verifier failed."""
    for task in dict.fromkeys(task for tasks in by_model.values() for task in tasks):
        own = [tasks.get(task, {}) for tasks in by_model.values()]
        if count := sum(scores.get("unscored", 0) for scores in own):
            responses = count + sum(scores.get("scored", 0) for scores in own)
            yield (
                f"The verifier of {task} raised or hung on {count:,} of {responses:,} benchmark responses. They are "
                "left out of the scores, which flatters a model if they were wrong. Make it return 0 for those."
            )
