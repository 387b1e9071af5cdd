"""A model's `config.json`, without its weights: all that a plan or an estimate needs of it."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from opd.shared.files import read_json
from opd.shared.models.shape import Config, model_size
from opd.shared.spec.recipe import Recipe

_QWEN_35B_A3B = {
    "model_type": "qwen3_5_moe",
    "tie_word_embeddings": False,
    "text_config": {
        "model_type": "qwen3_5_moe_text",
        "num_hidden_layers": 40,
        "hidden_size": 2048,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "full_attention_interval": 4,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "vocab_size": 248_320,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10_000_000,
        "partial_rotary_factor": 0.25,
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
        "mtp_num_hidden_layers": 1,
    },
}
SHIPPED: dict[str, Config] = dict.fromkeys(
    (
        "Qwen/Qwen3.5-35B-A3B",
        "Qwen/Qwen3.6-35B-A3B",
        "semianalysisai/Qwen3.6-35B-A3B-caesar-cipher-GRPO-20260924",
        "semianalysisai/Qwen3.6-35B-A3B-simple-geometry-GRPO-20260925",
    ),
    _QWEN_35B_A3B,
)
"""The shapes of the published experiment's models, which plan without the hub."""


def _read(path: Path) -> Config | None:
    whole = read_json(path) if path.is_absolute() and path.is_file() else None
    return whole if isinstance(whole, dict) else None


def model_config(source: str, revision: str | None = None, folder: str | None = None) -> Config | None:
    """The whole file, from `folder` or a `source` that is one, else as shipped, else from the hub's cache.

    It never asks the hub: resolving a spec has fetched the file, if it can be had. None when it is not at hand.
    """
    from huggingface_hub import try_to_load_from_cache

    if found := _read(Path(folder or source) / "config.json") or _read(Path(source) / "config.json"):
        return found
    if source in SHIPPED:
        return SHIPPED[source]
    with contextlib.suppress(ValueError):  # it is no name on the hub
        return _read(Path(str(try_to_load_from_cache(source, "config.json", revision=revision))))
    return None


def teachers_parameters(recipe: Recipe, folders: Mapping[str, str], students: float | None) -> float | None:
    """The active parameters that the served teachers have in common, given the student's count and models' folders."""
    sizes = {name: model_size(model_config(*model, folders.get(name)) or {}) for name, model in recipe.models.items()}
    student = sizes.pop("base")
    if set(sizes.values()) <= {student} and (student or recipe.is_miniature):
        return students
    counts = {size.active_parameters if size else None for size in sizes.values()}
    return counts.pop() if len(counts) == 1 else None
