"""Seconds per update of `reference` beside TRL's DistillationTrainer, on the same miniature models and batch.

    tools/install.sh reference peers && .venv/bin/python tests/benchmarks/trl_peer.py

The losses differ: TRL's is the reverse KL over the whole vocabulary, ours is estimated from the sampled token. So this
compares the cost of an update, not what an update achieves. TRL gets our allocator settings and its best thread count.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from opd.shared.engines.launch import torch_env
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.allocation import usable_cores

WARM_UP = 10


def trl_seconds(run, updates):
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import DistillationConfig, DistillationTrainer

    from opd.shared.distill.batches import Batches
    from opd.shared.tasks.problems import messages

    recipe = run.read_spec().recipe
    batches = Batches(
        {task: run.data.read(task, "train") for task in recipe.teachers}, recipe.batch_prompts, recipe.seed
    )
    problems = [problem for update in range(1, updates + 1) for problem in batches.for_update(update)]
    ends = []

    class Clock(TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            ends.append(time.perf_counter())

    config = DistillationConfig(
        output_dir=str(run.path.parent / "trl"),
        max_steps=updates,
        per_device_train_batch_size=recipe.batch_prompts,
        max_completion_length=recipe.sampling.response_tokens,
        learning_rate=recipe.optimizer.lr,
        warmup_steps=recipe.optimizer.warmup_updates,
        adam_beta2=recipe.optimizer.betas[1],
        beta=1.0,
        shuffle_dataset=False,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    DistillationTrainer(
        model=str(run.path / "models" / "base"),
        teacher_model={task: str(run.path / "models" / task) for task in recipe.teachers},
        args=config,
        train_dataset=Dataset.from_list(
            [{"prompt": messages(each, None), "teacher_id": each.task} for each in problems]
        ),
        callbacks=[Clock()],
    ).train()
    return statistics.median(after - before for before, after in itertools.pairwise(ends[WARM_UP:]))


def measure_ours(folder, updates, lag):
    """The whole window, so that writing the records counts too."""
    settings = [f"--set=updates={updates}", f"--set=max_policy_lag={lag}", "--set=layout.device=cpu"]
    command = [sys.executable, "-m", "opd", "run", "reference", "local", "--out", folder, *settings]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    rows = json.loads((folder / "case-study.json").read_text())["updates"]
    return statistics.median(row["window_s"] for row in rows[WARM_UP:])


def measure_trl(folder, updates, threads):
    env = {**os.environ, **torch_env(threads), "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
    del env["OMP_WAIT_POLICY"]  # alone on the machine, TRL is faster with threads that spin
    command = [sys.executable, __file__, "--updates", str(updates), "--trl-on", folder]
    return float(subprocess.run(command, check=True, env=env, stdout=subprocess.PIPE, text=True).stdout.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--trl-on", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.trl_on:
        print(trl_seconds(RunFolder(args.trl_on), args.updates))
        return
    seconds = {}
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            for lag in (1, 0):
                folder = Path(scratch) / f"lag-{lag}"
                seconds.setdefault(f"reference, lag {lag}", []).append(measure_ours(folder, args.updates, lag))
            for threads in sorted({1, usable_cores()}):
                seconds.setdefault(f"TRL, {threads} thread(s)", []).append(measure_trl(folder, args.updates, threads))
    peer = min(statistics.median(each) for name, each in seconds.items() if name.startswith("TRL"))
    for name, each in seconds.items():
        middle = statistics.median(each)
        print(
            f"{name:<20}{middle:.4f} s an update ({min(each):.4f} to {max(each):.4f}), {peer / middle:.2f} x TRL's best"
        )


if __name__ == "__main__":
    main()
