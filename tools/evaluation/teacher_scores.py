"""`teacher-scores.jsonl`, and the reverse KL that it gives together with the student's own log-probabilities."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opd.shared.files import append_log, json_lines, log_rows, write_bytes
from opd.shared.statistics import per_token
from opd.shared.summaries import KlSummary

Key = tuple[str, int]
"""A problem's id, and the number of one of its samples."""


@dataclass(frozen=True)
class TeacherId:
    name: str
    weights: str | None = None
    """A fingerprint, where the model's files are at hand."""

    def matches(self, name: object, weights: object) -> bool:
        """Weights that have moved are the same teacher. Deleting them outdates nothing."""
        return self.weights == weights if self.weights and weights else self.name == name


@dataclass(frozen=True)
class Written:
    """A student's response."""

    key: Key
    tokens: int
    logprob: float
    status: str | None


@dataclass(frozen=True)
class TeacherScores:
    """Each row names its teacher, so another teacher scores the same responses anew."""

    path: Path
    teacher: TeacherId

    def read(self) -> dict[Key, float]:
        own = (row for row in log_rows(self.path) if self.teacher.matches(row["teacher"], row["weights"]))
        return {(row["problem_id"], row["sample"]): float(row["logprob"]) for row in own}

    def add(self, logprobs: Mapping[Key, float | None]) -> None:
        named = {"teacher": self.teacher.name, "weights": self.teacher.weights}
        rows = [{"problem_id": key[0], "sample": key[1], "logprob": each, **named} for key, each in logprobs.items()]
        if rows:
            append_log(self.path, rows)


def forget(path: Path, samples: Mapping[str, Sequence[int]]) -> None:
    """These samples, by problem, are to be drawn again. A score that is left of one was given to other tokens."""
    rows = list(log_rows(path))
    kept = [row for row in rows if row["sample"] not in samples.get(row["problem_id"], ())]
    if len(kept) < len(rows):
        write_bytes(path, json_lines(kept))


def kl_summary(
    responses: Iterable[Written], scores: TeacherScores | None, wanted: int, max_error_share: float
) -> KlSummary:
    """`wanted` is how many responses there should be. One that the teacher has not scored counts as an error."""
    written: Sequence[Written] = sorted(responses, key=lambda each: each.key)
    by_teacher = scores.read() if scores else {}
    scored = [each for each in written if each.key in by_teacher]
    per_problem: dict[str, list[float]] = {}
    for each in scored:
        sums = per_problem.setdefault(each.key[0], [0.0, 0])
        sums[0] += each.logprob - by_teacher[each.key]
        sums[1] += each.tokens
    mean, interval = per_token(per_problem)
    lengths = [each.tokens for each in written]
    return KlSummary(
        mean=mean,
        ci95=interval,
        teacher=scores.teacher.name if scores else None,
        teacher_weights=scores.teacher.weights if scores else None,
        complete=bool(scored) and wanted - len(scored) <= max_error_share * wanted,
        problems=len(per_problem),
        scored=len(scored),
        errors=wanted - len(scored),
        truncated=float(np.mean([each.status == "length" for each in written])) if written else None,
        response_tokens={f"p{at}": float(np.percentile(lengths, at)) for at in (50, 90, 99)} if written else None,
        generated_tokens=sum(lengths),
        tokens_per_s=None,
        cost_usd=None,
        per_problem=per_problem,
    )
