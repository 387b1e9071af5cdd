"""Attempts: one folder per launch, which holds its plan, logs and captures and is never reused."""

import contextlib
import re
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import orjson
from pydantic import BaseModel, Field

from opd.shared.errors import BadInput, OpdError
from opd.shared.files import log_tail, new_folder, write_bytes, write_json
from opd.shared.plan import Plan
from opd.shared.runtime.allocation import Allocation
from opd.shared.runtime.slurm import own_job
from opd.shared.spec.site import Site
from opd.shared.stored import Record, read_kept, read_stored

PULSE = "pulse.jsonl"
_SET_ASIDE = "Restore it from a backup, or move its folder out of attempts/, and with it that attempt's cost."


class Start(BaseModel):
    """`attempt.json`: written once, before anything is started."""

    format_version: int = 1
    stage: str
    started_at: float = Field(default_factory=time.time)
    """When the allocation began, which is when cost begins."""
    resumed_after: int = 0
    gpus: int = 0
    snapshot: str | None = None
    """The folder under `snapshots/` that holds the code it ran."""
    job_id: str | None = Field(default_factory=own_job)
    marker: str = Field(default_factory=lambda: secrets.token_hex(16))
    """Set in the environment of every process of the attempt, so that strays can be found."""


class Outcome(BaseModel):
    """`outcome.json`: written by the supervisor once its processes are gone."""

    format_version: int = 1
    status: Literal["done", "failed", "stopped"]
    ended_at: float = Field(default_factory=time.time)
    reason: str | None = None
    process: str | None = None
    node: str | None = None
    """Where the failure was seen."""
    exit_status: int | None = None
    cause: str | None = None
    """A class of `opd diagnose`, where the supervisor or Slurm knows it at first hand."""
    by_watchdog: bool = False
    """Then the stacks are dumped, since a cap may have come before a hang's deadline."""


def _moments(path: Path) -> Iterator[float]:
    """Those that the last rows of a log give."""
    for line in log_tail(path, 200).splitlines():
        with contextlib.suppress(orjson.JSONDecodeError, AttributeError):
            row = orjson.loads(line)
            if isinstance(moment := row.get("t", row.get("ended_at")), int | float):
                yield moment


@dataclass(frozen=True)
class Attempt:
    path: Path

    @property
    def start(self) -> Start:
        needs = ("stage", "started_at", "gpus")
        if start := read_kept(self.owner, self._name_of("attempt.json"), Start, _SET_ASIDE, needs):
            return start
        raise BadInput(f"{self.path / 'attempt.json'} is gone. {_SET_ASIDE}")

    def _name_of(self, file: str) -> str:
        return str((self.path / file).relative_to(self.owner))

    @property
    def outcome(self) -> Outcome | None:
        mend = "Delete it: the attempt then counts up to its last sign of life."
        return read_kept(self.owner, self._name_of("outcome.json"), Outcome, mend, needs=("status", "ended_at"))

    @property
    def is_over(self) -> bool:
        return self.outcome is not None or self.path.name in Record.of(self.owner).last_seen

    @property
    def last_seen(self) -> float:
        return outcome.ended_at if (outcome := self.outcome) else self.last_sign_of_life

    @property
    def last_sign_of_life(self) -> float:
        """The last moment that it wrote down. A file's date is no record: a copy changes it."""
        logs = [self.path / PULSE, self.path / "updates.jsonl", *self.captures.rglob("*.jsonl")]
        kept = Record.of(self.owner).last_seen.get(self.path.name, 0.0)
        return max(self.start.started_at, kept, *(moment for path in logs for moment in _moments(path)))

    @contextlib.contextmanager
    def concluding(self) -> Iterator[None]:
        """For work that this process does itself, where no supervisor writes the outcome."""
        try:
            yield
        except (OpdError, OSError) as error:
            known, failed = self.outcome, Outcome(status="failed", reason=str(error))
            self.write_outcome(known if known and known.status != "done" else failed)
            raise
        self.write_outcome(Outcome(status="done"))

    @property
    def plan(self) -> Plan:
        return read_stored(self.path / "plan.json", Plan, "Delete it: the next launch makes a plan of its own.")

    @property
    def site(self) -> Site:
        return read_stored(self.path / "site.json", Site, _SET_ASIDE)

    @property
    def allocation(self) -> Allocation:
        return read_stored(self.path / "allocation.json", Allocation, _SET_ASIDE)

    @property
    def owner(self) -> Path:
        """The run or benchmark folder."""
        return self.path.parent.parent

    @property
    def stacks(self) -> Path:
        return self.path / "stacks"

    @property
    def captures(self) -> Path:
        return self.path / "captures"

    def log(self, process: str) -> Path:
        return self.path / "logs" / f"{process}.log"

    def write_plan(self, plan: Plan) -> None:
        write_plan(self.path, plan)

    def prepare(self, plan: Plan, site: Site, allocation: Allocation) -> None:
        """Write all that a supervisor reads."""
        self.write_plan(plan)
        write_json(self.path / "site.json", site.model_dump(mode="json"))
        write_json(self.path / "allocation.json", allocation.model_dump(mode="json"))

    def write_outcome(self, outcome: Outcome) -> None:
        write_json(self.path / "outcome.json", outcome.model_dump())


def write_plan(folder: Path, plan: Plan) -> None:
    for name, text in plan.files.items():
        write_bytes(folder / name, text.encode())
    write_json(folder / "plan.json", plan.model_dump(mode="json"))


def attempts_in(owner: Path) -> list[Attempt]:
    """The attempts of a run or benchmark folder, oldest first. One whose folder was deleted is still on record."""
    kept = {(owner / name).parent for name in Record.of(owner).copies if name.endswith("/attempt.json")}
    folders = [path for path in {*(owner / "attempts").glob("*"), *kept} if re.fullmatch(r"\d+-[\w-]+", path.name)]
    return [Attempt(path) for path in sorted(folders, key=_number)]


def lost_numbers(attempts: list[Attempt]) -> list[int]:
    """The first of each gap in their numbers: an attempt that was deleted, and is not on record."""
    numbers = {_number(attempt.path) for attempt in attempts}
    return [number + 1 for number in sorted({0, *numbers})[:-1] if number + 1 not in numbers]


def new_attempt(owner: Path, start: Start) -> Attempt:
    """The caller must hold the owner's lock."""
    number = max((_number(attempt.path) for attempt in attempts_in(owner)), default=0) + 1
    path = owner / "attempts" / f"{number:03}-{start.stage}"
    with new_folder(path) as folder:
        write_json(folder / "attempt.json", start.model_dump())
    return Attempt(path)


def _number(path: Path) -> int:
    return int(path.name.partition("-")[0])
