"""`opd estimate --like` on one real CPU run, against runs with another batch size, lag and number of updates.

.venv/bin/python tests/benchmarks/estimate_accuracy.py FOLDER [--frameworks reference,verl] [--every-pair]

It needs a quiet machine, and for verl tools/install_verl.sh. A run that FOLDER already holds is not made again.
The exit status is 1 if any of the three times is off by more than 20%.
"""

import argparse
import itertools
import subprocess
import sys
from pathlib import Path

import opd

RUNS = {
    "reference": [(128, 0, 200), (256, 0, 100), (128, 1, 400), (192, 1, 150)],
    "verl": [(256, 0, 7), (384, 0, 5), (192, 1, 13)],
}
"""Batch, lag and updates. The first is fitted on: without overlap, its timers show each role's own work."""
BOUND = 0.2


def settings_of(batch, lag, updates):
    values = {"batch_prompts": batch, "max_policy_lag": lag, "updates": updates, "checkpoint_every": updates}
    values |= {"layout.in_flight": (1 + lag) * batch, "benchmark.enabled": "false"}
    return [f"{key}={value}" for key, value in values.items()]


def measured(framework, shape, folder):
    run = folder / "{}-batch{}-lag{}-updates{}".format(framework, *shape)
    if not (run / "case-study.json").exists():
        sets = [word for setting in settings_of(*shape) for word in ("--set", setting)]
        command = [sys.executable, "-m", "opd", "run", framework, "local", "--recipe", "mini-short", "--out", run]
        subprocess.run([*command, *sets], check=True, stdout=sys.stderr)
    study = opd.case_study(run)
    seconds = study.summary.median_update_s, study.updates["step_s"].sum(), study.updates["window_s"].sum()
    return run, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--frameworks", default=",".join(RUNS))
    parser.add_argument("--every-pair", action="store_true", help="Also fit on each other run. Those are not judged.")
    given, worst = parser.parse_args(), 0.0
    runs = {
        framework: {shape: measured(framework, shape, given.folder) for shape in RUNS[framework]}
        for framework in given.frameworks.split(",")
    }
    print("Runs are (batch, lag, updates). Seconds are predicted / measured.")
    print(f"{'':10} {'fitted on':14} {'predicts':14} {'median update':>24} {'all updates':>24} {'with start-up':>24}")
    for framework, found in runs.items():
        for fitted, other in itertools.permutations(found, 2):
            is_judged = fitted == RUNS[framework][0]
            if not (is_judged or given.every_pair):
                continue
            settings = settings_of(*other)
            estimate = opd.estimate(framework, "local", recipe="mini-short", settings=settings, like=found[fitted][0])
            predicted = estimate.median_update_s, estimate.parts["updates"].seconds.value, estimate.training_s
            pairs = list(zip(predicted, found[other][1], strict=True))
            cells = (f"{mine:.3g} / {real:.3g} ({mine / real - 1:+.0%})" for mine, real in pairs)
            print(f"{framework:10} {fitted!s:14} {other!s:14}", *(f"{cell:>24}" for cell in cells))
            if is_judged:
                worst = max(worst, *(abs(mine / real - 1) for mine, real in pairs))
    print(f"The worst error of a fit on the first run is {worst:.0%}, and the bound {BOUND:.0%}.")
    return int(worst > BOUND)


if __name__ == "__main__":
    sys.exit(main())
