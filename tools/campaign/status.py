"""Where a run stands, from its files and from Slurm."""

import statistics
import time
from dataclasses import dataclass

from rich.live import Live
from rich.text import Text

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from opd.shared.runtime import slurm
from opd.shared.runtime.diagnosis import Diagnosis, diagnose_attempt, diagnose_logs, diagnosis_of
from opd.shared.runtime.lock import holder
from opd.shared.spec.fields import clock
from opd.shared.spec.spec import Spec
from opd.tools.campaign.chain import Chain, jobs_folder
from opd.tools.campaign.spending import spent_usd
from opd.tools.report.terminal import console, say


@dataclass(frozen=True)
class Status:
    name: str
    state: str
    """`waiting`, `queued`, `running`, `done`, `failed`, `cancelled` or `stopped`."""
    stage: str | None
    update: int
    updates: int
    eta_s: float | None
    """Until the last update, at the median pace so far."""
    spent_usd: float | None
    note: str = ""

    @property
    def is_live(self) -> bool:
        return self.state in ("queued", "running")

    def __str__(self) -> str:
        parts = [f"{self.stage} {self.state}" if self.stage else self.state, f"update {self.update}/{self.updates}"]
        parts += [] if self.eta_s is None else [f"training ends in about {clock(self.eta_s)}"]
        parts += [] if self.spent_usd is None else [f"${self.spent_usd:,.2f} so far"]
        return f"{self.name}: {', '.join(parts)}" + f"\n{self.note}" * bool(self.note)


def _on_slurm(run: RunFolder) -> tuple[str, str | None, str]:
    chain = Chain.of(run)
    if chain.state != "running":
        return "waiting" if chain.state == "new" and jobs_folder(run).exists() else chain.state, None, chain.message
    ours = chain.jobs[-1]
    job = slurm.job(ours.id)
    if job and job.state == "PENDING":
        waits = "" if job.reason == "None" else f" ({job.reason})"
        return "queued", ours.stage, f"Job {ours.id} is in the queue{waits}. {chain.message}".strip()
    if (job and not job.is_over) or chain.is_active() or Chain.of(run) != chain:
        return "running", ours.stage, chain.message
    return "stopped", ours.stage, f"It has no job in Slurm. The same `opd run` resumes. {chain.message}".strip()


def _here(run: RunFolder, spec: Spec) -> tuple[str, str | None, str]:
    last = next(reversed(run.attempts()), None)
    stage, outcome = (last.start.stage, last.outcome) if last else (None, None)
    if holder(run.path):
        return "running", stage, ""
    if outcome and outcome.status == "failed":
        return "failed", stage, outcome.reason or ""
    is_reported = run.dashboard.exists() and (last is None or run.dashboard.stat().st_mtime >= last.start.started_at)
    is_trained = adapter_for(spec.framework).resume_point(run) >= spec.recipe.updates
    return ("done", None, "") if is_reported and is_trained else ("stopped", stage, "")


def status_of(run: RunFolder) -> Status:
    spec = run.read_spec()
    if run.attempts("import"):
        raise BadInput(f"{run.path} was imported, so it has no status. Use `opd case-study`.")
    state, stage, note = _on_slurm(run) if jobs_folder(run).exists() else _here(run, spec)
    attempt = next(reversed(run.attempts("train")), None)
    updates = adapter_for(spec.framework).updates(attempt.path) if attempt else []
    done = updates[-1].update if updates else attempt.start.resumed_after if attempt else 0
    paces = [each.step_s for each in updates[1:] or updates if each.step_s is not None]
    eta_s = (
        statistics.median(paces) * (spec.recipe.updates - done)
        if paces and (stage, state) == ("train", "running")
        else None
    )
    if spec.layout.hosted:
        from opd.tools.campaign import hosted

        spent = hosted.spent_usd(run)
    else:
        spent = spent_usd(run, spec, is_running=state == "running")
    return Status(run.path.name, state, stage, done, spec.recipe.updates, eta_s, spent, note)


def follow(runs: list[RunFolder]) -> list[Status]:
    """Show the runs until none has work under way. In a log, only what changes is printed."""
    began, idle_polls = time.monotonic(), 0
    shown: dict[str, object] = {}
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while True:
            found = [status_of(run) for run in runs]
            # Between two members of a set there is a moment when one is over and the next has no job yet.
            idle_polls = 0 if any(each.is_live for each in found) else idle_polls + 1
            if idle_polls > 20 * any(each.state == "waiting" for each in found):
                return found
            if console.is_terminal:
                live.update(Text("\n".join(map(str, found))), refresh=True)
            for each in () if console.is_terminal else found:
                if shown.get(each.name) != (key := (each.state, each.stage, each.update)) and each.is_live:
                    shown[each.name] = key
                    say(str(each))
            time.sleep(min(15, 2 + (time.monotonic() - began) / 120))  # a scheduler is shared, so long waits ask less


def diagnose_run(run: RunFolder) -> Diagnosis:
    """Of the run's last launch, or of a job that failed before it could make one."""
    chain, attempts = Chain.of(run), run.attempts()
    if (
        chain.state == "failed"
        and chain.jobs
        and chain.jobs[-1].id not in {each.start.job_id for each in attempts[-1:]}
    ):
        log = slurm.log_of(jobs_folder(run), chain.jobs[-1].id)
        found = diagnose_logs([log] if log.exists() else [])
        return found if found.cause != "none" else diagnosis_of("unknown", *chain.message.splitlines())
    return diagnose_attempt(attempts[-1]) if attempts else diagnosis_of("none")
