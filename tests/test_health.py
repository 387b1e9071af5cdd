"""The checks of a launch's records: each where it must fire, and where it must not."""

import dataclasses
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.frameworks.common.hooks.samples import reverse_kl
from opd.frameworks.registry import adapter_for
from opd.shared.errors import RunFailed
from opd.shared.health import Health, score_findings
from opd.shared.records import Sample, Update
from opd.shared.spec.loader import load_recipe
from support.commands import SAMPLES, needs_samples


def batch(update=1, version=0, count=64, **teachers):
    """Each teacher is the mean and the spread of its responses' reverse KL."""
    draws = random.Random(0)
    return [
        Sample(update, task, policy_version=version, reverse_kl=draws.gauss(*shape))
        for task, shape in teachers.items()
        for _ in range(count)
    ]


def verdict(updates, samples=(), settings=(), skipped=()):
    said = []
    health = Health(load_recipe("mopd", list(settings)), skipped, said.append)
    try:
        for update in updates:
            health.check(update, samples if update is updates[0] else [])
    except RunFailed as error:
        return "stop", str(error)
    return ("warn" if said else "pass"), "\n".join(said)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((0.003, 0.002), "pass"),
        ((0.47, 0.3), "pass"),
        ((2.7, 3), "pass"),
        ((0.0006, 0.001), "warn"),
        ((0, 0), "stop"),
        ((0, 3e-7), "stop"),
        ((9, 1), "stop"),
        ((-2, 0.5), "stop"),
    ],
)
def test_one_teacher_is_judged_although_the_batch_is_plausible(shape, expected):
    found, said = verdict([Update(1, reverse_kl=0.2)], batch(sound=(0.4, 0.1), suspect=shape))
    assert found == expected
    assert ("the suspect teacher" in said, "sound" in said) == (expected != "pass", False)


@pytest.mark.parametrize(
    ("update", "samples", "setting"),
    [
        (1, batch(own=(0, 0)), "check_teachers=false"),
        (11, batch(11, 10, learnt=(0, 0)), "seed=0"),
        (1, batch(sharper=(-0.4, 0.1)), "sampling.temperature=0.5"),
        (1, batch(sharper=(-0.4, 0.1)), "sampling.top_k=1"),
        (1, batch(count=2, few=(7, 1)), "seed=0"),
        (1, batch(count=8, short=(0.001, 0.01)), "seed=0"),
    ],
)
def test_what_is_no_fault_of_a_teacher(update, samples, setting):
    assert verdict([Update(update)], samples, [setting]) == ("pass", "")


def test_the_student_as_a_teacher_is_found_at_any_temperature():
    assert verdict([Update(1)], batch(own=(0, 0)), ["sampling.temperature=0.7"])[0] == "stop"


@pytest.mark.parametrize(("value", "expected"), [(0.0, "stop"), (5e-4, "warn"), (0.004, "pass"), (None, "pass")])
def test_the_batch_stands_in_where_samples_have_no_reverse_kl(value, expected):
    assert verdict([Update(1, reverse_kl=value)], [Sample(1, "caesar_cipher")])[0] == expected


@given(st.floats(0.003, 3), st.floats(0.01, 2), st.integers(1, 128), st.integers(0, 10**6))
def test_a_sound_teacher_is_never_stopped(mean, spread, count, seed):
    draws = random.Random(seed)
    samples = [Sample(1, "task", reverse_kl=draws.gauss(mean, mean * spread)) for _ in range(count)]
    assert verdict([Update(1)], samples)[0] != "stop"


def gaps(*values, first=1, measure="logprob_gap"):
    return [Update(number, **{measure: value}) for number, value in enumerate(values, first)]


@pytest.mark.parametrize(
    ("updates", "version", "setting", "expected"),
    [
        (gaps(0.018, 0.02, None), 0, "seed=0", "pass"),
        (gaps(0.2, 0.2), 0, "seed=0", "warn"),
        (gaps(0.9), 0, "seed=0", "stop"),
        (gaps(0.0006, measure="sampler_kl"), 0, "seed=0", "pass"),
        (gaps(0.03, measure="sampler_kl"), 0, "seed=0", "warn"),
        (gaps(9, measure="sampler_kl"), 0, "seed=0", "stop"),
        (gaps(0, 0.9), 0, "max_policy_lag=0", "stop"),
        (gaps(0, 0.9, 0.9), 0, "max_policy_lag=1", "pass"),
        (gaps(0, 9, 0.1, 9), 0, "max_policy_lag=1", "warn"),
        (gaps(0, 9, 9), 0, "max_policy_lag=1", "stop"),
        (gaps(0.9, first=11), 10, "seed=0", "stop"),
        (gaps(0.9, first=11), 9, "seed=0", "pass"),
        (gaps(0.9, first=11), None, "seed=0", "pass"),
        (gaps(0.9), 0, "sampling.temperature=0.3", "pass"),
        (gaps(0.9), 0, "sampling.top_p=0.5", "pass"),
        (gaps(6, 6), 0, "sampling.temperature=2", "pass"),
        (gaps(0.9), 0, "check_teachers=false", "stop"),
    ],
)
def test_the_trainer_and_the_policy_must_agree(updates, version, setting, expected):
    found, said = verdict(updates, [Sample(updates[0].update, "task", policy_version=version)], [setting])
    assert (found, len(said.splitlines())) == (expected, int(expected != "pass"))


def test_a_stop_names_its_switch_and_the_switch_is_on_record():
    assert "skip_checks: [logprob_gap]" in verdict(gaps(9))[1]
    found, said = verdict(gaps(9, 9), skipped=["logprob_gap"])
    assert (found, said) == ("warn", "The site's skip_checks turns off these checks: logprob_gap.")


@needs_samples
@pytest.mark.parametrize(
    ("framework", "log"),
    [("miles", "miles.log"), ("slime", "slime.log"), ("verl", "verl.log"), ("prime-rl", "prime-rl.trainer.jsonl")],
)
def test_real_runs_pass(framework, log):
    updates = adapter_for(framework).read_logs([SAMPLES / "logs" / log])
    assert any(each.logprob_gap or each.sampler_kl for each in updates)
    for update in updates:
        assert verdict([dataclasses.replace(update, update=1)]) == ("pass", "")


@pytest.mark.parametrize(
    ("base", "right", "count", "is_doubted"),
    [
        (0.27, 45, 64, True),  # the published teachers' scores
        (0.553, 64, 64, True),
        (0.553, 0, 64, True),
        (0.27, 26, 64, False),
        (0.27, 4, 4, False),
    ],
)
def test_the_first_score_is_held_against_the_bases(base, right, count, is_doubted):
    samples = [Sample(1, "task", str(index)) for index in range(count)]
    summary = {"avg@8": base, "ci95": [base - 0.06, base + 0.06]}

    def found(**changed):
        return list(
            score_findings(samples, lambda each: int(int(each.problem_id) < right), {"task": summary | changed})
        )

    assert [each.switch for each in found()] == [None] * is_doubted
    assert found(complete=False) == found(ci95=None) == []


def test_a_hook_gives_a_responses_reverse_kl_or_none():
    assert reverse_kl([-1, -2], [-2, -4]) == 1.5
    for sampler, teacher in (([], []), (None, [-1]), ([-1], [-1, -1]), ([-1], [float("-inf")])):
        assert reverse_kl(sampler, teacher) is None
