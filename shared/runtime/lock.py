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

LOCK_FILE = ".lock"


@dataclass(frozen=True)
class Lock:
    """The kernel lets go when the last holder of `descriptor` ends, so a lock is never stale."""

    folder: Path
    descriptor: int


def _acquired(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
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
    """Who has the folder locked now."""
    with contextlib.suppress(OSError, ValueError), (folder / LOCK_FILE).open("r+") as file:
        if not _acquired(file.fileno()):
            pid, host = file.read().split()
            return Holder(int(pid), host)
    return None


def break_lock(folder: Path) -> None:
    """For a holder whose job Slurm has ended: NFSv3 keeps a lost node's lock until that node is back."""
    (folder / LOCK_FILE).unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: Path, wait_s: float = 6) -> Iterator[Lock]:
    """Own `folder`, and clear what an earlier command left in it. The wait lets a killed one's supervisor finish."""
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
        os.pwrite(descriptor, f"{os.getpid()} {socket.gethostname()}\n".encode(), 0)
        markers = {processes.marker_of(attempt) for attempt in attempts_in(folder) if attempt.outcome is None}
        if markers:
            processes.end_all(lambda: processes.marked(markers), grace_s=1)
        remove_partials(folder)
        yield Lock(folder, descriptor)
    finally:
        os.close(descriptor)
