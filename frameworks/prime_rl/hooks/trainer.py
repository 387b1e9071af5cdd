# mypy: disable-error-code="import-not-found"
"""Prime-RL's trainer, with two mends that its release lacks and that no setting gives."""

from typing import Any

import prime_rl._compat  # noqa: F401 (as in the trainer, it must come before any model's code)
from prime_rl.trainer import model
from prime_rl.trainer.rl import train
from prime_rl.trainer.rl.broadcast.nccl import NCCLWeightBroadcastSender


def sync_from_the_gpu() -> None:
    """With `fsdp_cpu_offload` the weights are on the CPU, and NCCL's sender refuses them.

    Each layer's shards move before they are gathered, so the gathering is NCCL's too and not gloo's.
    """
    gather = NCCLWeightBroadcastSender._resolve_dtensors

    def on_the_gpu(sender: Any, layer: dict[str, Any]) -> Any:
        return gather(sender, {name: tensor.cuda() for name, tensor in layer.items()})

    NCCLWeightBroadcastSender._resolve_dtensors = on_the_gpu


def sdpa_for_the_vision_tower() -> None:
    """The frozen tower runs on dummy pixels in every step, and crashes in Blackwell's FlashAttention 4.

    Prime-RL makes the same change itself, but only under context parallelism.
    """
    load = model.AutoConfig.from_pretrained

    class AutoConfig:
        @staticmethod
        def from_pretrained(*args: Any, **kwargs: Any) -> Any:
            config = load(*args, **kwargs)
            if getattr(config, "vision_config", None) is not None:
                config.vision_config._attn_implementation = "sdpa"
            return config

    model.AutoConfig = AutoConfig


if __name__ == "__main__":
    sync_from_the_gpu()
    sdpa_for_the_vision_tower()
    train.main()
