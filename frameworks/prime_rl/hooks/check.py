# mypy: disable-error-code="import-not-found"
"""Loads each config file as its own program would."""

from typing import Any

from prime_rl.configs.env_server import EnvServerConfig
from prime_rl.configs.inference import InferenceConfig
from prime_rl.configs.orchestrator import OrchestratorConfig
from prime_rl.configs.trainer import TrainerConfig
from prime_rl.utils.config import cli

from ...common.hooks.check import main

SCHEMAS = {
    "trainer": TrainerConfig,
    "orchestrator": OrchestratorConfig,
    "policy": InferenceConfig,
    "teacher": InferenceConfig,
    "tasks": EnvServerConfig,
}


def resolve(paths: dict[str, list[str]]) -> dict[str, Any]:
    """Every file is parsed. The servers of one kind differ only in address and model, so the first stands for all."""
    schemas = {kind: SCHEMAS[kind.partition("-")[0]] for kind in paths}  # `teacher-TASK` is a teacher
    parsed = {kind: [cli(schemas[kind], args=["@", path]) for path in files] for kind, files in paths.items()}
    resolved = {kind: configs[0].model_dump(mode="json") for kind, configs in parsed.items()}
    return resolved | {"request": parsed["orchestrator"][0].train.source[0].sampling.to_sampling_args()}


if __name__ == "__main__":
    main(resolve)
