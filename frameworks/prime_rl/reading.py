"""Prime-RL's `metrics.jsonl` files and traces, as records."""

import json
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any

from opd.frameworks.common.logs import by_step, gradient, lines_with, number, whole
from opd.shared.files import log_rows
from opd.shared.records import Sample, Update
from opd.shared.tasks.scorer import THINK_END

Row = dict[str, float | None]
_ARRIVED = "train/agg/all/agent"
"""Prefix of the orchestrator's figures over everything that came back, trained or not."""


def _rows(files: Iterable[Path]) -> Iterator[tuple[int, Row]]:
    for path in files:
        for line in lines_with(path, '"step"', unended=True):
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(row, dict) and (step := number(row.get("step"))) and step >= 1:
                yield int(step), {key: number(value) for key, value in row.items()}


def _count(*values: float | None) -> int | None:
    known = [value for value in values if value is not None]
    return round(sum(known)) if len(known) == len(values) else None


def _update(step: int, trainer: Row, batch: Row, before: Row) -> Update:
    teacher_minus_student = trainer.get("ref_kl/mean")
    untrained = [-(count or 0) for key, count in batch.items() if key.startswith(f"{_ARRIVED}/error/")]
    cancelled = batch.get(f"{_ARRIVED}/error/Cancelled", 0) if f"{_ARRIVED}/has_error/mean" in batch else None
    # It leaves out values that are not finite. The norm alone is also left out where raw settings turn clipping off.
    has_diverged = "optim/lr" in trainer and "optim/grad_norm" not in trainer and teacher_minus_student is None
    return Update(
        update=step,
        ended_at=trainer.get("time"),
        step_s=trainer.get("time/step"),
        wait_s=trainer.get("time/wait_for_batch"),
        train_s=trainer.get("time/forward_backward"),
        sync_s=trainer.get("time/broadcast_weights"),
        save_s=trainer.get("time/save_ckpt") or None,  # it logs 0 for the final save, which it does not time
        samples=_count(batch.get("progress/rollouts"), *untrained),
        train_tokens=_count(batch.get("progress/input_tokens"), batch.get("progress/output_tokens")),
        filtered=whole(cancelled),
        reverse_kl=None if teacher_minus_student is None else -teacher_minus_student,
        grad_norm=math.nan if has_diverged else gradient(trainer, "optim/grad_norm"),
        lr=before.get("optim/lr"),  # it is logged after the scheduler has moved on
    )


def updates(files: Iterable[Path]) -> list[Update]:
    """Both programs log `time/step`, so rows are told apart by their keys. Of a repeated step, the latest counts.

    The orchestrator runs ahead: an update is finished when the trainer has logged its timers.
    """
    trainer: dict[int, Row] = defaultdict(dict)
    batches: dict[int, Row] = {}
    for step, row in sorted(_rows(files), key=lambda each: each[1].get("time") or 0):
        if "progress/rollouts" in row:
            batches[step] = row
        elif "perf/throughput" in row:  # the first of the trainer's rows for a step
            trainer[step] = row
        elif any(key.startswith(("optim/", "loss/", "ref_kl/", "time/")) for key in row):
            trainer[step] |= row
    return [
        _update(step, row, batches.get(step, {}), trainer.get(step - 1, {}))
        for step, row in sorted(trainer.items())
        if "time/step" in row
    ]


def _response(message: dict[str, Any]) -> str:
    """A trace holds the thought and the reply apart. A thought that never ended has no reply."""
    thought, reply = message.get("reasoning_content"), message.get("content")
    return f"{thought}{THINK_END}{reply}" if thought is not None and reply else thought or reply or ""


def _sample(update: int, trace: dict[str, Any]) -> Sample:
    written = sum(sum(node["mask"]) for node in trace["nodes"])
    return Sample(
        update=update,
        task=trace["info"]["env_name"],
        problem_id=trace["task"]["data"].get("problem_id"),
        prompt_tokens=sum(len(node["token_ids"]) for node in trace["nodes"]) - written,
        response_tokens=written,
        status=trace["calls"][-1]["finish_reason"],
        policy_version=trace["info"]["policy_version"],
        response=_response(trace["nodes"][-1]["message"]),
    )


def samples(output: Path, finished: Container[int]) -> Iterator[Sample]:
    for step, folder in sorted(by_step(output.glob("rollouts/step_*")).items()):
        if step in finished:
            yield from (_sample(step, trace) for trace in log_rows(folder / "train" / "effective" / "traces.jsonl"))
