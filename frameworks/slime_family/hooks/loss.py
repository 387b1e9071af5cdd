"""`--custom-loss-function-path`: the framework's own policy loss, on advantages from the weights that are trained.

Both frameworks fix the advantages before the training pass. So the student's term is either the sampler's, which is
stale, or costs a forward pass of its own. The training pass has the same numbers in its logits.
"""

from __future__ import annotations

import importlib
from typing import Any

import torch

_MODULES = {"miles": "miles.backends.training_utils.loss_hub.losses", "slime": "slime.backends.megatron_utils.loss"}


def stock_losses(framework: str) -> Any:
    return importlib.import_module(_MODULES[framework])


@torch.no_grad()
def _student(args: Any, batch: dict[str, Any], logits: torch.Tensor) -> list[torch.Tensor]:
    framework = args.opd_bench["framework"]
    stock = stock_losses(framework)
    shape = {key: batch[key] for key in ("unconcat_tokens", "total_lengths", "response_lengths")}
    if framework == "miles":
        found = stock.get_log_probs_and_entropy(logits, args=args, max_seq_lens=batch.get("max_seq_lens"), **shape)
    else:
        nucleus = stock.get_rollout_top_p_logprob_kwargs(args, batch)
        _, found = stock.get_log_probs_and_entropy(logits, args=args, **shape, **nucleus)
    return list(found["log_probs"])


def policy_loss(args: Any, batch: dict[str, Any], logits: torch.Tensor, reduce: Any) -> tuple[Any, dict[str, Any]]:
    student = _student(args, batch, logits)
    earlier = batch["rollout_log_probs" if args.use_rollout_logprobs else "log_probs"]
    moved = [now - then for now, then in zip(student, earlier, strict=True)]
    advantages = [stale - args.opd_kl_coef * by for stale, by in zip(batch["advantages"], moved, strict=True)]
    # Miles hands the loss the reverse KL and not the teacher's scores. Slime does the opposite, and so logs none.
    if batch.get("opd_reverse_kl"):
        teacher = [then - kl for then, kl in zip(earlier, batch["opd_reverse_kl"], strict=True)]
    else:
        teacher = batch["teacher_log_probs"]
    reverse_kl = [sampler - scored for sampler, scored in zip(batch["rollout_log_probs"], teacher, strict=True)]
    fresh = batch | {"advantages": advantages, "opd_reverse_kl": reverse_kl}
    loss, log = stock_losses(args.opd_bench["framework"]).policy_loss_function(args, fresh, logits, reduce)
    # Miles would compare the sampler with itself.
    log["train_rollout_logprob_abs_diff"] = reduce((torch.cat(student) - torch.cat(batch["rollout_log_probs"])).abs())
    return loss, log
