"""Writes what NeMo-RL writes. As a script it stands in for the driver, and for the converter."""

import itertools
import json
import os
import shutil
import struct
import sys
import time
from pathlib import Path

import yaml


def _sized(number, data):
    assert len(data) < 128 * 128
    size = [len(data)] if len(data) < 128 else [len(data) & 127 | 128, len(data) >> 7]
    return bytes([number << 3 | 2, *size]) + data


def _record(wall_time, rest):
    """Its checksums are left as zeros."""
    event = struct.pack("<Bd", 1 << 3 | 1, wall_time) + rest
    return struct.pack("<QI", len(event), 0) + event + bytes(4)


FIRST_EVENT = _record(1.0, _sized(3, b"brain.Event:2"))


def events(step, wall_time, values):
    summaries = (_sized(1, tag.encode()) + struct.pack("<Bf", 2 << 3 | 5, value) for tag, value in values.items())
    return b"".join(_record(wall_time, bytes([2 << 3, step]) + _sized(5, _sized(1, each))) for each in summaries)


def metrics(samples=8, tokens=800, step_s=2.0):
    return {
        "train/grad_norm": 1.5,
        "train/global_valid_seqs": samples,
        "train/total_num_tokens": tokens,
        "train/on_policy_distillation/teacher_student_logprob_gap_mean": -0.25,
        "timing/train/exposed_generation": 0.5,
        "timing/train/policy_training": 1.0,
        "timing/train/total_step_time": step_s,
    }


def dumped(origin, prompt, response, padding=3, trained=1.0):
    row = {
        "agent_ref": origin,
        "input_lengths": len(prompt + response),
        "token_ids": prompt + response + [0] * padding,
        "token_loss_mask": [0] * len(prompt) + [1] * len(response) + [0] * padding,
        "advantages": [0.0] * len(prompt) + [-0.25] * len(response) + [0.0] * padding,
        "sample_loss_mask": trained,
    }
    return json.dumps({key: [value] for key, value in row.items()}) + "\n"


def drive(config):
    if failure := os.environ.get("STAND_IN_FAILURE"):
        print(failure, flush=True)
        time.sleep(3600)
    output, grpo = Path(config["logger"]["log_dir"], "exp_001"), config["grpo"]
    (output / "tensorboard").mkdir(parents=True)
    rows = map(json.loads, Path(config["data"]["train"]["data_path"]).read_text().splitlines())
    logged = FIRST_EVENT
    for step in range(1, grpo["max_num_steps"] + 1):
        batch = [row["agent_ref"] for row in itertools.islice(rows, grpo["num_prompts_per_step"])]
        assert {each["name"] for each in batch} == set(config["on_policy_distillation"]["teacher_model_by_agent_name"])
        (output / f"train_data_step{step}.jsonl").write_text("".join(dumped(each, [5] * 7, [9] * 3) for each in batch))
        time.sleep(1)
        logged += events(step, time.time(), metrics(len(batch), 10 * len(batch)))
        (output / "tensorboard" / "events.out.tfevents.1.node").write_bytes(logged)
    saved = Path(config["checkpointing"]["checkpoint_dir"], f"step_{step}")
    shutil.copytree(config["policy"]["model_name"], saved / "policy" / "weights" / "iter_0000000")


if __name__ == "__main__":
    options = dict(itertools.pairwise(sys.argv))
    if "--hf-ckpt-path" in options:
        shutil.copytree(options["--megatron-ckpt-path"], options["--hf-ckpt-path"])
    else:
        drive(yaml.safe_load(Path(options["--config"]).read_text()))
