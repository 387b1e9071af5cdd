"""The plan's engine settings as the flags that verl will hand to `vllm serve`, for vLLM's own parser to judge first."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from opd.frameworks.common import staging
from opd.shared.adapter import Launch
from opd.shared.engines import flag_check
from opd.shared.parity import nested
from opd.shared.plan import Process
from opd.shared.spec.spec import Spec

_SCRIPT = f"{staging.FOLDER}/{staging.PACKAGE}/flag_check.py"
_PASSED_ON = (
    "dtype",
    "enforce_eager",
    "gpu_memory_utilization",
    "load_format",
    "logprobs_mode",
    "max_model_len",
    "max_num_batched_tokens",
    "max_num_seqs",
    "scheduling_policy",
)


def _flags(section: Mapping[str, Any]) -> Iterator[str]:
    """verl leaves out what is empty, and a false switch that vLLM does not have."""
    values = {key: section.get(key) for key in _PASSED_ON} | section.get("engine_kwargs", {}).get("vllm", {})
    for key, value in values.items():
        if value is None or value is False or value == []:
            continue
        yield f"--{key}"
        if isinstance(value, list):
            yield from map(str, value)
        elif isinstance(value, dict):
            yield json.dumps(value)
        elif value is not True:
            yield str(value)


def engine_checks(spec: Spec, launch: Launch, passed: Mapping[str, Any], after: str) -> list[Process]:
    """One for the policy, and one for each teacher whose flags are not those of another."""
    config = nested(passed)
    teachers = [each["inference"] for each in config["distillation"]["teacher_models"].values()]
    policy = tuple(_flags(config["actor_rollout_ref"]["rollout"]))
    if drafts := spec.layout.speculative_tokens:
        policy += ("--speculative_config", json.dumps({"method": "mtp", "num_speculative_tokens": drafts}))
    distinct = dict.fromkeys([policy, *(tuple(_flags(each)) for each in teachers)])
    command = [launch.folder / _SCRIPT, "vllm", "serve", launch.models["base"]]
    env = {flag_check.RUNTIME: "verl"}
    return [
        staging.in_runtime(spec, f"vllm-flags-{number}", [*command, *flags], env=env, after=[after], is_check=True)
        for number, flags in enumerate(distinct)
    ]


def engine_check_files() -> dict[str, str]:
    return {_SCRIPT: Path(flag_check.__file__).read_text("utf-8")}
