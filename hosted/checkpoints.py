"""`hosted/checkpoints.json`: what a run has saved on the service. The weights themselves stay there."""

import time
from pathlib import Path

from pydantic import BaseModel, Field

from opd.hosted.service import Weights
from opd.shared.errors import BadInput
from opd.shared.files import write_json
from opd.shared.stored import read_kept

STUDENT = "student"
_FILE = "hosted/checkpoints.json"


class Checkpoint(BaseModel):
    model: str
    """`student` or `teacher-<task>`."""
    made_by: str
    """The settings that training can only go on under."""
    update: int
    weights: Weights
    for_sampling: bool
    """False for one that was saved only to resume from."""
    expires_at: float | None = None
    scores: list[float] = Field(default_factory=list)
    """Of an RL teacher's latest batches."""

    def check_alive(self) -> None:
        if self.expires_at is not None and self.expires_at < time.time():
            day = time.strftime("%Y-%m-%d", time.gmtime(self.expires_at))
            raise BadInput(
                f"The checkpoint of {self.model} after update {self.update} expired on {day}. Choose another --out, "
                "or, if you extended it on the service, change its expires_at in hosted/checkpoints.json."
            )


class _Stored(BaseModel):
    checkpoints: list[Checkpoint]


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.run, self.path = run, run / _FILE

    def all(self) -> list[Checkpoint]:
        stored = read_kept(self.run, _FILE, _Stored)
        return stored.checkpoints if stored else []

    def of(self, model: str, made_by: str | None = None) -> list[Checkpoint]:
        return [each for each in self.all() if each.model == model and made_by in (None, each.made_by)]

    def latest(self, model: str, made_by: str | None = None) -> Checkpoint | None:
        return next(reversed(self.of(model, made_by)), None)

    def add(self, checkpoint: Checkpoint) -> None:
        listed = [each.model_dump() for each in [*self.all(), checkpoint]]
        write_json(self.path, {"format_version": 1, "checkpoints": listed})
