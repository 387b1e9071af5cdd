"""The `train` stage."""

from opd.shared.errors import RunFailed
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.allocation import HOST, usable_cores
from opd.shared.runtime.local import launched
from opd.shared.runtime.notices import warnings_of
from opd.shared.runtime.ports import claimed_ports
from opd.shared.runtime.slurm import Request
from opd.shared.spec.fields import clock
from opd.shared.spec.spec import Spec
from opd.tools.campaign import record, smoke, starting
from opd.tools.campaign.preview import port_count
from opd.tools.campaign.stages.stage import SUPERVISOR, Campaign, Stage
from opd.tools.report.terminal import progress, say


def train(campaign: Campaign) -> None:
    """On this machine. On a cluster, `executors/slurm/jobs.py` takes its place."""
    spec, run = campaign.spec, campaign.run
    if record.is_trained(spec, run):
        say(f"Training: all {spec.recipe.updates} updates are done.")
    else:
        _launch_training(campaign)
        if smoke.has_paused(spec, run):
            _launch_training(campaign)
        if reason := record.judge_training(spec, run):
            raise RunFailed(reason)
        record.keep(run)
    if warning := smoke.untried(spec, run):
        say(warning)


def _launch_training(campaign: Campaign) -> None:
    spec, run, adapter = campaign.spec, campaign.run, campaign.adapter
    finished = adapter.resume_point(run)
    if finished:
        say(f"Training resumes after update {finished}.")
    attempt = campaign.new_attempt("train", finished)
    with claimed_ports(count=port_count(spec)) as ports, progress("Training", spec.recipe.updates) as report:
        plan = campaign.training_plan(campaign.launch(attempt, [HOST], usable_cores(), ports))

        said: set[str] = set()

        def show() -> None:
            for warning in sorted(set(warnings_of(attempt)) - said):
                said.add(warning)
                say(f"Warning: {warning}")
            if not (updates := adapter.updates(attempt.path)):
                report(finished, starting.start_up(run, adapter, attempt))
                return
            last = updates[-1]
            notes = [] if last.reverse_kl is None else [f"reverse KL {last.reverse_kl:.3f}"]
            if left_s := starting.left_s(updates, spec.recipe.updates - last.update):
                notes.append(f"about {clock(left_s)} left")
            report(last.update, ", ".join(notes))

        with launched(attempt, plan, spec.site, campaign.lock, SUPERVISOR, campaign.models.values()) as running:
            running.wait(show, tick_s=1)


def _request(spec: Spec, run: RunFolder) -> Request:
    layout = spec.layout
    return Request("train", spec.site.time_limit or 0, len(layout.nodes), layout.gpus_per_node, whole_nodes=True)


STAGE = Stage(
    "train",
    train,
    has_work=lambda spec, run: not record.is_trained(spec, run),
    asks_for=_request,
    rechecks_models=True,
    remarks=lambda spec, run: smoke.untried(spec, run) if smoke.is_smoke(spec) else None,
)
