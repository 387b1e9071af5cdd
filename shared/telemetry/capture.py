"""Scrapes each server's `/metrics` into `captures/<server>.jsonl`, and each node into `captures/nodes/<node>.jsonl`.

A row is one reading and stands alone, so a cut or damaged line costs that reading only.
"""

import contextlib
import math
import re
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import requests

from opd.shared.engines.client import direct_session
from opd.shared.engines.metric_names import CAPTURED
from opd.shared.files import append_log
from opd.shared.telemetry.node import read_node

FORMAT_VERSION = 1
NODES = "nodes"

_LAST_SCRAPE_S = 2
_WANTED = re.compile(rf"\n((?:{'|'.join(map(re.escape, CAPTURED))})(?:\{{.*\}})?) ([-+]?[.\d]+(?:[eE][-+]?\d+)?)(?=\s)")


def wanted_series(page: str) -> dict[str, float]:
    """The value of each series that we use, by its name and labels as the page writes them."""
    found = ((series, float(value)) for series, value in _WANTED.findall(f"\n{page}\n"))
    return {series: value for series, value in found if math.isfinite(value)}


def _scrape(session: requests.Session, url: str, timeout_s: float) -> dict[str, object]:
    try:
        reply = session.get(url, timeout=timeout_s)
        if not reply.ok:
            return {"error": f"HTTP {reply.status_code}"}
        series = wanted_series(reply.content.decode(errors="replace"))
    except (requests.RequestException, ValueError) as error:
        return {"error": type(error).__name__}
    return {"series": series} if series else {"error": "no series of vLLM or SGLang"}


class Capture:
    """Each source has a thread of its own, so a slow one delays nothing else."""

    def __init__(self, folder: Path, interval_s: float) -> None:
        self.folder, self.interval_s = folder, interval_s
        self._readers: dict[Path, Callable[[], dict[str, object]]] = {}
        self._threads: list[threading.Thread] = []
        self._ending, self._writing, self._stopped = threading.Event(), threading.Lock(), False

    def watch(self, name: str, role: str, url: str) -> None:
        """A name that is already watched moves to the new address."""
        session, timeout_s = direct_session(), max(5.0, self.interval_s)
        self._start(self._path(name), lambda: {"role": role, **_scrape(session, url, timeout_s)}, self.interval_s)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name.replace('/', '_')}.jsonl"

    def drop(self, name: str) -> None:
        """One last reading of a server that is about to stop. Its address may then be another's."""
        if read := self._readers.pop(self._path(name), None):
            self._write(self._path(name), read(), self.interval_s)

    def watch_node(self, node: int, gpu_roles: Callable[[], Mapping[int, str]]) -> None:
        """Host memory and GPUs. `gpu_roles` is asked at each reading, and counts GPUs as the plan does."""
        nvidia_smi = shutil.which("nvidia-smi")
        interval_s = max(1.0, self.interval_s)  # the driver averages use and power over about a second
        self._start(self.folder / NODES / f"{node}.jsonl", lambda: read_node(nvidia_smi, gpu_roles()), interval_s)

    def finish(self) -> None:
        """One last reading, so that the last update's window is covered."""
        self._ending.set()
        deadline = time.monotonic() + _LAST_SCRAPE_S
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def stop(self) -> None:
        """Nothing is written once this has returned."""
        with self._writing:
            self._stopped = True
        self._ending.set()

    def _start(self, path: Path, read: Callable[[], dict[str, object]], interval_s: float) -> None:
        is_new = path not in self._readers
        self._readers[path] = read
        if is_new:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._threads.append(threading.Thread(target=self._repeat, args=(path, interval_s), daemon=True))
            self._threads[-1].start()

    def _write(self, path: Path, reading: Mapping[str, object], interval_s: float) -> None:
        row = {"format_version": FORMAT_VERSION, "t": time.time(), "interval_s": interval_s, **reading}
        with self._writing, contextlib.suppress(OSError):  # a disk that is full for a while leaves a gap
            if not self._stopped:
                append_log(path, [row])

    def _repeat(self, path: Path, interval_s: float) -> None:
        while not self._stopped and (read := self._readers.get(path)):
            is_last, began = self._ending.is_set(), time.monotonic()
            self._write(path, read(), interval_s)
            if is_last:
                return
            self._ending.wait(max(interval_s / 2, began + interval_s - time.monotonic()))
