"""Stack dumps of a hung launch, by py-spy. Local variables are left out, since they may hold keys."""

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from opd.shared.files import write_bytes

_APART_S = 3
# --native fails across PID namespaces, and only --nonblocking can read a process that is stopped or traced.
_WAYS: list[list[str]] = [["--native"], [], ["--nonblocking"]]


def dump(pid: int, ways: Iterable[list[str]] = _WAYS) -> tuple[bool, str]:
    """Whether it worked, and the stacks or else the reason."""
    py_spy = shutil.which("py-spy", path=str(Path(sys.executable).parent)) or "py-spy"
    reason = ""
    for way in ways:
        try:
            done = subprocess.run(
                [py_spy, "dump", "--pid", str(pid), *way], capture_output=True, timeout=10, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            reason = str(error)
            continue
        if done.returncode == 0:
            return True, done.stdout.decode(errors="replace")
        reason = done.stderr.decode(errors="replace").strip()
    return False, reason


def _is_python(process: psutil.Process) -> bool:
    """By its executable, since Ray and vLLM rename their workers."""
    try:
        return Path(process.exe()).name.startswith("python")
    except psutil.Error:
        return False


def dump_twice(found: Iterable[psutil.Process], folder: Path, node: str) -> None:
    """Two dumps a few seconds apart tell a process that is stuck from one that is slow."""

    def both(process: psutil.Process) -> None:
        for number in (1, 2):
            with contextlib.suppress(psutil.Error):
                ways = _WAYS[-1:] if process.status() == psutil.STATUS_STOPPED else _WAYS
                write_bytes(folder / f"{node}-{process.pid}-{number}.txt", dump(process.pid, ways)[1].encode())
            time.sleep(_APART_S if number == 1 else 0)

    with ThreadPoolExecutor(64) as pool:
        list(pool.map(both, filter(_is_python, set(found))))
