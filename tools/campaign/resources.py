"""What each stage asks Slurm for, and the most that all of them can cost."""

import dataclasses
from typing import Any

from opd.frameworks.registry import adapter_for
from opd.shared.errors import OpdError
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.plan import Plan
from opd.shared.runtime.slurm import Request
from opd.shared.spec.fields import clock
from opd.shared.spec.spec import Spec
from opd.tools.campaign import smoke
from opd.tools.campaign.preview import conversion, stand_in_launch
from opd.tools.campaign.spending import spent_usd, usd
from opd.tools.evaluation.serving import Fleet

_SHORTEST_S = 600  # a shorter job on GPUs would be over before its models had loaded
STEERING = Request("next", seconds=900, cpus=1, memory_gb=2)
"""The small job that follows each stage and submits the next."""


def _gpus_of(plan: Plan) -> int:
    return max((gpu + 1 for process in plan.processes for gpu in process.gpus or ()), default=0)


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


def requests(spec: Spec, run: RunFolder) -> dict[str, Request]:
    """The stages that this run can have, in order."""
    site, layout, adapter = spec.site, spec.layout, adapter_for(spec.framework)
    limit, whole_model = site.slurm.stage_time_limit, site.slurm.memory_gb_per_gpu * layout.gpus_per_node // 2

    def job(stage: str, gpus: int, **more: Any) -> Request:
        return Request(stage, smoke.limit_s(site, limit) if gpus and smoke.is_smoke(spec) else limit, gpus=gpus, **more)

    found = [Request("assets", limit), Request("check", limit)]
    if plan := conversion(spec, run, adapter):
        found.append(job("convert", _gpus_of(plan), memory_gb=whole_model))
    found.append(Request("train", site.time_limit or 0, len(layout.nodes), layout.gpus_per_node, whole_nodes=True))
    if (gpus := _export_gpus(spec, run)) is None:
        found.append(Request("export", limit))
    else:
        found.append(job("export", gpus, memory_gb=whole_model))
    if spec.recipe.benchmark.enabled:
        found.append(job("benchmark", Fleet.of(spec).gpus))
    return {request.stage: request for request in [*found, Request("report", limit)]}


def _to_a_checkpoint_s(spec: Spec, run: RunFolder) -> float:
    """At the start-up time and pace of the latest attempt that shows them."""
    adapter = adapter_for(spec.framework)
    saved = adapter.resume_point(run)
    left = next((update - saved for update in spec.recipe.checkpoints if update > saved), 0)
    for attempt in reversed(run.attempts("train")):
        ends = [each.ended_at for each in adapter.updates(attempt.path) if each.ended_at is not None]
        if len(ends) > 1:
            return ends[0] - attempt.start.started_at + (left - 1) * (ends[-1] - ends[0]) / (len(ends) - 1)
    return 0


def within_budget(request: Request, spec: Spec, run: RunFolder) -> Request | None:
    """Slurm's own time limit backs the dollar cap, in case nothing of ours is left to enforce it."""
    per_second = usd(spec, request.nodes * request.gpus, 1)
    if spec.site.max_usd is None or not per_second:
        return request
    left_s = (spec.site.max_usd - (spent_usd(run, spec) or 0)) / per_second
    useful_s = max(_SHORTEST_S, _to_a_checkpoint_s(spec, run) if request.stage == "train" else 0)
    is_worth_it = left_s >= min(request.seconds, useful_s)
    return dataclasses.replace(request, seconds=min(request.seconds, left_s)) if is_worth_it else None


def cost_ceiling(spec: Spec, run: RunFolder) -> str:
    site, layout = spec.site, spec.layout
    if layout.gpu is None:
        return "Cost: not priced, since the layout names no GPU (layout.gpu)."
    if spec.usd_per_hour is None:
        return f"Cost: unknown. Set gpus.{layout.gpu}.usd_per_hour in the site file."
    rate = f"Cost: ${spec.usd_per_hour:,.2f} an hour for {layout.total_gpus} x {layout.gpu}"
    if site.time_limit is None:
        return f"{rate}, with no ceiling. Set time_limit in the site file."
    attempt = spec.usd_per_hour * site.time_limit / 3600
    text = f"{rate}; at most ${attempt:,.2f} for one training attempt of {clock(site.time_limit)}."
    if layout.is_local:
        return text
    jobs = [usd(spec, each.nodes * each.gpus, each.seconds) or 0.0 for each in requests(spec, run).values()]
    ceiling = sum(jobs) + site.slurm.max_resumes * max(jobs)
    if smoke.is_smoke(spec):
        ceiling += attempt
        text += " A smoke run makes two; smoke.time_limit in the site changes their length."
    if site.max_usd is not None and site.max_usd < ceiling:
        return f"{text}\nThe whole run stops at ${site.max_usd:,.2f} (max_usd)."
    worst = f"With every stage and {site.slurm.max_resumes} resumes at their time limits: ${ceiling:,.2f}."
    return f"{text}\n{worst} --budget sets a lower cap."
