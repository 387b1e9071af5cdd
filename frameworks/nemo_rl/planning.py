"""NeMo-RL's plans: training on Ray, and the export of a checkpoint."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from opd.frameworks.common import staging
from opd.frameworks.common.layouts import require_layout
from opd.frameworks.common.prompts import data_process
from opd.frameworks.common.ray import ray_cluster
from opd.frameworks.nemo_rl.cluster import is_one_node, obstacle
from opd.frameworks.nemo_rl.places import CONFIG, PROMPTS, ROLES, checkout, converted
from opd.frameworks.nemo_rl.settings import account
from opd.shared.adapter import Launch
from opd.shared.errors import BadInput
from opd.shared.parity import Ledger, nested
from opd.shared.plan import Plan, Process
from opd.shared.spec.spec import Spec

PIN = "7ea279ab"
FAILED_SYNC = [
    r"Error in VllmInternalWorkerExtension\.update_weights",
    r"Worker failed to update weights",
    r"Exception during collective_rpc for weight update",
    r"Policy generation (refit|preparation) failed",
]
"""After the first three the trainer may wait in its broadcast for ever; after the last, the driver exits with 0."""
EXPORT_GPUS = 1
"""The converter seeds Megatron's random numbers on a GPU. The weights stay in host memory."""
_ITERATION = "iter_0000000"
_MEGATRON_PYTHON, _VLLM_PYTHON = "python-MegatronPolicyWorker", "python-VllmAsyncGenerationWorker"
"""The image has an environment for each kind of worker, under these names."""
_DRIVER_NEEDS = ("nemo_rl:nemo-rl", "ray:ray>=2.55.1", "torch", "transformers", "omegaconf", "tensorboard", "wandb")
_MEGATRON_NEEDS = ("megatron.core:megatron-core", "megatron.bridge:megatron-bridge", "transformer_engine")


def _literal(value: Any) -> Any:
    """OmegaConf would read `${...}` in a path as a reference. Backslashes before it are its escapes."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _in_image(spec: Spec) -> bool:
    return spec.site.runtime(spec.framework).image is not None


def _in_worker(process: Process, name: str, python: str) -> Process:
    return process.model_copy(update={"name": name, "argv": [python, *process.argv[1:]]})


def _checks(spec: Spec, launch: Launch, ledger: Ledger, env: dict[str, str]) -> list[Process]:
    """None needs a GPU. `check` comes last, so whatever waits for it waits for all."""
    first = [staging.needs_process(spec, launch, env, _DRIVER_NEEDS)]
    if _in_image(spec):  # a checkout builds its workers' environments from its lock file, when they start
        megatron = staging.needs_process(spec, launch, env, _MEGATRON_NEEDS, ["fla:flash-linear-attention"])
        keywords = nested(ledger.passed)["policy"]["generation"].get("vllm_kwargs", {})
        arguments = ["-m", staging.hook("common", "vllm_settings"), json.dumps(keywords)]
        engines = staging.in_runtime(spec, "engines", arguments, env=env, is_check=True)
        first += [
            _in_worker(megatron, "needs-megatron", _MEGATRON_PYTHON),
            _in_worker(engines, "check-engines", _VLLM_PYTHON),
        ]
    after = [each.name for each in first]
    return [*first, staging.check_process(spec, launch, staging.hook("nemo_rl", "check"), env, after=after)]


def plan(spec: Spec, launch: Launch) -> Plan:
    for task, teacher in spec.recipe.teachers.items():
        if teacher.url:
            raise BadInput(f"tasks.{task}.teacher: nemo-rl loads its teachers itself. Give a model, not a url.")
    require_layout(spec, obstacle)
    ledger, source = account(spec, launch), checkout(spec)
    passed = {"defaults": f"{source}/examples/configs/grpo_math_1B.yaml", **ledger.passed}
    env = staging.hook_env(launch, source) | {
        "NRL_MEGATRON_CHECKPOINT_DIR": str(converted(launch.run)),  # upstream: under HOME, which a container loses
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "PYTHONUNBUFFERED": "1",
    }
    slots, guards = spec.layout.slots(spec.recipe), []
    if not spec.layout.place.owns_nodes:
        gpus, guard = tuple(sorted(gpu for slot in slots for gpu in slot.gpus)), ["-m", staging.hook("nemo_rl", "gpus")]
        guards.append(staging.in_runtime(spec, "gpus", guard, env=env, gpus=gpus))
    ray = ray_cluster(spec, launch, slots, env, after=["check", *(each.name for each in guards)], keeps_roles=False)
    watch = ["-m", staging.hook("nemo_rl", "roles"), launch.folder / ROLES]
    roles = [staging.in_runtime(spec, "roles", watch, env=ray.env, after=[ray.ready], service=True, optional=True)]
    if is_one_node(spec.layout):  # Ray tells a placement group's node, but not its GPUs
        roles = []
    driver = staging.in_runtime(
        spec,
        "driver",
        [f"{source}/examples/nemo_gym/run_grpo_nemo_gym.py", "--config", launch.folder / CONFIG],
        "trainer",
        env=ray.env,
        after=["data", ray.ready],
        fatal_patterns=FAILED_SYNC,
    )
    setup = [
        staging.version_process(spec, launch, PIN, checkout=source),
        *_checks(spec, launch, ledger, env),
        data_process(launch, "opd.frameworks.nemo_rl.prompts", launch.folder / PROMPTS, launch.models["base"]),
    ]
    files = {
        CONFIG: yaml.safe_dump(nested({key: _literal(value) for key, value in passed.items()}), sort_keys=False),
        **staging.check_files(str(launch.folder / CONFIG), ledger.expected),
        **staging.hook_files("nemo_rl"),
    }
    processes = [*setup, *guards, *ray.processes, *roles, driver]
    return ledger.plan(processes, files)


def export(spec: Spec, launch: Launch, step: Path, target: Path) -> Plan:
    """The converter needs Megatron, which the image has in a Python of its own, and which uv adds to a checkout."""
    source = checkout(spec)
    python = [_MEGATRON_PYTHON] if _in_image(spec) else ["uv", "run", "--project", source, "--extra=mcore", "python"]
    base, saved = launch.models["base"], step / "policy" / "weights" / _ITERATION
    if spec.recipe.lora:  # a checkpoint holds the adapter alone
        frozen = converted(launch.run) / f"model_{base.replace('/', '_')}" / _ITERATION
        argv = [
            *python,
            f"{source}/examples/converters/convert_lora_to_hf.py",
            *("--base-ckpt", frozen, "--adapter-ckpt", saved, "--hf-model-name", base, "--hf-ckpt-path", target),
        ]
    else:
        argv = [
            *python,
            f"{source}/examples/converters/convert_megatron_to_hf.py",
            *("--config", step / "config.yaml", "--hf-model-name", base),
            *("--megatron-ckpt-path", saved, "--hf-ckpt-path", target),
            "--no-strict",  # it would leave out every shard that also holds the untrained multi-token head
        ]
    gpus = tuple(range(EXPORT_GPUS))
    converter = Process(name="export", role="export", argv=list(map(str, argv)), runtime=spec.framework, gpus=gpus)
    return Plan(processes=[converter])
