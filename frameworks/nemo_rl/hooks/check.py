# mypy: disable-error-code="import-not-found"
"""Loads the config as NeMo-RL's driver does, and rejects the misspelt keys that it would let pass."""

from typing import Any

from nemo_rl.algorithms.grpo import MasterConfig
from nemo_rl.models.generation.vllm.config import VllmConfig
from nemo_rl.utils.config import load_config, register_omegaconf_resolvers
from omegaconf import OmegaConf

from ...common.hooks.check import main
from .keys import unknown_keys


def resolve(path: str) -> dict[str, Any]:
    register_omegaconf_resolvers()
    ours = OmegaConf.load(path)
    base = OmegaConf.to_container(load_config(ours.pop("defaults")))
    unknown = list(
        unknown_keys(OmegaConf.to_container(ours), base, [MasterConfig], {"policy.generation": [VllmConfig]})
    )
    if unknown:
        raise ValueError(f"NeMo-RL would ignore {', '.join(unknown)}. Mend the spelling.")
    resolved: dict[str, Any] = MasterConfig(**OmegaConf.to_container(load_config(path), resolve=True)).model_dump()
    resolved["checkpointing"].setdefault("pretrained_checkpoint", None)
    return resolved


if __name__ == "__main__":
    main(resolve)
