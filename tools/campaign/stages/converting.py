"""The `convert` stage: the base in the framework's own format."""

import contextlib

from opd.frameworks.registry import adapter_for
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.allocation import HOST, usable_cores
from opd.shared.runtime.ports import claimed_ports
from opd.shared.runtime.slurm import Request
from opd.shared.spec.spec import Spec
from opd.tools.campaign.preview import conversion, port_count
from opd.tools.campaign.stages.stage import Campaign, Stage, gpus_of, model_job


def convert(campaign: Campaign) -> None:
    spec = campaign.spec
    if conversion(spec, campaign.run, campaign.adapter):
        attempt = campaign.new_attempt("convert")
        with (
            contextlib.nullcontext() if spec.layout.place.has_slurm else claimed_ports(count=port_count(spec)) as ports
        ):
            if plan := campaign.adapter.convert(spec, campaign.launch(attempt, [HOST], usable_cores(), ports)):
                campaign.run_on_this_node(attempt, plan)


def _request(spec: Spec, run: RunFolder) -> Request | None:
    plan = conversion(spec, run, adapter_for(spec.framework))
    return model_job("convert", spec, gpus_of(plan)) if plan else None


STAGE = Stage("convert", convert, asks_for=_request, rechecks_models=True)
