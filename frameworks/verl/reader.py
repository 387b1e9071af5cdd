"""verl's metrics as updates, from its file logger or from its console."""

import dataclasses
import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from opd.frameworks.common.logs import gradient, lines_with, number, whole
from opd.frameworks.verl.hooks.records import BATCHES
from opd.shared.files import log_rows
from opd.shared.records import Update

METRICS = "metrics.jsonl"
_WHOLE = "perf/time_per_step"
"""It follows every key that is read here, and validation rows lack it."""
_KEYS = {
    "step_s": "timing_s/step",
    "wait_s": "timing_s/gen",
    "train_s": "timing_s/update_actor",
    "logprob_s": "timing_s/old_log_prob",
    "sync_s": "timing_s/update_weights",
    "save_s": "timing_s/save_checkpoint",
    "reverse_kl": "actor/distillation/loss",
    "mean_lag": "training/off_policy/trajectory_staleness_worst/mean",
}
_MOST_SAMPLES = 2**20
_CONSOLE = re.compile(r"(?<![/_])step:(\d+) - (.*)")  # and not `training/global_step`


def _row(line: str) -> tuple[int, dict[str, Any]] | None:
    if found := _CONSOLE.search(line):
        if _CONSOLE.search(found[2]):  # a cut line, and a whole one written straight after it
            return _row(found[2])
        return int(found[1]), dict(pair.partition(":")[::2] for pair in found[2].split(" - "))
    try:
        row = json.loads(line.strip("[],"))  # unlike orjson, it takes a bare NaN
        return int(row["step"]), dict(row["data"])
    except (ValueError, KeyError, TypeError):
        return None


def _size(data: Mapping[str, Any]) -> tuple[int | None, int | None]:
    """Samples and tokens. verl logs no count, but mean lengths, and a total that includes a little padding."""
    total = number(data.get("perf/total_num_tokens"))
    prompt, response = (number(data.get(f"{part}_length/mean")) for part in ("prompt", "response"))
    if not (total and prompt and response):
        return None, None
    shares = [number(data.get(f"{part}_length/clip_ratio")) or 0 for part in ("prompt", "response")]
    most = min(math.floor(total / (prompt + response) + 1e-3), _MOST_SAMPLES)
    for samples in range(most, most // 2, -1):  # the true count makes whole numbers of these shares
        if all(math.isclose(share * samples, round(share * samples), rel_tol=1e-6) for share in shares):
            return samples, round(samples * (prompt + response))
    return None, None


def read_updates(files: Iterable[Path]) -> list[Update]:
    """Where an update appears twice, as after a resume, the later one counts."""
    lines = (line for path in files for line in lines_with(path, _WHOLE, unended=True))
    rows = {step: data for step, data in filter(None, map(_row, lines)) if step > 0 and _WHOLE in data}
    updates = []
    for step, data in sorted(rows.items()):
        samples, tokens = _size(data)
        values: dict[str, Any] = {column: number(data.get(key)) for column, key in _KEYS.items()}
        values["grad_norm"] = gradient(data, "actor/grad_norm")
        values["max_lag"] = whole(data.get("training/off_policy/trajectory_staleness_worst/max"))
        filtered = whole(data.get("training/off_policy/evicted_samples", 0))  # absent when none was
        lr = number(rows.get(step - 1, {}).get("actor/lr"))  # it is logged after the scheduler has stepped
        updates.append(Update(step, samples=samples, train_tokens=tokens, filtered=filtered, lr=lr, **values))
    return updates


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
