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


def _is_dense(config: Config, layer: int) -> bool:
    return bool(layer in (config.get("mlp_only_layers") or ()) or (layer + 1) % config.get("decoder_sparse_step", 1))


def _feed_forward(config: Config, layer: int) -> int:
    experts = config.get("num_experts") or config.get("num_local_experts")
    if not experts or _is_dense(config, layer):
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
    except (KeyError, TypeError, ZeroDivisionError):  # a config that leans on the library's defaults
        return None


@dataclass(frozen=True)
class Footprint:
    """What a model asks of memory. Norms, biases, a vision tower and an MTP head are left out."""

    parameters: int
    expert_parameters: int
    """Of the routed experts, which expert parallelism shares out."""
    active_parameters: int
    routed_share: float
    """The share of the experts that one token uses."""
    layers: int
    hidden: int
    vocabulary: int
    cache_values: int
    """The keys and values that a token adds to an engine's cache."""
    key_value_heads: int
    state_values: int
    """A sequence's state in the linear-attention layers, whatever its length."""
    weight_bytes: float | None = 2
    """Of a parameter, as an engine holds it. None for a quantization that does not say."""

    @property
    def read_always(self) -> float:
        """The weights that every token is multiplied by."""
        return self.active_parameters - self.routed_share * self.expert_parameters

    def lora_parameters(self, rank: int) -> int:
        """Roughly: seven matrices a layer, with sides of about the hidden size, and the experts' own."""
        return round(rank * (18 * self.hidden * self.layers + 5 * self.expert_parameters / self.hidden))


def _weight_bytes(whole: Config) -> float | None:
    quantized = whole.get("quantization_config")
    if not quantized:
        return 2
    if not isinstance(quantized, Mapping):
        return None
    bits = 8 if quantized.get("quant_method") == "fp8" else quantized.get("bits")
    return bits / 8 if isinstance(bits, int) else None


def _routed(config: Config, layers: int) -> tuple[int, float]:
    """The routed experts' parameters, and the share of them that a token uses."""
    experts = config.get("num_experts") or config.get("num_local_experts")
    if not experts:
        return 0, 0.0
    sparse = sum(not _is_dense(config, layer) for layer in range(layers))
    width = config.get("moe_intermediate_size") or config["intermediate_size"]
    return 3 * sparse * experts * width * config["hidden_size"], config["num_experts_per_tok"] / experts


def footprint(whole: Config) -> Footprint | None:
    config, size = language_model(whole), model_size(whole)
    if size is None or size.active_parameters <= 0:
        return None
    kinds, heads = _layer_types(config), config["num_attention_heads"]
    experts, share = _routed(config, len(kinds))
    embedding = 0 if config.get("tie_word_embeddings") else config["vocab_size"] * config["hidden_size"]
    key_value_heads, state = config.get("num_key_value_heads") or heads, 0
    if linear := kinds.count("linear_attention"):
        state = (
            linear * config["linear_num_value_heads"] * config["linear_key_head_dim"] * config["linear_value_head_dim"]
        )
    return Footprint(
        parameters=round(size.active_parameters + embedding + (1 - share) * experts),
        expert_parameters=experts,
        active_parameters=size.active_parameters,
        routed_share=share,
        layers=len(kinds),
        hidden=config["hidden_size"],
        vocabulary=config["vocab_size"],
        cache_values=2 * len(size.attention_spans) * key_value_heads * size.attention_width // heads,
        key_value_heads=key_value_heads,
        state_values=state,
        weight_bytes=_weight_bytes(whole),
    )
