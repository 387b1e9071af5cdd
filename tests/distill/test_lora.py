import json

import peft
import pytest
import torch
import transformers

from opd.frameworks.reference.lora import LoraLearner, with_new_lora, with_saved_lora
from opd.shared import weights
from opd.shared.distill.roles import Rollout
from opd.shared.models.completion import Completion
from opd.shared.models.loading import load_bucket, load_model
from opd.shared.models.tokens import load_tokenizer
from opd.shared.spec.recipe import Lora, Optimizer

pytestmark = pytest.mark.slow

CPU, LORA, IDS = torch.device("cpu"), Lora(rank=4, alpha=6), torch.arange(4, 20)[None]
BATCH = [Rollout(None, [4, 5, 6], Completion([9 + n] * n, [-3.0] * n, "stop"), [-1.0 * n] * n) for n in (1, 7, 3)]
SIZE = {"vocab_size": 48, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
GROUPED = SIZE | {"intermediate_size": 32, "num_key_value_heads": 1}
CONFIGS = {
    "tied llama": transformers.LlamaConfig(**GROUPED, tie_word_embeddings=True),
    "qwen2 with biases": transformers.Qwen2Config(**GROUPED),
    "moe": transformers.Qwen3MoeConfig(**GROUPED, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=8),
}


class Policy:
    def __init__(self, base):
        self.model = load_model(base, CPU)

    def request(self, path, bucket):
        load_bucket(self.model, bucket)


@pytest.fixture(params=CONFIGS)
def base(request, tmp_path, random_model):
    """Stored in bf16, as real models are."""
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(CONFIGS[request.param]).bfloat16().save_pretrained(tmp_path / "base")
    load_tokenizer(random_model).save_pretrained(tmp_path / "base")
    return tmp_path / "base"


def learner_of(model, base):
    return LoraLearner(model, load_tokenizer(base), Optimizer(), 999, Policy(base), base.parent)


def trained(base, steps, lr=1e-2):
    learner = learner_of(with_new_lora(load_model(base, CPU), LORA, seed=0), base)
    for _ in range(steps):
        learner.step(BATCH, lr)
    learner.save(steps)
    return learner


def test_the_policy_the_export_and_the_adapter_all_compute_what_the_trainer_does(base):
    learner, checkpoint = trained(base, 2), base.parent / "update-2"
    learner.publish(2)
    wanted = learner.model(IDS).logits
    assert (wanted - load_model(base, CPU)(IDS).logits).abs().max() > 1e-2
    adapted = peft.PeftModel.from_pretrained(load_model(base, CPU), checkpoint / "adapter")
    for model in (learner.policy.model, load_model(checkpoint, CPU), adapted):
        torch.testing.assert_close(model(IDS).logits, wanted)
    config = json.loads((checkpoint / "adapter" / "adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"]) == (4, 6)


def test_every_linear_layer_but_the_head_changes_and_nothing_else(base):
    trained(base, 1)
    before, after = (load_model(path, CPU).state_dict() for path in (base, base.parent / "update-1"))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if name.endswith(("_proj.weight", "_proj"))}


def test_a_resumed_lora_ends_with_the_very_same_weights(base):
    whole, checkpoint = trained(base, 3), base.parent / "update-2"
    trained(base, 2)
    resumed = learner_of(with_saved_lora(load_model(base, CPU), checkpoint), base)
    resumed.restore_optimizer(checkpoint)
    resumed.step(BATCH, 1e-2)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_an_update_that_bf16_would_round_away_is_in_what_loads(base, tmp_path):
    trained(base, 1, lr=1e-6)
    weights.conform(tmp_path / "update-1", base, tmp_path / "conformed")
    name = "model.layers.0.self_attn.v_proj.weight"
    before = load_model(base, CPU).state_dict()[name]
    for folder in (tmp_path / "update-1", tmp_path / "conformed"):
        after = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto").state_dict()[name]
        assert (after != before).float().mean() > 0.9 > 0.1 > (after.bfloat16() != before).float().mean()
        assert (folder / "adapter" / "adapter_model.safetensors").exists()
