"""The buffer between generation and training: equal shares of each task, a bound on lag and a cap on work in flight.

Batches count from 0, so batch `n` trains weights that have had `n` updates. A version is such a count too, and the lag
of a response in batch `n` is `n` minus the version that began it.
"""

from __future__ import annotations

import asyncio
import heapq
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict


@dataclass(frozen=True)
class Limits:
    tasks: Sequence[str]
    share: int
    """Prompts of each task in a batch."""
    in_flight: int
    """Prompts being answered at once."""
    max_lag: int
    batches: int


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


class Buffer:
    """Belongs to one event loop. A prompt whose job is dropped is the next of its task to be tried."""

    def __init__(
        self, limits: Limits, generate: Callable[[Job], Awaitable[Any]], progress: dict[str, Progress] | None = None
    ) -> None:
        self._limits, self._generate = limits, generate
        saved = {task: (progress or {}).get(task, Progress(next=0, owed=[])) for task in limits.tasks}
        self._unused: dict[str, int] = {task: each["next"] for task, each in saved.items()}
        self._again: dict[str, list[int]] = {task: sorted(each["owed"]) for task, each in saved.items()}
        self._running: dict[str, dict[Job, asyncio.Task[None]]] = {task: {} for task in limits.tasks}
        self._ready: dict[str, list[Job]] = {task: [] for task in limits.tasks}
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
            while not self._failure and any(len(ready) < limits.share for ready in self._ready.values()):
                self._changed.clear()
                await self._changed.wait()
            if self._failure:
                raise self._failure
        except BaseException:
            await self.stop()
            raise
        jobs = []
        for ready in self._ready.values():
            ready.sort(key=lambda job: job.version)  # the oldest expire first
            jobs += ready[: limits.share]
            del ready[: limits.share]
        self._batch += 1
        stale, cancelled = await self._drop(lambda job: self._batches_open_to(job.version) < 1)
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

    def _batches_open_to(self, version: int) -> int:
        return min(version + self._limits.max_lag + 1, self._limits.batches) - self._batch

    def _pending(self, task: str) -> int:
        return len(self._running[task]) + len(self._ready[task])

    def _submit(self) -> None:
        """Finished jobs hold their places: a replacement could only ever displace a longer response."""
        limits, batches = self._limits, self._batches_open_to(self._version)
        if not self._open or self._failure or batches < 1:
            return
        wanted = max(batches * limits.share, math.ceil(limits.in_flight / len(limits.tasks)))
        while sum(map(len, self._running.values())) < limits.in_flight:
            task = min(limits.tasks, key=self._pending)
            if self._pending(task) >= wanted:
                return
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
