"""The benchmark's queue on eight simulated engines, against the lower bound and a static split.

PYTHONPATH=tests .venv/bin/python tests/benchmarks/benchmark_queue.py
"""

import functools
import itertools

import numpy as np

from opd.shared.engines.chat import IN_FLIGHT
from support.simulated_engines import CAP, Speed, long_tail, lower_bound, one_queue, static_split

ENGINES, SEEDS = 8, range(10)
CASES = [(8, 8), (8, 20), (8, 32), (8, IN_FLIGHT), (32, IN_FLIGHT)]
"""Samples of each problem, and samples in flight on each engine."""


def main():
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
    main()
