"""The `baseline` stage: base and teachers are benchmarked first, where that takes no allocation of its own."""

from opd.tools.campaign import record, run_sets
from opd.tools.campaign.stages.stage import Campaign, Stage
from opd.tools.evaluation.run_benchmarks import benchmark_baseline


def baseline(campaign: Campaign) -> None:
    spec, run, recipe = campaign.spec, campaign.run, campaign.spec.recipe
    has_scores = any(map(recipe.is_scored, recipe.teachers))  # a teacher is at no distance from itself
    has_begun = run.attempts("train") or record.trained(spec, run)  # a benchmark after a launch is a sign of its end
    if recipe.benchmark.enabled and has_scores and not has_begun:
        run_sets.borrow_benchmarks(run, spec)
        benchmark_baseline(run, campaign.models, campaign.lock)


STAGE = Stage("baseline", baseline, asks_for=lambda spec, run: None)
