"""Where a run's time and money went. Every second of every attempt lands in exactly one part."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from opd.shared import cost
from opd.shared.spec.layout import SHARED
from opd.shared.spec.spec import Spec
from opd.shared.stored import read_kept
from opd.tools.analysis import formulas
from opd.tools.analysis.history import Stretch
from opd.tools.analysis.imported import STAGE as IMPORT
from opd.tools.analysis.partial_reads import Missing
from opd.tools.analysis.schema import Amount, Row, Split, also_as_dicts

PARTS = {
    "startup": "Start-up",
    "training": "Training",
    "checkpoints": "Checkpoints",
    "benchmarks": "Benchmarks",
    "failed": "Failed attempts",
    "teachers": "Training teachers",
}
_PART_OF_STAGE = {
    **dict.fromkeys(("train", "student"), "training"),
    **dict.fromkeys(("benchmark", "benchmarks", "baseline"), "benchmarks"),
    "export": "checkpoints",
    "teacher": "teachers",
}
"""By the stage of an attempt or of a hosted run's ledger. Any other is start-up."""

Seconds = dict[str, float]


@also_as_dicts
def parts_to_show(splits: Iterable[Split]) -> dict[str, str]:
    """Most runs are given their teachers."""
    trains_teachers = any(split.teachers.seconds or split.teachers.usd for split in splits)
    return {part: label for part, label in PARTS.items() if part != "teachers" or trains_teachers}


def startup_s(stretch: Stretch) -> float | None:
    """What an attempt's first window holds besides its update."""
    first = stretch.spans[0]
    if first.seconds is None or first.update.step_s is None:
        return None
    return max(0.0, first.seconds - first.update.step_s)


def own_wait_s(row: Row) -> float:
    """Miles and Slime sync within the wait. That shows as timers that add up to more than the update."""
    timers, wait_s = sum(formulas.known([row.train_s, row.logprob_s, row.wait_s, row.sync_s])), row.wait_s or 0.0
    return wait_s - min(wait_s, row.sync_s or 0, max(0, timers - (row.step_s or timers)))


def _ended_at(stretch: Stretch, began: float) -> float:
    """Without an outcome, the last sign of life."""
    if stretch.outcome:
        return max(began, stretch.outcome.ended_at)
    return max(stretch.attempt.last_sign_of_life, stretch.last_update_at or began)


def _updates(stretch: Stretch, trained_s: float, after_s: float) -> Seconds:
    """Of the time up to the last kept update. Its own checkpoint lies after it, where there is room."""
    *earlier, last = (span.update.save_s or 0.0 for span in stretch.spans)
    startup = min(trained_s, startup_s(stretch) or 0.0)
    saves = min(trained_s - startup, sum(earlier) + (last if last > after_s else 0))
    return {"startup": startup, "checkpoints": saves, "training": trained_s - startup - saves}


def _measured(stretch: Stretch, began: float, is_latest: bool) -> Seconds:
    status = stretch.outcome.status if stretch.outcome else "running" if is_latest else "failed"
    ended = _ended_at(stretch, began)
    ends = formulas.known(span.update.ended_at for span in stretch.spans)
    if not ends:
        is_lost = status == "failed" or (stretch.stage == "train" and status == "stopped")
        is_redone = stretch.last_update_at is not None
        is_starting = stretch.stage == "train" and status == "running"
        part = "startup" if is_starting else _PART_OF_STAGE.get(stretch.stage, "startup")
        return {"failed" if is_lost or is_redone else part: ended - began}
    kept_until = max(began, *ends)
    after = max(0.0, ended - kept_until)
    parts = defaultdict(float, _updates(stretch, kept_until - began, after))
    save = stretch.spans[-1].update.save_s or 0.0
    save = save if save <= after else 0.0
    parts["checkpoints"] += save
    parts[{"done": "checkpoints", "running": "training"}.get(status, "failed")] += after - save
    return parts


def _of_import(stretches: list[Stretch], usd_per_hour: float | None) -> dict[str, Amount]:
    """Only its windows are known: nothing is said of its benchmarks, or of attempts that failed."""
    parts: Seconds = defaultdict(float)
    for stretch in stretches:
        if (whole := formulas.total(span.seconds for span in stretch.spans)) is None:
            return {}
        for part, each in _updates(stretch, whole, 0.0).items():
            parts[part] += each
    if all(startup_s(stretch) is None for stretch in stretches):
        del parts["startup"]
    if all(span.update.save_s is None for stretch in stretches for span in stretch.spans):
        del parts["checkpoints"]
    return {part: Amount(seconds=each, usd=cost.cost_usd(each, usd_per_hour)) for part, each in parts.items()}


def _of_attempts(stretches: list[Stretch], spec: Spec) -> dict[str, Amount]:
    if not stretches or any(stretch.began is None for stretch in stretches):
        return {}
    seconds, gpu_seconds = dict.fromkeys(PARTS, 0.0), dict.fromkeys(PARTS, 0.0)
    for stretch in stretches:
        assert stretch.start
        gpus = stretch.start.gpus or (spec.layout.total_gpus if stretch.stage == "train" else 0)
        for part, each in _measured(stretch, stretch.start.started_at, stretch is stretches[-1]).items():
            seconds[part] += each
            gpu_seconds[part] += each * gpus
    return {part: Amount(seconds=seconds[part], usd=cost.usd(spec, 1, gpu_seconds[part])) for part in PARTS}


@dataclass
class _Ledger:
    estimated_usd: dict[str, float]


def _with_ledger(parts: dict[str, Amount], ledger: _Ledger) -> dict[str, Amount]:
    """A hosted service charges by the token, and its ledger knows stages, not attempts."""
    usd: dict[str, float] = defaultdict(float)
    for stage, amount in ledger.estimated_usd.items():
        usd[_PART_OF_STAGE.get(stage.partition("-")[0], "startup")] += amount
    return {part: Amount(seconds=parts.get(part, Amount()).seconds, usd=usd.get(part)) for part in PARTS}


def spending(run: Path, spec: Spec, stretches: list[Stretch], missing: Missing) -> tuple[Amount, Split]:
    """The total, and its parts."""
    is_import = bool(stretches) and stretches[0].stage == IMPORT
    parts = _of_import(stretches, spec.usd_per_hour) if is_import else _of_attempts(stretches, spec)
    for stretch in stretches:
        if "startup" in parts and stretch.spans and startup_s(stretch) is None:
            missing.add(f"The start-up of attempt {stretch.name} is unknown, so it is counted as training.")
            parts["startup"] = parts["startup"] if parts["startup"].seconds else Amount()
    if ledger := missing.read("The ledger", lambda: read_kept(run, "ledger.json", _Ledger)):
        parts = _with_ledger(parts, ledger)
    seconds, usd = (formulas.known(getattr(each, unit) for each in parts.values()) for unit in ("seconds", "usd"))
    return Amount(seconds=formulas.total(seconds), usd=formulas.total(usd)), Split(**parts)


def usd_by_role(rows: list[Row], spec: Spec) -> dict[str, float] | None:
    """The cost of the updates' windows, each GPU-second once. Of GPUs that take turns, each turn goes to its role."""
    layout, whole = spec.layout, formulas.total(row.window_s for row in rows)
    if whole is None or spec.usd_per_hour is None or layout.is_local:
        return None
    holders = layout.gpus_by_holder(spec.recipe)
    gpu_seconds = defaultdict(float, {holder: gpus * whole for holder, gpus in holders.items()})
    for row in rows if SHARED in holders else ():
        left = row.window_s or 0.0
        for role, seconds in (("trainer", (row.train_s or 0) + (row.logprob_s or 0)), ("policy", own_wait_s(row))):
            turn = min(left, seconds)
            left -= turn
            gpu_seconds[role] += holders[SHARED] * turn
            gpu_seconds[SHARED] -= holders[SHARED] * turn
    return {role: cost.usd(spec, 1, max(0.0, each)) or 0.0 for role, each in gpu_seconds.items()}
