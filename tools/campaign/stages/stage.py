"""What a stage is, and what it is given to work with."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from opd.shared.adapter import Adapter, Launch
from opd.shared.cost import usd
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime.allocation import scratch_for
from opd.shared.runtime.attempts import Attempt, Start, new_attempt
from opd.shared.runtime.local import launched
from opd.shared.runtime.lock import Lock
from opd.shared.runtime.slurm import Request
from opd.shared.spec.spec import Spec
from opd.tools.campaign import smoke
from opd.tools.campaign.earlier_loss import with_earlier_loss
from opd.tools.campaign.preview import CLUSTER_PORTS
from opd.tools.campaign.probing import with_probe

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


@dataclass(frozen=True)
class Stage:
    name: str
    work: Callable[[Campaign], None]
    """It sees from the run's files what is left, so running it again is always safe."""
    has_work: Callable[[Spec, RunFolder], bool] = lambda spec, run: True
    """Whether it is worth a job."""
    asks_for: Callable[[Spec, RunFolder], Request | None] | None = None
    """Its job, or None if the run has no such stage. The default is a job without GPUs."""
    rechecks_models: bool = False
    """Whether the models and the room on disk are checked again before its job."""
    remarks: Callable[[Spec, RunFolder], str | None] = lambda spec, run: None
    """The run's message after its job has succeeded. None leaves the message as it is."""
    last_words: Callable[[RunFolder, str], str] | None = None
    """What to add to the diagnosis of its failed job, given that job's id."""

    def __call__(self, campaign: Campaign) -> None:
        self.work(campaign)

    def request(self, spec: Spec, run: RunFolder) -> Request | None:
        return self.asks_for(spec, run) if self.asks_for else job(self.name, spec)

    def most_usd(self, spec: Spec, run: RunFolder) -> float:
        """Of one job, at its time limit."""
        request = self.request(spec, run)
        return (usd(spec, request.nodes * request.gpus, request.seconds) or 0.0) if request else 0.0


def job(stage: str, spec: Spec, gpus: int = 0, loads: int = 1) -> Request:
    limit = spec.site.slurm.stage_time_limit
    return Request(stage, smoke.limit_s(spec.site, limit, loads) if gpus and smoke.is_smoke(spec) else limit, gpus=gpus)


def model_job(stage: str, spec: Spec, gpus: int) -> Request:
    """With the memory to hold a whole model."""
    memory_gb = spec.site.slurm.memory_gb_per_gpu * spec.layout.gpus_per_node // 2
    return replace(job(stage, spec, gpus), memory_gb=memory_gb)


def gpus_of(plan: Plan) -> int:
    return max((gpu + 1 for process in plan.processes for gpu in process.gpus or ()), default=0)
