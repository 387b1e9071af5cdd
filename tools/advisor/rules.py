"""When prompts are sent, and which of them a batch takes. Each rule plays a whole run."""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from opd.frameworks.slime_family.hooks import schedule
from opd.shared.spec.shares import turns
from opd.shared.workings import Rule
from opd.tools.advisor.events import Job, World


def _tasks(world: World) -> Iterator[str]:
    return itertools.cycle(turns(world.shares))


def _all_ready(world: World) -> list[Job]:
    return [job for ready in world.ready.values() for job in ready]


def _first_finished(world: World) -> list[Job]:
    return world.take(sorted(_all_ready(world), key=lambda job: job.ready_at)[: world.batch])


def _oldest_shares(world: World) -> list[Job]:
    by_age = {task: sorted(ready, key=lambda job: job.version) for task, ready in world.ready.items()}
    return world.take([job for task, share in world.shares.items() for job in by_age[task][:share]])


def _has_shares(world: World) -> bool:
    return all(len(world.ready[task]) >= share for task, share in world.shares.items())


def _train_and_sync(world: World, batch: list[Job]) -> None:
    world.train(batch)
    world.sync()
    world.end_update()


def _send_ahead(world: World) -> None:
    """Our verl: a batch of prompts as each update begins, on top of those that were sent ahead once."""

    def is_whole() -> bool:
        if not _has_shares(world):
            return False
        for task, share in world.shares.items():
            oldest = next(iter(world.running[task]), None)
            if oldest is None:
                continue
            if world.version + 1 - oldest.version > world.lag:
                return False
            left = sorted(job.version for job in world.ready[task])[share:]
            left += [job.version for job in world.running[task]]
            if any(world.version + 1 + turn - sent > world.lag for turn, sent in enumerate(sorted(left)[::share])):
                return False
        return True

    tasks, ahead = _tasks(world), min(max(world.in_flight - world.batch, 0), world.lag * world.batch)
    for update in range(world.updates):
        for task in itertools.islice(tasks, world.batch if update else world.batch + ahead):
            world.send(task)
        world.wait(is_whole)
        _train_and_sync(world, _oldest_shares(world))


def _top_up(world: World) -> None:
    tasks = itertools.islice(_tasks(world), world.updates * world.batch)
    for _ in range(world.updates):
        room = max(world.in_flight, world.batch) - world.running_count - world.ready_count
        for task in itertools.islice(tasks, room):
            world.send(task)
        world.wait(lambda: world.ready_count >= world.batch)
        _train_and_sync(world, _first_finished(world))


def _cancelling(world: World, drops_finished: bool) -> None:
    tasks = _tasks(world)

    def refill() -> None:
        while world.running_count < world.in_flight and world.ready_count < world.batch:
            world.send(next(tasks))

    world.on_ready = refill
    for _ in range(world.updates):
        jobs = [job for running in world.running.values() for job in running]
        jobs += _all_ready(world) if drops_finished else []
        world.drop(job for job in jobs if world.version - job.version > world.lag)
        refill()
        world.wait(lambda: world.ready_count >= world.batch)
        batch = _first_finished(world)
        refill()
        _train_and_sync(world, batch)


class _Collector(ABC):
    """Gathers a batch while the trainer does something else."""

    def __init__(self, world: World) -> None:
        self.world, self.number, self.batch = world, 0, list[Job]()
        world.on_ready = self.advance

    def begin(self, number: int) -> None:
        self.number, self.batch = number, []
        self.advance()

    @abstractmethod
    def advance(self) -> None:
        """Send what may be sent, and set `batch` once it is whole."""

    def play(self, is_ahead: bool) -> None:
        """Ahead, the next batch is collected while this one trains, and the sync waits for both."""
        world = self.world
        for number in range(world.updates):
            if not (is_ahead and number):
                self.begin(number)
            world.wait(lambda: bool(self.batch))
            batch = self.batch
            if not is_ahead:
                _train_and_sync(world, batch)
                continue
            if number:
                world.sync()
            if number + 1 < world.updates:
                self.begin(number + 1)
            world.train(batch)
            world.end_update()


class _Buffer(_Collector):
    """Our Miles and Slime, by the rule that their hooks run."""

    def __init__(self, world: World, limits: schedule.Limits) -> None:
        super().__init__(world)
        self.limits = limits

    def advance(self) -> None:
        world, limits = self.world, self.limits
        ready = {task: len(jobs) for task, jobs in world.ready.items()}
        if not self.batch and schedule.is_whole(limits, ready):
            self.batch = _oldest_shares(world)
            self.number += 1
            left = itertools.chain(*world.running.values(), *world.ready.values())
            world.drop(job for job in left if schedule.is_stale(limits, self.number, job.version))
            ready = {task: len(jobs) for task, jobs in world.ready.items()}
        running = {task: len(jobs) for task, jobs in world.running.items()}
        while task := schedule.next_task(limits, self.number, world.version, running, ready):
            world.send(task)
            running[task] += 1


def _buffered(world: World) -> None:
    limits = schedule.Limits(world.shares, world.in_flight, world.lag, world.updates)
    if world.case.takes_turns:
        limits = schedule.in_turns(limits)
    _Buffer(world, limits).play(is_ahead=limits.max_lag > 0)


class _WholeBatches(_Collector):
    def begin(self, number: int) -> None:
        for task in turns(self.world.shares):
            self.world.send(task)
        super().begin(number)

    def advance(self) -> None:
        if _has_shares(self.world):
            self.batch = _oldest_shares(self.world)


def _whole_batches(world: World) -> None:
    _WholeBatches(world).play(is_ahead=world.lag > 0 and not world.case.takes_turns)


class _DropStale(_Collector):
    """The published Miles: finished samples queue up, and the stale ones go when a batch is being collected."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.tasks = _tasks(world)

    def advance(self) -> None:
        world = self.world
        if not self.batch:
            unwanted = [job for job in _all_ready(world) if world.version - job.version > world.lag]
            if world.case.evicts_surplus and not unwanted:
                unwanted = [job for task, share in world.shares.items() for job in world.ready[task][share:]]
            if unwanted:
                world.drop(unwanted)
            if _has_shares(world):
                self.batch = _oldest_shares(world)
        while world.running_count < world.in_flight and not (self.batch and world.ready_count >= world.batch):
            fewest = min(world.shares, key=lambda task: len(world.running[task]) + len(world.ready[task]))
            world.send(next(self.tasks) if world.case.evicts_surplus else fewest)


RULES: dict[Rule, Callable[[World], None]] = {
    "whole_batches": _whole_batches,
    "send_ahead": _send_ahead,
    "buffered": _buffered,
    "cancel_late": functools.partial(_cancelling, drops_finished=False),
    "top_up": _top_up,
    "drop_stale": lambda world: _DropStale(world).play(is_ahead=world.lag > 0),
    "one_ahead": _whole_batches,
    "cancel_stale": functools.partial(_cancelling, drops_finished=True),
}
