"""Real verl on this machine with a user's own experiment: two weighted prompt files and a tiny Llama."""

import json
from collections import Counter

import peft
import pytest
import torch
import transformers
from tokenizers.processors import TemplateProcessing

from opd.frameworks.verl.adapter import Verl
from opd.frameworks.verl.checkpoints import saved_folder
from opd.shared.miniature.tokenizer import build_tokenizer
from opd.shared.models.loading import load_model
from opd.shared.models.scoring import response_logprobs
from opd.shared.weights import ADAPTER
from support.commands import assert_whole, case_study
from support.verl_runs import CPU, base_of, flat, recorded_run, replayed

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("verl-own"), pytest.mark.timeout(1800)]

SHARES = {"sums": 6, "chats": 2}
TEMPLATE = "{{ bos_token }}{% for each in messages %}{{ each.role }}: {{ each.content }}\n{% endfor %}assistant:"


def save_llama(folder, tokenizer, seed, width):
    torch.manual_seed(seed)
    shape = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": 2, "initializer_range": 0.2}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": True}
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), **shape, **ids)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def own_recipe(folder, template, **more):
    """The teachers are wider than the student. As Llama's does, the tokenizer opens a text and has no padding."""
    tokenizer = build_tokenizer([], ["".join(map(chr, range(32, 127))) + "\n"])
    tokenizer.add_special_tokens({"bos_token": "<bos>"})
    opening = [("<bos>", tokenizer.bos_token_id)]
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<bos> $A", special_tokens=opening)
    tokenizer.chat_template, tokenizer.pad_token = template, None
    (folder / "sums.csv").write_text("question,answer\n" + "".join(f"{n} + 1?,{n + 1}\n" for n in range(60)))
    chats = ([("user", f"Take {n}."), ("assistant", "Yes."), ("user", "Which?")] for n in range(30))
    rows = ({"question": [{"role": role, "content": text} for role, text in chat]} for chat in chats)
    (folder / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    tasks = {"sums": {"file": "sums.csv", "verifier": "number", "weight": 3}, "chats": {"file": "chats.jsonl"}}
    for seed, (name, task) in enumerate(tasks.items(), 1):
        task |= {"prompt_field": "question", "teacher": save_llama(folder / name, tokenizer, seed, 48)}
    recipe = {
        "student": {"model": save_llama(folder / "student", tokenizer, 0, 32)},
        "tasks": tasks,
        "data": {"system_prompt": None},
        "batch_prompts": 8,
        "optimizer": {"lr": 1e-3},
        "sampling": {"thinking": False, "context_tokens": 96, "response_tokens": 8},
        "benchmark": {"enabled": False},
        "check_teachers": False,
    }
    (folder / "own.yaml").write_text(json.dumps(recipe | more))
    return "--recipe", folder / "own.yaml"


def assert_shares(steps):
    assert [Counter(sample.task for sample in samples) for _, samples, _ in steps] == [SHARES] * len(steps)


def gap_to_base(run):
    """How far the second batch's sampler is from a policy that never got the LoRA."""
    prompts, responses, scores = zip(
        *json.loads((run.attempts("train")[1].path / "tokens-2.json").read_text()), strict=True
    )
    with torch.no_grad():
        untrained = response_logprobs(base_of(run), list(prompts), list(responses))
    return float((untrained - torch.cat([torch.tensor(each) for each in scores])).abs().mean())


def test_a_lora_is_trained_synced_resumed_and_exported_as_the_reference_would(cluster, tmp_path):
    recipe = own_recipe(tmp_path, TEMPLATE, lora={"rank": 4, "alpha": 16}, max_policy_lag=0)
    run = recorded_run(cluster, tmp_path, *recipe, "--smoke")
    assert [attempt.start.resumed_after for attempt in run.attempts("train")] == [0, 1]

    # The first update leaves A as verl drew it, since B is still 0.
    first = torch.load(saved_folder(run, 1) / "actor/model_world_size_1_rank_0.pt", weights_only=False)
    assert all(".lora_" in name for name in first)
    student = peft.get_peft_model(base_of(run), peft.LoraConfig(r=4, lora_alpha=16, target_modules="all-linear"))
    student.load_state_dict({name: each.to_local() for name, each in first.items() if "lora_A" in name}, strict=False)
    steps = replayed(run, student.eval())
    assert_shares(steps)

    start, wanted, exported = flat(base_of(run)), flat(student.merge_and_unload()), load_model(run.checkpoint(2), CPU)
    assert steps[1][2].logprob_gap < gap_to_base(run) / 2  # not 0, since the merged weights are sent in bf16
    assert (flat(exported) - wanted).norm() < 0.01 * (wanted - start).norm()
    again = peft.PeftModel.from_pretrained(base_of(run), run.checkpoint(2) / ADAPTER).merge_and_unload()
    assert torch.allclose(flat(again), flat(exported), atol=1e-6)


def test_two_ranks_take_turns_with_the_policy_and_reach_the_references_weights(cluster, tmp_path):
    recipe = own_recipe(tmp_path, None, updates=4, max_policy_lag=1)
    levers = "--set=layout.colocate=true", "--set=layout.save_optimizer=false"
    run = recorded_run(cluster, tmp_path, *recipe, *levers)
    student, (attempt,) = base_of(run), run.attempts("train")
    start, steps = flat(student), replayed(run, student)
    assert_shares(steps)
    assert {sample.lag for _, samples, _ in steps for sample in samples} == {0, 1}
    exported = flat(load_model(run.checkpoint(4), CPU))
    rounding = (flat(student).bfloat16() - flat(student)).norm()
    assert (exported - flat(student)).norm() < 1.1 * rounding < 0.3 * (flat(student) - start).norm()
    assert not list(saved_folder(run, 4).glob("actor/optim*"))

    held = {role: [] for role in ("trainer", "policy", "teacher")}
    for placement in Verl().placements(attempt.path):
        held[placement.role] += placement.gpus
    assert sorted(held["trainer"]) == sorted(held["policy"])
    assert sorted(held["trainer"] + held["teacher"]) == [0, 1, 2, 3]
    names = {each.name for each in Verl().endpoints(attempt.path)}
    assert names == {"policy-0", "policy-1", "teacher-sums-0", "teacher-chats-0"}
    for update, *_ in steps:
        parts = update.wait_s, update.train_s, update.sync_s
        assert min(parts) > 0
        assert sum(parts) <= update.step_s
    assert_whole(run.path)
    assert [row["samples"] for row in case_study(run.path)["updates"]] == [8] * 4
