"""In verl's environment: its real replay buffer and ours, on a simulated queue, for seeded schedules.

`schedules.py FOLDER` reads cases from FOLDER/cases.json, and writes what each trained to FOLDER/trained.json.
"""

import itertools
import json
import random
import sys
from pathlib import Path

import torch
import transfer_queue as tq
from omegaconf import OmegaConf
from opd_hooks.verl.hooks import sampler
from verl.trainer.ppo.v1.replay_buffer import ReplayBufferAsync


class Queue:
    """Each poll is one tick. A prompt of the first task takes a few, and of any other up to 20 times as many."""

    def __init__(self, case):
        self.case, self.random, self.numbers = case, random.Random(case["seed"]), itertools.count()
        self.tags, self.rows, self.due, self.now, self.step = {}, {}, {}, 0, 1

    def submit(self, count):
        for number in itertools.islice(self.numbers, count):
            uid, task = str(number), self.case["order"][number % len(self.case["order"])]
            self.tags[uid] = {"is_prompt": True, "status": "running", "global_steps": self.step}
            row = {"data_source": task, "extra_info": {"problem_id": uid}, "extra_fields": {}}
            self.rows[uid] = self.rows[f"{uid}_0_0"] = row
            self.due[uid] = self.now + self.random.randint(1, 60 if task != "a" or number % 7 == 0 else 3)

    def kv_list(self):
        self.now += 1
        assert self.now < 10_000, "the buffer waits for ever"
        for uid in [uid for uid, due in self.due.items() if due <= self.now]:
            del self.due[uid]
            self.tags[uid]["status"] = "failure" if uid == self.case.get("fails") else "finished"
            version = self.tags[uid]["global_steps"] - 1
            self.tags[f"{uid}_0_0"] = {"prompt_len": 1, "response_len": 1, "seq_len": 2, "min_global_steps": version}
        return {"train": self.tags}

    def kv_clear(self, keys, partition_id):
        for key in keys:
            del self.tags[key]

    def kv_batch_get(self, keys, partition_id, select_fields):
        scores = {"rollout_log_probs": torch.zeros(len(keys), 1), "teacher_logprobs": torch.zeros(len(keys), 2, 1)}
        return scores | {field: [self.rows[key][field] for key in keys] for field in set(select_fields) - set(scores)}


def trained(case, folder):
    queue, batches = Queue(case), []
    tq.kv_list, tq.kv_clear, tq.kv_batch_get = queue.kv_list, queue.kv_clear, queue.kv_batch_get
    buffer = (ReplayBufferAsync if case.get("stock") else sampler.Sampler)(
        trainer_mode="separate_async",
        trainer_config={},
        max_off_policy_threshold=case["threshold"],
        max_off_policy_strategy=case["strategy"],
        sampler_kwargs=OmegaConf.create({"attempt": str(folder), "response_tokens": 9} | case["sampler"]),
        poll_interval=0,
        refill_fn=queue.submit,
    )
    queue.submit(int(case["warmup"] * case["batch"]))
    for queue.step in range(1, 9):
        queue.submit(case["batch"])
        try:
            batch, _ = buffer.sample(global_steps=queue.step, partition_id="train", batch_size=case["batch"])
        except RuntimeError as error:
            return str(error)
        lags = [queue.step - 1 - tag["min_global_steps"] for tag in batch.tags]
        batches.append([[key, queue.rows[key]["data_source"], lag] for key, lag in zip(batch.keys, lags, strict=True)])
        queue.kv_clear(batch.keys, "train")
    return batches


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    sampler.roles = list  # there is no Ray here
    cases = json.loads((folder / "cases.json").read_text())
    (folder / "trained.json").write_text(json.dumps([trained(case, folder) for case in cases]))
