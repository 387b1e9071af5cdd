"""`python -m opd.hosted.fireworks.watchdog RUN ...`: releases a client's GPUs if it dies, hangs or overspends.

It runs in a session of its own and holds the reading end of a pipe, which the kernel closes when the client ends.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from opd.hosted.access import key_for
from opd.hosted.fireworks.control import UNDER_WAY, came_late, release
from opd.hosted.resources import Resource, Resources, lease_path
from opd.shared.errors import BadInput, RunFailed
from opd.shared.plan import python_module

_LATE_CREATION_S = 600  # the SDK retries a creation for 300 s, and its last request may take a while
_KEEP_TRYING_S = 7 * 86_400
_SLOW_DELETE_S = 3600  # what Fireworks's own command line allows a delete


def start(run: Path, hang_s: float, usd: float) -> "subprocess.Popen[bytes]":
    """Returns once it watches the resources that are listed as live, which may cost `usd` from now on."""
    log = run / "hosted" / "watchdog.log"
    with log.open("ab") as errors:
        argv = python_module(__name__, run, hang_s, usd)
        process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
        )
    assert process.stdout
    with process.stdout:
        if not process.stdout.readline():
            raise RunFailed(f"The watchdog did not start, so nothing was created. See {log}.")
    return process


def _log(text: str) -> None:
    with contextlib.suppress(OSError):
        print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=sys.stderr, flush=True)


def _latest(listed: Resources, known: list[Resource]) -> list[Resource]:
    """The run folder may be gone or damaged. What was last read of it then has to do."""
    try:
        by_name = {each.name: each for each in listed.all()}
    except (OSError, BadInput, ValueError, KeyError):
        by_name = {}
    return [by_name.get(each.name, each) for each in known]


def _watch(run: Path, own: list[Resource], hang_s: float, usd: float) -> str:
    """Returns why it is time to release."""
    touched, alive_at = 0, time.monotonic()
    while not select.select([sys.stdin], [], [], 0.5)[0]:
        with contextlib.suppress(OSError):
            if (now := lease_path(run).stat().st_mtime_ns) != touched:  # a change, since the clocks may differ
                touched, alive_at = now, time.monotonic()
        if time.monotonic() - alive_at > hang_s:
            return "The client has stopped making progress."
        own = _latest(Resources(run), own)
        if sum(each.usd for each in own) >= usd:
            return "The budget is used up."
    return "The client has ended."


def _insist(run: Path, key: str, live: list[Resource]) -> dict[str, str]:
    listed, began = Resources(run), time.monotonic()
    deadline = began + _KEEP_TRYING_S
    while (left := release(key, listed, live, 60)) and time.monotonic() < deadline and run.exists():
        live = [each for each in _latest(listed, live) if each.name in left and each.released_at is None]
        for each in live:
            is_in_time = left[each.name] == UNDER_WAY and time.monotonic() - began < _SLOW_DELETE_S
            _log(f"{'Waiting for' if is_in_time else 'STILL BILLING:'} {each}. {left[each.name]}")
    return left


def main(run: Path, hang_s: float, usd: float) -> None:
    key, listed = key_for("fireworks"), Resources(run)
    own = listed.live()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    reason = "The watchdog was told to end."
    with contextlib.suppress(KeyboardInterrupt, OSError):
        os.write(sys.stdout.fileno(), b"watching\n")
        reason = _watch(run, own, hang_s, usd)
    own = _latest(listed, own)
    live = [each for each in own if each.released_at is None]
    _log(f"{reason} Left to release: {', '.join(map(str, live)) or 'nothing'}.")
    left = _insist(run, key, live)
    deadline = time.monotonic() + _LATE_CREATION_S
    while not all(each.was_up for each in own) and time.monotonic() < deadline and run.exists():
        time.sleep(5)
        if late := came_late(key, own):
            _log(f"Created after the release: {', '.join(map(str, late))}.")
            with contextlib.suppress(OSError, BadInput):
                listed.reopen(late)
            left |= _insist(run, key, late)
    _log(f"Gave up on {', '.join(left)}." if left else "Everything is released.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]))
