# mypy: disable-error-code="import-not-found, misc, untyped-decorator"
"""In place of NCCL, and under its name: the trainer's weights reach the policy through a file."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any

import ray
import torch
from verl.checkpoint_engine import CheckpointEngine, CheckpointEngineRegistry
from verl.workers.rollout import base
from verl.workers.rollout.utils import ensure_async_iterator

Weight = tuple[str, torch.Tensor]


@CheckpointEngineRegistry.register("nccl")
class ThroughFile(CheckpointEngine):
    def __init__(self, bucket_size: int, folder: str, is_master: bool = False) -> None:
        self.folder, self.is_master = Path(folder), is_master

    def prepare(self) -> None:
        pass

    @classmethod
    def build_topology(cls, senders: int, receivers: int, metadata: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return {}, {}

    def init_process_group(self) -> None:
        pass

    def finalize(self) -> None:
        """verl calls it once every receiver has the weights."""
        if self.is_master:
            self.sent.unlink()

    def _path(self, version: int | None) -> Path:
        return self.folder / f"weights-{version}.pt"

    async def send_weights(self, weights: Iterable[Weight], global_steps: int | None = None) -> None:
        whole = dict(weights)  # every rank takes part in the gather
        if self.is_master:
            self.sent = self._path(global_steps)
            partial = self.sent.with_suffix(".opd-partial")
            torch.save(whole, partial)
            partial.replace(self.sent)

    async def receive_weights(self, global_steps: int | None = None) -> AsyncIterator[Weight]:
        while not self._path(global_steps).exists():
            await asyncio.sleep(0.01)
        for weight in torch.load(self._path(global_steps)).items():
            yield weight


class ToServer(base.BaseRollout):
    """The last step, to a replica's server: from the worker that received the weights, or a colocated trainer rank."""

    def __init__(self, config: Any, model_config: Any, device_mesh: Any, replica_rank: int | None = None) -> None:
        own, place = divmod(int(os.environ["RANK"]), config.tensor_model_parallel_size)
        self.replica_rank, self.leads = own if replica_rank is None else replica_rank, place == 0

    async def resume(self, tags: list[str]) -> None:
        """The server never gave its memory back."""

    async def release(self) -> None:
        pass

    async def update_weights(self, weights: Any, global_steps: int | None = None, **_: Any) -> None:
        whole = {name: tensor async for name, tensor in ensure_async_iterator(weights)}  # each rank gathers
        if self.leads:
            await ray.get_actor(f"vllm_server_{self.replica_rank}_0").load.remote(whole, global_steps)


base._ROLLOUT_REGISTRY["vllm", "async"] = f"{__name__}.ToServer"  # the one registry that has no public door
