import json

import pytest

from opd.shared.models.shape import ModelSize, model_size
from support.commands import SAMPLES, needs_samples

SMALL = {
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,  # heads x head size is not the hidden size
    "vocab_size": 101,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 16}
LINEAR = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 6}


@needs_samples
def test_the_students_flop_counts():
    size = model_size(json.loads((SAMPLES / "qwen35b.config.json").read_text()))
    assert round(6 * size.active_parameters / 1e9, 1) == 17.7
    assert round(size.attention_flops(32_768) / 32_768 / 1e9, 2) == 8.05


def test_a_sliding_window_bounds_what_a_token_sees():
    sliding, full = ModelSize(0, 8, (100,)), ModelSize(0, 8, (None,))
    assert sliding.attention_flops(100) == full.attention_flops(100)
    assert sliding.attention_flops(1001) - sliding.attention_flops(1000) == 12 * 8 * 100


@pytest.mark.parametrize("config", [SMALL | {"model_type": "deepseek_v3"}, {"model_type": "qwen3"}, {}])
def test_what_cannot_be_counted_is_unknown(config):
    assert model_size(config) is None


def built(kind, **extra):
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(kind, **SMALL | extra, tie_word_embeddings=False)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager"), model_size(config.to_dict())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["qwen3", "qwen2", "llama", "mistral"])
def test_the_count_agrees_with_torchs_on_a_dense_model(kind):
    """Eager attention computes the masked half of its products too, so torch sees twice the causal count."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    (model, size), length = built(kind), 200
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros((1, length), dtype=torch.long)).logits.sum().backward()
    ours = 6 * size.active_parameters * length + 2 * size.attention_flops(length)
    assert counter.get_total_flops() == pytest.approx(ours, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "extra"),
    [
        ("qwen3_moe", EXPERTS | {"mlp_only_layers": [1]}),
        ("mixtral", {"num_local_experts": 3, "num_experts_per_tok": 3}),
        ("qwen3_next", EXPERTS | LINEAR | {"shared_expert_intermediate_size": 24}),
        ("qwen3_5_text", LINEAR),
        ("qwen3_5_moe_text", EXPERTS | LINEAR | {"shared_expert_intermediate_size": 24}),
    ],
)
def test_with_every_expert_active_the_count_is_that_of_the_real_weights(kind, extra):
    model, size = built(kind, **extra)
    matrices = [each for name, each in model.named_parameters() if each.dim() > 1 and "embed_tokens" not in name]
    assert size.active_parameters == sum(each.numel() for each in matrices)
