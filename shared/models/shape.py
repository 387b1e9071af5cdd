"""A model's shape from its `config.json`, and what one token costs it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_GATED_QUERY = ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text")
KNOWN_TYPES = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", *_GATED_QUERY)
"""Any other architecture is unknown, not guessed at: a wrong count would pass for a measurement."""

Config = Mapping[str, Any]


@dataclass(frozen=True)
class ModelSize:
    active_parameters: int
    """The weights that a token is multiplied by: its own experts and the output head, but not the embedding."""
    attention_width: int
    """Query heads x head size, which need not be the hidden size."""
    attention_spans: tuple[int | None, ...]
    """For each softmax-attention layer, its sliding window, or None if it sees the whole sequence."""

    def attention_flops(self, length: int) -> float:
        """To train on one sequence: 2 products x 2 FLOPs x 3 (forward and backward) per pair that the mask allows."""
        hidden = (max(0, length - (span or length)) for span in self.attention_spans)
        return 12 * self.attention_width * sum((length**2 - each**2) / 2 for each in hidden)


def _layer_types(config: Config) -> list[str]:
    if config.get("layer_types"):
        return list(config["layer_types"])
    layers = range(1, config["num_hidden_layers"] + 1)
    if config["model_type"] in _GATED_QUERY:
        every = config.get("full_attention_interval", 4)
        return ["linear_attention" if layer % every else "full_attention" for layer in layers]
    slides = config["model_type"] in ("mistral", "mixtral") and config.get("sliding_window")
    return ["sliding_attention" if slides else "full_attention" for _ in layers]


def _attention(config: Config, head: int) -> int:
    heads = config["num_attention_heads"]
    gates = heads if config["model_type"] in _GATED_QUERY and config.get("attn_output_gate", True) else 0
    return int(config["hidden_size"] * head * (2 * heads + gates + 2 * (config.get("num_key_value_heads") or heads)))


def _linear_attention(config: Config) -> int:
    heads = config["linear_num_value_heads"]
    keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
    values = heads * config["linear_value_head_dim"]
    convolution = (2 * keys + values) * config["linear_conv_kernel_dim"]
    return int(config["hidden_size"] * (2 * keys + 3 * values + 2 * heads) + convolution)


def _feed_forward(config: Config, layer: int) -> int:
    experts = config.get("num_experts") or config.get("num_local_experts")
    is_dense = layer in (config.get("mlp_only_layers") or ()) or (layer + 1) % config.get("decoder_sparse_step", 1)
    if not experts or is_dense:
        return int(3 * config["hidden_size"] * config["intermediate_size"])
    routed = config["num_experts_per_tok"] * (config.get("moe_intermediate_size") or config["intermediate_size"])
    shared = config.get("shared_expert_intermediate_size") or 0
    return int(config["hidden_size"] * (3 * (routed + shared) + experts + bool(shared)))


def language_model(whole: Config) -> Config:
    """The text model's settings as one flat mapping, wherever the version of transformers that saved them put each."""
    text = whole.get("text_config") or whole
    tied = {key: whole[key] for key in ("tie_word_embeddings",) if key in whole}
    return {**text, **(text.get("rope_parameters") or text.get("rope_scaling") or {}), **tied}


def model_size(whole: Config) -> ModelSize | None:
    config = language_model(whole)
    if config.get("model_type") not in KNOWN_TYPES:
        return None
    try:
        head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        kinds = _layer_types(config)
        mixers = (
            _linear_attention(config) if kind == "linear_attention" else _attention(config, head) for kind in kinds
        )
        layers = sum(mixers) + sum(_feed_forward(config, layer) for layer in range(len(kinds)))
        softmax = [kind for kind in kinds if kind != "linear_attention"]
        spans = tuple(config["sliding_window"] if kind == "sliding_attention" else None for kind in softmax)
        output_head = config["vocab_size"] * config["hidden_size"]
        return ModelSize(layers + output_head, config["num_attention_heads"] * head, spans)
    except (KeyError, TypeError):  # a config that leans on the library's defaults
        return None
