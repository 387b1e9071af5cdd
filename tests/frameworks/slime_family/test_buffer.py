"""The buffer under the frameworks' schedule, with jobs that finish in any order."""

import asyncio
import dataclasses
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.frameworks.slime_family.hooks.buffer import Buffer
from opd.frameworks.slime_family.hooks.schedule import Limits, in_turns

limits = st.builds(
    Limits,
    shares=st.dictionaries(st.sampled_from("abc"), st.integers(1, 5), min_size=1),
    in_flight=st.integers(1, 20),
    max_lag=st.integers(0, 3),
    batches=st.integers(1, 6),
)
seeds = st.integers(0, 10_000)


class Engines:
    """Time is turns of the event loop, so a deadlock shows as a bounded number of turns without a batch."""

    def __init__(self, seed, fail_at=None):
        self.random, self.fail_at = random.Random(seed), fail_at
        self.slowness = {task: self.random.choice([1, 3, 30]) for task in "abc"}
        self.busy = self.peak = self.version = 0
        self.begun = []

    async def generate(self, job):
        self.begun.append(job)
        doomed, written_by = len(self.begun) == self.fail_at, self.version
        self.busy += 1
        self.peak = max(self.peak, self.busy)
        try:
            await turns(0 if doomed else self.random.randint(1, self.slowness[job.task]))
            if doomed:
                raise ConnectionError("the teacher is gone")
            return written_by
        except asyncio.CancelledError:
            await turns(self.random.randint(0, 2))  # a request takes a while to close
            raise
        finally:
            self.busy -= 1


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def soon(work):
    task = asyncio.ensure_future(work)
    for _ in range(20_000):
        if task.done():
            return task.result()
        await turns(1)
    pytest.fail("deadlock")


async def train(buffer, engines, limits, first=0, end=None):
    """As train_async.py does it: batch n + 1 is collected before update n is published. With no lag, as train.py."""
    batches = []
    for number in range(first, limits.batches if end is None else end):
        engines.version = max(first, number - min(limits.max_lag, 1))
        batches.append(await soon(buffer.take(number, engines.version)))
        await turns(engines.random.randint(0, 40))
    return batches


def run(limits, seed):
    async def whole():
        engines = Engines(seed)
        buffer = Buffer(limits, engines.generate)
        return await train(buffer, engines, limits), engines, buffer.progress()

    return asyncio.run(whole())


def trained(batches, task):
    return [job.position for batch in batches for job in batch.jobs if job.task == task]


@given(limits, seeds)
def test_every_batch_comes_with_its_shares_within_the_lag_and_the_cap(limits, seed):
    batches, engines, _ = run(limits, seed)
    for number, batch in enumerate(batches):
        assert Counter(job.task for job in batch.jobs) == limits.shares
        for job in batch.jobs:
            assert number - limits.max_lag <= job.version <= job.result <= number
            assert job.version == job.result or limits.max_lag > 1
    assert engines.peak <= limits.in_flight
    assert engines.busy == 0


@given(limits, seeds)
def test_no_prompt_is_lost_or_trained_twice_and_every_drop_is_counted(limits, seed):
    batches, engines, progress = run(limits, seed)
    for task in limits.shares:
        assert sorted(trained(batches, task) + progress[task]["owed"]) == list(range(progress[task]["next"]))
        assert len(progress[task]["owed"]) <= limits.in_flight + limits.max_lag * limits.shares[task]
    assert len(engines.begun) == sum(len(batch.jobs) + batch.stale + batch.cancelled for batch in batches)


@given(limits, seeds, st.integers(1, 5))
def test_a_resumed_buffer_goes_on_with_the_prompts_that_were_left(limits, seed, cut):
    async def both():
        engines, first = Engines(seed), min(cut, limits.batches)
        buffer = Buffer(limits, engines.generate)
        before = await train(buffer, engines, limits, end=first)
        progress = buffer.progress()
        await soon(buffer.stop())
        await turns(100)
        assert engines.busy == 0
        buffer = Buffer(limits, engines.generate, progress)
        return before + await train(buffer, engines, limits, first), buffer.progress()

    batches, progress = asyncio.run(both())
    assert all(Counter(job.task for job in batch.jobs) == limits.shares for batch in batches)
    for task in limits.shares:
        assert sorted(trained(batches, task) + progress[task]["owed"]) == list(range(progress[task]["next"]))


@given(limits, seeds, st.data())
def test_a_failed_job_ends_the_run_with_nothing_left_generating(limits, seed, data):
    async def failing():
        engines = Engines(seed, fail_at=data.draw(st.integers(1, sum(limits.shares.values()) * limits.batches)))
        with pytest.raises(ConnectionError):
            await train(Buffer(limits, engines.generate), engines, limits)
        begun = len(engines.begun)
        await turns(100)
        assert (engines.busy, len(engines.begun)) == (0, begun)

    no_spares = min(limits.in_flight, *limits.shares.values())
    limits = dataclasses.replace(limits, in_flight=no_spares)
    asyncio.run(failing())


@given(limits, seeds)
def test_engines_that_take_turns_are_idle_whenever_the_trainer_has_a_batch(limits, seed):
    async def whole():
        engines = Engines(seed)
        buffer = Buffer(in_turns(limits), engines.generate)
        for number in range(limits.batches):
            batch = await soon(buffer.take(number, number))
            await turns(5)
            assert (engines.busy, len(engines.begun)) == (0, (number + 1) * len(batch.jobs))
            assert Counter(job.task for job in batch.jobs) == limits.shares

    asyncio.run(whole())


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 1), seeds)
def test_nothing_is_dropped_when_no_more_than_a_batch_is_in_flight(a, b, lag, seed):
    batches, engines, _ = run(Limits({"a": a, "b": b}, a + b, lag, 5), seed)
    assert len(engines.begun) == 5 * (a + b)
    assert not any(batch.stale or batch.cancelled for batch in batches)


def test_the_recipe_on_h100x3_keeps_160_in_flight_and_drops_the_32_that_a_batch_has_no_room_for():
    batches, engines, _ = run(Limits({"a": 64, "b": 64}, 160, 1, 4), seed=1)
    assert engines.peak == 160
    assert [batch.stale + batch.cancelled for batch in batches] == [0, 32, 32, 32]


def test_surplus_is_kept_while_the_lag_allows_it():
    batches, _, _ = run(Limits({"a": 4, "b": 4}, 12, 3, 6), seed=2)
    assert {number - job.version for number, batch in enumerate(batches) for job in batch.jobs} >= {2}


def test_weights_too_old_for_the_batch_are_refused_rather_than_awaited():
    with pytest.raises(ValueError, match="policy lag"):
        asyncio.run(Buffer(Limits({"a": 1}, 1, 1, 5), Engines(0).generate).take(3, 1))
