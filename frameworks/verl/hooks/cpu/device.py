# mypy: disable-error-code="import-not-found, misc, untyped-decorator"
"""The CPU as a platform of verl's. Ray still hands out GPUs that are not there, so its pools are as on a cluster."""

import contextlib
import os
from typing import Any

import torch
import torch.distributed as dist
from verl.plugin.platform import PlatformRegistry
from verl.plugin.platform.platform_cuda import PlatformCUDA


class _Device:
    """`torch.cpu`, with the calls that verl makes on every device. It logs the memory figures, and nothing more."""

    set_rng_state = staticmethod(torch.set_rng_state)

    def __getattr__(self, name: str) -> Any:
        if name == "empty_cache" or "memory_" in name:
            return lambda *_, **__: 0
        return getattr(torch.cpu, name)

    def mem_get_info(self) -> tuple[int, int]:
        return 1, 1

    def get_device_name(self) -> str:
        return "CPU"


@PlatformRegistry.register("cpu")
class Cpu(PlatformCUDA):
    device_name, device_module = "cpu", _Device()

    def is_available(self) -> bool:
        return True

    def current_device(self) -> str:
        return "cpu"  # verl hands it to Tensor.to, where 0 would mean a GPU

    def set_allocator_settings(self, settings: str) -> None:
        pass

    def nvtx_range(self, msg: str) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def communication_backend_name(self) -> str:
        """verl would go on to ask for `cpu:gloo,cpu:gloo`, which torch refuses. It keeps a group that exists."""
        if not dist.is_initialized() and "RANK" in os.environ:
            dist.init_process_group("gloo")
        return "gloo"
