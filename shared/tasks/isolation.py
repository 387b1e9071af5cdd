"""Runs a verifier in a process of its own, which is replaced when it hangs or dies."""

import atexit
import contextlib
import functools
import json
import os
import selectors
import signal
import subprocess
import sys
import threading

from opd.shared.tasks.problems import Problem

LIMIT_S = 10.0
_START_LIMIT_S = 120.0
_MOST_HANGS = 10  # in a row. Each further sample would hold up the run for the whole limit


class VerifierFailed(Exception):
    """Its words say how."""


class Worker:
    def __init__(self, name: str) -> None:
        self._name, self._lock, self._hangs = name, threading.Lock(), 0
        self._process: subprocess.Popen[bytes] | None = None
        self._broken: str | None = None

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with contextlib.suppress(OSError), process:
                os.killpg(process.pid, signal.SIGKILL)

    def _ask(self, request: object, seconds: float) -> float:
        assert self._process and self._process.stdin and self._process.stdout  # noqa: PT018
        line = b""
        try:
            with contextlib.suppress(BrokenPipeError), selectors.DefaultSelector() as selector:
                self._process.stdin.write(json.dumps([seconds, request], ensure_ascii=False).encode(errors="replace"))
                self._process.stdin.write(b"\n")
                self._process.stdin.flush()
                selector.register(self._process.stdout, selectors.EVENT_READ)
                if not selector.select(seconds):
                    self._hangs += 1
                    raise VerifierFailed(f"it gave no verdict within {seconds:g} s")
                line = self._process.stdout.readline()
        finally:
            if not line:  # also on Ctrl-C, or a late reply would be taken for the next sample's
                self.stop()
        if not line:
            raise VerifierFailed("its process ended")
        if request is not None:
            self._hangs = 0
        if isinstance(reply := json.loads(line), str):
            raise VerifierFailed(reply)
        return float(reply)

    def start(self) -> None:
        if self._broken:
            raise VerifierFailed(self._broken)
        if self._process is None:
            argv = [sys.executable, "-P", "-m", "opd.shared.tasks.verifier_worker", self._name]
            self._process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, process_group=0
            )
            try:
                self._ask(None, _START_LIMIT_S)
            except VerifierFailed as error:
                self.stop()
                self._broken = str(error)
                raise

    def credit(self, problem: Problem, answer: str, response: str) -> float:
        with self._lock:
            if self._hangs >= _MOST_HANGS:
                raise VerifierFailed(f"it hung {_MOST_HANGS} times in a row, and is not asked again")
            self.start()
            return self._ask([vars(problem), answer, response], LIMIT_S)


@functools.cache
def worker_of(name: str) -> Worker:
    worker = Worker(name)
    atexit.register(worker.stop)
    return worker
