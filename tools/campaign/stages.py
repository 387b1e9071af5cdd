"""The stages. Each sees from the run's files whether it has work left, so running one again is always safe."""

from dataclasses import dataclass

from opd.shared.adapter import Adapter, Launch
from opd.shared.attempts import Attempt, Start, new_attempt
from opd.shared.engines.launch import torch_env, usable_cores
from opd.shared.errors import RunFailed
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.runtime.local import HOST, launched
from opd.shared.runtime.lock import Lock
from opd.shared.runtime.plan import Plan, Process, python_module
from opd.shared.runtime.ports import claimed_ports
from opd.shared.spec.spec import Spec
from opd.shared.tasks.store import sources, splits_of
from opd.tools.analysis.case_study import write_case_study
from opd.tools.campaign.assets import check_tokenizers
from opd.tools.campaign.models import Models
from opd.tools.evaluation.run_benchmarks import benchmark_run
from opd.tools.report.dashboard import write_dashboard
from opd.tools.report.summary import print_summary
from opd.tools.report.terminal import progress, say


@dataclass(frozen=True)
class Campaign:
    spec: Spec
    run: RunFolder
    adapter: Adapter
    lock: Lock
    snapshot: str

    def new_attempt(self, stage: str, resumed_after: int = 0) -> Attempt:
        start = Start(
            stage=stage, resumed_after=resumed_after, gpus=self.spec.layout.total_gpus, snapshot=self.snapshot
        )
        return new_attempt(self.run.path, start)


def data(campaign: Campaign) -> None:
    store = campaign.run.data
    for source in sources(campaign.spec.recipe):
        if not store.has(source):
            store.write(source, splits_of(source))
        store.read_all(source.task)  # a damaged file is refused now, and not after start-up


def assets(campaign: Campaign) -> None:
    recipe, models = campaign.spec.recipe, Models(campaign.run)
    if models.ready(recipe).keys() != recipe.models.keys():
        argv = python_module("opd.tools.campaign.assets", campaign.run.path)
        plan = Plan(processes=[Process(name="assets", role="assets", argv=argv, env=torch_env(1))])
        with (
            progress("Preparing models", len(recipe.models)) as report,
            launched(campaign.new_attempt("assets"), plan, campaign.spec.site, campaign.lock) as running,
        ):

            def show() -> None:
                ready = models.ready(recipe)
                report(
                    len(ready), next((source for name, (source, _) in recipe.models.items() if name not in ready), "")
                )

            running.wait(show)
    check_tokenizers(models.ready(recipe))


def train(campaign: Campaign) -> None:
    spec, run, adapter = campaign.spec, campaign.run, campaign.adapter
    finished = adapter.resume_point(run)
    if finished >= spec.recipe.updates:
        say(f"Training: all {finished} updates are done.")
        return
    if finished:
        say(f"Training resumes after update {finished}.")
    attempt = campaign.new_attempt("train", finished)
    with claimed_ports() as ports, progress("Training", spec.recipe.updates) as report:
        launch = Launch(run, attempt.path, Models(run).ready(spec.recipe), [HOST], ports, usable_cores(), finished)
        plan = adapter.plan(spec, launch)
        run.write_plan(plan)

        def show() -> None:
            last = next(reversed(adapter.updates(attempt.path)), None)
            if last is None:
                report(finished, "starting")
            else:
                report(last.update, "" if last.reverse_kl is None else f"reverse KL {last.reverse_kl:.3f}")

        with launched(attempt, plan, spec.site, campaign.lock) as running:
            running.wait(show, tick_s=1)
    if spec.recipe.updates not in run.exported_updates():
        raise RunFailed(
            f"Training ended without {checkpoint_name(spec.recipe.updates)}. The logs are in {attempt.path}"
        )


def benchmark(campaign: Campaign) -> None:
    benchmark_run(campaign.run, Models(campaign.run).ready(campaign.spec.recipe), campaign.lock)


def report(campaign: Campaign) -> None:
    study = write_case_study(campaign.run)
    write_dashboard(study, campaign.run.dashboard)
    print_summary(study, campaign.run)
