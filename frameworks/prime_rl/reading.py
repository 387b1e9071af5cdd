"""Prime-RL's `metrics.jsonl` files, console and traces, as records."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from opd.frameworks.common.logs import (
    by_counter,
    by_step,
    from_one,
    gradient,
    is_rounded_away,
    json_objects,
    lines_with,
    number,
    steady_rate,
    whole,
)
from opd.shared.files import log_rows
from opd.shared.records import Metrics, Sample, Update
from opd.shared.tasks.scorer import THINK_END

Row = Metrics
_ARRIVED = "train/agg/all/agent"
"""Prefix of the orchestrator's figures over everything that came back, trained or not."""
_PRINTED = re.compile(r"\b[Ss]tep (\d{1,9}) \| +(Time: ?)?((?:[\d.]+(?:ms|[smhd]) )+)\| Loss")
"""The trainer's line. The orchestrator's has a reward where this has the loss, and a micro step has no time."""
_STARTS_FROM_ZERO = re.compile(r"Starting from step 0 |from checkpoint step (\d+)\b.*\n.*Starting from step \1 ")
_PRINTED_FIGURE = re.compile(r"\| (Grad\. Norm|LR):? (\S+)(?= \|)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _rows(files: Iterable[Path]) -> Iterator[tuple[int, Row]]:
    for path in files:
        for line in lines_with(path, '"step"', unended=True):
            for row in json_objects(line):
                if (step := number(row.get("step"))) and step >= 1:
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
        sampler_kl=trainer.get("mismatch_kl/all/mean"),
        lr=before.get("optim/lr"),  # it is logged after the scheduler has moved on
    )


def _printed_updates(files: Iterable[Path]) -> list[Update]:
    """Of the trainer's console. Steps were counted from 0 until July 2026, and so in every line that says `Time:`."""
    lines = [line for path in files for line in lines_with(path, "Loss", "Starting from", "Resuming", unended=True)]
    found = [match for line in lines if (match := _PRINTED.search(line))]
    from_zero = any(match[1] == "0" for match in found) or _STARTS_FROM_ZERO.search("\n".join(lines))
    steps = {int(match[1]) + (1 if from_zero or match[2] else 0): match for match in found}
    figures = {step: dict(_PRINTED_FIGURE.findall(match.string)) for step, match in steps.items()}
    printed = []
    for step, match in sorted(steps.items()):
        own, before = figures[step], number(figures.get(step - 1, {}).get("LR"))
        parts = re.findall(r"(\d+(?:\.\d+)?)([a-z]+)", match[3])
        printed.append(
            Update(
                update=step,
                step_s=sum(float(amount) * _SECONDS[unit] for amount, unit in parts),
                grad_norm=None if is_rounded_away(own.get("Grad. Norm")) else gradient(own, "Grad. Norm"),
                lr=steady_rate(before, number(own.get("LR"))) if match[2] else before,
            )
        )
    return printed


def updates(files: Iterable[Path]) -> list[Update]:
    """Of metrics files and consoles. An update's metrics win over its line."""
    paths = list(files)
    found = {update.update: update for update in (*_printed_updates(paths), *_logged_updates(paths))}
    return [update for _, update in sorted(found.items())]


def exported_updates(exported: Sequence[Metrics]) -> list[Update]:
    """That an export lacks a key, such as a count of errors, says nothing."""
    rows = by_counter(exported, "step", "time/step")
    rows = from_one({step: row for step, row in rows.items() if _update(step, row, row, {}) != Update(step)})
    return [
        dataclasses.replace(
            _update(step, row, row, {}),
            samples=whole(row.get("progress/rollouts")) if row.get(f"{_ARRIVED}/has_error/mean") == 0 else None,
            filtered=whole(row.get(f"{_ARRIVED}/error/Cancelled")),
            grad_norm=gradient(row, "optim/grad_norm"),
            lr=steady_rate(rows.get(step - 1, {}).get("optim/lr"), row.get("optim/lr")),
        )
        for step, row in rows.items()
    ]


def _logged_updates(files: Iterable[Path]) -> list[Update]:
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
