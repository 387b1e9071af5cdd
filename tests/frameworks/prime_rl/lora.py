"""In Prime-RL's Python: `CONFIG FOLDER`. Its own code gives a tiny Llama the plan's LoRA, and saves it.

FOLDER gets the base, the checkpoint, and the logits of the model as the trainer has it.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
import transformers
from transformers import LlamaForCausalLM

from support.absent import install

install(["triton"])  # only now, or torch and transformers would take the stand-in for the real one

from prime_rl.configs.trainer import TrainerConfig  # noqa: E402
from prime_rl.trainer.ckpt import setup_ckpt_managers  # noqa: E402
from prime_rl.trainer.lora import apply_lora_to_model  # noqa: E402
from prime_rl.trainer.models.layers.lora import MultiLoRALinear, set_lora_num_tokens  # noqa: E402
from prime_rl.trainer.runs import setup_multi_run_manager  # noqa: E402

config, folder = TrainerConfig(**json.loads(Path(sys.argv[1]).read_text())), Path(sys.argv[2])
lora, tokens = config.model.lora, torch.arange(8)[None]
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 64}
model = LlamaForCausalLM(transformers.LlamaConfig(**sizes, tie_word_embeddings=True))
model.save_pretrained(folder / "base")

runs = setup_multi_run_manager(folder, 1, torch.device("cpu"), lora)
apply_lora_to_model(model, lora)
runs.scaling_factors[0] = lora.alpha / lora.rank  # as when it finds the orchestrator's run
set_lora_num_tokens(torch.tensor([8], dtype=torch.int32))
for module in model.modules():
    if isinstance(module, MultiLoRALinear):
        module.use_grouped_mm = False  # it needs a GPU
        torch.nn.init.normal_(module.lora_B[0], std=0.05)
(folder / "logits.json").write_text(json.dumps(model(tokens).logits.tolist()))
_, weights = setup_ckpt_managers(config.output_dir, config.ckpt, lora)
weights.save(10, model, SimpleNamespace(save_pretrained=lambda path: None))
