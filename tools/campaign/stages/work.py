"""What each stage does, and what it is given to work with."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from opd.shared import weights
from opd.shared.adapter import Adapter, Launch
from opd.shared.engines.launch import torch_env
from opd.shared.errors import BadInput, RunFailed
from opd.shared.plan import Plan, Process, python_module
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.run_models import Models
from opd.shared.runtime.allocation import HOST, scratch_for, usable_cores
from opd.shared.runtime.attempts import Attempt, Start, new_attempt
from opd.shared.runtime.local import launched
from opd.shared.runtime.lock import Lock
from opd.shared.runtime.ports import claimed_ports
from opd.shared.spec.spec import Spec
from opd.shared.tasks.store import sources, splits_of
from opd.tools.campaign import run_sets, smoke
from opd.tools.campaign.assets import check_prompts, check_teachers, lacks_assets
from opd.tools.campaign.checks import check_stage
from opd.tools.campaign.preview import CLUSTER_PORTS, conversion, unexported
from opd.tools.campaign.probing import with_probe
from opd.tools.campaign.stored_spec import with_earlier_loss
from opd.tools.evaluation.run_benchmarks import benchmark_run
from opd.tools.report.terminal import progress, say

SUPERVISOR = "opd.tools.campaign.supervising"


@dataclass(frozen=True)
class Campaign:
    spec: Spec
    run: RunFolder
    adapter: Adapter
    lock: Lock
    snapshot: str
    job_gpus: int | None = None
    """What the Slurm job that runs this stage pays for."""
    job_started_at: float | None = None

    def new_attempt(self, stage: str, resumed_after: int = 0) -> Attempt:
        gpus = self.spec.layout.total_gpus if self.job_gpus is None else self.job_gpus
        start = Start(stage=stage, resumed_after=resumed_after, gpus=gpus, snapshot=self.snapshot)
        is_first_of_job = all(
            each.outcome and each.outcome.ended_at < (self.job_started_at or 0) for each in self.run.attempts()[-1:]
        )
        if self.job_started_at and is_first_of_job:
            start.started_at = self.job_started_at
        return new_attempt(self.run.path, start)

    @property
    def models(self) -> dict[str, str]:
        return Models(self.run).ready(self.spec.recipe)

    def launch(self, attempt: Attempt, hosts: list[str], cores: int, ports: range | None = None) -> Launch:
        site = self.spec.site
        ports = ports or range(site.first_port, site.first_port + CLUSTER_PORTS)
        scratch = scratch_for(site, attempt.path)
        return Launch(self.run, attempt.path, self.models, hosts, ports, cores, attempt.start.resumed_after, scratch)

    def training_plan(self, launch: Launch) -> Plan:
        planned = smoke.for_launch(self.spec, self.adapter, launch.finished)
        plan = with_probe(self.adapter.plan(planned, launch), self.spec, launch)
        plan = with_earlier_loss(plan, self.run, launch.finished)
        self.run.write_plan(plan)
        return plan

    def run_on_this_node(self, attempt: Attempt, plan: Plan) -> None:
        with launched(attempt, plan, self.spec.site, self.lock, models=self.models.values()) as running:
            running.wait()


def data(campaign: Campaign) -> None:
    store = campaign.run.data
    for source in sources(campaign.spec.recipe):
        if not store.has(source):
            store.write(source, splits_of(source))
        store.read_all(source.task)  # a damaged file is refused now, and not after start-up


def assets(campaign: Campaign) -> None:
    recipe = campaign.spec.recipe
    if lacks_assets(campaign.run, campaign.spec):
        argv = python_module("opd.tools.campaign.assets", campaign.run.path)
        plan = Plan(processes=[Process(name="assets", role="assets", argv=argv, env=torch_env(1))])
        with (
            progress("Preparing models", len(recipe.models)) as report,
            launched(campaign.new_attempt("assets"), plan, campaign.spec.site, campaign.lock) as running,
        ):

            def show() -> None:
                ready = campaign.models
                lacking = (source for name, (source, _) in recipe.models.items() if name not in ready)
                report(len(ready), next(lacking, ""))

            running.wait(show)
    check_teachers(recipe, campaign.models)
    check_prompts(campaign.run, campaign.spec)


def check(campaign: Campaign) -> None:
    spec, run = campaign.spec, campaign.run
    if due := check_stage.due(spec, run):
        attempt = campaign.new_attempt("check")
        hosts = [HOST] * max(1, len(spec.layout.nodes))
        with attempt.concluding():
            plan = check_stage.plan_of(due, spec, campaign.launch(attempt, hosts, usable_cores()))
            campaign.run_on_this_node(attempt, plan)
        for warning in check_stage.record(attempt, due, spec):
            say(warning)


def convert(campaign: Campaign) -> None:
    if conversion(campaign.spec, campaign.run, campaign.adapter):
        attempt = campaign.new_attempt("convert")
        if plan := campaign.adapter.convert(campaign.spec, campaign.launch(attempt, [HOST], usable_cores())):
            campaign.run_on_this_node(attempt, plan)


def train(campaign: Campaign) -> None:
    """On this machine. On a cluster, `executors/slurm/jobs.py` takes its place."""
    _launch_training(campaign)
    if smoke.has_paused(campaign.spec, campaign.run):
        _launch_training(campaign)
    if warning := smoke.untried(campaign.spec, campaign.run):
        say(warning)


def _launch_training(campaign: Campaign) -> None:
    spec, run, adapter = campaign.spec, campaign.run, campaign.adapter
    finished = adapter.resume_point(run)
    if finished >= spec.recipe.updates:
        say(f"Training: all {finished} updates are done.")
        return
    if finished:
        say(f"Training resumes after update {finished}.")
    attempt = campaign.new_attempt("train", finished)
    with claimed_ports(count=adapter.local_ports) as ports, progress("Training", spec.recipe.updates) as report:
        plan = campaign.training_plan(campaign.launch(attempt, [HOST], usable_cores(), ports))

        def show() -> None:
            last = next(reversed(adapter.updates(attempt.path)), None)
            if last is None:
                report(finished, "starting")
            else:
                report(last.update, "" if last.reverse_kl is None else f"reverse KL {last.reverse_kl:.3f}")

        with launched(attempt, plan, spec.site, campaign.lock, SUPERVISOR, campaign.models.values()) as running:
            running.wait(show, tick_s=1)


def export(campaign: Campaign) -> None:
    spec, run = campaign.spec, campaign.run
    for update in unexported(spec, run):
        attempt, base = campaign.new_attempt("export"), Path(campaign.models["base"])
        raw = attempt.path / "weights"
        way = campaign.adapter.export(spec, campaign.launch(attempt, [HOST], usable_cores()), update, raw)
        with attempt.concluding():
            if isinstance(way, Plan):
                campaign.run_on_this_node(attempt, way)
            try:
                weights.conform(raw if isinstance(way, Plan) else way, base, run.checkpoint(update))
            except BadInput as error:
                raise RunFailed(f"The export of {checkpoint_name(update)} is incomplete: {error}") from None
            shutil.rmtree(raw, ignore_errors=True)
        say(f"Exported {run.checkpoint(update)}")


def benchmark(campaign: Campaign) -> None:
    if campaign.spec.recipe.benchmark.enabled:
        run_sets.borrow_benchmarks(campaign.run, campaign.spec)
        benchmark_run(campaign.run, campaign.models, campaign.lock)


def report(campaign: Campaign) -> None:
    from opd.tools.analysis.case_study import analyse, save
    from opd.tools.analysis.entries import Member
    from opd.tools.report.comparison import write_report
    from opd.tools.report.dashboard import write_dashboard
    from opd.tools.report.summary import print_summary

    study = save(analyse(campaign.run), campaign.run)
    write_dashboard(study, campaign.run.dashboard)
    write_report([Member(campaign.run, study)], campaign.run.path)
    print_summary(study, campaign.run)
