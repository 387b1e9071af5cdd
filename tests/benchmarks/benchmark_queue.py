"""The benchmark's queue on eight simulated engines, against the lower bound and a static split.

PYTHONPATH=tests .venv/bin/python tests/benchmarks/benchmark_queue.py
"""

import functools
import itertools

import numpy as np

from opd.shared.engines.chat import IN_FLIGHT
from support.simulated_engines import (
    CAP,
    Speed,
    long_tail,
    lower_bound,
    models_of_a_run,
    one_after_another,
    one_queue,
    set_bound,
    side_by_side,
    static_split,
)

ENGINES, SEEDS = 8, range(10)
CASES = [(8, 8), (8, 20), (8, 32), (8, IN_FLIGHT), (32, IN_FLIGHT)]
"""Samples of each problem, and samples in flight on each engine."""


LOAD_S = 190  # as the estimate assumes for 35B parameters: a launch of 120 s, and 70 GB at 1 GB/s
RUNS = [
    (2, False, LOAD_S),
    (2, True, LOAD_S),
    (1, False, LOAD_S),
    (3, False, LOAD_S),
    (10, True, LOAD_S),
    (2, False, 470),
]
"""Checkpoints, whether the models differ in length, and seconds to load an engine. The first is `mopd`'s."""


def whole_runs():
    speed = Speed(IN_FLIGHT)
    print("checkpoints  uneven  load  seconds  loads  handover / bound (worst)  one after another / bound")
    for checkpoints, uneven, load_s in RUNS:
        runs = [models_of_a_run(seed, checkpoints, uneven) for seed in SEEDS]
        bound, in_turn, together = (
            np.array([seconds(each, ENGINES, speed, load_s) for each in runs])
            for seconds in (set_bound, one_after_another, side_by_side)
        )
        seconds, loads = together.T
        print(
            f"{checkpoints:11}  {uneven!s:>6}  {load_s:4}  {seconds.mean():7.0f}  {loads.mean():5.1f}  "
            f"{np.mean(seconds / bound):16.3f} ({np.max(seconds / bound):.3f})  {np.mean(in_turn / bound):25.3f}"
        )


def one_model():
    lengths = np.array([long_tail(seed) for seed in SEEDS])
    print(
        f"254 problems x 8 samples: median {np.median(lengths):,.0f} tokens, {np.mean(lengths == CAP):.1%} at {CAP:,}"
    )
    print("samples  in flight  by problem  seconds  queue / bound (worst)  with means foreseen  static / queue")
    for (samples, slots), by_problem in itertools.product(CASES, (0.0, 0.5, 0.8)):
        speed, work = Speed(slots), [long_tail(seed, samples=samples, by_problem=by_problem) for seed in SEEDS]
        bound, queue, foreseen, static = (
            np.array([seconds(each, ENGINES, speed) for each in work])
            for seconds in (lower_bound, one_queue, functools.partial(one_queue, foreseen=True), static_split)
        )
        print(
            f"{samples:7}  {slots:9}  {by_problem:10.1f}  {queue.mean():7.0f}  {np.mean(queue / bound):13.3f} "
            f"({np.max(queue / bound):.3f})  {np.mean(foreseen / bound):19.3f}  {np.mean(static / queue):14.3f}"
        )


if __name__ == "__main__":
    whole_runs()
    one_model()
