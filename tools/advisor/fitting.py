"""From measured updates to a `Fit`. The published runs and a user's own go through the same steps."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from opd.shared.models.shape import Footprint
from opd.shared.records import Update
from opd.tools.advisor import assumed
from opd.tools.advisor.calibration import Fit, Training
from opd.tools.advisor.case import Case
from opd.tools.advisor.events import Played
from opd.tools.advisor.memory import save_bytes
from opd.tools.advisor.speeds import Sources, formula_s, speeds_of
from opd.tools.advisor.timeline import Timeline, play

_WARM_UP, _RATIOS, _FILLS = 2, 8, [share / 100 for share in range(100, 84, -1)]
_SEEDS, _TRIES, _CLOSE = 3, 12, 0.005
_TRAINER_BOUND = 0.1  # below this share of waiting, only the first update shows how fast the engines are


@dataclass(frozen=True)
class Measured:
    name: str
    case: Case
    updates: list[Update]
    """Each with `step_s`, `train_s` and `train_tokens`."""
    sync_s: float | None = None
    startup_s: float | None = None
    save_s: float | None = None
    cores: int | None = None
    is_smoke: bool = False

    @property
    def warm(self) -> list[Update]:
        return [each for each in self.updates if each.update > _WARM_UP] or self.updates[-1:]

    def is_steady(self, update: int) -> bool:
        """A save, and in the published runs an evaluation, falls into the update after it."""
        return update > 1 and (update - 1) % self.case.recipe.checkpoint_every != 0

    @property
    def steady(self) -> list[Update]:
        return [each for each in self.updates if self.is_steady(each.update)] or self.updates[-1:]


def _train_s(update: Update) -> float:
    return (update.train_s or 0) + (update.logprob_s or 0)


def _formula_s(training: Training, run: Measured, update: Update) -> float:
    return formula_s(training, update.train_tokens or 0, run.case.trainer.gpus, run.case.trainer.tokens_per_gpu)


def _with_rounds(points: list[tuple[Measured, Update]]) -> Training:
    """Least squares with no constant below 0: the best of the fits on each subset of the three."""
    names, seconds = ("fixed_s", "round_s", "token_s"), np.array([_train_s(update) for _, update in points])
    found = []
    for fill in _FILLS:
        terms = {name: Training(**{"token_s": 0, name: 1, "fill": fill}) for name in names}
        columns = {name: [_formula_s(term, *point) for point in points] for name, term in terms.items()}
        for used in (subset for size in (1, 2, 3) for subset in itertools.combinations(names, size)):
            matrix = np.array([columns[name] for name in used]).T
            constants = np.linalg.lstsq(matrix, seconds)[0]
            if used != ("fixed_s",) and constants.min() >= 0:
                training = Training(**{"token_s": 0, **dict(zip(used, constants, strict=True)), "fill": fill})
                found.append((round(float(np.sum((matrix @ constants - seconds) ** 2)), 6), training))
    return min(found, key=lambda each: each[0])[1]


def _training(runs: Sequence[Measured]) -> Training:
    points = [(run, update) for run in runs for update in run.warm]
    if runs[0].case.trainer.offload == "all" and len(points) > 5:
        training = _with_rounds(points)
    else:
        tokens = sum((update.train_tokens or 0) / run.case.trainer.gpus for run, update in points)
        training = Training(token_s=sum(_train_s(update) for _, update in points) / tokens)
    ratios = sorted(_train_s(update) / _formula_s(training, run, update) for run, update in points)
    steps = [fmean(part) for part in np.array_split(ratios, min(_RATIOS, len(ratios)))]
    warm_up = []
    for number in range(1, _WARM_UP + 1):
        firsts = [(run, update) for run in runs for update in run.updates if update.update == number]
        warm_up.append(max(0.0, _mean(_train_s(each) - _formula_s(training, run, each) for run, each in firsts) or 0))
    return training.model_copy(
        update={"ratios": tuple(step / fmean(steps) for step in steps), "warm_up_s": tuple(warm_up)}
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _other_s(run: Measured) -> float:
    timed = [each for each in run.steady if each.wait_s is not None]
    rests = [(each.step_s or 0) - (each.wait_s or 0) - _train_s(each) - (run.sync_s or 0) for each in timed]
    return max(0.0, median(rests)) if rests else 0.0


def _played(run: Measured, model: Footprint, fit: Fit) -> Timeline:
    return play(run.case, speeds_of(run.case, model, Sources(fit, fit, fit, fit)), _SEEDS)


def _steady(run: Measured, timeline: Timeline) -> list[Played]:
    every = [(number, each) for world in timeline.worlds for number, each in enumerate(world.played, 1)]
    return [each for number, each in every if run.is_steady(number)] or [world.played[-1] for world in timeline.worlds]


def _solve(excess: Callable[[float], float], start: float) -> float:
    """The scale at which `excess`, the log of played over measured time, is 0. It falls as the scale grows."""
    at, slow, fast = math.log(start), None, None
    best = (math.inf, at)
    for _ in range(_TRIES):
        off = excess(math.exp(at))
        best = min(best, (abs(off), at))
        if abs(off) < _CLOSE:
            break
        slow, fast = ((at, off), fast) if off > 0 else (slow, (at, off))
        if slow and fast:
            at = slow[0] + (fast[0] - slow[0]) * min(0.85, max(0.15, slow[1] / (slow[1] - fast[1])))
        else:
            at += math.copysign(max(0.1, 2 * abs(off)), off)
    return math.exp(best[1])


def _decode_scale(run: Measured, model: Footprint, fit: Fit) -> float:
    """That at which the played run's updates take as long as the measured ones."""
    step_s, first = fmean(each.step_s or 0 for each in run.steady), run.updates[0]
    waits = step_s - fmean(map(_train_s, run.steady)) - fit.sync_s - fit.other_s
    first_wait = first.wait_s if first.update == 1 and waits < _TRAINER_BOUND * step_s else None
    # A trainer that polls sees its batch half a period late, on average. Playing that would make the time a staircase.
    late_s = min(run.case.workings.poll_s / 2, max(0.0, waits) / 2)
    smooth = dataclasses.replace(run.case, workings=dataclasses.replace(run.case.workings, poll_s=0.0))
    late_s = late_s if smooth.recipe.max_policy_lag == 0 else 0  # ahead, the engines work on meanwhile
    run = dataclasses.replace(run, case=smooth)

    def excess(scale: float) -> float:
        timeline = _played(run, model, fit.model_copy(update={"decode_scale": scale}))
        steady = _steady(run, timeline)
        if not first_wait:
            return math.log(fmean(each.step_s for each in steady) / (step_s - late_s))
        first = math.log(fmean(world.played[0].seconds["wait"] for world in timeline.worlds) / first_wait)
        # The first update is cold. The engines are at least so fast that later ones wait as little as they did.
        waited = fmean(each.seconds.get("wait", 0) for each in steady)
        return max(first, math.log((step_s + waited) / (step_s * (1 + _TRAINER_BOUND))))

    return _solve(excess, fit.decode_scale)


def _uncrowded(run: Measured, model: Footprint, fit: Fit) -> Fit:
    """Where roles share a device, the measured training time holds the engines' share of it."""
    played = fmean(each.seconds["train"] for each in _steady(run, _played(run, model, fit)))
    ratio = min(1.0, (fmean(map(_train_s, run.steady)) + fit.other_s) / played)
    training = fit.training.model_copy(update={"token_s": fit.training.token_s * ratio})
    return fit.model_copy(update={"training": training, "other_s": fit.other_s * ratio})


def fit_on(runs: Sequence[Measured], model: Footprint) -> Fit:
    """Runs of one framework, device and kind of offload."""
    first, case = runs[0], runs[0].case
    fit = Fit(
        runs=tuple(run.name for run in runs),
        framework=case.framework,
        backend=case.workings.trainer,
        offload=case.trainer.offload,
        device=case.device,
        model=model,
        rules=tuple(dict.fromkeys(run.case.workings.rule for run in runs)),
        trainer_gpus=case.trainer.gpus,
        tokens_per_gpu=max(run.case.trainer.tokens_per_gpu for run in runs),
        engine_tensor_parallel=case.policy.tensor_parallel,
        is_lora=bool(case.lora_rank),
        takes_turns=case.takes_turns,
        training=_training(runs),
        sync_s=_mean(run.sync_s for run in runs) or 0.0,
        other_s=fmean(map(_other_s, runs)),
        startup_s=_mean(run.startup_s for run in runs),
        save_s=_mean(run.save_s for run in runs),
        save_bytes=save_bytes(case, model),
        factor=assumed.GUESS if first.is_smoke else assumed.ONE_RUN,
        is_smoke=first.is_smoke,
        cores=first.cores,
    )
    if case.shares_device and case.recipe.max_policy_lag:
        for _ in range(2):
            fit = _uncrowded(first, model, fit.model_copy(update={"decode_scale": _decode_scale(first, model, fit)}))
    fit = fit.model_copy(update={"decode_scale": fmean(_decode_scale(run, model, fit) for run in runs)})
    if len(runs) == 1:
        return fit
    medians = [median(each.step_s or 0 for each in run.updates[1:]) for run in runs]
    ratios = [_played(run, model, fit).median_update_s / each for run, each in zip(runs, medians, strict=True)]
    return fit.model_copy(update={"factor": max(assumed.LEAST, *ratios, *(1 / ratio for ratio in ratios))})
