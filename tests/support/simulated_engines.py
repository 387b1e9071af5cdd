"""Engines in simulated time, driven by the benchmark's real schedule."""

import bisect
import heapq
import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from opd.tools.evaluation.handover import Handover
from opd.tools.evaluation.schedule import Job, Schedule

MEDIAN, CAP = 11_000, 30_720
_SIGMA = math.log(CAP / MEDIAN) / 1.645  # 5% reach the cap


def long_tail(seed, problems=254, samples=8, by_problem=0.5):
    """Lengths, [problem, sample]. `by_problem` is the share of the variance of log length that the problem decides."""
    rng = np.random.default_rng(seed)
    own, luck = rng.normal(size=(problems, 1)), rng.normal(size=(problems, samples))
    spread = math.sqrt(by_problem) * own + math.sqrt(1 - by_problem) * luck
    return np.minimum(CAP, np.ceil(MEDIAN * np.exp(_SIGMA * spread))).astype(int)


@dataclass(frozen=True)
class Speed:
    """Continuous batching: a step gives each running sample one token, and takes longer with more of them."""

    slots: int
    step_s: float = 0.008
    per_sample_s: float = 0.0001

    def step(self, running):
        return self.step_s + self.per_sample_s * running


def lower_bound(lengths, engines, speed):
    """No schedule does better, even one that knows every length beforehand and may split a sample's tokens.

    An engine pays for each token, and for as many steps as full batches or its longest sample take. So the best
    use of a given time is to fill one engine after another, longest samples first.
    """
    ordered = np.sort(lengths, axis=None)[::-1]
    totals = np.cumsum(ordered)

    def is_enough(seconds):
        placed = 0
        for _ in range(engines):
            longest = ordered[np.searchsorted(totals, placed, side="right")]
            room = (seconds - speed.step_s * longest) / speed.per_sample_s
            placed += max(0, min(room, seconds * speed.slots / speed.step(speed.slots)))
            if placed >= totals[-1]:
                return True
        return False

    return bisect.bisect(range(10**8), False, key=lambda milliseconds: is_enough(milliseconds / 1000)) / 1000


def one_queue(lengths, engines, speed, foreseen=False):
    """The time at which the last sample ends. `foreseen` tells the queue each problem's mean length beforehand."""
    jobs = [Job(f"{problem:06}", (sample,)) for problem, sample in np.ndindex(lengths.shape)]
    told = {f"{problem:06}": [int(row.mean())] * 100 for problem, row in enumerate(lengths)} if foreseen else {}
    schedule = Schedule(jobs, [speed.slots] * engines, told)
    now, steps, running, order = 0.0, [0.0] * engines, [[] for _ in range(engines)], itertools.count()
    while not schedule.is_over:
        for engine, job in schedule.start(now):
            length = lengths[int(job.problem), job.samples[0]]
            heapq.heappush(running[engine], (steps[engine] + length, next(order), job, length))
        wait, first = min(
            ((batch[0][0] - steps[at]) * speed.step(len(batch)), at) for at, batch in enumerate(running) if batch
        )
        now += wait
        steps = [done + wait / speed.step(len(batch)) for done, batch in zip(steps, running, strict=True)]
        _, _, job, length = heapq.heappop(running[first])
        schedule.succeeded(first, job, [length])
    return now


def static_split(lengths, engines, speed):
    """Each engine gets an equal block of the problems beforehand, and works through it in order."""
    return max(one_queue(block.reshape(-1, 1), 1, speed) for block in np.array_split(lengths, engines))


def models_of_a_run(seed, checkpoints=2, uneven=False):
    """Base and checkpoints answer two tasks, and each of two teachers one. `uneven` shortens each by up to half."""
    problems = {"base": 254, "teacher-0": 127, "teacher-1": 127} | {f"update-{at}": 254 for at in range(checkpoints)}
    scales = np.random.default_rng(seed).uniform(0.5 if uneven else 1, 1, len(problems))
    return {
        name: np.ceil(scales[at] * long_tail([seed, at], count)).astype(int)
        for at, (name, count) in enumerate(problems.items())
    }


def set_bound(models, engines, speed, load_s):
    """Every batch is full to the last token, and no more is loaded than must be: each model once, each engine once."""
    tokens = sum(int(lengths.sum()) for lengths in models.values())
    return (tokens * speed.step(speed.slots) / speed.slots + max(engines, len(models)) * load_s) / engines


def one_after_another(models, engines, speed, load_s):
    return sum(load_s + one_queue(lengths, engines, speed) for lengths in models.values())


@dataclass
class _Engine:
    ready_at: float
    index: int | None = None
    steps: float = 0
    batch: list = field(default_factory=list)


def side_by_side(models, engines, speed, load_s):
    """The time at which the last sample of all ends, under the real handover, and how many engines were started."""
    schedules = {
        name: Schedule([Job(f"{problem:06}", (sample,)) for problem, sample in np.ndindex(lengths.shape)], [], {})
        for name, lengths in models.items()
    }
    handover = Handover({name: [(gpu,) for gpu in range(engines)] for name in models})
    now, loads, seats, order = 0.0, 0, {}, itertools.count()

    def wait_of(engine):
        if engine.index is None:
            return engine.ready_at - now
        return (engine.batch[0][0] - engine.steps) * speed.step(len(engine.batch)) if engine.batch else math.inf

    while not all(schedule.is_over for schedule in schedules.values()):
        for seat, engine in seats.items():
            if engine.index is None and engine.ready_at <= now + 1e-6:
                engine.index = schedules[seat.model].add_engine(speed.slots)
        for name, schedule in schedules.items():
            for index, job in schedule.start(now) if schedule.waiting else ():
                engine = next(each for seat, each in seats.items() if (seat.model, each.index) == (name, index))
                length = models[name][int(job.problem), job.samples[0]]
                heapq.heappush(engine.batch, (engine.steps + length, next(order), job, length))
        waiting = {name: schedule.waiting for name, schedule in schedules.items()}
        for seat in handover.drained(waiting, lambda seat: bool(seats[seat].batch)):
            if (index := seats.pop(seat).index) is not None:
                schedules[seat.model].withdraw(index)
            handover.leave(seat)
        for seat in handover.fill(waiting):
            seats[seat], loads = _Engine(now + load_s), loads + 1
        seat, first = min(seats.items(), key=lambda each: wait_of(each[1]))
        wait = wait_of(first)
        now += wait
        for engine in seats.values():
            engine.steps += wait / speed.step(len(engine.batch))
        if first.batch:
            _, _, job, length = heapq.heappop(first.batch)
            schedules[seat.model].succeeded(first.index, job, [length])
    return now, loads
