"""From a spec to its estimate. Nothing is started or written, and only models' `config.json` files are read."""

import dataclasses

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput
from opd.shared.spec.spec import Spec
from opd.tools.advisor import after_training, assumed
from opd.tools.advisor.bases import Amount, Doubt, read_off, update_doubts
from opd.tools.advisor.calibration import Calibration, Like, shipped
from opd.tools.advisor.case import Case, case_of, workings_of
from opd.tools.advisor.memory import memory_of
from opd.tools.advisor.result import Activity, Estimate, Memory, Need, Part
from opd.tools.advisor.speeds import Sources, sources_for, speeds_of
from opd.tools.advisor.timeline import SEEDS, Timeline, play
from opd.tools.evaluation.serving import Fleet

_HOW = "Run it for a few updates, or with --smoke, and give that run as --like RUN."
_BUSY_TEACHER = 0.7


def memory(
    spec: Spec, calibration: Calibration | None = None, *, host_gib: float | None = None, disk_gib: float | None = None
) -> Memory:
    """Cheap: nothing is played. Without `host_gib` and `disk_gib`, the verdicts on those are `unknown`."""
    calibration, workings = calibration or shipped(), workings_of(spec.framework)
    if workings is None or spec.layout.hosted:
        unknown = Need(reason=f"The adapter for {spec.framework} does not declare its `workings`.")
        return Memory(
            roles=dict.fromkeys(("trainer", "policy", "teacher"), unknown), teachers={}, host=unknown, disk=unknown
        )
    return memory_of(case_of(spec, workings, calibration), calibration, host_gib, disk_gib)


def _bottleneck(timeline: Timeline) -> str:
    activities: tuple[Activity, ...] = ("wait", "train", "sync", "swap")
    wait, train, sync, swap = (timeline.share(each) for each in activities)
    task, scoring = timeline.busiest_teacher
    if sync + swap > max(wait, train):
        return f"Moving weights sets the pace: syncs and swaps take {sync + swap:.0%} of the updates' time."
    if train >= wait:
        return (
            f"The trainer sets the pace: it computes for {train:.0%} of the updates' time, "
            f"and the policy engines are idle for {1 - timeline.decoding_share:.0%}."
        )
    waits = f"the trainer waits for {wait:.0%} of the updates' time"
    if scoring > _BUSY_TEACHER:
        return f"The teacher of {task} sets the pace: it scores for {scoring:.0%} of the time, and {waits}."
    return f"Generation sets the pace: {waits}, until the last responses that a batch needs have ended."


def _like_if_alike(case: Case, like: Like | None) -> Like | None:
    """Its exports and benchmarks count only for the same framework, model and device."""
    fit = like.fit if like else None
    if fit and (fit.framework, fit.model, fit.device.name) == (case.framework, case.policy.model, case.device.name):
        return like
    return None


def _with_time(found: Estimate, spec: Spec, case: Case, sources: Sources, like: Like | None, seeds: int) -> None:
    assert case.policy.model
    speeds = speeds_of(case, case.policy.model, sources)
    timeline, doubts = play(case, speeds, seeds), update_doubts(case, sources)
    startup = Amount.of(speeds.startup_s, read_off(case, sources.startup, sources.startup.startup_s, "start-up"))
    save = Amount.of(speeds.save_s, read_off(case, sources.save, sources.save.save_s, "a save"))
    updates, saves, layout = Amount.of(timeline.updates_s, doubts), len(spec.recipe.checkpoints), spec.layout
    parts = {"start-up": (startup, layout.total_gpus), "updates": (updates, layout.total_gpus)}
    parts["saves"] = save * saves, layout.total_gpus
    if (gpus := adapter_for(spec.framework).export_gpus(spec)) is not None:
        parts["exports"] = after_training.exports_s(case, case.policy.model, like), gpus
    if spec.recipe.benchmark.enabled:
        parts["benchmarks"] = after_training.benchmarks_s(spec, case, speeds.policy, like), Fleet.of(spec).gpus

    training, nothing = updates + startup + save * (saves - 1), Amount.of(0, [])
    amounts = {"median_update_s": Amount.of(timeline.median_update_s, doubts), "training_s": training}
    amounts["total_s"] = sum((seconds for seconds, _ in parts.values()), nothing)
    found.parts = {name: Part(seconds=seconds.figure()) for name, (seconds, _) in parts.items()}
    if spec.gpu and spec.gpu.usd_per_hour is not None:
        price = spec.gpu.usd_per_hour / 3600
        costs = {name: seconds * (gpus * price) for name, (seconds, gpus) in parts.items()}
        amounts["cost_usd"] = training * (layout.total_gpus * price)
        amounts["usd_per_million_tokens"] = amounts["cost_usd"] * (1e6 / timeline.tokens)
        amounts["total_usd"] = sum(costs.values(), nothing)
        for name, cost in costs.items():
            found.parts[name].usd = cost.figure()
    elif layout.gpu:
        found.notes.append(f"Cost is unknown: give a price, as in --set site.gpus.{layout.gpu}.usd_per_hour=USD.")
    _state(found, amounts)
    found.train_tokens, found.dropped_samples = timeline.tokens, timeline.dropped
    found.bottleneck, found.timeline = _bottleneck(timeline), timeline.stretches()


def _hosted(found: Estimate, spec: Spec) -> Estimate:
    from opd.hosted.estimate import estimate as lines_of
    from opd.hosted.estimate import expected_lengths
    from opd.hosted.prices import rates_for

    found.notes.append("A hosted service keeps its own memory and pace, so only cost is estimated.")
    try:
        lines = lines_of(spec, rates_for(spec))
    except BadInput as error:
        found.notes.append(f"Cost is unknown. {error}")
        return found
    prompt, response = expected_lengths(spec.recipe)
    note = f"prompts of {prompt:,} and responses of {response:,} tokens (hosted.expected_response_tokens)"
    costs = {}
    for line in lines:
        cost = Amount.of(line.expected_usd, [Doubt("assumed", assumed.GUESS, note)])
        costs[line.stage] = dataclasses.replace(cost, high=cost.high if line.ceiling_usd is None else line.ceiling_usd)
        found.parts[line.stage] = Part(seconds=None, usd=costs[line.stage].figure(), ceiling_usd=line.ceiling_usd)
    recipe = spec.recipe
    tokens = recipe.updates * recipe.batch_prompts * recipe.samples_per_prompt * (prompt + response)
    found.train_tokens = tokens
    amounts = {"cost_usd": costs["student"], "usd_per_million_tokens": costs["student"] * (1e6 / tokens)}
    _state(found, amounts | {"total_usd": sum(costs.values(), Amount.of(0, []))})
    return found


def _state(found: Estimate, amounts: dict[str, Amount]) -> None:
    for name, amount in amounts.items():
        found.figures[name] = amount.figure()
        setattr(found, name, amount.value)


def _like_notes(case: Case, sources: Sources | None, like: Like) -> list[str]:
    notes = []
    if sources and like.fit is not sources.engines:
        taken = "start-up, saves and lengths" if like.fit in (sources.startup, sources.save) else "lengths"
        why = (
            "its updates are too few and cold" if like.fit and like.fit.is_smoke else "it has no speeds for this set-up"
        )
        notes.append(f"Of {like.run}, at most {taken} are used: {why}.")
    obstacles = {task: like.obstacle(case.recipe, task) for task in case.recipe.shares}
    for obstacle in filter(None, dict.fromkeys(obstacles.values())):
        tasks = ", ".join(task for task, each in obstacles.items() if each == obstacle)
        notes.append(f"The lengths of {tasks} are not from {like.run}: {obstacle}.")
    return notes


def estimate(
    spec: Spec,
    calibration: Calibration | None = None,
    *,
    host_gib: float | None = None,
    disk_gib: float | None = None,
    seeds: int = SEEDS,
) -> Estimate:
    """The same spec always gives the same estimate. A search may take fewer `seeds`, for a few percent of noise."""
    calibration, workings = calibration or shipped(), workings_of(spec.framework)
    found = Estimate(framework=spec.framework, layout=spec.layout.name, recipe=spec.recipe.name)
    if spec.layout.hosted:
        return _hosted(found, spec)
    needs = memory(spec, calibration, host_gib=host_gib, disk_gib=disk_gib)
    found.memory, found.teachers, found.host, found.disk = needs.roles, needs.teachers, needs.host, needs.disk
    if workings is None:
        found.notes.append(f"Time is unknown: the adapter for {spec.framework} does not declare its `workings`.")
        return found
    case = case_of(spec, workings, calibration)
    sources = sources_for(case, calibration)
    if case.policy.model is None:
        found.notes.append(f"Time is unknown. {needs.roles['trainer'].reason}")
    elif sources is None:
        where = "a CPU" if case.device.is_cpu else "GPUs"
        found.notes.append(f"Time is unknown: no run of {spec.framework} on {where} is known. {_HOW}")
    else:
        _with_time(found, spec, case, sources, _like_if_alike(case, calibration.like), seeds)
        if not case.has_measured_lengths:
            found.notes.append("Response lengths are assumed. Give a run of these tasks as --like RUN.")
        if spec.layout.speculative_tokens:
            found.notes.append("speculative_tokens has no measured gain, so none is counted.")
        if needs.misfits:
            found.notes.append("The times are those that it would take if it fitted.")
    if calibration.like:
        found.notes += _like_notes(case, sources, calibration.like)
    return found
