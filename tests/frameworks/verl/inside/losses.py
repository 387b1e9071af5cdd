"""In verl's environment: `losses.py BATCH VARIANTS` runs its loss on the fixed batch, for each list of overrides."""

import functools
import json
import sys
from pathlib import Path

import torch
from opd_hooks.verl.hooks.check import composed
from tensordict import TensorDict
from verl.trainer.distillation.losses import distillation_ppo_loss
from verl.utils import tensordict_utils
from verl.utils.config import omega_conf_to_dataclass

from support.fixed_batch import FixedBatch

batch = FixedBatch(sys.argv[1])


def loss(config):
    student = batch.student()
    if config.algorithm.rollout_correction.bypass_mode:  # as the trainer's _compute_old_log_prob
        old = [row["sampler"] for row in batch.rows]
    else:
        old = [scores[-size:].detach() for scores, size in zip(student, batch.sizes, strict=True)]
    fields = {
        "prompts": [torch.tensor(row["prompt"]) for row in batch.rows],
        "responses": [torch.tensor(row["response"]) for row in batch.rows],
        "response_mask": [torch.ones(size, dtype=torch.long) for size in batch.sizes],
        "old_log_probs": old,
        "advantages": [torch.zeros(size) for size in batch.sizes],
        "teacher_logprobs": [scores.roll(-1)[:, None] for scores in batch.whole("teacher")],
    }
    count = len(batch.rows)
    data = TensorDict({k: torch.nested.as_nested_tensor(v, layout=torch.jagged) for k, v in fields.items()}, count)
    tensordict_utils.assign_non_tensor(data, dp_size=1, batch_num_tokens=batch.tokens, global_batch_size=count)
    actor, distillation = map(omega_conf_to_dataclass, (config.actor_rollout_ref.actor, config.distillation))
    return distillation_ppo_loss(actor, distillation, {"log_probs": torch.cat([s.roll(-1) for s in student])}, data)[0]


variants = json.loads(Path(sys.argv[2]).read_text())
batch.report({name: functools.partial(loss, composed(*overrides)) for name, overrides in variants.items()})
