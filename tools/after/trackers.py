"""TensorBoard and Weights & Biases. Each is given all of a run's points, and ends up holding each of them once."""

import os
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from opd.shared.errors import BadInput, RunFailed
from opd.shared.files import digest, user_path, write_json
from opd.shared.stored import read_stored


@dataclass(frozen=True)
class Point:
    """An update's row, or one benchmark's figure."""

    key: str
    """It differs once the update has been done again, or the benchmark made again."""
    update: int
    values: dict[str, float]
    at: float


class Tracker(ABC):
    where: str | None = None

    @abstractmethod
    def send(self, points: list[Point]) -> None: ...

    def close(self) -> None:  # noqa: B027 (files need nothing)
        """Once nothing more will be sent."""


def _records(data: bytes) -> Iterator[bytes]:
    """Each is its length, a checksum, an event and a checksum."""
    start = 0
    while start < len(data):
        end = start + 16 + int.from_bytes(data[start : start + 8], "little")
        yield data[start:end]
        start = end


class TensorBoard(Tracker):
    """New points are appended. Once a point is undone, a new file gets all, and tells readers to drop what they had."""

    def __init__(self, folder: Path, identity: str) -> None:
        if folder.exists() and not folder.is_dir():
            raise BadInput(f"--tensorboard {folder} is a file. Give a folder.")
        self._folder, self._suffix, self.where = folder, f".opd-{identity}", str(folder)
        if any(path.suffix != self._suffix for path in folder.glob("*tfevents*")):
            raise BadInput(f"{folder} holds another run's events. Give each run a folder of its own, as {folder}/NAME.")

    def _encoded(self, points: list[Point]) -> list[bytes]:
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.proto.summary_pb2 import Summary
        from tensorboardX.record_writer import RecordWriter

        events = [Event(file_version="brain.Event:2"), Event(session_log=SessionLog(status=SessionLog.START))]
        for point in sorted(points, key=lambda point: point.update):
            values = [Summary.Value(tag=name, simple_value=value) for name, value in point.values.items()]
            events.append(Event(wall_time=point.at, step=point.update, summary=Summary(value=values)))
        with tempfile.NamedTemporaryFile(prefix="opd-") as file:
            writer = RecordWriter(file.name)
            for event in events:
                writer.write(event.SerializeToString())
            writer.close()
            return list(_records(file.read()))

    def send(self, points: list[Point]) -> None:
        records, files = self._encoded(points), sorted(self._folder.glob(f"*tfevents*{self._suffix}"))
        written = set(_records(files[-1].read_bytes())) if files else set()
        if written and written <= set(records):
            with files.pop().open("ab") as file:
                file.writelines(each for each in records if each not in written)
        else:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / f"events.out.tfevents.{time.time():.6f}{self._suffix}").write_bytes(b"".join(records))
        for path in files:
            os.truncate(path, 0)  # a reader whose file is deleted never goes on to the next


class _Sent(BaseModel):
    format_version: int = 1
    edition: int = 1
    keys: list[str] = []
    where: str | None = None


class Wandb(Tracker):
    """W&B takes no point back. So what was sent is noted, and once some of it is undone, a new W&B run gets all."""

    def __init__(self, run: Path, identity: str, config: dict[str, Any]) -> None:
        try:
            import wandb
        except ImportError:
            raise BadInput("--wandb needs the extra: pip install 'opd-bench[wandb]'.") from None
        self._wandb, self._name, self._config = wandb, run.name, config
        self._folder = user_path(Path(os.environ.get("WANDB_DIR") or run))
        if not os.access(self._folder, os.W_OK):
            raise BadInput(f"Cannot write to {self._folder}. Set WANDB_DIR to a folder of yours.")
        self._project = os.environ.get("WANDB_PROJECT") or "opd-bench"
        target = [self._project, *(os.environ.get(f"WANDB_{name}") for name in ("ENTITY", "BASE_URL"))]
        self._id = f"opd-{digest([identity, *target, os.environ.get('WANDB_MODE') == 'offline'])[:12]}"
        self._notes = self._folder / "wandb" / f"{self._id}.json"
        mend = "Delete it, and that run in W&B."
        self._sent = read_stored(self._notes, _Sent, mend) if self._notes.exists() else _Sent()
        self._open: Any = None
        self.where = self._sent.where

    def _opened(self) -> Any:
        edition = self._sent.edition
        settings = self._wandb.Settings(  # this process did not train: its machine, code and output say nothing
            x_disable_stats=True,
            x_disable_meta=True,
            x_save_requirements=False,
            disable_git=True,
            console="off",
            silent=True,
        )
        try:
            opened = self._wandb.init(
                dir=self._folder,
                project=self._project,
                id=f"{self._id}-{edition}",
                name=self._name if edition == 1 else f"{self._name} ({edition})",
                config=self._config,
                resume="allow",
                reinit="create_new",
                settings=settings,
            )
        except self._wandb.errors.UsageError as error:
            raise BadInput(f"W&B refuses: {error}\nExport WANDB_API_KEY, or WANDB_MODE=offline.") from None
        except self._wandb.errors.Error as error:
            raise RunFailed(f"W&B does not answer: {error}\nWANDB_MODE=offline needs no network.") from None
        opened.define_metric("*", step_metric="update")  # a benchmark comes after later updates
        return opened

    def send(self, points: list[Point]) -> None:
        if not set(self._sent.keys) <= {point.key for point in points}:
            self.close()
            self._sent = _Sent(edition=self._sent.edition + 1)
        sent = set(self._sent.keys)
        if not (new := [point for point in points if point.key not in sent]):
            return
        self._open = self._open or self._opened()
        if self._open.disabled:
            raise BadInput("W&B is disabled, and would keep nothing. Unset WANDB_MODE, or set it to offline.")
        self.where = self._sent.where = str(Path(self._open.dir).parent) if self._open.offline else self._open.url
        try:
            for point in new:
                self._open.log({"update": point.update, **point.values}, step=len(self._sent.keys), commit=True)
                self._sent.keys.append(point.key)
        finally:
            write_json(self._notes, self._sent.model_dump())

    def close(self) -> None:
        if self._open:
            self._open.finish()
            self._open = None
