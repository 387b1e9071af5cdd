"""NeMo-RL's TensorBoard events, console output and sample dumps, as records."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from opd.frameworks.common.logs import by_counter, gradient, number, whole
from opd.frameworks.nemo_rl import console, events
from opd.shared.errors import BadInput
from opd.shared.files import log_rows, read_text
from opd.shared.records import Metrics, Sample, Update

Row = Metrics
Decode = Callable[[list[int]], str | None]
_STEP = console.STEP


def _event_rows(data: bytes) -> dict[int, Row]:
    """An update's timers are logged last."""
    rows: dict[int, Row] = defaultdict(dict)
    for scalar in events.scalars(data):
        rows[scalar.step][scalar.tag] = number(scalar.value)
        if scalar.tag == _STEP:
            rows[scalar.step]["time"] = number(scalar.wall_time)
    return {step: row for step, row in rows.items() if _STEP in row}


def _timer(row: Row, *names: str) -> float | None:
    """The first that is logged: the asynchronous loop and the synchronous ones name theirs otherwise."""
    return next((row[console.TIMER + name] for name in names if console.TIMER + name in row), None)


def _update(step: int, row: Row) -> Update:
    teacher_minus_student = row.get("train/on_policy_distillation/teacher_student_logprob_gap_mean")
    return Update(
        update=step,
        ended_at=row.get("time"),
        step_s=row.get(_STEP),
        wait_s=_timer(row, "exposed_generation", "generation"),
        train_s=_timer(row, "policy_training"),
        logprob_s=_timer(row, "policy_and_reference_logprobs", "teacher_logprob_inference"),
        sync_s=_timer(row, "weight_sync", "prepare_for_generation/transfer_and_update_weights"),
        save_s=_timer(row, "checkpointing"),
        samples=whole(row.get("train/global_valid_seqs")),
        train_tokens=whole(row.get("train/total_num_tokens")),
        reverse_kl=None if teacher_minus_student is None else -teacher_minus_student,
        grad_norm=gradient(row, "train/grad_norm"),
        sampler_kl=row.get("train/gen_kl_error"),
        lr=row.get("train/lr"),
        mean_lag=row.get("Trajectory Age"),
        logged_score=row.get("Reward"),
    )


def updates(files: Iterable[Path]) -> list[Update]:
    """Of event files and console logs. An update's events win over its console block, and later events over earlier."""
    printed: list[Path] = []
    logged: list[tuple[int, Row]] = []
    for path in files:
        try:
            with path.open("rb") as file:
                start = file.read(64)
                data = start + file.read() if events.is_event_file(start) else None
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
        if data is None:
            printed.append(path)
        else:
            logged += _event_rows(data).items()
    rows = console.rows(printed) | dict(sorted(logged, key=lambda each: each[1]["time"] or 0))
    return [_update(step, row) for step, row in sorted(rows.items())]


def exported_updates(exported: Sequence[Metrics]) -> list[Update]:
    found = (_update(step, row) for step, row in sorted(by_counter(exported, "step").items()) if step > 0)
    return [update for update in found if update != Update(update.update)]


def decoder(path: Path) -> Decode:
    """From a `tokenizer.json`. Without one, responses are unknown."""
    if not path.is_file():
        return lambda ids: None
    from tokenizers import Tokenizer

    decode: Decode = Tokenizer.from_str(read_text(path)).decode
    return decode


def _sample(update: int, row: dict[str, Any], limits: tuple[int, int], decode: Decode) -> Sample:
    """Each value is a batch of one, and its arrays are padded."""
    (origin,), (length,) = row["agent_ref"], row["input_lengths"]
    tokens = zip(row["token_ids"][0][:length], row["token_loss_mask"][0], strict=False)
    response = [token for token, written in tokens if written]
    scored = zip(row.get("advantages", [[]])[0][:length], row["token_loss_mask"][0], strict=False)
    advantages = [value for value, written in scored if written]  # the teacher's log-probability minus the student's
    response_limit, context = limits
    return Sample(
        update=update,
        task=origin["task"],
        problem_id=origin["problem_id"],
        prompt_tokens=length - len(response),
        response_tokens=len(response),
        status="length" if len(response) >= response_limit or length >= context else "stop",
        response=decode(response),
        reverse_kl=-sum(advantages) / len(advantages) if advantages and None not in advantages else None,
    )


def samples(output: Path, finished: Container[int], limits: tuple[int, int], decode: Decode) -> Iterator[Sample]:
    """`limits` are the tokens of a response and of the context. NeMo-RL records no sample's policy version."""
    names = {path: re.fullmatch(r"train_data_step(\d+)\.jsonl", path.name) for path in output.glob("exp_*/*.jsonl")}
    for step, path in sorted((int(name[1]), path) for path, name in names.items() if name):
        if step in finished:
            trained = (row for row in log_rows(path) if row["sample_loss_mask"][0])
            yield from (_sample(step, row, limits, decode) for row in trained)
