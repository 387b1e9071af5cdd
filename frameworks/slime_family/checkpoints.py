"""Megatron's files within a run folder. The frameworks save update N under the id N - 1."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from opd.frameworks.common.hooks.samples import FOLDER as SAMPLES
from opd.shared.files import read_text
from opd.shared.run_folder import RunFolder
from opd.shared.stored import RESTORE, read_stored


def _tracked(folder: Path) -> str:
    """Megatron writes this file once a checkpoint is whole."""
    tracker = folder / "latest_checkpointed_iteration.txt"
    return read_text(tracker).strip() if tracker.exists() else ""


@dataclass
class _Config:
    flags: dict[str, JsonValue]


@dataclass
class _Check:
    config: _Config


def _checked_flags(attempt: Path) -> dict[str, JsonValue]:
    """The flags that an attempt was launched with."""
    return read_stored(attempt / "check.json", _Check, RESTORE).config.flags


class Checkpoints:
    def __init__(self, run: RunFolder) -> None:
        self._run, self._root = run, run.path / "megatron"
        self.base, self.training = self._root / "base", self._root / "training"

    def has_base(self) -> bool:
        return _tracked(self.base) == "release"

    def latest(self) -> int:
        tracked = _tracked(self.training)
        return int(tracked) + 1 if tracked.isdecimal() else 0

    def flags_of(self, update: int) -> dict[str, Any] | None:
        """Those of the last attempt that trained this update."""
        for attempt in reversed(self._run.attempts("train")):
            if (attempt.path / SAMPLES / f"{update}.jsonl").exists():
                return _checked_flags(attempt.path)
        return None

    def iteration(self, update: int) -> Path:
        return self.training / f"iter_{update - 1:07d}"

    @property
    def export_pattern(self) -> str:
        """For `str.format`."""
        return str(self._root).replace("{", "{{").replace("}", "}}") + "/hf-{rollout_id}"

    def exported(self, update: int) -> Path:
        return Path(self.export_pattern.format(rollout_id=update - 1))
