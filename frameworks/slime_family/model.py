"""Megatron takes a model's shape as flags. These derive them from the student's `config.json`."""

from pathlib import Path

from pydantic import JsonValue

from opd.frameworks.common.model_facts import KNOWN
from opd.shared.files import read_json
from opd.shared.models.shape import Config, language_model
from opd.shared.parity import Ledger

Flags = dict[str, JsonValue]

_TYPES = ("qwen3", "qwen3_moe", "qwen3_5_moe")


def _config(ledger: Ledger, folder: str) -> Config:
    path, name = Path(folder) / "config.json", ledger.spec.recipe.student.model
    if not path.is_file():
        if name not in KNOWN:
            mend = "Download it (`hf download NAME --local-dir FOLDER`) and give the folder."
            ledger.refuse("student.model", f"Megatron must be told the shape of {name}, from its config.json. {mend}")
        return KNOWN[name]
    whole = read_json(path)
    if not isinstance(whole, dict) or whole.get("model_type") not in _TYPES:
        mend = f"Use a model of type {', '.join(_TYPES)}, or another framework."
        ledger.refuse("student.model", f"{path} is not of a model type that this adapter can describe. {mend}")
    text = language_model(whole)
    unusual = {
        "scaled RoPE": text.get("rope_type", text.get("type", "default")) != "default",
        "quantized weights": whole.get("quantization_config"),
        "sliding-window attention": text.get("use_sliding_window"),
        "attention biases": text.get("attention_bias"),
        "dense layers among its expert layers": text.get("mlp_only_layers") or text.get("decoder_sparse_step", 1) != 1,
        "router weights that are not normalised": text.get("norm_topk_prob") is False,
    }
    for feature in (feature for feature, present in unusual.items() if present):
        ledger.refuse("student.model", f"{path} has {feature}, which this adapter cannot describe. Use another model.")
    return {**text, "model_type": whole["model_type"]}


def _transformer(config: Config) -> Flags:
    return {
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
        "--qk-layernorm": True,
        "--swiglu": True,
        "--disable-bias-linear": True,
        "--position-embedding-type": "rope",
        "--rotary-base": int(config["rope_theta"]),
        "--rotary-percent": config.get("partial_rotary_factor", 1.0),
    }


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
    flags: Flags = {
        "--spec": [f"{framework}_plugins.models.qwen3_5", "get_qwen3_5_spec"],
        "--moe-shared-expert-intermediate-size": config["shared_expert_intermediate_size"],
        "--moe-shared-expert-gate": True,
        "--attention-output-gate": True,
        "--apply-layernorm-1p": True,
    }
    if framework == "slime":
        return flags | {"--use-gated-attention": True}
    return flags | {"--mtp-num-layers": config.get("mtp_num_hidden_layers") or None}  # for the conversion


def expert_count(model: Flags) -> int:
    experts = model.get("--num-experts")
    return experts if isinstance(experts, int) else 0


def model_flags(ledger: Ledger, folder: str) -> Flags:
    config = _config(ledger, folder)
    try:
        flags = _transformer(config)
        if config["model_type"].endswith("_moe"):
            flags |= _experts(config)
        if config["model_type"] == "qwen3_5_moe":
            flags |= _hybrid(config, ledger.spec.framework)
    except KeyError as error:
        ledger.refuse("student.model", f"{folder}/config.json has no {error.args[0]}. Add it.")
    return flags
