"""The `export` stage: each checkpoint as Hugging Face weights."""

import shutil
from pathlib import Path

from opd.frameworks.registry import adapter_for
from opd.shared import weights
from opd.shared.errors import BadInput, OpdError, RunFailed
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.runtime.allocation import HOST, usable_cores
from opd.shared.runtime.slurm import Request
from opd.shared.spec.spec import Spec
from opd.tools.campaign.exports import unexported
from opd.tools.campaign.preview import stand_in_launch
from opd.tools.campaign.stages.stage import Campaign, Stage, gpus_of, job, model_job
from opd.tools.report.terminal import say


def export(campaign: Campaign) -> None:
    spec, run = campaign.spec, campaign.run
    for update in unexported(spec, run):
        attempt, base = campaign.new_attempt("export"), Path(campaign.models["base"])
        raw = attempt.path / "weights"
        with attempt.concluding():
            way = campaign.adapter.export(spec, campaign.launch(attempt, [HOST], usable_cores()), update, raw)
            if isinstance(way, Plan):
                campaign.run_on_this_node(attempt, way)
            try:
                weights.conform(raw if isinstance(way, Plan) else way, base, run.checkpoint(update))
            except BadInput as error:
                raise RunFailed(f"The export of {checkpoint_name(update)} is incomplete: {error}") from None
            shutil.rmtree(raw, ignore_errors=True)
        say(f"Exported {run.checkpoint(update)}")


def _export_gpus(spec: Spec, run: RunFolder) -> int | None:
    """An adapter that does not state them is asked for its plan, which it may not have before a checkpoint."""
    adapter = adapter_for(spec.framework)
    if (stated := adapter.export_gpus(spec)) is not None:
        return stated
    try:
        way = adapter.export(spec, stand_in_launch(spec, run), spec.recipe.updates, run.path / "plan" / "weights")
    except OpdError:  # the framework exports as it trains, or cannot say yet how
        return None
    return gpus_of(way) if isinstance(way, Plan) else None


def _request(spec: Spec, run: RunFolder) -> Request:
    gpus = _export_gpus(spec, run)
    return job("export", spec) if gpus is None else model_job("export", spec, gpus)


STAGE = Stage("export", export, has_work=lambda spec, run: bool(unexported(spec, run)), asks_for=_request)
