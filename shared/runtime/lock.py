"""One writer per folder."""

import contextlib
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import remove_partials
from opd.shared.runtime import processes
from opd.shared.runtime.attempts import attempts_in
from opd.shared.stored import is_copy

LOCK_FILE = ".lock"


@dataclass(frozen=True)
class Lock:
    """The kernel lets go when the last holder of `descriptor` ends, so a lock is never stale."""

    folder: Path
    descriptor: int


def _acquired(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise BadInput(f"This file system has no locks ({error.strerror}). Choose an --out on one that has.") from None
    return True


@dataclass(frozen=True)
class Holder:
    pid: int
    host: str

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


def holder(folder: Path) -> Holder | None:
    """Who has the folder locked now. A copy that was made of hard links shares the lock, but not its holder."""
    with contextlib.suppress(OSError, ValueError), (folder / LOCK_FILE).open("rb") as file:
        if not _acquired(file.fileno(), fcntl.LOCK_SH):
            who, _, home = os.fsdecode(file.read()).partition("\n")
            pid, host = who.split()
            return None if home and is_copy(folder, Path(home)) else Holder(int(pid), host)
    return None


def break_lock(folder: Path) -> None:
    """For a holder whose job Slurm has ended: NFSv3 keeps a lost node's lock until that node is back."""
    (folder / LOCK_FILE).unlink(missing_ok=True)


def _leave_original(folder: Path) -> None:
    """Give a copy that was made of hard links a lock of its own."""
    with contextlib.suppress(OSError):
        home = os.fsdecode((folder / LOCK_FILE).read_bytes()).partition("\n")[2]
        if home and is_copy(folder, Path(home)) and (folder / LOCK_FILE).samefile(Path(home) / LOCK_FILE):
            break_lock(folder)


@contextlib.contextmanager
def locked(folder: Path, wait_s: float = 6) -> Iterator[Lock]:
    """Own `folder`, and clear what an earlier command left in it. The wait lets a killed one's supervisor finish."""
    _leave_original(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise BadInput(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from None
    try:
        deadline = time.monotonic() + wait_s
        while not _acquired(descriptor):
            if time.monotonic() > deadline:
                raise BadInput(
                    f"{folder} is in use by another command ({holder(folder)}). Wait for it, or choose another --out."
                )
            time.sleep(0.1)
        os.ftruncate(descriptor, 0)
        os.pwrite(descriptor, os.fsencode(f"{os.getpid()} {socket.gethostname()}\n{folder.absolute()}"), 0)
        markers = {processes.marker_of(attempt) for attempt in attempts_in(folder) if attempt.outcome is None}
        if markers:
            processes.end_all(lambda: processes.marked(markers), grace_s=1)
        remove_partials(folder)
        yield Lock(folder, descriptor)
    finally:
        os.close(descriptor)
