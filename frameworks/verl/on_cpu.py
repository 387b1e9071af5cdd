"""What changes in verl's plan when it has no GPU: the device, the engine and the weight transport."""

import shlex
from pathlib import Path

from opd.frameworks.common import staging
from opd.frameworks.verl.hooks.cpu.forks import SOCKET
from opd.shared.adapter import Launch
from opd.shared.errors import BadInput
from opd.shared.parity import FRAMEWORK, Ledger
from opd.shared.plan import Process
from opd.shared.spec.layout import Layout, Node
from opd.shared.spec.site import Site
from opd.shared.spec.spec import Spec

_FORKS = staging.hook("verl", "cpu.forks")
_MODULES = [staging.hook("verl", f"cpu.{name}") for name in ("device", "engine", "transport")]
ENV = {
    "VERL_USE_EXTERNAL_MODULES": ",".join(_MODULES),
    "VERL_PLATFORM": "cpu",
    "VERL_ENGINE_DEVICE": "cuda",  # the key under which the stock FSDP engine is registered
    "OMP_NUM_THREADS": "1",  # some twenty processes share the cores
    "TQ_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # or each of them would compile what it imports
    "RAY_worker_register_timeout_seconds": "600",
    "RAY_health_check_failure_threshold": "100",
}


def is_here(layout: Layout) -> bool:
    """A layout without nodes trains on the CPU. One with nodes does so only when `layout.device` says it."""
    return layout.is_local and not layout.hosted


def default_environment(pin: str) -> Path:
    """Where tools/install_verl.sh puts verl."""
    return Site(name="any").cache / "environments" / f"verl-{pin}"


def refuse_what_needs_a_gpu(layout: Layout) -> None:
    if layout.trainer.cpu_optimizer:
        raise BadInput("verl on a CPU has no GPU to offload from. Set layout.trainer.cpu_optimizer to false.")
    if layout.speculative_tokens:
        raise BadInput("verl on a CPU has no vLLM to draft tokens with. Set layout.speculative_tokens to 0.")


def with_pretend_gpus(spec: Spec) -> Spec:
    """Ray places the roles by GPU, so this machine becomes a node that has one for each."""
    if spec.layout.device == "cuda" or spec.layout.gpu:
        raise BadInput(
            f"verl on {spec.layout.name} trains on the CPU, since each role would need a GPU of its own. "
            "Leave out layout.device and layout.gpu, or use a cluster's layout."
        )
    node = Node(trainer_gpus=1, teachers=len(spec.recipe.teachers), policy_engines=1)
    layout = spec.layout.model_copy(update={"nodes": (node,), "executor": "local"})
    return spec.model_copy(update={"layout": layout})


def map_to_cpu(ledger: Ledger, launch: Launch) -> None:
    python = ledger.spec.site.runtime("verl").python
    settings = {
        "actor_rollout_ref.model.override_config.attn_implementation": "sdpa",  # packed samples still stay apart
        "actor_rollout_ref.actor.fsdp_config.mixed_precision.param_dtype": "fp32",  # as `reference` on a CPU
        "actor_rollout_ref.rollout.checkpoint_engine.engine_kwargs.nccl.folder": str(launch.folder),
        "actor_rollout_ref.rollout.agent.num_workers": 1,  # these three are 8 processes each upstream
        "reward.num_workers": 1,
        "transfer_queue.backend.SimpleStorage.num_data_storage_units": 1,
        "ray_kwargs.ray_init.runtime_env.py_executable": shlex.join([python, "-m", _FORKS]),
    }
    for key, value in settings.items():
        ledger.set(FRAMEWORK, key, value)
    ledger.deviate(
        FRAMEWORK,
        "verl's own loop trains on the CPU, in fp32. Through its registries, the CPU stands in for CUDA, "
        "transformers for vLLM and a file for NCCL's weight sync. Its speed here says nothing of that on GPUs.",
    )


def with_forks(spec: Spec, launch: Launch, ray: list[Process]) -> list[Process]:
    """Ray's processes, and beside each node's the one that its workers are forked from."""
    processes = []
    for process in ray:
        if process.service:
            name = f"forks-{process.node}"
            env = process.env | {
                SOCKET: str(launch.scratch / name),
                "CUDA_VISIBLE_DEVICES": ",".join(map(str, process.gpus or ())),  # whichever the machine really has
            }
            forks = staging.in_runtime(spec, name, ["-m", _FORKS], role="ray", node=process.node, env=env, service=True)
            processes.append(forks)
            process = process.model_copy(update={"env": env})
        processes.append(process)
    return processes
