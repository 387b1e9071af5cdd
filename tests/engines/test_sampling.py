import numpy as np
import pytest
import torch
import transformers

from opd.shared.models.sampling import Shaping, pick, sample
from opd.shared.models.scoring import response_logprobs

pytestmark = pytest.mark.slow
SMALL = {"vocab_size": 32, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3}
ATTENTION = {"intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
ARCHITECTURES = {
    "llama": ATTENTION,
    "gpt2": {"num_attention_heads": 2, "bos_token_id": 0, "eos_token_id": 0},
    "mistral": {**ATTENTION, "sliding_window": 4},
    "qwen3_5_text": {**ATTENTION, **LINEAR, "layer_types": ["linear_attention", "full_attention"]},
}


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_the_sampler_agrees_with_a_plain_forward_pass_and_rows_do_not_affect_each_other(kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL, **ARCHITECTURES[kind])
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    rng = np.random.default_rng(0)
    prompts = [rng.integers(4, 32, length).tolist() for length in (2, 9, 5, 3, 7, 4)]
    luck = [rng.random(length) for length in (12, 3, 8, 12, 1, 10)]
    together = sample(model, prompts, luck, [1, 2], Shaping())
    for prompt, numbers, completion in zip(prompts, luck, together, strict=True):
        assert sample(model, [prompt], [numbers], [1, 2], Shaping())[0].tokens == completion.tokens
        assert completion.status == ("stop" if completion.tokens[-1] in (1, 2) else "length")
        assert completion.status == "stop" or len(completion.tokens) == len(numbers)
    scored = response_logprobs(model, prompts, [each.tokens for each in together]).tolist()
    assert scored == pytest.approx([logprob for each in together for logprob in each.logprobs], abs=1e-3)


@pytest.mark.parametrize(
    ("shaping", "shares"),
    [
        (Shaping(), [0.1, 0.6, 0, 0.3]),
        (Shaping(temperature=0.5), [1 / 46, 36 / 46, 0, 9 / 46]),
        (Shaping(temperature=0), [0, 1, 0, 0]),
        (Shaping(top_k=2), [0, 2 / 3, 0, 1 / 3]),
        (Shaping(top_p=0.7), [0, 2 / 3, 0, 1 / 3]),
        (Shaping(top_p=0.5), [0, 1, 0, 0]),
    ],
)
def test_tokens_are_picked_in_proportion(shaping, shares):
    logprobs = torch.tensor([0.1, 0.6, 0, 0.3]).log().expand(1000, 4)
    tokens = pick(logprobs, torch.arange(1000, dtype=torch.float64) / 1000, shaping)
    assert (tokens.bincount(minlength=4) / 1000).tolist() == pytest.approx(shares, abs=0.002)
