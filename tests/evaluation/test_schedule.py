import heapq
import itertools
import random
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from opd.shared.engines.client import EngineError
from opd.tools.evaluation.schedule import Job, Schedule
from support.simulated_engines import Speed, long_tail, lower_bound, one_queue, static_split


def jobs(problems, samples):
    return [Job(f"p{problem}", (sample,)) for problem in range(problems) for sample in range(samples)]


def play(schedule, status_of, seconds=10):
    """`status_of(engine, job, now, load)` decides each request. Returns the jobs that succeeded, and the time."""
    now, events, done, order, load = 0.0, [], [], itertools.count(), Counter()
    while not schedule.is_over:
        assert now < 100_000
        for engine, job in schedule.start(now):
            status = status_of(engine, job, now, load[engine])
            load[engine] += status == 200
            heapq.heappush(events, (now + (seconds if status == 200 else 0.01), next(order), engine, job, status))
        now = min(now + 0.5, events[0][0]) if events else now + 0.5
        while events and events[0][0] <= now:
            _, _, engine, job, status = heapq.heappop(events)
            if status == 200:
                load[engine] -= 1
                done.append(job)
                schedule.succeeded(engine, job, [1])
            else:
                schedule.failed(engine, job, EngineError("no", status), now)
    return done, now


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.floats(0, 1), st.integers(0, 3), st.integers(0, 99))
def test_whatever_fails_each_sample_ends_once_as_done_or_lost(slots, failing, retries, seed):
    rng, work = random.Random(seed), jobs(6, 3)
    schedule = Schedule(work, slots, {}, retries)
    done, _ = play(schedule, lambda *_: rng.choice([400, 429, 500, None]) if rng.random() < failing else 200, 1)
    assert Counter([*done, *(job for job, _ in schedule.lost)]) == Counter(work)


def test_the_longest_problem_goes_first_and_an_untried_one_before_it():
    schedule = Schedule(jobs(3, 1), [3], {"p0": [10] * 3, "p1": [900] * 3})
    assert [job.problem for _, job in schedule.start(0)] == ["p2", "p1", "p0"]


def test_little_work_is_spread_over_all_engines():
    assert Counter(engine for engine, _ in Schedule(jobs(4, 2), [64] * 4, {}).start(0)) == dict.fromkeys(range(4), 2)


def test_seven_dead_engines_of_eight_lose_nothing():
    schedule = Schedule(jobs(30, 8), [8] * 8, {})
    done, _ = play(schedule, lambda engine, job, now, load: 200 if engine == 3 or now < 15 else None)
    assert len(done) == 240


def test_an_engine_that_comes_back_gets_work_again():
    served = Counter()

    def status(engine, job, now, load):
        served[engine] += engine == 0 or now > 200
        return 200 if engine == 0 or now > 200 else None

    assert len(play(Schedule(jobs(50, 8), [4, 4], {}), status)[0]) == 400
    assert served[1] > 100


def test_a_server_that_takes_few_requests_at_once_loses_nothing_and_is_kept_full():
    done, seconds = play(Schedule(jobs(10, 8), [64], {}), lambda *args: 200 if args[3] < 4 else 429, seconds=300)
    assert len(done) == 80
    assert seconds < 1.05 * 80 / 4 * 300


def test_a_short_outage_loses_nothing_and_a_lasting_one_ends_soon():
    assert len(play(Schedule(jobs(30, 8), [16], {}), lambda *args: None if 15 < args[2] < 45 else 200)[0]) == 240
    schedule = Schedule(jobs(300, 8), [16], {})
    done, seconds = play(schedule, lambda *_: 500)
    assert (len(done), len(schedule.lost)) == (0, 2400)
    assert 30 < seconds < 70


def test_problems_that_always_fail_take_no_others_with_them():
    schedule = Schedule(jobs(40, 4), [8], {})
    done, _ = play(schedule, lambda engine, job, now, load: 500 if job.problem < "p3" else 200)
    assert {job.problem for job in done} == {job.problem for job in jobs(40, 1) if job.problem >= "p3"}
    assert all(job.problem < "p3" for job, _ in schedule.lost)


def test_eight_engines_with_a_long_tail_finish_within_a_tenth_of_the_lower_bound():
    lengths, speed = long_tail(seed=0), Speed(slots=16)
    seconds = one_queue(lengths, 8, speed)
    assert 1 <= seconds / lower_bound(lengths, 8, speed) <= 1.1
    assert seconds < static_split(lengths, 8, speed)
