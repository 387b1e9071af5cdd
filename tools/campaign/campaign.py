"""`opd run`: the stages in order, under the run folder's lock."""

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.lock import locked
from opd.shared.spec.spec import Spec
from opd.tools.campaign import stages
from opd.tools.campaign.models import check_folder
from opd.tools.campaign.opening import store_spec
from opd.tools.campaign.preview import preview
from opd.tools.campaign.snapshot import take_snapshot
from opd.tools.report.terminal import say


def run_campaign(spec: Spec, run: RunFolder, allow_change: bool = False) -> None:
    adapter = adapter_for(spec.framework)
    if not spec.layout.is_local:
        raise BadInput(f"This version cannot submit to Slurm. `opd plan` renders {spec.layout.name}; `local` runs.")
    adapter.check_installed(spec)
    for name, (source, _) in spec.recipe.models.items():
        check_folder(name, source)
    plan = preview(spec, run)  # an adapter refuses what it cannot do before anything is written

    with locked(run.path) as lock:
        store_spec(run, spec, adapter, allow_change)
        say(f"{spec.framework} on {spec.layout.name}, recipe {spec.recipe.name}, in {run.path}")
        for deviation in plan.deviations:
            say(f"Deviation in {deviation.field}: {deviation.reason}")
        campaign = stages.Campaign(spec, run, adapter, lock, take_snapshot(run).name)
        try:
            for stage in (stages.data, stages.assets, stages.train, stages.benchmark, stages.report):
                stage(campaign)
        except KeyboardInterrupt:
            say("Stopped. The same command resumes.")
            raise
