"""The node supervisor: starts a plan's processes in order, watches them, and ends them all."""

import os
import signal
import subprocess
import time
from collections.abc import Callable

import requests

from opd.shared.attempts import Attempt, Outcome
from opd.shared.engines.client import direct_session
from opd.shared.runtime import processes
from opd.shared.runtime.plan import Process
from opd.shared.spec.fields import clock
from opd.shared.spec.site import Site
from opd.shared.telemetry.capture import Capture

_TICK_S = 0.05
_GRACE_S = 3


def is_ready(url: str) -> bool:
    try:
        with direct_session() as session:
            return session.get(url, timeout=3).status_code == 200
    except requests.RequestException:
        return False


def _ending(status: int) -> str:
    return (
        f"was killed by signal {-status} ({signal.strsignal(-status)})"
        if status < 0
        else f"exited with status {status}"
    )


class Supervisor:
    def __init__(self, attempt: Attempt, site: Site) -> None:
        self.attempt, self.site, self.plan, self.start = attempt, site, attempt.plan, attempt.start
        self.running: dict[str, tuple[subprocess.Popen[bytes], float]] = {}
        self.reached: set[str] = set()
        """Services that are ready, and other processes that have finished."""
        self.capture = Capture(attempt.captures, site.scrape_interval_s)

    def run(self, should_stop: Callable[[], bool]) -> Outcome:
        """Call from the main thread of a process that has no other children."""
        processes.adopt_orphans()
        try:
            while (outcome := self._tick()) is None:
                if should_stop():
                    return Outcome(status="stopped")
                time.sleep(_TICK_S)
            if outcome.status == "done":
                self.capture.finish()
            return outcome
        finally:
            self.capture.stop()
            processes.end_all(processes.descendants, _GRACE_S)

    def _tick(self) -> Outcome | None:
        for process in self.plan.processes:
            if process.name in self.running:
                failure = self._check(process)
            else:
                failure = self._spawn(process) if self.reached.issuperset(process.after) else None
            if failure:
                return failure
        work = {process.name for process in self.plan.processes if not process.service}
        if work and work <= self.reached:
            return Outcome(status="done")
        if self.site.time_limit and time.time() - self.start.started_at > self.site.time_limit:
            return Outcome(
                status="failed", reason=f"The site's time_limit of {clock(self.site.time_limit)} was reached."
            )
        return None

    def _environment(self, process: Process) -> dict[str, str]:
        env = {**os.environ, "PYTHONUNBUFFERED": "1", **process.env, **self.site.env}
        env[processes.MARKER] = processes.marker_of(self.attempt)
        if process.gpus is not None:  # the plan counts within the GPUs that we were given
            given = os.environ.get("CUDA_VISIBLE_DEVICES")
            visible = given.split(",") if given else [str(gpu) for gpu in range(max(process.gpus, default=0) + 1)]
            env["CUDA_VISIBLE_DEVICES"] = ",".join(visible[gpu] for gpu in process.gpus if gpu < len(visible))
        return env

    def _spawn(self, process: Process) -> Outcome | None:
        log = self.attempt.log(process.name)
        log.parent.mkdir(exist_ok=True)
        try:
            with log.open("ab") as output:
                child = subprocess.Popen(
                    process.argv,
                    cwd=self.attempt.path,
                    env=self._environment(process),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    preexec_fn=processes.ended_with_parent(signal.SIGKILL),
                )
        except OSError as error:
            return Outcome(
                status="failed", process=process.name, reason=f"{process.name} could not be started: {error}."
            )
        self.running[process.name] = (child, time.monotonic())
        return None

    def _check(self, process: Process) -> Outcome | None:
        child, since = self.running[process.name]
        status = child.poll()
        if status == 0 and not process.service:
            self.reached.add(process.name)
        elif status is not None:
            when = " before it was ready" if process.service and process.name not in self.reached else ""
            reason = f"{process.name} {_ending(status)}{when}."
            return Outcome(status="failed", process=process.name, exit_status=status, reason=reason)
        elif process.service and process.name not in self.reached:
            if process.ready_url is None or is_ready(process.ready_url):
                self.reached.add(process.name)
                if process.metrics_url:
                    self.capture.watch(process.name, process.role, process.metrics_url)
            elif time.monotonic() - since > self.site.startup_timeout:
                limit = clock(self.site.startup_timeout)
                reason = f"{process.name} was not ready within the site's startup_timeout of {limit}."
                return Outcome(status="failed", process=process.name, reason=reason)
        return None
