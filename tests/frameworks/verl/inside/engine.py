"""In verl's environment: `engine.py BATCH FOLDER` runs its FSDP engine on two ranks, on the 35B's architecture, shrunk.

FOLDER/cases.json has each case's overrides. FOLDER/errors.json gets its gradient's error, for the head and the rest.
"""

import functools
import json
import os
import shutil
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import transformers
from opd_hooks.verl.hooks.check import composed
from tensordict import TensorDict
from transformers.models.qwen3_5_moe import modeling_qwen3_5_moe as qwen
from verl.trainer.distillation import distillation_ppo_loss
from verl.utils import tensordict_utils
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.engine import EngineRegistry

stored, folder = torch.load(sys.argv[1]), Path(sys.argv[2])
rows, HEAD = stored["rows"][:8], "lm_head.weight"
fallback = qwen.torch_chunk_gated_delta_rule


def in_place_of_the_kernel(query, key, value, g, beta, initial_state, output_final_state, use_qk_l2norm_in_kernel):
    """flash-linear-attention needs a GPU. Since this takes no `cu_seqlens`, verl gives it one sample at a time."""
    return fallback(query, key, value, g, beta, 64, initial_state, output_final_state, use_qk_l2norm_in_kernel)


def shrunk_model():
    tokenizer = transformers.AutoTokenizer.from_pretrained(stored["model"])
    text = {"vocab_size": len(tokenizer), "hidden_size": 32, "initializer_range": 0.1}
    text |= {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    text |= dict.fromkeys(("num_attention_heads", "num_key_value_heads", "num_experts_per_tok"), 2)
    text |= dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2)
    text |= dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 16)
    text |= {"num_experts": 4, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    vision |= {"num_position_embeddings": 16, "patch_size": 2}
    torch.manual_seed(0)
    model = qwen.Qwen3_5MoeForConditionalGeneration(qwen.Qwen3_5MoeConfig(text_config=text, vision_config=vision))
    model.model.language_model.layers[0].linear_attn.A_log.data.fill_(-3)  # as drawn, it forgets within a token
    model.save_pretrained(folder / "model")
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(Path(stored["model"], name), folder / "model")
    return model.eval()


def plain_gradient(model):
    """One sample at a time, before verl has touched the model's classes. The student is its own sampler."""
    for row in rows:
        ids = torch.tensor(row["prompt"] + row["response"])
        logprobs = model(input_ids=ids[None], use_cache=False).logits[0, :-1].log_softmax(-1)
        student = logprobs.gather(-1, ids[1:, None])[-len(row["response"]) :, 0]
        row["sampler"] = student.detach()
        (-student * (row["teacher"] - row["sampler"])).sum().div(sum(len(r["response"]) for r in rows)).backward()
    return {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}


def as_batch(mine):
    masks = [torch.ones(len(row["response"]), dtype=torch.long) for row in mine]
    fields = {
        "input_ids": [torch.tensor(row["prompt"] + row["response"]) for row in mine],
        "position_ids": [torch.arange(len(row["prompt"] + row["response"])) for row in mine],
        "prompts": [torch.tensor(row["prompt"]) for row in mine],
        "responses": [torch.tensor(row["response"]) for row in mine],
        "old_log_probs": [row["sampler"] for row in mine],
        "advantages": [mask * 0.0 for mask in masks],
        "teacher_logprobs": [torch.nn.functional.pad(r["teacher"], (len(r["prompt"]) - 1, 1))[:, None] for r in mine],
        "response_mask": masks,
        "loss_mask": masks,
    }
    return TensorDict({k: torch.nested.as_nested_tensor(v, layout=torch.jagged) for k, v in fields.items()}, len(mine))


def errors(overrides, wanted):
    config = composed(*overrides)
    parts = config.actor_rollout_ref.actor, config.actor_rollout_ref.model, config.distillation
    actor, model, distillation = map(omega_conf_to_dataclass, parts)
    model.model_type = "language_model"
    configs = {"engine_config": actor.engine, "optimizer_config": actor.optim, "checkpoint_config": actor.checkpoint}
    engine = EngineRegistry.new(model.model_type, actor.engine.strategy, model_config=model, **configs)
    engine.initialize()
    data = as_batch(rows[engine.get_data_parallel_rank() :: engine.get_data_parallel_size()])
    tensordict_utils.assign_non_tensor(
        data,
        temperature=1.0,
        global_batch_size=len(rows),
        use_fused_kernels=model.use_fused_kernels,
        use_remove_padding=model.use_remove_padding,
        use_dynamic_bsz=actor.use_dynamic_bsz,
        max_token_len_per_gpu=actor.ppo_max_token_len_per_gpu,
    )
    with engine.train_mode():
        loss = functools.partial(distillation_ppo_loss, config=actor, distillation_config=distillation)
        engine.forward_backward_batch(data, loss)
        found = {name: p.grad.full_tensor() for name, p in engine.module.named_parameters() if name in wanted}

    def error(names):
        ours, theirs = (torch.cat([each[name].flatten() for name in names]) for each in (wanted, found))
        return float((theirs - ours).norm() / ours.norm())

    return {"head": error([HEAD]), "rest": error(sorted(wanted.keys() - {HEAD}))}


wanted = plain_gradient(shrunk_model())
other = os.fork()  # the second rank, without the imports again
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=0 if other else 1, world_size=2)
results = {}
for name, overrides in json.loads((folder / "cases.json").read_text()).items():
    qwen.torch_chunk_gated_delta_rule = fallback if name == "without the kernel" else in_place_of_the_kernel
    results[name] = errors(overrides, wanted)
dist.barrier()
if other:
    (folder / "errors.json").write_text(json.dumps(results))
    os.waitpid(other, 0)
os._exit(0)
