"""verl's own checkpoints: FSDP shards, the optimizer, the place in the data and the queue of samples."""

from pathlib import Path

from opd.frameworks.common.logs import by_step
from opd.frameworks.verl.keys import CHECKPOINT
from opd.shared.adapter import Launch
from opd.shared.parity import FRAMEWORK, Ledger
from opd.shared.run_folder import RunFolder


def saves_folder(run: RunFolder) -> Path:
    return run.checkpoints / "verl"


def saved_folder(run: RunFolder, update: int) -> Path:
    return saves_folder(run) / f"global_step_{update}"


def last_saved(run: RunFolder) -> int:
    """verl names a checkpoint in its tracker once it is whole. A newer folder is a save that was cut short."""
    tracker = saves_folder(run) / "latest_checkpointed_iteration.txt"
    if not tracker.exists():
        return 0
    text = tracker.read_text().strip()
    if text.isdigit():
        return int(text)
    # It was stopped while rewriting the tracker, and so after the newest save.
    return max(by_step(saves_folder(run).glob("*"), r"global_step_(\d+)"), default=0)


def map_saves(ledger: Ledger, launch: Launch) -> None:
    ledger.set("checkpoint_every", "trainer.save_freq", ledger.spec.recipe.checkpoint_every)
    ledger.set("checkpoint_every", "trainer.default_local_dir", str(saves_folder(launch.run)))
    # The default, auto, would take up whatever the folder holds.
    ledger.set(FRAMEWORK, "trainer.resume_mode", "resume_path" if launch.finished else "disable")
    if launch.finished:
        ledger.set(FRAMEWORK, "trainer.resume_from_path", str(saved_folder(launch.run, launch.finished)))
    if ledger.spec.layout.save_optimizer:
        return
    field = "layout.save_optimizer"
    ledger.set(field, f"{CHECKPOINT}.save_contents", ["model", "extra"])  # the second has the rate's schedule
    ledger.expect(field, f"{CHECKPOINT}.load_contents", ["model", "extra"])
    if launch.finished:
        ledger.deviate(field, f"The run resumed after update {launch.finished} without Adam's state, which began anew.")
    else:
        ledger.warn(f"{field}: if this run is resumed, Adam will begin anew, and the report will say so.")
