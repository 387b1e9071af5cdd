"""What each stage asks Slurm for, and the most that all of them can cost."""

import dataclasses

from opd.frameworks.registry import adapter_for
from opd.shared.cost import cost_usd, spent_usd, usd
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.slurm import Request
from opd.shared.spec.fields import clock
from opd.shared.spec.spec import Spec
from opd.tools.campaign import smoke
from opd.tools.campaign.stages import STAGES

_SHORTEST_S = 600  # a shorter job on GPUs would be over before its models had loaded
STEERING = Request("next", seconds=900, cpus=1, memory_gb=2)
"""The small job that follows each stage and submits the next."""


def requests(spec: Spec, run: RunFolder) -> dict[str, Request]:
    """The stages that this run can have, in order."""
    return {name: request for name, stage in STAGES.items() if (request := stage.request(spec, run))}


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
    attempt = cost_usd(site.time_limit, spec.usd_per_hour) or 0.0
    text = f"{rate}; at most ${attempt:,.2f} for one training attempt of {clock(site.time_limit)}."
    if not layout.place.has_queue:
        return text
    jobs = [stage.most_usd(spec, run) for stage in STAGES.values()]
    ceiling = sum(jobs) + site.slurm.max_resumes * max(jobs)
    if smoke.is_smoke(spec):
        ceiling += attempt
        text += " A smoke run makes two; smoke.time_limit in the site changes their length."
    if site.max_usd is not None and site.max_usd < ceiling:
        return f"{text}\nThe whole run stops at ${site.max_usd:,.2f} (max_usd)."
    worst = f"With every stage and {site.slurm.max_resumes} resumes at their time limits: ${ceiling:,.2f}."
    return f"{text}\n{worst} --budget sets a lower cap."
