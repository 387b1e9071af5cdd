"""Scrapes each server's `/metrics` into `captures/<process>.jsonl`, one row per scrape."""

import re
import threading
import time
from pathlib import Path

import requests

from opd.shared.engines.client import direct_session
from opd.shared.engines.metric_names import CAPTURED
from opd.shared.files import append_log

_WANTED = re.compile(rf"^((?:{'|'.join(map(re.escape, CAPTURED))})(?:\{{.*\}})?) ([-+.\deE]+)(?: \d+)?$", re.MULTILINE)


def wanted_series(page: str) -> dict[str, float]:
    """The value of each series that we use, by its name and labels as the page writes them."""
    return {series: float(value) for series, value in _WANTED.findall(page)}


class Capture:
    """Each endpoint has a thread of its own, so a slow one delays nothing else."""

    def __init__(self, folder: Path, interval_s: float) -> None:
        self.folder, self.interval_s = folder, interval_s
        self._threads: list[threading.Thread] = []
        self._ending, self._writing, self._stopped = threading.Event(), threading.Lock(), False

    def watch(self, name: str, role: str, url: str) -> None:
        self.folder.mkdir(exist_ok=True)
        self._threads.append(threading.Thread(target=self._scrape, args=(name, role, url), daemon=True))
        self._threads[-1].start()

    def finish(self) -> None:
        """One last scrape, so that the last update's window is covered."""
        self._ending.set()
        deadline = time.monotonic() + 2
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def stop(self) -> None:
        with self._writing:
            self._stopped = True
        self._ending.set()

    def _scrape(self, name: str, role: str, url: str) -> None:
        session = direct_session()
        while not self._stopped:
            is_last = self._ending.is_set()
            try:
                reply = session.get(url, timeout=max(2.0, self.interval_s))
                reply.raise_for_status()
                found = {"series": wanted_series(reply.content.decode(errors="replace"))}
            except (requests.RequestException, ValueError) as error:
                found = {"error": type(error).__name__}  # type: ignore[dict-item]
            with self._writing:
                if not self._stopped:
                    append_log(self.folder / f"{name}.jsonl", [{"t": time.time(), "role": role, **found}])
            if is_last:
                return
            self._ending.wait(self.interval_s)
