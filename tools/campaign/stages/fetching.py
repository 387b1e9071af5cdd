"""The data, and the `assets` stage: models and images."""

from opd.shared.engines.launch import torch_env
from opd.shared.plan import Plan, Process, python_module
from opd.shared.runtime.local import launched
from opd.shared.tasks.store import sources, splits_of
from opd.tools.campaign.assets import check_prompts, check_teachers, lacks_assets, template_warnings
from opd.tools.campaign.stages.stage import Campaign, Stage
from opd.tools.report.terminal import progress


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
                report(
                    len(ready), next((source for name, (source, _) in recipe.models.items() if name not in ready), "")
                )

            running.wait(show)
    check_teachers(recipe, campaign.models)
    check_prompts(campaign.run, campaign.spec)


STAGE = Stage("assets", assets, has_work=lambda spec, run: lacks_assets(run, spec), remarks=template_warnings)
