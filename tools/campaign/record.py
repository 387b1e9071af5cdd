"""What a run has finished. It comes from records, so that no clean-up makes a run pay for anything twice."""

import contextlib
import re

from opd.frameworks.registry import adapter_for
from opd.hosted.ledger import read_books
from opd.shared.errors import BadInput
from opd.shared.files import read_json
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import Attempt, Outcome, lost_numbers
from opd.shared.spec.spec import Spec
from opd.shared.stored import Record
from opd.tools.analysis.scores import benchmarked
from opd.tools.campaign.chain import Chain
from opd.tools.evaluation.benchmark import has_errors


def _target(spec: Spec, run: RunFolder, attempt: Attempt) -> int:
    """The recipe's last update when the attempt began."""
    since = (change for change in run.recipe_changes() if change["at"] > attempt.start.started_at)
    before = (
        each.get("before") for change in since for each in change["differences"] if each.get("key") == "recipe.updates"
    )
    return next((each for each in before if isinstance(each, int)), spec.recipe.updates)


def _has_broken_off(attempt: Attempt) -> bool:
    return attempt.outcome is not None and attempt.outcome.status != "done"


def _trained_by_attempts(spec: Spec, run: RunFolder) -> int:
    """It takes two witnesses of three, since any one may have been deleted, or may speak of an early end."""
    attempts = run.attempts()
    for attempt in reversed(attempts):
        if attempt.start.stage == "export":  # only a whole training is exported
            return _target(spec, run, attempt)
        if attempt.start.stage != "train" or _has_broken_off(attempt):  # `opd benchmark` may follow any launch
            continue
        target, following = _target(spec, run, attempt), attempts[attempts.index(attempt) + 1 :]
        has_succeeded = attempt.outcome is not None
        was_followed = any(each.start.stage == "benchmark" for each in following[:1])
        if has_succeeded and was_followed:
            return target
        if has_succeeded or was_followed:
            logged = adapter_for(spec.framework).updates(attempt.path)
            if logged and logged[-1].update >= target:
                return target
    return 0


def _benchmarked(run: RunFolder) -> int:
    """The furthest checkpoint that has a benchmark, and so was once there."""
    names = (re.fullmatch(r"update-(\d+)", path.name) for path in run.benchmarks.glob("*"))
    return max((int(name[1]) for name in names if name), default=0)


def _reported(run: RunFolder) -> int:
    """The updates that the run's own report counts. `opd compare` may have left another in its place."""
    if Record.path(run.path).exists() or any(map(_has_broken_off, run.attempts("train")[-1:])):
        return 0
    with contextlib.suppress(BadInput, LookupError, TypeError, ValueError):
        (entry,) = read_json(run.path / "report.json")["entries"]
        (only,) = entry["runs"]
        return int(only["summary"]["updates"])
    return 0


def trained(spec: Spec, run: RunFolder) -> int:
    """The last update of a training that ran to its end, or 0."""
    known, last = Record.of(run.path).trained, spec.recipe.updates
    if known >= last or max(adapter_for(spec.framework).resume_point(run), _benchmarked(run), _reported(run)) >= last:
        return max(known, last)
    return max(known, _trained_by_attempts(spec, run))


def has_begun(run: RunFolder) -> bool:
    """Whether anything has run in the folder, even if its attempts are gone."""
    return run.spec_path.exists() and bool(
        run.attempts() or _benchmarked(run) or _reported(run) or Record.of(run.path).saved
    )


def is_spend_known(spec: Spec, run: RunFolder) -> bool:
    """It is not, once attempts have been deleted that no record holds."""
    return not lost_numbers(run.attempts()) and bool(run.attempts("train") or not trained(spec, run))


def is_trained(spec: Spec, run: RunFolder) -> bool:
    return trained(spec, run) >= spec.recipe.updates


def _was_finished(spec: Spec, run: RunFolder) -> bool:
    """For a folder with no `record.json`."""
    if (state := Chain.of(run).state) in ("running", "done"):
        return state == "done"
    if not is_trained(spec, run):
        return False
    if (run.path / "report.json").exists() and not run.recipe_changes():
        return True
    last, recipe = next(reversed(run.attempts()), None), spec.recipe
    if state != "new" or (last and (last.outcome is None or last.outcome.status == "failed")):
        return False
    is_changed = any(last is None or change["at"] > last.start.started_at for change in run.recipe_changes())
    if not recipe.benchmark.enabled:
        return not is_changed and (run.path / "report.json").exists()
    return not is_changed and all((run.benchmarks / name / "summary.json").exists() for name in benchmarked(recipe))


def is_finished(run: RunFolder) -> bool:
    """Whether the last stage has ended, with the recipe as it is stored."""
    if Record.path(run.path).exists():
        return Record.of(run.path).finished_after_changes == len(run.recipe_changes())
    return run.spec_path.exists() and _was_finished(run.read_spec(), run)


def needs_only_report(run: RunFolder) -> bool:
    """A response that was lost to a failure is still owed. One that was deleted is not."""
    return is_finished(run) and not any(map(has_errors, run.benchmarks.glob("*/summary.json")))


def keep(run: RunFolder, *, has_finished: bool | None = None, failure: str | None = None) -> None:
    """Bring `record.json` up to date. No attempt of the run may be under way."""
    spec, record, attempts = run.read_spec(), Record.of(run.path), run.attempts()
    if failure or has_finished is not None:
        record.failure = failure
    if has_finished is None:
        has_finished = is_finished(run)
    resumed = (each.start.resumed_after for each in run.attempts("train"))
    record.saved = max(record.saved, adapter_for(spec.framework).resume_point(run), _benchmarked(run), *resumed)
    record.trained = spec.recipe.updates if has_finished else trained(spec, run)
    record.exported = sorted({*record.exported, *run.exported_updates()})
    record.finished_after_changes = len(run.recipe_changes()) if has_finished else None
    record.last_seen = {each.path.name: each.last_seen for each in attempts if each.outcome is None}
    read_books(run.path)  # a damaged file is refused, and never takes the place of its copy
    record.take_copies(run.path)
    record.save(run.path)


def refuse_lost_weights(spec: Spec, run: RunFolder) -> None:
    """For a run with work left. Going back to an earlier checkpoint is allowed, unless that undoes a whole training."""
    record, point = Record.of(run.path), adapter_for(spec.framework).resume_point(run)
    if record.trained >= spec.recipe.updates and run.checkpoint(spec.recipe.updates).exists():
        return
    if record.cleaned_at is not None and record.trained < spec.recipe.updates:
        raise BadInput(
            f"{run.path} cannot be trained further: `opd clean` has deleted its optimizer state. Choose another --out. "
            f"To start from its weights, add --set student.model={run.checkpoint(record.trained)}"
        )
    if point < record.trained or point == 0 < record.saved:
        update = max(record.trained, record.saved)
        raise BadInput(
            f"{run.path} has been trained to update {update}, but that checkpoint is gone, and the work that is left "
            "needs it. Nothing is trained twice: put it back, or choose another --out."
        )


def divergence(spec: Spec, run: RunFolder) -> str | None:
    """A short launch may end before the watchdog has read its updates."""
    for attempt in run.attempts("train")[-1:]:
        with contextlib.suppress(BadInput):  # a damaged log is no evidence of it
            for update in adapter_for(spec.framework).updates(attempt.path):
                if update.has_diverged:
                    return f"The gradient of update {update.update} is not finite."
    return None


def judge_training(spec: Spec, run: RunFolder) -> str | None:
    """Why a launch that exited cleanly has failed all the same. Its outcome is corrected."""
    reason = divergence(spec, run)
    if not reason and adapter_for(spec.framework).resume_point(run) < spec.recipe.updates:
        reason = f"Training exited without a checkpoint of update {spec.recipe.updates}."
    for attempt in run.attempts("train")[-1:] if reason else ():
        attempt.write_outcome(Outcome(status="failed", reason=reason, ended_at=attempt.last_seen))
    return reason
