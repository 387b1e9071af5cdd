"""`opd logs`."""

import time
from pathlib import Path

from opd.shared.errors import BadInput, choose
from opd.shared.files import log_tail
from opd.shared.run_folder import RunFolder
from opd.shared.runtime import slurm
from opd.shared.runtime.attempts import Attempt
from opd.tools.campaign.chain import Chain, jobs_folder


def _attempt(run: RunFolder, number: int | None, process: str | None) -> Attempt | None:
    attempts = run.attempts()
    if number is None:
        having = [each for each in attempts if process and each.log(process).exists()]
        return next(reversed(having or attempts), None)
    for attempt in attempts:
        if attempt.path.name.startswith(f"{number:03}-"):
            return attempt
    raise BadInput(
        f"{run.path} has no attempt {number}. It has: {', '.join(each.path.name for each in attempts) or 'none'}."
    )


def _logs(run: RunFolder, attempt: Attempt | None) -> dict[str, Path]:
    found = {path.stem: path for path in sorted((attempt.path / "logs").glob("*.log"))} if attempt else {}
    job = attempt.start.job_id if attempt else next((each.id for each in reversed(Chain.of(run).jobs)), None)
    if job and (path := slurm.log_of(jobs_folder(run), job)).exists():
        found["job"] = path
    return found


def show_logs(run: RunFolder, process: str | None, number: int | None, lines: int, follow: bool) -> None:
    attempt = _attempt(run, number, process)
    logs = _logs(run, attempt)
    if not logs:
        print(f"{run.path} has no logs yet.")
        return
    wanted = choose("process", process, logs) if process else None
    read = {path: path.stat().st_size for name, path in logs.items() if wanted in (None, name)}
    for path in (path for path, size in read.items() if size or wanted):
        print(f"==> {path} <==\n{log_tail(path, lines)}\n")
    while follow and attempt:
        follow = attempt.outcome is None
        time.sleep(1 if follow else 0)
        for name, path in _logs(run, attempt).items():
            with path.open("rb") as log:
                log.seek(read.get(path, 0))
                for line in log if wanted in (None, name) else ():
                    if line.endswith(b"\n"):
                        read[path] = read.get(path, 0) + len(line)
                        print(f"[{name}] {line.decode(errors='replace')}", end="", flush=True)
