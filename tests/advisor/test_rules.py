import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opd.tools.advisor.calibration import shipped
from opd.tools.advisor.case import case_of, workings_of
from opd.tools.advisor.events import World
from opd.tools.advisor.lengths import Lengths, Spread
from opd.tools.advisor.rules import RULES
from opd.tools.advisor.speeds import sources_for, speeds_of
from opd.tools.advisor.timeline import play
from support.plans import spec_for

_CASE = case_of(spec_for("miles", "h100x3"), workings_of("miles"), shipped())


def case(rule, weight=1.0, in_flight=8, takes_turns=False, **recipe):
    tasks = dict(_CASE.recipe.tasks)
    tasks["caesar_cipher"] = tasks["caesar_cipher"].model_copy(update={"weight": weight})
    recipe = _CASE.recipe.model_copy(update={"tasks": tasks, "batch_prompts": 8, "updates": 6, **recipe})
    workings = dataclasses.replace(_CASE.workings, rule=rule)
    return dataclasses.replace(_CASE, recipe=recipe, workings=workings, in_flight=in_flight, takes_turns=takes_turns)


def speeds(of):
    return speeds_of(of, of.policy.model, sources_for(of, shipped()))


class Watched(World):
    def train(self, jobs):
        self.batches = [*getattr(self, "batches", []), jobs]
        super().train(jobs)


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    rule=st.sampled_from(sorted(RULES)),
    lag=st.integers(0, 3),
    in_flight=st.integers(1, 30),
    weight=st.sampled_from([1.0, 3.0]),
    group=st.integers(1, 2),
    takes_turns=st.booleans(),
)
def test_every_rule_trains_whole_batches_and_ours_keep_their_promises(rule, lag, in_flight, weight, group, takes_turns):
    played = case(rule, weight, in_flight, takes_turns, max_policy_lag=lag, samples_per_prompt=group)
    world = Watched(played, speeds(played), seed=0)
    RULES[rule](world)
    assert [len(batch) for batch in world.batches] == [8] * 6
    assert len({job for batch in world.batches for job in batch}) == 48
    assert sum(end - start for _, start, end in world.stretches) == pytest.approx(world.now)
    if rule in ("send_ahead", "buffered", "whole_batches"):
        for number, batch in enumerate(world.batches):
            assert sum(job.task == "caesar_cipher" for job in batch) == played.recipe.shares["caesar_cipher"]
            assert max(number - job.version for job in batch) <= lag
    if rule in ("send_ahead", "whole_batches", "top_up"):
        assert not any(update.dropped for update in world.played)
    if takes_turns:
        for activity, start, end in world.stretches:
            assert activity == "wait" or all(stop <= start or begin >= end for begin, stop in world.decoded)


def test_equal_lengths_take_the_sum_of_their_steps():
    played = case("whole_batches", max_policy_lag=0)
    fixed_length = Spread(1000, 1e-12)
    played = dataclasses.replace(
        played, lengths=dict.fromkeys(played.lengths, Lengths(100, fixed_length, fixed_length))
    )
    pace = speeds(played)
    fixed, per_token = pace.policy.step_s(8)
    decoding = 800 * pace.prefill_s + sum(fixed + per_token * 8 * (100.5 + token) for token in range(1000))
    first = play(played, pace, 1).worlds[0].played[0]
    assert first.tokens == pytest.approx(8 * 1100)
    assert first.seconds["wait"] == pytest.approx(decoding + 4 * 1100 * pace.score_s["caesar_cipher"])


def test_on_one_device_overlap_buys_nothing():
    def seconds(lag, crowding):
        played = case("whole_batches", max_policy_lag=lag)
        unchanging = {task: dataclasses.replace(each, teacher=each.base) for task, each in played.lengths.items()}
        played = dataclasses.replace(played, lengths=unchanging)
        return play(played, dataclasses.replace(speeds(played), crowding=crowding), 1).updates_s

    assert seconds(1, 2.0) == pytest.approx(seconds(0, 1.0), rel=0.05)
    assert seconds(1, 1.0) < 0.9 * seconds(0, 1.0)


def test_a_long_or_large_run_is_played_in_part_and_counted_whole():
    played = case("whole_batches", in_flight=8192, updates=1000, batch_prompts=4096, samples_per_prompt=16)
    timeline = play(played, speeds(played), 1)
    assert timeline.tokens == pytest.approx(1000 * 4096 * 16 * played.sample_tokens, rel=0.05)


@pytest.mark.parametrize(("median", "mean", "limit"), [(9597, 11440, 30720), (10, 10.4, 15), (None, 300, 512)])
def test_a_spread_has_the_mean_that_was_seen(median, mean, limit):
    spread = Spread.of(median, mean, limit)
    assert spread.mean(limit) == pytest.approx(mean, rel=0.002)
    assert median is None or spread.median == pytest.approx(median, rel=0.02)
