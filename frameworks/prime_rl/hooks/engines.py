# mypy: disable-error-code="import-not-found"
"""`CONFIG...`: shows vLLM's parser what Prime-RL would hand to vLLM for each of these engines."""

import sys
from typing import Any

from prime_rl.configs.inference import InferenceConfig
from prime_rl.utils.config import cli

from ...common.hooks.vllm_settings import judge

_ITS_OWN = ("liveness_timeout_seconds",)
"""What Prime-RL puts among vLLM's arguments for its own routes."""


def settings(path: str) -> dict[str, Any]:
    config = cli(InferenceConfig, args=["@", path])
    handed = vars(config.to_vllm()) | config.vllm_extra
    return {name: value for name, value in handed.items() if name not in _ITS_OWN}


if __name__ == "__main__":
    judge(map(settings, sys.argv[1:]), is_server=True)
