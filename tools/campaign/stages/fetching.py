"""The data, and the `assets` stage: models and images."""

from opd.shared.engines.launch import torch_env
from opd.shared.errors import BadInput
from opd.shared.plan import Plan, Process, python_module
from opd.shared.runtime.local import launched
from opd.shared.tasks.judging import obstacle
from opd.shared.tasks.splits import Splits
from opd.shared.tasks.store import sources
from opd.tools.campaign import sharing
from opd.tools.campaign.assets import check_own_lengths, check_prompts, check_teachers, lacks_assets, template_warnings
from opd.tools.campaign.checks import own_prompts
from opd.tools.campaign.stages.stage import Campaign, Stage
from opd.tools.report.terminal import progress, say


def _check_own(campaign: Campaign, task: str, splits: Splits) -> None:
    recipe = campaign.spec.recipe
    say(own_prompts.report(recipe, task, campaign.run.data.manifest()[task]))
    for path in (path for path in recipe.tasks[task].files if not path.exists()):
        say(f"  {path} is gone, so the run's frozen copy of this task is used.")
    if recipe.benchmark.enabled and not splits[recipe.benchmark.split]:
        raise BadInput(f"tasks.{task}: all its evaluation prompts are in dev. Set benchmark.split to dev.")
    if why := obstacle(splits["dev"][0]):
        raise BadInput(f"tasks.{task}: {why}")


def data(campaign: Campaign) -> None:
    store, own = campaign.run.data, {}
    for source in sources(campaign.spec.recipe):
        if not store.has(source):
            store.write(source, sharing.splits_for(campaign.run, source))
        splits = store.read_all(source.task)  # a damaged file is refused now, and not after start-up
        if source.own:
            _check_own(campaign, source.task, splits)
            own[source.task] = splits
    for warning in own_prompts.overlap_warnings(own_prompts.trained_elsewhere(own)):
        say(warning)
    check_own_lengths(campaign.run, campaign.spec)


def assets(campaign: Campaign) -> None:
    recipe = campaign.spec.recipe
    sharing.borrow_models(campaign.run, recipe)
    if lacks_assets(campaign.run, campaign.spec):
        argv = python_module("opd.tools.campaign.assets", campaign.run.path)
        plan = Plan(processes=[Process(name="assets", role="assets", argv=argv, env=torch_env(1))])
        with (
            progress("Preparing models", len(recipe.models)) as report,
            launched(campaign.new_attempt("assets"), plan, campaign.spec.site, campaign.lock) as running,
        ):

            def show() -> None:
                ready = campaign.models
                report(
                    len(ready), next((source for name, (source, _) in recipe.models.items() if name not in ready), "")
                )

            running.wait(show)
    check_teachers(recipe, campaign.models)
    check_prompts(campaign.run, campaign.spec)


STAGE = Stage("assets", assets, has_work=lambda spec, run: lacks_assets(run, spec), remarks=template_warnings)
