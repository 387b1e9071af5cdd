"""The driver's log, whose lines read `[TIME] file.py:LINE - KIND ID: {dict}`. Ids count from 0."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from opd.frameworks.common.logs import by_counter, gradient, lines_with, number, python_dict, whole
from opd.frameworks.slime_family.hooks.engines import LISTED
from opd.frameworks.slime_family.hooks.rollout import CANCELLED, STALE
from opd.frameworks.slime_family.optimizer_steps import Line, by_rollout
from opd.shared.plan import Endpoint, Placement
from opd.shared.records import Metrics, Update

_METRICS = re.compile(r"(?<!critic-)\b(perf|rollout|step) (\d{1,9}): (\{.*\})")
_TIME = re.compile(r"\[(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?)")
_SAVED = re.compile(r"Timer save_model end \(elapsed: ([\d.]+)s\)")
_ENGINE = re.compile(r"Ports for engine (\d+): (\{.*\})")
_LISTED = re.compile(rf"{LISTED} (http://[\w.:\[\]-]+)")
_BUNDLE = re.compile(r"bundle +(\d+), actual_bundle_index: +\d+, node: (\S+), gpu: (\d+)")
_FINISHED = "perf/step_time"
_RENAMED = {"perf/total_train_time": _FINISHED}
"""Until October 2025."""


def _time(line: str) -> float | None:
    """Lines name no zone. Our plans set it to UTC; in other logs only the differences are right."""
    found = _TIME.search(line)
    try:
        return datetime.fromisoformat(found[1]).replace(tzinfo=UTC).timestamp() if found else None
    except ValueError:
        return None


def metrics_by_update(files: Iterable[Path]) -> dict[int, Metrics]:
    """What was logged about each update, with `ended_at` and `save_s`. Of a repeated key, the last value counts."""
    found: dict[int, Metrics] = defaultdict(dict)
    trainer: list[Line] = []
    for path in files:
        latest = None
        for line in lines_with(path, "'perf/", "'rollout/", "'train/", "Timer save_model end", unended=True):
            if (saved := _SAVED.search(line)) and latest:
                found[latest]["save_s"] = number(saved[1])
            elif (match := _METRICS.search(line)) and (values := python_dict(match[3])):
                kind, update = match[1], int(match[2]) + 1
                metrics = {_RENAMED.get(key, key): number(value) for key, value in values.items()}
                if kind != "step":
                    found[update] |= metrics
                if _FINISHED in metrics:
                    found[update]["ended_at"], latest = _time(line), update
                if kind != "perf" or _FINISHED in metrics:  # the other `perf` is the sampler's, which may run ahead
                    trainer.append(Line(kind, int(match[2]), _time(line), metrics))
    for rollout, metrics in by_rollout(trainer).items():
        found[rollout + 1] |= metrics
    return dict(sorted(found.items()))


def _total(metrics: Metrics, *keys: str) -> float | None:
    values = [value for key in keys if (value := metrics.get(key)) is not None]
    return sum(values) if values else None


def _size(metrics: Metrics) -> tuple[int | None, int | None]:
    """Samples and tokens. Only the mean length is logged, but the trainer's rate and time give the tokens back."""
    samples, mean = metrics.get("train/global_batch_size"), metrics.get("rollout/total_lengths")
    rate, seconds = metrics.get("perf/actor_train_tok_per_s"), metrics.get("perf/actor_train_time")
    tokens = rate * seconds if rate and seconds else samples * mean if samples and mean else None
    if tokens and mean and (count := whole(tokens / mean)) and abs(tokens / mean - count) < 0.01:
        samples = count  # a mean over uneven ranks gives no whole count
    return whole(samples), whole(tokens)


def _update(update: int, metrics: Metrics, following: Metrics) -> Update:
    samples, tokens = _size(metrics)
    return Update(
        update=update,
        ended_at=metrics.get("ended_at"),
        step_s=metrics.get(_FINISHED),
        wait_s=metrics.get("perf/train_wait_time"),
        train_s=metrics.get("perf/actor_train_time"),
        logprob_s=_total(metrics, "perf/log_probs_time", "perf/ref_log_probs_time", "perf/teacher_log_probs_time"),
        sync_s=metrics.get("perf/update_weights_time"),  # the one before this update, which its wait holds
        save_s=following.get("perf/save_model_time", metrics.get("save_s")),
        samples=samples,
        train_tokens=tokens,
        filtered=whole(_total(metrics, STALE, CANCELLED, "rollout/fully_async/stale_groups_filtered")),
        reverse_kl=metrics.get("train/opd_reverse_kl"),
        grad_norm=gradient(metrics, "train/grad_norm"),
        logprob_gap=metrics.get("train/train_rollout_logprob_abs_diff"),
        lr=metrics.get("train/lr-pg_0"),
    )


def read_updates(files: Iterable[Path], finished_only: bool) -> list[Update]:
    found = metrics_by_update(files)
    wanted = {update: metrics for update, metrics in found.items() if _FINISHED in metrics or not finished_only}
    return [_update(update, metrics, found.get(update + 1, {})) for update, metrics in wanted.items()]


def exported_updates(exported: Sequence[Metrics]) -> list[Update]:
    """Rows by optimizer step are left out: an export does not say how many make a rollout."""
    named = [{_RENAMED.get(key, key): value for key, value in row.items()} for row in exported]
    rows = by_counter([row for row in named if "train/step" not in row], "rollout/step", _FINISHED)
    found = (_update(rollout + 1, row, rows.get(rollout + 1, {})) for rollout, row in sorted(rows.items()))
    return [update for update in found if update != Update(update.update)]


def read_endpoints(log: Path) -> list[Endpoint]:
    ports = filter(None, map(_ENGINE.search, lines_with(log, "Ports for engine")))
    engines = {match[1]: python_dict(match[2]) or {} for match in ports}
    urls = {
        index: f"http://{each['host']}:{each['port']}"
        for index, each in engines.items()
        if each.get("host") and each.get("port")
    }
    if not urls:
        listed = dict.fromkeys(match[1] for match in filter(None, map(_LISTED.search, lines_with(log, LISTED))))
        urls = {str(index): url for index, url in enumerate(listed)}
    return [Endpoint(name=f"policy-{n}", role="policy", metrics_url=f"{url}/metrics") for n, url in urls.items()]


def read_placements(log: Path, trainer_gpus: int) -> list[Placement]:
    gpus: dict[tuple[str, str], set[int]] = defaultdict(set)
    for match in filter(None, map(_BUNDLE.search, lines_with(log, "actual_bundle_index"))):
        gpus["trainer" if int(match[1]) < trainer_gpus else "policy", match[2]].add(int(match[3]))
    return [Placement(role=role, host=host, gpus=tuple(sorted(each))) for (role, host), each in gpus.items()]
