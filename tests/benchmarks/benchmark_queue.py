"""The benchmark's queue on eight simulated engines, against the lower bound and a static split.

PYTHONPATH=tests .venv/bin/python tests/benchmarks/benchmark_queue.py
"""

import numpy as np

from opd.shared.engines.chat import IN_FLIGHT
from support.simulated_engines import CAP, Speed, long_tail, lower_bound, one_queue, static_split

ENGINES, SEEDS = 8, range(10)


def main():
    lengths = np.array([long_tail(seed) for seed in SEEDS])
    print(
        f"254 problems x 8 samples: median {np.median(lengths):,.0f} tokens, {np.mean(lengths == CAP):.1%} at {CAP:,}"
    )
    print("in flight  by problem  queue / bound (worst)  static / queue")
    for slots in sorted({16, 32, 64, IN_FLIGHT, 256}):
        for by_problem in (0.0, 0.5, 0.8):
            speed, ratios = Speed(slots), []
            for seed in SEEDS:
                work = long_tail(seed, by_problem=by_problem)
                queue = one_queue(work, ENGINES, speed)
                ratios.append((queue / lower_bound(work, ENGINES, speed), static_split(work, ENGINES, speed) / queue))
            (bound, static), worst = np.mean(ratios, axis=0), max(ratios)[0]
            print(f"{slots:9}  {by_problem:10.1f}  {bound:13.3f} ({worst:.3f})  {static:14.3f}")


if __name__ == "__main__":
    main()
