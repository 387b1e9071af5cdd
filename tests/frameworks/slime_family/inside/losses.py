"""`BATCH CHECK`: the framework's parser, advantages and loss on the fixed batch, with the flags of that check.json."""

import functools
import importlib
import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from opd_hooks.slime_family.hooks.flags import command_line

from support.fixed_batch import FixedBatch

batch, config = FixedBatch(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())["config"]
name = config["framework"]
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
if name == "miles":
    from miles.backends.training_utils import loss as module
    from miles.backends.training_utils.parallel import GroupInfo, ParallelState, set_parallel_state

    set_parallel_state(ParallelState(*[GroupInfo(0, 1, dist.group.WORLD)] * 8))
else:
    from megatron.core import mpu
    from slime.backends.megatron_utils import loss as module

    mpu.initialize_model_parallel(create_gloo_process_groups=False)

# Of the two, each trainer's `get_batch` passes on only one.
WITHHELD = {"miles": "teacher_log_probs", "slime": "opd_reverse_kl"}[name]
STOCK = {"--loss-type": None, "--custom-loss-function-path": None}
CLIPPED = {"--eps-clip": None, "--eps-clip-high": None}
VARIANTS = {
    "as rendered": {},
    "no ratio": STOCK | CLIPPED | {"--use-rollout-logprobs": False},
    "the sampler's advantages": STOCK,
    "clipped": CLIPPED,
    "mean of sample means": {"--calculate-per-token-loss": False},
}


def parsed(changes):
    sys.argv = ["train", *command_line(config["flags"] | changes)]
    args = importlib.import_module(f"{name}.utils.arguments").parse_args()
    args.vocab_size = batch.model.config.vocab_size
    return args


def check_log(log, count):
    logged = dict(zip(log["keys"], log["values"][1:] / count, strict=True))
    student = torch.cat([each[-size:] for each, size in zip(batch.student(), batch.sizes, strict=True)]).detach()
    sampler, teacher = (torch.cat([row[key] for row in batch.rows]) for key in ("sampler", "teacher"))
    close = functools.partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5)
    close(logged["opd_reverse_kl"], (sampler - teacher).mean())  # as the reference logs it
    close(logged["train_rollout_logprob_abs_diff"], (student - sampler).abs().mean())


def loss(args, is_rendered):
    logits = torch.cat(batch.logits())[None]
    shape = {"unconcat_tokens": batch.ids, "total_lengths": list(map(len, batch.ids)), "response_lengths": batch.sizes}
    data = shape | {
        "rollout_log_probs": [row["sampler"] for row in batch.rows],
        "teacher_log_probs": [row["teacher"] for row in batch.rows],
        "rewards": [0.0] * len(batch.rows),
        "loss_masks": [torch.ones(size, dtype=torch.int) for size in batch.sizes],
        "rollout_mask_sums": torch.tensor(batch.sizes, dtype=torch.float32),
    }
    if not args.use_rollout_logprobs:  # the trainer's log-probability pass
        found = module.get_log_probs_and_entropy(logits.detach().clone(), args=args, **shape)
        data["log_probs"] = (found if name == "miles" else found[1])["log_probs"]
    module.compute_advantages_and_returns(args, data)
    del data[WITHHELD]
    if name == "miles":
        total, count, log = module.loss_function(args, data, 1, logits, True, len(batch.rows))
    else:
        total, count, log = module.loss_function(args, data, 1, len(batch.rows), logits)
    if is_rendered:
        check_log(log, count)
    return total / count  # Megatron's part


batch.report({label: functools.partial(loss, parsed(changes), not changes) for label, changes in VARIANTS.items()})
