"""The `benchmark` stage."""

from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime.slurm import Request
from opd.shared.spec.spec import Spec
from opd.tools.campaign import run_sets
from opd.tools.campaign.stages.stage import Campaign, Stage, job
from opd.tools.evaluation.run_benchmarks import benchmark_run, has_work
from opd.tools.evaluation.serving import Fleet


def benchmark(campaign: Campaign) -> None:
    if campaign.spec.recipe.benchmark.enabled:
        run_sets.borrow_benchmarks(campaign.run, campaign.spec)
        benchmark_run(campaign.run, campaign.models, campaign.lock)


def _has_work(spec: Spec, run: RunFolder) -> bool:
    run_sets.borrow_benchmarks(run, spec)
    return has_work(run, Models(run).ready(spec.recipe))


def _request(spec: Spec, run: RunFolder) -> Request | None:
    if not spec.recipe.benchmark.enabled:
        return None
    loads = len(spec.recipe.models) + 1  # the export too
    return job("benchmark", spec, Fleet.of(spec).gpus, loads)


STAGE = Stage("benchmark", benchmark, has_work=_has_work, asks_for=_request)
