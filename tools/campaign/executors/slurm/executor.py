"""What the commands do to a run on Slurm."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from opd.shared.errors import RunFailed
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.runtime import slurm
from opd.shared.runtime.lock import locked
from opd.shared.runtime.notices import warnings_of
from opd.shared.spec.spec import Spec
from opd.shared.stored import read_stored
from opd.tools.analysis.schema import CaseStudy
from opd.tools.campaign import record, run_sets, smoke
from opd.tools.campaign.assets import check_prompts
from opd.tools.campaign.chain import Chain, jobs_folder
from opd.tools.campaign.checks import preflight
from opd.tools.campaign.executors.interface import Executor, Failures, Member, opened
from opd.tools.campaign.executors.resources import STEERING, requests
from opd.tools.campaign.executors.slurm import advance
from opd.tools.campaign.failure import cause_of, with_cause
from opd.tools.report.summary import print_summary
from opd.tools.report.terminal import say


class Slurm(Executor):
    needs_site = True

    def for_smoke(self, spec: Spec) -> Spec:
        return super().for_smoke(spec).model_copy(update={"site": smoke.for_queue(spec)})

    def findings(self, spec: Spec, run: RunFolder, plan: Plan | None) -> Iterator[str]:
        if plan:
            yield from preflight.runtime_findings(spec, plan)
        if spec.site.time_limit is None:
            yield "time_limit: a cluster run needs one, since it bounds the cost. Add it to the site."
        elif plan:
            refused: dict[str, list[str]] = {}
            for request in (*requests(spec, run).values(), STEERING):
                if why := slurm.refusal(request, spec.site.slurm, Path("/")):
                    refused.setdefault(why, []).append(request.stage)
            yield from (f"Slurm would refuse the job for {', '.join(stages)}: {why}" for why, stages in refused.items())

    def prepare(self, spec: Spec, run: RunFolder, allow_change: bool) -> None:
        with locked(run.path) as lock:
            opened(spec, run, lock, allow_change)
            self.when_opened(spec, run)
        if not record.needs_only_report(run):
            check_prompts(run, spec)
        advance.rearm(run)

    def start(self, members: Sequence[Member], allow_change: bool, detach: bool) -> Failures:
        runs = [run for _, run in members]
        where = runs[0].path.parent if run_sets.siblings(runs[0]) else runs[0].path
        advance.advance(str(next((run for run in runs if Chain.of(run).state == "running"), runs[0]).path))
        hint = f"The jobs go on without this command. Use `opd status`, `opd logs` or `opd cancel` on {where}"
        chains = {run: Chain.of(run) for run in runs}
        troubles = {
            run: f"{chain.message}\nJob {chain.jobs[-1].id} is queued, but nothing follows it. Give the command again."
            for run, chain in chains.items()
            if chain.state == "running" and chain.jobs and chain.steering_job is None and chain.message
        }
        say("\n".join(troubles.values()) or hint)
        if detach:
            failed = [run for run, chain in chains.items() if chain.state == "failed"]
            troubles |= {run: with_cause(chains[run].message, cause_of(run, is_live=False)) for run in failed}
            return {run: RunFailed(message) for run, message in troubles.items()}
        try:
            found = dict(zip(runs, self.follow(runs), strict=True))
        except KeyboardInterrupt:
            say(hint)
            raise
        for run in (run for run in runs if found[run].state == "done"):
            print_summary(read_stored(run.case_study, CaseStudy, "`opd case-study` writes it again."), run)
        return {run: RunFailed(str(each)) for run, each in found.items() if each.state != "done"}

    def state(self, run: RunFolder, spec: Spec) -> tuple[str, str | None, str]:
        chain = Chain.of(run)
        if chain.state not in ("running", "done") and record.is_finished(run):
            return "done", None, ""
        if chain.state == "new" and not (jobs_folder(run) / "chain.json").exists():
            return "stopped", None, "jobs/chain.json is gone, so its jobs are unknown. The same `opd run` resumes."
        if chain.state != "running" or not chain.jobs:
            return "waiting" if chain.state in ("new", "running") else chain.state, None, chain.message
        ours = chain.jobs[-1]
        job = slurm.job(ours.id)
        if job and job.state == "PENDING":
            waits = "" if job.reason == "None" else f" ({job.reason})"
            return "queued", ours.stage, f"Job {ours.id} is in the queue{waits}. {chain.message}".strip()
        if (job and not job.is_over) or chain.is_active() or Chain.of(run) != chain:
            doubts = (f"Warning: {text}" for each in run.attempts("train")[-1:] for text in warnings_of(each))
            return "running", ours.stage, "\n".join([chain.message, *doubts]).strip()
        if record.is_finished(run):
            return "done", None, ""
        return "stopped", ours.stage, f"It has no job in Slurm. The same `opd run` resumes. {chain.message}".strip()

    def cancel(self, runs: list[RunFolder], asked: Path) -> None:
        cancelled = advance.cancel(runs)
        say(f"Cancelled job {' and '.join(cancelled)}." if cancelled else f"{asked} had no job in Slurm.")
        for chain in (chain for chain in map(Chain.of, runs) if chain.state == "stopped"):
            say(chain.message)
