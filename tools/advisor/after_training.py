"""The time of a run's exports and benchmarks."""

import math

from opd.shared.engines.chat import IN_FLIGHT
from opd.shared.models.shape import Footprint
from opd.shared.spec.spec import Spec
from opd.tools.advisor import assumed
from opd.tools.advisor.bases import Amount, Doubt, length_doubts
from opd.tools.advisor.calibration import Like
from opd.tools.advisor.case import Case, Served
from opd.tools.advisor.lengths import Spread
from opd.tools.advisor.memory import save_bytes
from opd.tools.advisor.speeds import Decoder
from opd.tools.evaluation.serving import Fleet

_TAIL_SIGMAS = 3  # about the longest of a thousand responses


def _measured(like: Like) -> list[Doubt]:
    return [Doubt("fitted", assumed.ONE_RUN, runs=(like.run,))]


def exports_s(case: Case, model: Footprint, like: Like | None) -> Amount:
    count = len(case.recipe.checkpoints)
    if like and like.export_s is not None:
        return Amount.of(count * like.export_s, _measured(like))
    seconds = assumed.LAUNCH_S + (save_bytes(case, model) + 2 * model.parameters) / assumed.DISK_BYTES_S
    return Amount.of(count * seconds, [Doubt("assumed", assumed.GUESS, "the disk's speed and a job's launch")])


def generating_s(decoder: Decoder, work: list[tuple[int, Spread]], limit: int) -> tuple[float, float]:
    """With full engines while there is a queue, and then of a tail in which the longest response runs nearly alone."""
    count, tokens = sum(each for each, _ in work), sum(each * spread.mean(limit) for each, spread in work)
    context = 2 / 3 * tokens / count
    samples = min(count, IN_FLIGHT * decoder.served.engines, decoder.room(context))
    fixed, per_token = decoder.step_s(samples)
    longest = min(limit, max(spread.median * math.exp(_TAIL_SIGMAS * spread.sigma) for _, spread in work))
    return tokens / samples * (fixed + per_token * samples * context), (longest - context) * decoder.step_s(1)[0]


def benchmarks_s(spec: Spec, case: Case, student: Decoder, like: Like | None) -> Amount:
    """The base and each checkpoint answer every task, and each teacher its own."""
    recipe, fleet = case.recipe, Fleet.of(spec)
    problems = recipe.data.dev_size if recipe.benchmark.split == "dev" else recipe.data.heldout_size
    count, limit = problems * recipe.benchmark.samples, recipe.sampling.response_tokens
    taught = [each.teacher if task in recipe.shares else each.base for task, each in case.lengths.items()]
    models = [(1, student.model, [each.base for each in case.lengths.values()])]
    models += [(len(recipe.checkpoints), student.model, taught)]
    models += [(1, each.model or student.model, [case.lengths[task].teacher]) for task, each in case.teachers.items()]
    measured, seconds = like.benchmarking if like else None, 0.0
    has_rate = like and like.fit and not like.fit.is_smoke  # a smoke run's few short responses fill no engine
    engines, tail_s = max(1, fleet.gpus // fleet.tensor_parallel), 0.0
    total = sum(copies for copies, *_ in models)
    loads = (engines + total - 1) / (engines * total)  # all engines load at first, and then one for each further model
    for copies, model, spreads in models:
        load_s = loads * (assumed.LAUNCH_S + 2 * model.parameters / assumed.DISK_BYTES_S)
        if measured:
            load_s = measured.startup_s
        if measured and has_rate:
            work_s = count * sum(spread.mean(limit) for spread in spreads) / measured.tokens_per_s
        else:
            served = Served("", model, engines, fleet.tensor_parallel)
            decoder = Decoder(served, model, case.device, student.scale)
            work_s, own_tail_s = generating_s(decoder, [(count, spread) for spread in spreads], limit)
            if engines == 1:
                work_s += own_tail_s
            else:  # a drained engine goes to the next model, so only the last tail is waited for
                tail_s = max(tail_s, own_tail_s)
        seconds += copies * (load_s + work_s)
    doubts = [Doubt("assumed", assumed.GUESS, "engines as fast as the policy's, and the time to load each model")]
    if like and measured and has_rate:
        doubts = _measured(like)
    return Amount.of(seconds + tail_s, doubts + length_doubts(case, list(recipe.tasks)))
