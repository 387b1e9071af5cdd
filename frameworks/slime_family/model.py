"""Megatron takes a model's shape as flags. These derive them from the student's `config.json`."""

import math
from pathlib import Path

from pydantic import JsonValue

from opd.frameworks.common.model_facts import text_config
from opd.shared.adapter import Launch
from opd.shared.files import read_json, read_text
from opd.shared.model_configs import model_config
from opd.shared.models.shape import Config, language_model
from opd.shared.parity import Ledger
from opd.shared.spec.recipe import MINIATURE

Flags = dict[str, JsonValue]

_TYPES = ("llama", "qwen2", "qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_moe")
_ROPE_SCALING = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")


def _rope_type(text: Config) -> str:
    return str(text.get("rope_type", text.get("type", "default")))


def _config(ledger: Ledger, folder: str) -> Config:
    student, path = ledger.spec.recipe.student, Path(folder) / "config.json"
    whole = read_json(path) if path.is_file() else model_config(student.model, student.revision)
    if whole is None and student.model.startswith(MINIATURE):
        cause = "Megatron must be told the student's shape, and the miniature has none until a run has made it."
        ledger.refuse("student.model", f"{cause} For a small trial with real models, use --recipe smol.")
    if whole is None:
        mend = "Download it (`hf download NAME --local-dir FOLDER`) and give the folder."
        cause = f"Megatron must be told the shape of {student.model}, from its config.json."
        ledger.refuse("student.model", f"{cause} {mend}")
    name = path if path.is_file() else student.model
    if not isinstance(whole, dict) or whole.get("model_type") not in _TYPES:
        mend = f"Use a model of type {', '.join(_TYPES)}, or another framework."
        ledger.refuse("student.model", f"{name} is not of a model type that this adapter can describe. {mend}")
    text = language_model(whole)
    ropes = ("default", "llama3") if whole["model_type"] == "llama" else ("default",)
    unusual = {
        f"scaled RoPE ({_rope_type(text)})": _rope_type(text) not in ropes,
        "an activation other than SiLU": text.get("hidden_act", "silu") != "silu",
        "biases in its MLP": text.get("mlp_bias"),
        "quantized weights": whole.get("quantization_config"),
        "sliding-window attention": text.get("use_sliding_window"),
        "attention biases": text.get("attention_bias"),
        "dense layers among its expert layers": text.get("mlp_only_layers") or text.get("decoder_sparse_step", 1) != 1,
        "router weights that are not normalised": text.get("norm_topk_prob") is False,
    }
    for feature in (feature for feature, present in unusual.items() if present):
        ledger.refuse("student.model", f"{name} has {feature}, which this adapter cannot describe. Use another model.")
    return {**text, "model_type": whole["model_type"]}


def _transformer(config: Config) -> Flags:
    kind = config["model_type"]
    if kind in ("llama", "qwen2"):  # their older files leave out what transformers has a default for
        heads = config["num_attention_heads"]
        defaults = {"num_key_value_heads": heads, "head_dim": config["hidden_size"] // heads, "rope_theta": 10_000}
        config = defaults | {key: value for key, value in config.items() if value is not None}
    flags: Flags = {
        "--num-layers": config["num_hidden_layers"],
        "--hidden-size": config["hidden_size"],
        "--ffn-hidden-size": config.get("shared_expert_intermediate_size") or config["intermediate_size"],
        "--num-attention-heads": config["num_attention_heads"],
        "--group-query-attention": True,
        "--num-query-groups": config["num_key_value_heads"],
        "--kv-channels": config["head_dim"],
        "--vocab-size": config["vocab_size"],
        "--untie-embeddings-and-output-weights": not config.get("tie_word_embeddings"),
        "--normalization": "RMSNorm",
        "--norm-epsilon": config["rms_norm_eps"],
        "--qk-layernorm": kind.startswith("qwen3"),
        "--swiglu": True,
        "--disable-bias-linear": True,
        "--position-embedding-type": "rope",
        "--rotary-base": int(config["rope_theta"]),
        "--rotary-percent": config.get("partial_rotary_factor", 1.0),
    }
    if kind == "qwen2":
        flags["--add-qkv-bias"] = True
    if scaling := _rope_scaling(config):
        flags |= {"--use-rope-scaling": True, "--rope-scaling-factor": scaling["factor"]}
    return flags


def _rope_scaling(config: Config) -> dict[str, float]:
    return {key: config[key] for key in _ROPE_SCALING} if _rope_type(config) == "llama3" else {}


def _experts(config: Config) -> Flags:
    return {
        "--num-experts": config.get("num_local_experts") or config["num_experts"],
        "--moe-router-topk": config["num_experts_per_tok"],
        "--moe-ffn-hidden-size": config["moe_intermediate_size"],
        "--moe-layer-freq": f"[{','.join('1' * config['num_hidden_layers'])}]",
        "--moe-router-score-function": "softmax",
        "--moe-router-dtype": "fp32",
        "--moe-aux-loss-coeff": 0,
        "--moe-token-dispatcher-type": "alltoall",
        "--moe-token-drop-policy": "probs",
        "--moe-grouped-gemm": True,
        "--moe-permute-fusion": True,
    }


def _hybrid(config: Config, framework: str) -> Flags:
    has_experts = config["model_type"].endswith("_moe")
    flags: Flags = {"--spec": [f"{framework}_plugins.models.qwen3_5", "get_qwen3_5_spec"]}
    if has_experts:
        flags["--moe-shared-expert-intermediate-size"] = config["shared_expert_intermediate_size"]
        flags["--moe-shared-expert-gate"] = True
    flags |= {"--attention-output-gate": True, "--apply-layernorm-1p": True}
    if framework == "slime":
        flags["--use-gated-attention"] = True
    elif has_experts:
        flags["--mtp-num-layers"] = config.get("mtp_num_hidden_layers") or None  # for the conversion
    return flags


def expert_count(model: Flags) -> int:
    experts = model.get("--num-experts")
    return experts if isinstance(experts, int) else 0


def model_flags(ledger: Ledger, folder: str) -> Flags:
    config = _config(ledger, folder)
    try:
        flags = _transformer(config)
        if config["model_type"].endswith("_moe"):
            flags |= _experts(config)
        if config["model_type"].startswith("qwen3_5"):
            flags |= _hybrid(config, ledger.spec.framework)
    except KeyError as error:
        ledger.refuse(
            "student.model", f"the config.json of {ledger.spec.recipe.student.model} has no {error.args[0]}. Add it."
        )
    return flags


def rope_scaling(ledger: Ledger, folder: str) -> dict[str, float]:
    """Llama 3's four numbers, for a student that `model_flags` has described. Empty for any other."""
    return _rope_scaling(_config(ledger, folder))


def has_draft_head(ledger: Ledger, folder: str) -> bool:
    """A model that transformers has saved keeps the head in its config.json, and loses its weights."""
    if not _config(ledger, folder).get("mtp_num_hidden_layers"):
        return False
    index = Path(folder) / "model.safetensors.index.json"
    return not index.is_file() or '"mtp.' in read_text(index)


def conversion_gpus(model: Flags, at_hand: int) -> int:
    """The converters make a pipeline stage of each GPU, and fail if that leaves the last without a layer."""
    if not model["--untie-embeddings-and-output-weights"]:
        return 1  # a last stage of its own would ask for lm_head, which the files of a tied model lack
    layers = int(str(model["--num-layers"]))
    return max(gpus for gpus in range(1, at_hand + 1) if math.ceil(layers / gpus) * (gpus - 1) < layers)


def require_whole_heads(ledger: Ledger, field: str, split: int, heads: object, groups: object) -> None:
    """Megatron and SGLang share out the attention heads, and share out or copy the key-value heads."""
    if not (isinstance(heads, int) and isinstance(groups, int)):
        return
    sizes = [size for size in range(1, split + 1) if heads % size == 0 and (groups % size == 0 or size % groups == 0)]
    if split not in sizes:
        cause = f"{heads} attention heads with {groups} key-value heads cannot be split {split} ways."
        ledger.refuse(field, f"{cause} Use {max(sizes, default=1)}.")


def context_env(ledger: Ledger, launch: Launch, name: str, served: int) -> dict[str, str]:
    """SGLang does not start with a longer context than its model's, though no sample reaches into our margin."""
    config, tokens = text_config(ledger.spec, launch, name), ledger.spec.recipe.sampling.context_tokens
    longest = config.get("max_position_embeddings")
    if not isinstance(longest, int) or served <= longest:
        return {}
    if tokens > longest and _rope_type(config) in ("default", "llama3"):
        source = ledger.spec.recipe.models[name][0]
        ledger.refuse("sampling.context_tokens", f"{source} has a context of {longest} tokens. Lower it to that.")
    return {"SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN": "1"}
