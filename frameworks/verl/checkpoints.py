"""verl's own checkpoints: FSDP shards, the optimizer, the place in the data and the queue of samples."""

from pathlib import Path

from opd.frameworks.common.logs import by_step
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
