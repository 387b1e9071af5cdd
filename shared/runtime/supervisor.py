"""The node supervisor: starts its node's share of a plan in order, watches it, and ends it all."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil
import requests

from opd.shared.engines.client import direct_session
from opd.shared.files import log_tail, write_bytes
from opd.shared.plan import Process
from opd.shared.runtime import ending, processes, stacks
from opd.shared.runtime.attempts import Attempt, Outcome
from opd.shared.runtime.containers import kernel_root
from opd.shared.runtime.spawning import FLIGHT_RECORDER, Spawner
from opd.shared.spec.fields import clock
from opd.shared.telemetry.capture import Capture

_TICK_S = 0.1
_GRACE_S = 3
_DUMPS_S = 90
_KEPT_LINES = 200


def is_ready(url: str) -> bool:
    try:
        with direct_session() as session:
            return session.get(url, timeout=3).status_code == 200
    except requests.RequestException:
        return False


def _how_it_ended(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


@dataclass
class _Child:
    popen: subprocess.Popen[bytes]
    since: float
    log_read: int = 0


class Supervisor:
    def __init__(self, attempt: Attempt, node: int = 0) -> None:
        self.attempt, self.node, self.plan, self.site = attempt, node, attempt.plan, attempt.site
        self.allocation, self.board = attempt.allocation, ending.board_of(attempt)
        self.marker = processes.marker_of(attempt, node)
        self.spawner = Spawner(attempt.path, self.site, self.allocation, has_gpus=attempt.start.gpus > 0)
        self.own = self.spawner.with_unpacking([process for process in self.plan.processes if process.node == node])
        self.capture = Capture(attempt.captures, self.site.scrape_interval_s)
        self.children: dict[str, _Child] = {}
        self.released: list[Process] = []
        self.reached: set[str] = set()
        """On any node: services that are ready, and other processes that have finished."""

    @property
    def all_started(self) -> bool:
        return all(self.reached.issuperset(process.after) for process in self.plan.processes)

    def run(
        self,
        should_stop: Callable[[], bool],
        watch: Callable[[], Outcome | None] = lambda: None,
        after: Callable[[], None] = lambda: None,
    ) -> None:
        """Call from the main thread of a process that has no other children. `watch` is asked before every tick.

        `after` runs once the node's processes have ended, within the attempt's paid time.
        """
        processes.adopt_orphans()
        verdict: Outcome | None = Outcome(status="failed", process="supervisor", reason="The supervisor failed.")
        try:
            for folder in (self.allocation.scratch, kernel_root(self.site)):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if folder.lstat().st_uid != os.getuid():  # compiled kernels are loaded from here
                    raise PermissionError(f"{folder} is another user's. Set scratch_dir in the site.")
            verdict = self._supervise(should_stop, watch)
        finally:
            ending.announce(self.attempt, self.node, verdict)
            self._tear_down()
            try:
                after()
            finally:
                ending.conclude(self.attempt, self.node)

    def _supervise(self, should_stop: Callable[[], bool], watch: Callable[[], Outcome | None]) -> Outcome | None:
        while True:
            another_left = bool(self.board.keys("leaving"))
            self.reached |= self.board.keys("reached")
            self._tend_on_demand()
            verdict = self._check_all() or (None if another_left else watch())
            if should_stop():
                return Outcome(status="stopped")
            if verdict or another_left:
                return verdict
            if failure := self._start_due():
                return failure
            time.sleep(_TICK_S)

    def _tend_on_demand(self) -> None:
        """The other side of `OnDemand`, which decides what a failure means."""
        if not (own := [process for process in self.own if process.on_demand]):
            return
        released, failed = self.board.keys("released"), self.board.keys("failed")
        for process in own:
            if process.name in released:
                self._release(process)
            elif process.name in self.children.keys() - failed and (failure := self._check(process)):
                self.board.post("failed", process.name, failure.model_dump())

    def _release(self, process: Process) -> None:
        """Its note goes last, when nothing of it holds a GPU or a port."""
        if child := self.children.pop(process.name, None):
            self.released.append(process)
            known = processes.family(child.popen.pid) if child.popen.poll() is None else []

            def find() -> list[psutil.Process]:
                return [each for each in known if each.is_running()] + processes.marked({self.marker}, process.name)

            self.capture.drop(process.name)
            self.spawner.end_steps([process])
            processes.end_all(find, _GRACE_S)
        self.reached.discard(process.name)
        for kind in ("wanted", "reached", "released"):
            self.board.remove(kind, process.name)

    def _processes(self) -> list[psutil.Process]:
        in_containers = any(self.site.runtime(process.runtime).image for process in self.own)
        return processes.descendants() + (processes.marked({self.marker}) if in_containers else [])

    def _tear_down(self) -> None:
        verdict = None
        try:
            verdict = ending.first_verdict(self.board)
            if verdict and verdict.status != "failed":
                self.capture.finish()
            if verdict and (verdict.by_watchdog or verdict.cause in ("hang", "nccl_timeout")):
                stacks.dump_twice(self._processes(), self.attempt.stacks, self.allocation.nodes[self.node].name)
                self.board.post("dumped", self.node)
                self.board.wait_for("dumped", self.board.keys("leaving"), _DUMPS_S)  # our end would wake their peers
        finally:
            self.capture.stop()
            started = [process for process in self.own if process.name in self.children]
            self.spawner.end_steps(started)
            processes.end_all(self._processes, _GRACE_S)
            if verdict and verdict.status == "failed":
                self._keep_scratch_logs()
            self.spawner.clean_up([*started, *self.released])
            shutil.rmtree(self.allocation.scratch, ignore_errors=True)

    def _keep_scratch_logs(self) -> None:
        """In one file a process, since hundreds of small writes to a shared disk would hold the allocation."""
        for process in self.own:
            with contextlib.suppress(OSError):
                files = (self.allocation.scratch / process.scratch_logs).iterdir() if process.scratch_logs else ()
                ends = {path.name: log_tail(path, _KEPT_LINES) for path in sorted(files) if path.is_file()}
                if text := "".join(f"==> {name} <==\n{end}\n\n" for name, end in ends.items() if end):
                    write_bytes(self.attempt.log(process.name).with_suffix(".files.txt"), text.encode())

    def _check_all(self) -> Outcome | None:
        watched = (each for each in self.own if each.name in self.children and not each.on_demand)
        failures = [failure for each in watched if (failure := self._check(each))]
        if failures:
            return min(failures, key=lambda failure: failure.exit_status or 0)  # one that was killed comes first
        if self.node == 0 and any(self.attempt.path.glob(f"{FLIGHT_RECORDER}*")):
            return Outcome(status="failed", cause="nccl_timeout", reason="NCCL's flight recorder wrote a dump.")
        work = {process.name for process in self.plan.processes if not process.service}
        return Outcome(status="done") if work and work <= self.reached else None

    def _start_due(self) -> Outcome | None:
        wanted = self.board.keys("wanted")
        for process in (each for each in self.own if each.name in wanted or not each.on_demand):
            if process.name not in self.children and self.reached.issuperset(process.after):
                try:
                    popen = self.spawner.start(process, self.attempt.log(process.name), self.marker)
                except FileNotFoundError as error:
                    mend = "Install it, or load it under `setup` in the site"
                    return Outcome(status="failed", reason=f"There is no {error.filename} for {process.name}. {mend}.")
                self.children[process.name] = _Child(popen, time.monotonic())
        return None

    def _reach(self, process: Process) -> None:
        self.reached.add(process.name)
        self.board.post("reached", process.name)
        if process.metrics_url:
            self.capture.watch(process.name, process.role, process.metrics_url)

    def _is_ready(self, process: Process) -> bool:
        if process.ready_port is not None:
            with contextlib.suppress(OSError):
                socket.create_connection((self.allocation.hosts[self.node], process.ready_port), timeout=1).close()
                return True
            return False
        return process.ready_url is None or is_ready(process.ready_url)

    def _fatal_line(self, process: Process, child: _Child) -> str | None:
        if not process.fatal_patterns:
            return None
        with self.attempt.log(process.name).open("rb") as log:
            log.seek(child.log_read)
            new = log.read(2**22)
        child.log_read += new.rfind(b"\n") + 1 or (len(new) if len(new) == 2**22 else 0)
        found = re.search(f"(?:{'|'.join(process.fatal_patterns)}).*", new.decode(errors="replace"), re.MULTILINE)
        return found[0][:300] if found else None

    def _check(self, process: Process) -> Outcome | None:
        child, name = self.children[process.name], process.name
        status, is_reached = child.popen.poll(), name in self.reached
        if line := self._fatal_line(process, child):
            return Outcome(status="failed", process=name, reason=f"{name} logged a fatal error: {line}")
        if status is not None and (status != 0 or process.service):
            if process.optional and any(each.popen.poll() is None for each in self.children.values()):
                return None
            when = " before it was ready" if process.service and not is_reached else ""
            reason = f"{name} {_how_it_ended(status)}{when}."
            return Outcome(status="failed", process=name, exit_status=status, reason=reason)
        if is_reached:
            return None
        if self._is_ready(process) if process.service else status == 0:
            self._reach(process)
        elif time.monotonic() - child.since > self.site.startup_timeout and self._is_awaited(process):
            reason = f"{name} was not ready within the site's startup_timeout of {clock(self.site.startup_timeout)}."
            return Outcome(status="failed", process=name, reason=reason, cause="hang")
        return None

    def _is_awaited(self, process: Process) -> bool:
        return process.service or any(process.name in other.after for other in (*self.plan.processes, *self.own))
