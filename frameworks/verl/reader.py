"""verl's metrics as updates, from its file logger or from its console."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from opd.frameworks.common.logs import (
    by_counter,
    from_one,
    gradient,
    is_rounded_away,
    json_objects,
    lines_with,
    number,
    steady_rate,
    whole,
)
from opd.frameworks.verl.batch_size import batch_size, is_rounded
from opd.frameworks.verl.hooks.records import BATCHES
from opd.shared.files import log_rows
from opd.shared.records import Metrics, Update

METRICS = "metrics.jsonl"
_WHOLE = "perf/time_per_step"
"""It follows the timers and lengths, and validation rows lack it. So do all rows before 0.3."""
_TRAINED = ("timing_s/step", "timing_s/update_actor")
_KEYS = {
    "step_s": "timing_s/step",
    "wait_s": "timing_s/gen",
    "train_s": "timing_s/update_actor",
    "logprob_s": "timing_s/old_log_prob",
    "sync_s": "timing_s/update_weights",
    "save_s": "timing_s/save_checkpoint",
    "reverse_kl": "actor/distillation/loss",
    "sampler_kl": "actor/distillation/ppo_kl",  # in bypass mode, the old log-probabilities are the sampler's
    "mean_lag": "training/off_policy/trajectory_staleness_worst/mean",
}
_LR, _GRADIENT, _EVICTED = "actor/lr", "actor/grad_norm", "training/off_policy/evicted_samples"
_OLD_WORKERS = "perf/max_memory_allocated_gb"
"""They log an update's own rate. The engines that replaced them log it after the scheduler has stepped."""
_CONSOLE = re.compile(r"(?<![/_])step:(\d{1,9}) - (.*)")  # and not `training/global_step`
_Data = Mapping[str, object]


def _rows(line: str, is_ended: bool) -> Iterator[tuple[int, _Data]]:
    if found := _CONSOLE.search(line):
        while later := _CONSOLE.search(found[2]):  # a cut line, and a whole one written straight after it
            found = later
        pairs = [pair.partition(":")[::2] for pair in found[2].replace("timing/", "timing_s/").split(" - ")]
        data: dict[str, object] = dict(pairs)
        if not is_ended:  # its last number may be cut
            data[pairs[-1][0]] = None
        if is_rounded(data):
            small = (_LR, _GRADIENT, _KEYS["reverse_kl"])
            data = {key: value for key, value in data.items() if not (key in small and is_rounded_away(value))}
        yield int(found[1]), data
        return
    for row in json_objects(line):
        with contextlib.suppress(ValueError, KeyError, TypeError, OverflowError):
            yield int(row["step"]), dict(row["data"])


def _finished(path: Path) -> dict[int, _Data]:
    needles = (_WHOLE, *_TRAINED, "timing/update_actor")
    ended = len(lines_with(path, *needles))
    lines = enumerate(lines_with(path, *needles, unended=True))
    rows = [(*row, index < ended) for index, line in lines for row in _rows(line, index < ended)]
    for last in (_WHOLE, "timing_per_token_ms/"):  # a line without what follows the timers is cut
        if found := {step: data for step, data, _ in rows if any(key.startswith(last) for key in data)}:
            return found
    return {step: data for step, data, is_ended in rows if is_ended}


def _update(step: int, data: _Data, lr: float | None, filtered: int | None) -> Update:
    samples, tokens = batch_size(data)
    values: dict[str, Any] = {column: number(data.get(key)) for column, key in _KEYS.items()}
    values["grad_norm"] = gradient(data, _GRADIENT)
    values["max_lag"] = whole(data.get("training/off_policy/trajectory_staleness_worst/max"))
    return Update(step, samples=samples, train_tokens=tokens, filtered=filtered, lr=lr, **values)


def read_updates(files: Iterable[Path]) -> list[Update]:
    """Where an update appears twice, as after a resume, the later one counts."""
    rows = from_one({step: data for path in files for step, data in _finished(path).items() if step >= 0})
    updates = []
    for step, data in rows.items():
        lr = (data if _OLD_WORKERS in data else rows.get(step - 1, {})).get(_LR)
        drops_unsaid = any(key.startswith("fully_async/") for key in data)
        filtered = None if drops_unsaid else whole(data.get(_EVICTED, 0))  # absent when none was
        updates.append(_update(step, data, number(lr), filtered))
    return updates


def exported_updates(exported: Sequence[Metrics]) -> list[Update]:
    named = [{key.replace("timing/", "timing_s/"): value for key, value in row.items()} for row in exported]
    read = {*_KEYS.values(), _WHOLE, _GRADIENT, "perf/total_num_tokens"}
    rows = from_one({step: row for step, row in by_counter(named, "training/global_step").items() if read & set(row)})
    return [
        _update(
            step,
            {_KEYS["step_s"]: row.get(_WHOLE)} | row,
            steady_rate(rows.get(step - 1, {}).get(_LR), row.get(_LR)),
            whole(row.get(_EVICTED)),
        )
        for step, row in rows.items()
    ]


def attempt_updates(attempt: Path) -> list[Update]:
    """verl's metrics have no clock. Our sampler notes when each update began, and what it took."""
    updates = read_updates([attempt / METRICS])
    batches = {row["update"]: row for row in log_rows(attempt / BATCHES)}
    for index, update in enumerate(updates):
        if batch := batches.get(update.update):
            ended_at = None if update.step_s is None else batch["began_at"] + update.step_s
            updates[index] = dataclasses.replace(
                update,
                ended_at=ended_at,
                samples=batch["samples"],
                train_tokens=batch["tokens"],
                reverse_kl=batch.get("reverse_kl", update.reverse_kl),  # without the ratio, the loss was that figure
            )
    return updates
