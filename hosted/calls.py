"""Waiting for an SDK, which on its own would wait for hours without a word, and wording what goes wrong."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import TypeVar

from opd.hosted.access import Access, key_variable
from opd.shared.errors import BadInput, OpdError, RunFailed
from opd.shared.spec.fields import clock

Result = TypeVar("Result")

_RESUME = "The same command resumes."
_NOTICE_EVERY_S = 60


class Stopped(RunFailed):
    """Nothing went wrong: the run was told to end, or has used its budget."""


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status behind an SDK's error, however often it was wrapped."""
    while error is not None:
        for holder in (error, getattr(error, "response", None)):
            status = getattr(holder, "status_code", None) or getattr(holder, "final_status", None)
            if isinstance(status, int):
                return status
        error = error.__cause__
    return None


def explain(access: Access, status: int | None, detail: str) -> OpdError:
    title, detail = access.title, " ".join(access.without_key(detail).split())[:500]
    if status in (401, 403):
        return BadInput(
            f"{title} refused the key in {key_variable(access.service)} (HTTP {status}). "
            "Export one that is valid and may use this model."
        )
    if status == 402:
        return RunFailed(f"{title} reports a billing problem (HTTP 402). Add credit to the account. {_RESUME}")
    if status == 429:
        return RunFailed(f"{title} kept rate limiting this run (HTTP 429). Wait, or ask for a higher limit. {_RESUME}")
    if status and status >= 500:
        return RunFailed(f"{title} kept failing (HTTP {status}): {detail} {_RESUME}")
    return RunFailed(f"A request to {title} at {access.url} failed: {detail}")


class Calls:
    """Each call runs in a thread that can be left behind. None is ever sent again from here: it might count twice."""

    def __init__(self, access: Access, stall_timeout_s: float, say: Callable[[str], None]) -> None:
        self.access, self.stall_timeout_s, self.say = access, stall_timeout_s, say
        self.progress_at = time.monotonic()
        self.stop: OpdError | None = None
        """Ends every call but those that must finish."""
        self.failure: OpdError | None = None
        """Ends every call."""
        self._trouble: tuple[int, float] | None = None
        self._noticed: dict[int, float] = {}

    def run(self, call: Callable[[], Result], must_finish: bool = False, timeout_s: float | None = None) -> Result:
        """Without `timeout_s`, it waits for as long as any call makes progress."""
        future: Future[Result] = Future()

        def work() -> None:
            try:
                future.set_result(call())
            except BaseException as error:  # noqa: BLE001 (it is raised again below)
                future.set_exception(error)

        began = time.monotonic()
        self.check(must_finish)
        threading.Thread(target=work, daemon=True).start()
        while not wait([future], timeout=0.5).done:
            since, limit = (began, timeout_s) if timeout_s else (max(began, self.progress_at), self.stall_timeout_s)
            if time.monotonic() - since > limit:
                stalled = self._stalled(since, limit)
                self.stop = self.stop or stalled
                if must_finish:  # otherwise the trainer may still be able to save
                    self.failure = self.failure or stalled
            self.check(must_finish)
        error = future.exception()
        if error is None:
            self.progress_at = time.monotonic()
            return future.result()
        if not isinstance(error, OpdError):
            logging.getLogger(self.access.service).error("A call failed.", exc_info=error)
            error = explain(self.access, status_of(error), f"{type(error).__name__}: {error}")
        self.stop = self.stop or error  # the other requests of its batch are of no use now
        raise error

    def check(self, must_finish: bool = False) -> None:
        if error := self.failure or (None if must_finish else self.stop):
            raise error

    def _stalled(self, since: float, limit: float) -> OpdError:
        if self._trouble and self._trouble[1] >= since:
            return explain(self.access, self._trouble[0], f"nothing finished in {clock(limit)}.")
        return RunFailed(f"Nothing finished in {clock(limit)} on {self.access.title} at {self.access.url}. {_RESUME}")

    def saw(self, status: int) -> None:
        """The SDKs retry these in silence, and pause for an hour on a billing error."""
        now = time.monotonic()
        if status == 402:
            self.failure = self.failure or explain(self.access, status, "")
        elif status == 429 or status >= 500:
            self._trouble = (status, now)
            if now - self._noticed.get(status, -_NOTICE_EVERY_S) >= _NOTICE_EVERY_S:
                self._noticed[status] = now
                problem = "is rate limiting this run" if status == 429 else "is having trouble"
                self.say(f"{self.access.title} {problem} (HTTP {status}). Waiting, and trying again.")


class _Statuses(logging.Handler):
    """Both SDKs use httpx, which logs the status of every reply."""

    def __init__(self, calls: Calls) -> None:
        super().__init__()
        self.calls = calls

    def emit(self, record: logging.LogRecord) -> None:
        match record.args:
            case (_, _, _, int(status), _):
                self.calls.saw(status)


class _WithoutKey(logging.Formatter):
    def __init__(self, access: Access) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self.access = access

    def format(self, record: logging.LogRecord) -> str:
        return self.access.without_key(super().format(record))


@contextlib.contextmanager
def listening(calls: Calls, log: Path) -> Iterator[None]:
    """Enter this after importing the SDK, which sets the level of httpx's logger."""
    log.parent.mkdir(exist_ok=True)
    file, statuses = logging.FileHandler(log, encoding="utf-8", delay=True), _Statuses(calls)
    file.setFormatter(_WithoutKey(calls.access))
    handlers = {"httpx": statuses, calls.access.service: file, "asyncio": file}
    for name, handler in handlers.items():
        logger = logging.getLogger(name)
        logger.setLevel(logging.INFO if handler is statuses else logging.WARNING)
        logger.propagate = False
        logger.handlers = [handler]
    try:
        yield
    finally:
        for name in handlers:  # a call that was left behind may still fail, and its error may hold the key
            logging.getLogger(name).handlers = [logging.NullHandler()]
        file.close()
