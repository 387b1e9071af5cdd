"""In Prime-RL's Python: `FOLDER MODULE`. Runs the plan's trainer module, with two probes in the place of training.

They call Prime-RL's own model builder and weight sender, before the module starts and from within it. The `meta`
device plays the GPU.
"""

import json
import runpy
import sys
from types import SimpleNamespace

import torch
import torch.distributed as dist
import transformers
from torch.distributed.fsdp import fully_shard
from transformers import Qwen3_5MoeForConditionalGeneration  # noqa: F401

from support.absent import install

install(["triton"])  # only now, or torch and transformers would take the stand-in for the real one

from prime_rl.configs.trainer import ModelConfig  # noqa: E402
from prime_rl.trainer.model import get_model  # noqa: E402
from prime_rl.trainer.rl import train  # noqa: E402
from prime_rl.trainer.rl.broadcast import nccl  # noqa: E402

folder, module = sys.argv[1:]
TEXT = {"hidden_size": 32, "num_hidden_layers": 1, "vocab_size": 64, "intermediate_size": 32}


def attention():
    """Of the 35B's architecture, shrunk, as on a B200. A tower that asks for FlashAttention cannot be built here."""
    text = TEXT | {"layer_types": ["full_attention"], "num_experts": 2, "num_experts_per_tok": 1}
    transformers.Qwen3_5MoeConfig(text_config=text, vision_config={"depth": 1}).save_pretrained(folder)
    try:
        built = get_model(ModelConfig(name=folder, attn="flash_attention_4"), device=torch.device("meta")).model
    except ImportError as error:
        return str(error)
    return {"text": built.language_model.config._attn_implementation, "tower": built.visual.config._attn_implementation}


def sent():
    """The devices of what reaches NCCL from an FSDP model whose shards are on the CPU."""
    model = fully_shard(transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**TEXT)))
    tensors = []
    sender = nccl.NCCLWeightBroadcastSender("127.0.0.1", 0, rank=0, world_size=2, device=0, timeout=1)
    sender.communicator = SimpleNamespace(broadcast=lambda tensor, src: tensors.append(tensor))
    sender.broadcast_weights(model, step=0)
    weights = [each for each in tensors if each.dtype == torch.bfloat16]
    assert sum(each.numel() for each in weights) == sum(each.numel() for each in model.parameters())
    return sorted({each.device.type for each in weights})


def probe(label):
    print(label, json.dumps({"attention": attention(), "sent_from": sent()}))


dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
torch.Tensor.cuda = lambda tensor: tensor.to("meta")
nccl.disable_nccl_p2p_if_unavailable = lambda: None  # it asks the GPU's driver
probe("stock")
train.main = lambda: probe("ours")
runpy.run_module(module, run_name="__main__")
