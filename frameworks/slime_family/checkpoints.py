"""Megatron's files within a run folder. The frameworks save update N under the id N - 1."""

from pathlib import Path

from opd.shared.files import read_text
from opd.shared.run_folder import RunFolder


def _tracked(folder: Path) -> str:
    """Megatron writes this file once a checkpoint is whole."""
    tracker = folder / "latest_checkpointed_iteration.txt"
    return read_text(tracker).strip() if tracker.exists() else ""


class Checkpoints:
    def __init__(self, run: RunFolder) -> None:
        self._root = run.path / "megatron"
        self.base, self.training = self._root / "base", self._root / "training"

    def has_base(self) -> bool:
        return _tracked(self.base) == "release"

    def latest(self) -> int:
        tracked = _tracked(self.training)
        return int(tracked) + 1 if tracked.isdecimal() else 0

    def iteration(self, update: int) -> Path:
        return self.training / f"iter_{update - 1:07d}"

    @property
    def export_pattern(self) -> str:
        """For `str.format`."""
        return str(self._root).replace("{", "{{").replace("}", "}}") + "/hf-{rollout_id}"

    def exported(self, update: int) -> Path:
        return Path(self.export_pattern.format(rollout_id=update - 1))
