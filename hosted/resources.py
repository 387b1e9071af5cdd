"""`hosted/resources.json`: what bills by the hour. Each is listed before it is created, and until it is known gone."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel

from opd.shared.cost import cost_usd
from opd.shared.files import write_json
from opd.shared.stored import is_copy, read_kept

_FILE = "hosted/resources.json"
_MEND = "Restore it from a backup, or delete the run's trainers and deployments with firectl, and then this file."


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
    home: Path | None = None
    """The run folder that created it."""

    @property
    def seconds(self) -> float:
        return max(0.0, (self.released_at or time.time()) - self.billing_since)

    @property
    def usd(self) -> float:
        return cost_usd(self.seconds, self.usd_per_hour) or 0.0

    def __str__(self) -> str:
        return f"{self.kind} {self.name} ({self.gpus} GPUs, ${self.usd_per_hour:,.2f} an hour)"


class _Stored(BaseModel):
    resources: list[Resource]


class _Ledger(BaseModel):
    written_at: float = 0


class Resources:
    """The client, the watchdog and `opd cancel` all write here."""

    def __init__(self, run: Path) -> None:
        self.run, self.path = run, run / _FILE

    def all(self) -> list[Resource]:
        """What the original of a copied run holds is not the copy's to release, and counts up to the copying."""
        stored = read_kept(self.run, _FILE, _Stored, _MEND)
        listed = stored.resources if stored else []
        for each in (each for each in listed if is_copy(self.run, each.home)):
            ledger = read_kept(self.run, "ledger.json", _Ledger) or _Ledger()
            each.released_at, each.was_up = each.released_at or max(each.billing_since, ledger.written_at), True
        return listed

    def live(self) -> list[Resource]:
        return [each for each in self.all() if each.released_at is None]

    @contextlib.contextmanager
    def _editing(self) -> Iterator[list[Resource]]:
        self.path.parent.mkdir(exist_ok=True)
        with FileLock(self.path.with_suffix(".lock"), timeout=10):  # a frozen client must not hold up its watchdog
            listed = self.all()
            yield listed
            write_json(self.path, {"format_version": 1, "resources": [each.model_dump(mode="json") for each in listed]})

    def add(self, resources: list[Resource]) -> None:
        with self._editing() as listed:
            listed += [each.model_copy(update={"home": self.run.absolute()}) for each in resources]

    def update(self, name: str, **changes: Any) -> None:
        with self._editing() as listed:
            listed[:] = [each.model_copy(update=changes) if each.name == name else each for each in listed]

    def settle(self) -> None:
        """Write down where a copy's share ends, before its ledger goes on."""
        if any(is_copy(self.run, each.home) for each in self.all()):
            with self._editing():
                pass

    def reopen(self, resources: list[Resource]) -> None:
        for each in resources:
            self.update(each.name, released_at=None)
