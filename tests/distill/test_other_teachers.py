"""A teacher need share only the student's tokenizer."""

import json
from collections import Counter

import pytest
import torch
import transformers

from opd.shared.models.loading import load_model
from opd.shared.models.tokens import load_tokenizer
from support.commands import case_study, opd

pytestmark = pytest.mark.slow

RECIPE = """
student: {model: ./student}
tasks:
  more: {file: more.csv, teacher: ./more-padded, weight: 2}
  less: {file: less.csv, teacher: ./less-padded}
lora: {rank: 4}
updates: 2
batch_prompts: 6
checkpoint_every: 1
max_policy_lag: 0
optimizer: {lr: 1e-2}
sampling: {thinking: false, context_tokens: 64, response_tokens: 8}
benchmark: {samples: 1}
"""


def test_a_lora_learns_from_larger_teachers_of_other_architectures_and_paddings_and_resumes(tmp_path, random_model):
    tokenizer = load_tokenizer(random_model)
    for name, config, width, padding in (
        ("student", transformers.Qwen3Config, 16, 32),
        ("more-padded", transformers.LlamaConfig, 32, 64),
        ("less-padded", transformers.Qwen2Config, 48, 0),
    ):
        sizes = {"hidden_size": width, "intermediate_size": 32, "num_hidden_layers": width // 16, "head_dim": 8}
        heads = {"num_attention_heads": width // 8, "num_key_value_heads": 2, "eos_token_id": tokenizer.eos_token_id}
        torch.manual_seed(0)
        shape = config(vocab_size=len(tokenizer) + padding, initializer_range=0.1, **sizes, **heads)
        transformers.AutoModelForCausalLM.from_config(shape).bfloat16().save_pretrained(tmp_path / name)
        tokenizer.save_pretrained(tmp_path / name)
    for name in ("more", "less"):
        (tmp_path / f"{name}.csv").write_text("prompt\n" + "".join(f"Say {word}.\n" for word in "ABCDEFGHIJ"))
    (tmp_path / "own.yaml").write_text(RECIPE + "check_teachers: false\n")  # they are untrained
    run = tmp_path / "run"
    command = ["run", "reference", "local", "--recipe", tmp_path / "own.yaml", "--out", run]
    opd(*command, "--set", "updates=1", "--set", "benchmark.enabled=false").succeeded()
    opd(*command, "--allow-recipe-change").succeeded()

    rows = [
        json.loads(line)
        for path in run.glob("attempts/*-train/samples.jsonl")
        for line in path.read_text().splitlines()
    ]
    held = Counter((row["update"], row["task"]) for row in rows)
    assert held == {(1, "more"): 4, (1, "less"): 2, (2, "more"): 4, (2, "less"): 2}
    study = case_study(run)
    assert all(row["logprob_gap"] < 1e-5 < row["grad_norm"] for row in study["updates"])  # the policy has the LoRA
    assert all(study["summary"]["reverse_kl"][task]["final"]["mean"] is not None for task in ("more", "less"))
    folders = (tmp_path / "student", run / "checkpoints" / "update-1", run / "checkpoints" / "update-2")
    models = [load_model(folder, torch.device("cpu")).model for folder in folders]
    assert len({float(each.layers[0].mlp.up_proj.weight.detach().sum()) for each in models}) == 3
    assert torch.equal(models[0].embed_tokens.weight, models[2].embed_tokens.weight)
    opd(*command, "--allow-recipe-change", "--set", "lora.rank=8", "--set", "updates=3").refused("LoRA", "--out")
