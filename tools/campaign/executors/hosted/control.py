"""What other commands do to a hosted run: read its spending, stop it, and release what it left."""

import contextlib
import os
import signal
import socket
import stat
from collections.abc import Iterator

import psutil

from opd.hosted.access import key_for
from opd.hosted.calls import Calls, Stopped
from opd.hosted.fireworks.control import being_deleted, came_late, release
from opd.hosted.ledger import read_books, stored_books
from opd.hosted.resources import Resources
from opd.shared.errors import BadInput, RunFailed
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.lock import holder, locked
from opd.tools.report.terminal import say


def spent_usd(run: RunFolder) -> float | None:
    """An estimate, with requests in flight at the most that they can cost."""
    return read_books(run.path).usd if stored_books(run.path) else None


@contextlib.contextmanager
def stopping_gently(calls: Calls) -> Iterator[None]:
    """A first Ctrl-C, SIGTERM or hang-up lets a step under way end, and its state be saved. A second acts at once."""
    received: list[int] = []

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def stop(number: int, frame: object) -> None:
        received.append(number)
        calls.stop = calls.stop or Stopped("It was told to stop.")
        restore()
        if number == signal.SIGHUP:  # the shell and the kernel each send one, and the terminal takes no more output
            signal.signal(number, signal.SIG_IGN)
            for stream in (stream for stream in (1, 2) if stat.S_ISCHR(os.fstat(stream).st_mode)):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        with contextlib.suppress(OSError):
            os.write(2, b"\nSaving state and stopping. Ctrl-C again stops at once.\n")

    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # nohup ignores it
    usual = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM, *hang_up)}
    try:
        yield
    except Stopped:
        if received:
            signal.raise_signal(received[0])
        raise
    finally:
        restore()


def _stop_client(run: RunFolder, patience_s: float) -> None:
    found = holder(run.path)
    if found is None or found.host != socket.gethostname():
        return
    say(f"Asking {found} to save its state and stop.")
    with contextlib.suppress(psutil.NoSuchProcess):
        client = psutil.Process(found.pid)
        client.terminate()
        client.resume()  # a stopped process cannot act on SIGTERM
        try:
            with locked(run.path, wait_s=patience_s):
                return
        except BadInput:
            client.kill()


def _release(run: RunFolder, patience_s: float) -> str | None:
    """None when all is gone, or else what is being deleted. Raises for anything else that is left."""
    listed = Resources(run.path)
    if unsure := [each for each in listed.all() if each.released_at and not each.was_up]:
        with contextlib.suppress(BadInput):  # without a key, they stay as they were last seen
            listed.reopen(came_late(key_for("fireworks"), unsure))
    if not (live := listed.live()):
        return None
    try:
        left = release(key_for("fireworks"), listed, live, patience_s)
    except BadInput as error:
        left = {each.name: str(error) for each in live}
    for each in (each for each in live if each.name not in left):
        say(f"Released {each}.")
    return being_deleted(listed, left) if left else None


def release_leftovers(run: RunFolder, patience_s: float) -> None:
    """Before a launch, which must not pay for two sets of GPUs at once."""
    if deleting := _release(run, patience_s):
        raise RunFailed(f"{deleting} Nothing was started: give this command again when that is done.")


def cancel_hosted(run: RunFolder) -> None:
    margin_s = run.read_spec().site.hosted.shutdown_margin
    _stop_client(run, margin_s)
    if deleting := _release(run, min(60, margin_s / 2)):
        say(deleting)
    billing = "Nothing else" if deleting else "Nothing"
    if (found := holder(run.path)) and found.host != socket.gethostname():
        raise BadInput(f"{billing} bills by the hour, but {found} still runs {run.path}. Give this command there.")
    with locked(run.path):
        Resources(run.path).settle()
        if (run.path / "ledger.json").exists():
            read_books(run.path).write(run.path)
    spent = spent_usd(run)
    say(f"{billing} is running or billing by the hour." + ("" if spent is None else f" Spent: about ${spent:,.2f}."))
