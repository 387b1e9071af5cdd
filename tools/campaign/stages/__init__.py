"""The table of stages, with the job that each asks for. A new one is a function in `work.py`, and its row here."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from opd.frameworks.registry import adapter_for
from opd.shared.cost import usd
from opd.shared.errors import OpdError
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime.slurm import Request
from opd.shared.spec.spec import Spec
from opd.tools.campaign import run_sets, smoke
from opd.tools.campaign.assets import lacks_assets
from opd.tools.campaign.checks import check_stage
from opd.tools.campaign.preview import conversion, stand_in_launch, unexported
from opd.tools.campaign.stages import work
from opd.tools.campaign.stages.work import Campaign
from opd.tools.evaluation.run_benchmarks import has_work
from opd.tools.evaluation.serving import Fleet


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
        return self.asks_for(spec, run) if self.asks_for else _job(self.name, spec)

    def most_usd(self, spec: Spec, run: RunFolder) -> float:
        """Of one job, at its time limit."""
        request = self.request(spec, run)
        return (usd(spec, request.nodes * request.gpus, request.seconds) or 0.0) if request else 0.0


def _job(stage: str, spec: Spec, gpus: int = 0, loads: int = 1) -> Request:
    limit = spec.site.slurm.stage_time_limit
    return Request(stage, smoke.limit_s(spec.site, limit, loads) if gpus and smoke.is_smoke(spec) else limit, gpus=gpus)


def _model_job(stage: str, spec: Spec, gpus: int) -> Request:
    """With the memory to hold a whole model."""
    memory_gb = spec.site.slurm.memory_gb_per_gpu * spec.layout.gpus_per_node // 2
    return replace(_job(stage, spec, gpus), memory_gb=memory_gb)


def _gpus_of(plan: Plan) -> int:
    return max((gpu + 1 for process in plan.processes for gpu in process.gpus or ()), default=0)


def _convert_job(spec: Spec, run: RunFolder) -> Request | None:
    plan = conversion(spec, run, adapter_for(spec.framework))
    return _model_job("convert", spec, _gpus_of(plan)) if plan else None


def _train_job(spec: Spec, run: RunFolder) -> Request:
    layout = spec.layout
    return Request("train", spec.site.time_limit or 0, len(layout.nodes), layout.gpus_per_node, whole_nodes=True)


def _export_gpus(spec: Spec, run: RunFolder) -> int | None:
    """An adapter that does not state them is asked for its plan, which it may not have before a checkpoint."""
    adapter = adapter_for(spec.framework)
    if (stated := adapter.export_gpus(spec)) is not None:
        return stated
    try:
        way = adapter.export(spec, stand_in_launch(spec, run), spec.recipe.updates, run.path / "plan" / "weights")
    except OpdError:  # the framework exports as it trains, or cannot say yet how
        return None
    return _gpus_of(way) if isinstance(way, Plan) else None


def _export_job(spec: Spec, run: RunFolder) -> Request:
    gpus = _export_gpus(spec, run)
    return _job("export", spec) if gpus is None else _model_job("export", spec, gpus)


def _benchmark_job(spec: Spec, run: RunFolder) -> Request | None:
    if not spec.recipe.benchmark.enabled:
        return None
    loads = len(spec.recipe.models) + 1  # the export too
    return _job("benchmark", spec, Fleet.of(spec).gpus, loads)


def _lacks_benchmarks(spec: Spec, run: RunFolder) -> bool:
    run_sets.borrow_benchmarks(run, spec)
    return has_work(run, Models(run).ready(spec.recipe))


_IN_ORDER = [
    Stage("assets", work.assets, has_work=lambda spec, run: lacks_assets(run, spec)),
    Stage(
        "check",
        work.check,
        has_work=lambda spec, run: bool(check_stage.due(spec, run)),
        remarks=lambda spec, run: "\n".join(check_stage.warnings(run)),
        last_words=check_stage.last_words,
    ),
    Stage("convert", work.convert, asks_for=_convert_job, rechecks_models=True),
    Stage(
        "train",
        work.train,
        has_work=lambda spec, run: adapter_for(spec.framework).resume_point(run) < spec.recipe.updates,
        asks_for=_train_job,
        rechecks_models=True,
        remarks=lambda spec, run: smoke.untried(spec, run) if smoke.is_smoke(spec) else None,
    ),
    Stage("export", work.export, has_work=lambda spec, run: bool(unexported(spec, run)), asks_for=_export_job),
    Stage("benchmark", work.benchmark, has_work=_lacks_benchmarks, asks_for=_benchmark_job),
    Stage("report", work.report),
]
STAGES = {stage.name: stage for stage in _IN_ORDER}
