"""The buffer between generation and training, which follows the rule in `schedule`."""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Awaitable, Callable, Mapping, Sized
from dataclasses import dataclass
from typing import Any, TypedDict

from .schedule import Limits, is_stale, is_whole, next_task


@dataclass(eq=False)
class Job:
    """One try at one prompt."""

    task: str
    position: int
    """In the task's endless stream of prompts."""
    version: int
    result: Any = None


@dataclass(frozen=True)
class Batch:
    jobs: list[Job]
    stale: int
    """Jobs that finished, but can no longer be trained."""
    cancelled: int
    """Jobs that were stopped for the same reason."""


class Progress(TypedDict):
    """Of one task: the first position that no job has had, and the earlier ones that no batch has had."""

    next: int
    owed: list[int]


def _counts(jobs: Mapping[str, Sized]) -> dict[str, int]:
    return {task: len(each) for task, each in jobs.items()}


class Buffer:
    """Belongs to one event loop. A prompt whose job is dropped is the next of its task to be tried."""

    def __init__(
        self, limits: Limits, generate: Callable[[Job], Awaitable[Any]], progress: dict[str, Progress] | None = None
    ) -> None:
        self._limits, self._generate = limits, generate
        saved = {task: (progress or {}).get(task, Progress(next=0, owed=[])) for task in limits.shares}
        self._unused: dict[str, int] = {task: each["next"] for task, each in saved.items()}
        self._again: dict[str, list[int]] = {task: sorted(each["owed"]) for task, each in saved.items()}
        self._running: dict[str, dict[Job, asyncio.Task[None]]] = {task: {} for task in limits.shares}
        self._ready: dict[str, list[Job]] = {task: [] for task in limits.shares}
        self._batch = self._version = 0
        self._open = False
        self._failure: Exception | None = None
        self._changed = asyncio.Event()

    async def take(self, batch: int, version: int) -> Batch:
        """The next batch. The engines hold `version` from now on. Any job's failure is raised here."""
        limits = self._limits
        if batch - version > limits.max_lag:
            raise ValueError(f"Weights of version {version} cannot write batch {batch} within the policy lag.")
        self._batch, self._version, self._open = batch, version, True
        try:
            self._submit()
            while not self._failure and not is_whole(limits, _counts(self._ready)):
                self._changed.clear()
                await self._changed.wait()
            if self._failure:
                raise self._failure
        except BaseException:
            await self.stop()
            raise
        jobs = []
        for task, ready in self._ready.items():
            ready.sort(key=lambda job: job.version)  # the oldest expire first
            jobs += ready[: limits.shares[task]]
            del ready[: limits.shares[task]]
        self._batch += 1
        stale, cancelled = await self._drop(lambda job: is_stale(limits, self._batch, job.version))
        self._open = True
        self._submit()
        return Batch(jobs, stale, cancelled)

    async def stop(self) -> None:
        """Returns once nothing is being generated."""
        await self._drop(lambda job: True)

    def progress(self) -> dict[str, Progress]:
        """What a later buffer needs to go on with exactly the prompts that no batch has had."""
        owed = {task: [job.position for job in (*self._running[task], *self._ready[task])] for task in self._ready}
        return {task: {"next": self._unused[task], "owed": sorted(self._again[task] + owed[task])} for task in owed}

    def _submit(self) -> None:
        if not self._open or self._failure:
            return
        while task := next_task(self._limits, self._batch, self._version, _counts(self._running), _counts(self._ready)):
            job = Job(task, self._next_position(task), self._version)
            self._running[task][job] = asyncio.create_task(self._work(job))

    def _next_position(self, task: str) -> int:
        if self._again[task]:
            return heapq.heappop(self._again[task])
        self._unused[task] += 1
        return self._unused[task] - 1

    async def _work(self, job: Job) -> None:
        try:
            job.result = await self._generate(job)
        except Exception as error:  # noqa: BLE001 (`take` raises it)
            self._failure = self._failure or error
        else:
            if self._running[job.task].pop(job, None):
                self._ready[job.task].append(job)
                self._submit()
        self._changed.set()

    async def _drop(self, unwanted: Callable[[Job], bool]) -> tuple[int, int]:
        self._open = False
        stale, stopping = 0, []
        for task, running in self._running.items():
            for job in [job for job in (*self._ready[task], *running) if unwanted(job)]:
                heapq.heappush(self._again[task], job.position)
                if job in running:
                    running[job].cancel()
                    stopping.append(running.pop(job))
                else:
                    self._ready[task].remove(job)
                    stale += 1
        await asyncio.gather(*stopping, return_exceptions=True)
        return stale, len(stopping)
