"""What other commands do to a hosted run: read its spending, stop it, and release what it left."""

import contextlib
import os
import socket
from collections.abc import Iterator

import psutil

from opd.hosted.access import key_for
from opd.hosted.fireworks.control import release, still_billing
from opd.hosted.ledger import read_books
from opd.hosted.resources import Resources
from opd.shared.errors import BadInput
from opd.shared.files import read_json, write_json
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.lock import locked
from opd.tools.report.terminal import say


def spent_usd(run: RunFolder) -> float | None:
    """An estimate, with requests in flight at the most that they can cost."""
    return read_books(run.path).usd if (run.path / "ledger.json").exists() else None


def _identity(process: psutil.Process, run: RunFolder) -> dict[str, object]:
    """An id alone may have been reused, and a copy of the folder must not stop the original."""
    return {
        "format_version": 1,
        "pid": process.pid,
        "started_at": round(process.create_time()),
        "host": socket.gethostname(),
        "run": str(run.path.resolve()),
    }


@contextlib.contextmanager
def as_client(run: RunFolder) -> Iterator[None]:
    path = run.path / "hosted" / "client.json"
    write_json(path, _identity(psutil.Process(os.getpid()), run))
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def _stop_client(run: RunFolder, patience_s: float) -> None:
    with contextlib.suppress(BadInput, psutil.NoSuchProcess):
        recorded = read_json(run.path / "hosted" / "client.json")
        client = psutil.Process(recorded["pid"])
        if _identity(client, run) != recorded or client.status() == psutil.STATUS_ZOMBIE:
            return
        say(f"Asking process {client.pid} to save its state and stop.")
        client.terminate()
        client.resume()  # a stopped process cannot act on SIGTERM
        try:
            with locked(run.path, wait_s=patience_s):
                return
        except BadInput:
            client.kill()


def release_leftovers(run: RunFolder, patience_s: float) -> None:
    listed = Resources(run.path)
    if not (live := listed.live()):
        return
    try:
        left = release(key_for("fireworks"), listed, live, patience_s)
    except BadInput as error:
        left = {each.name: str(error) for each in live}
    for each in (each for each in live if each.name not in left):
        say(f"Released {each}.")
    if left:
        raise still_billing(listed, left)


def cancel_hosted(run: RunFolder) -> None:
    margin_s = run.read_spec().site.hosted.shutdown_margin
    _stop_client(run, margin_s)
    release_leftovers(run, min(60, margin_s / 2))
    try:
        with locked(run.path):
            if (run.path / "ledger.json").exists():
                read_books(run.path).write(run.path)
    except BadInput as error:
        raise BadInput(f"{error}\nIts client runs on another machine. Stop it there.") from None
    spent = spent_usd(run)
    say("Nothing is running or billing by the hour." + ("" if spent is None else f" Spent: about ${spent:,.2f}."))
