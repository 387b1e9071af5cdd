# mypy: disable-error-code="import-not-found"
"""Our overrides through Hydra, verl's validation, its config classes and its trainer's constructor. No GPU is used."""

import dataclasses
import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from omegaconf import ListConfig, OmegaConf

from ...common.hooks.check import main


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple | ListConfig) else value


def composed(*overrides: str) -> Any:
    with initialize_config_module("verl.trainer.config", version_base=None):
        return compose("ppo_trainer", list(overrides))


def _refuse_near_misses(overrides: list[str], stock: Any) -> None:
    """Hydra adds any key that has a `+`, and verl would never read `+trainer.save_frq`."""
    for key in (each.partition("=")[0].lstrip("+") for each in overrides if each.startswith("+")):
        section, _, name = key.rpartition(".")
        known = OmegaConf.select(stock, section)
        if isinstance(known, Mapping) and name not in known.keys():  # noqa: SIM118 (`in` denies a key without a value)
            for close in difflib.get_close_matches(name, list(known), n=1, cutoff=0.9):
                raise ValueError(f"{key} is not a key of verl's. Did you mean {close}?")


def resolve(overrides: list[str]) -> dict[str, Any]:
    config = composed(*overrides)
    _refuse_near_misses(overrides, composed())

    from verl.trainer.ppo.reward import get_custom_reward_fn
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.trainer.ppo.v1 import get_trainer_cls
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    validate_config(config, need_reference_policy(config), need_critic(config))
    OmegaConf.resolve(config)
    resolved: dict[str, Any] = OmegaConf.to_container(config)
    for part in ("actor", "rollout"):
        resolved["actor_rollout_ref"][part] |= _plain(omega_conf_to_dataclass(config.actor_rollout_ref[part]))
    teachers = omega_conf_to_dataclass(config.distillation).teacher_models
    entries = resolved["distillation"]["teacher_models"]
    del entries["teacher_model"]  # verl drops its stock entry too
    for name, given in entries.items():
        entries[name] = _plain(teachers[given["key"]])
        # Having checked these against the context, verl folds the response into the prompt.
        entries[name]["inference"] |= {key: given["inference"][key] for key in ("prompt_length", "response_length")}

    get_trainer_cls(config.trainer.v1.trainer_mode)(config)  # it checks the batch sizes, and loads our sampler
    get_custom_reward_fn(config)
    saved = config.trainer.resume_from_path
    if saved and not (Path(saved) / "actor").is_dir():
        raise FileNotFoundError(f"The checkpoint to resume from is gone: {saved}")
    return resolved


if __name__ == "__main__":
    main(resolve)
