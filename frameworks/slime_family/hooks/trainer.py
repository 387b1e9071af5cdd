"""For `--custom-megatron-init-path`, which each trainer rank calls before it builds the model."""

from __future__ import annotations

import importlib
from typing import Any

import torch
import torch.distributed as dist


def sum_context_gradients(_args: Any) -> None:
    """Slime, under context parallelism.

    For a linear-attention layer each rank gathers the whole sequence, and keeps the outputs of its own tokens. Those
    depend on the other ranks' tokens too, and Slime's backward pass throws that part of the gradient away.
    """

    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        total = torch.stack(gradients)
        dist.all_reduce(total, group=context.group)
        return total[context.rank], None

    gather = importlib.import_module("slime_plugins.models.hf_attention")._AllGatherForDuplicatedComputation
    gather.backward = staticmethod(backward)


def mend_optimizer_checkpoints(_args: Any) -> None:
    """Miles's Megatron takes two entries of a weight's saved state for moments. Slime's is patched not to.

    `step`, under CPU Adam, either stops the checkpoint from loading or comes back as 1; the parameter groups carry the
    true count. `padding`, under the precision-aware GPU Adam, is handed to the optimizer as if it were a tensor.
    """
    optimizer = importlib.import_module("megatron.core.optimizer.distrib_optimizer").DistributedOptimizer
    read, write = optimizer._get_main_param_and_optimizer_states, optimizer._set_main_param_and_optimizer_states

    def read_without_step(self: Any, weight: Any) -> dict[str, Any]:
        return {key: value for key, value in read(self, weight).items() if key != "step"}

    def write_without_padding(self: Any, weight: Any, state: dict[str, Any]) -> None:
        write(self, weight, {key: value for key, value in state.items() if key != "padding"})

    optimizer._get_main_param_and_optimizer_states = read_without_step
    optimizer._set_main_param_and_optimizer_states = write_without_padding


def scale_rope(args: Any) -> None:
    """Neither framework hands Llama 3's scaling to the model, which then takes Llama 3.1's: 8 where 3.2 has 32."""
    rotary = importlib.import_module("megatron.core.models.common.embeddings.rotary_pos_embedding").RotaryEmbedding
    scale = rotary._apply_scaling

    def scale_as_configured(self: Any, frequencies: torch.Tensor, **_: Any) -> Any:
        return scale(self, frequencies, **args.opd_bench["rope_scaling"])

    rotary._apply_scaling = scale_as_configured


def mend_checkpoints_and_scale_rope(args: Any) -> None:
    mend_optimizer_checkpoints(args)
    scale_rope(args)
