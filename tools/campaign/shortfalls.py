"""Where a run's time limits or budget would not cover its estimate."""

from collections.abc import Iterator

from opd.shared.spec.fields import clock
from opd.shared.spec.spec import Spec
from opd.tools.advisor.result import Estimate
from opd.tools.campaign import smoke
from opd.tools.report.formatting import duration, usd


def _seconds(found: Estimate, part: str) -> float:
    figure = found.parts[part].seconds if part in found.parts else None
    return figure.value if figure else 0.0


def _launches(spec: Spec, found: Estimate, limit_s: float) -> int | None:
    """Each starts up anew, from the last checkpoint. None if some launch would reach no checkpoint."""
    recipe, room_s = spec.recipe, limit_s - _seconds(found, "start-up")
    update_s, save_s = _seconds(found, "updates") / recipe.updates, _seconds(found, "saves") / len(recipe.checkpoints)
    launches, left_s, saved = 1, room_s, 0
    for update in recipe.checkpoints:
        needed_s = (update - saved) * update_s + save_s
        if needed_s > room_s:
            return None
        if needed_s > left_s:
            launches, left_s = launches + 1, room_s
        left_s, saved = left_s - needed_s, update
    return launches


def _of_time(spec: Spec, found: Estimate) -> Iterator[str]:
    site, has_queue = spec.site, spec.layout.place.has_queue
    allowed = 1 + (site.slurm.max_resumes if has_queue else 0)
    if site.time_limit and found.training_s:
        limit, launches = f"time_limit of {clock(site.time_limit)}", _launches(spec, found, site.time_limit)
        if launches is None:
            yield f"The {limit} would end training before its next checkpoint. Raise it, or lower checkpoint_every."
        elif launches > allowed + smoke.is_smoke(spec):
            mend = f"raise {smoke.resumes_key(spec)}" if has_queue else "give the command again each time"
            yield (
                f"Training takes about {duration(found.training_s)}, or {launches} launches under the {limit}, "
                f"and this command makes {allowed}. Raise the limit, or {mend}."
            )
    if has_queue and (seconds := _seconds(found, "benchmarks")) > allowed * site.slurm.stage_time_limit:
        yield (
            f"The benchmarks take about {duration(seconds)}, which slurm.stage_time_limit of "
            f"{clock(site.slurm.stage_time_limit)} does not cover with {allowed - 1} resumes. Raise it."
        )


def shortfalls(spec: Spec, found: Estimate) -> Iterator[str]:
    yield from _of_time(spec, found)
    if spec.site.max_usd and found.total_usd and found.total_usd > spec.site.max_usd:
        yield f"The budget of {usd(spec.site.max_usd)} is below the estimate for the whole run, {usd(found.total_usd)}."
