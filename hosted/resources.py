"""`hosted/resources.json`: what bills by the hour. Each is listed before it is created, and until it is known gone."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel

from opd.shared.cost import cost_usd
from opd.shared.files import read_json, write_json


def lease_path(run: Path) -> Path:
    """The client touches this file whenever it has made progress."""
    return run / "hosted" / "lease"


class Resource(BaseModel):
    kind: Literal["trainer", "deployment"]
    name: str
    """The service's full name for it."""
    url: str
    gpus: int
    usd_per_hour: float
    billing_since: float
    """When it was last known not to bill."""
    was_up: bool = False
    released_at: float | None = None

    @property
    def seconds(self) -> float:
        return max(0.0, (self.released_at or time.time()) - self.billing_since)

    @property
    def usd(self) -> float:
        return cost_usd(self.seconds, self.usd_per_hour) or 0.0

    def __str__(self) -> str:
        return f"{self.kind} {self.name} ({self.gpus} GPUs, ${self.usd_per_hour:,.2f} an hour)"


class Resources:
    """The client, the watchdog and `opd cancel` all write here."""

    def __init__(self, run: Path) -> None:
        self.path = run / "hosted" / "resources.json"

    def all(self) -> list[Resource]:
        return [Resource(**each) for each in read_json(self.path)["resources"]] if self.path.exists() else []

    def live(self) -> list[Resource]:
        return [each for each in self.all() if each.released_at is None]

    @contextlib.contextmanager
    def _editing(self) -> Iterator[list[Resource]]:
        self.path.parent.mkdir(exist_ok=True)
        with FileLock(self.path.with_suffix(".lock"), timeout=10):  # a frozen client must not hold up its watchdog
            listed = self.all()
            yield listed
            write_json(self.path, {"format_version": 1, "resources": [each.model_dump() for each in listed]})

    def add(self, resources: list[Resource]) -> None:
        with self._editing() as listed:
            listed += resources

    def update(self, name: str, **changes: Any) -> None:
        with self._editing() as listed:
            listed[:] = [each.model_copy(update=changes) if each.name == name else each for each in listed]

    def reopen(self, resources: list[Resource]) -> None:
        for each in resources:
            self.update(each.name, released_at=None)
