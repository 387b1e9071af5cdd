"""Servers as processes of a plan."""

import importlib.util
from collections.abc import Mapping
from typing import Any

from opd.shared.errors import BadInput
from opd.shared.plan import Process, python_module


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise BadInput("This needs torch. In the opd-bench checkout, run: pip install '.[reference]'")


def torch_env(threads: int) -> dict[str, str]:
    return {
        "OMP_NUM_THREADS": str(threads),
        "OMP_WAIT_POLICY": "PASSIVE",  # processes share the cores, and a thread that spins takes another's
        "TOKENIZERS_PARALLELISM": "false",
        # By default glibc hands each freed activation back to the kernel, and every step faults its pages in again.
        "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
        "MALLOC_TRIM_THRESHOLD_": str(512 * 2**20),
    }


def service_fields(host: str, port: int) -> dict[str, Any]:
    """Of the `Process` of a service with the routes that every engine has."""
    url = f"http://{host}:{port}"
    return {"ports": [port], "service": True, "ready_url": f"{url}/health", "metrics_url": f"{url}/metrics"}


def http_server(host: str, port: int, **fields: Any) -> Process:
    return Process(**service_fields(host, port), **fields)


def builtin_server(
    name: str,
    role: str,
    models: Mapping[str, str],
    *,
    host: str,
    port: int,
    context: int,
    threads: int,
    device: str = "auto",
    node: int = 0,
    gpus: tuple[int, ...] | None = None,
    accept_weights: bool = False,
) -> Process:
    argv = python_module("opd.shared.engines.builtin")
    for model, source in models.items():
        argv += ["--model", model, source]
    argv += ["--host", host, "--port", str(port), "--device", device, "--max-model-len", str(context)]
    if accept_weights:
        argv.append("--accept-weights")
    return http_server(host, port, name=name, role=role, node=node, gpus=gpus, argv=argv, env=torch_env(threads))
