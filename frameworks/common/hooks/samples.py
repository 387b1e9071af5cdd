"""Recording trained samples, for the host to score."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

FOLDER = "samples"
FIELDS = (
    "task",
    "problem_id",
    "prompt_tokens",
    "response_tokens",
    "status",
    "policy_version",
    "response",
    "reverse_kl",
)


def reverse_kl(sampler: Sequence[float] | None, teacher: Sequence[float] | None) -> float | None:
    """Of one response, from each side's log-probability of its tokens."""
    if not sampler or not teacher or len(sampler) != len(teacher):
        return None
    mean = (sum(sampler) - sum(teacher)) / len(sampler)
    return mean if math.isfinite(mean) else None


def record_samples(attempt: Path, update: int, samples: Iterable[Mapping[str, Any]]) -> None:
    """Write one update's file, whole or not at all. A sample has `task`, and those other `FIELDS` that are known."""
    path = attempt / FOLDER / f"{update}.jsonl"
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f".{path.name}.opd-partial")
    with partial.open("w", encoding="utf-8", errors="replace") as file:
        for sample in samples:
            row = {"format_version": 1, "update": update, **{field: sample.get(field) for field in FIELDS}}
            file.write(json.dumps(row, ensure_ascii=False) + "\n")
    partial.replace(path)
