import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.shared.statistics import interval95, paired_difference, paired_per_token, pass_at, per_token, t975

PROBLEMS, K, TRIALS = 126, 8, 3000


def coverage(mean, alike):
    """Problems' chances are Beta distributed. `alike` is the correlation between two samples of one problem."""
    rng, size = np.random.default_rng(0), 1 / alike - 1
    means = rng.binomial(K, rng.beta(mean * size, (1 - mean) * size, (TRIALS, PROBLEMS))) / K
    return np.mean([low <= mean <= high for low, high in (interval95(row, PROBLEMS * K) for row in means)])


@pytest.mark.parametrize("mean", [0.05, 0.27, 0.553, 0.773, 0.95])
@pytest.mark.parametrize("alike", [0.05, 0.6])
def test_the_interval_covers_the_truth_95_times_in_100(mean, alike):
    assert 0.93 <= coverage(mean, alike) <= 0.97


def test_near_the_ceiling_the_interval_claims_no_certainty():
    assert coverage(0.996, 0.1) >= 0.93
    assert interval95([1.0] * PROBLEMS) == pytest.approx([0.9698, 1], abs=1e-4)
    assert interval95([0.5]) is None


@pytest.mark.parametrize("gain", [0, 0.1])
def test_the_paired_interval_covers_the_true_difference(gain):
    rng, covered, apart = np.random.default_rng(1), [], []
    for _ in range(2000):
        chances = rng.beta(0.6, 0.6, PROBLEMS)
        a, b = (dict(enumerate(rng.binomial(K, each) / K)) for each in (chances + 2 * gain * (1 - chances), chances))
        found = paired_difference(a, b)
        covered.append(found.ci95[0] <= gain <= found.ci95[1])
        apart.append(found.distinguishable)
    assert 0.93 <= np.mean(covered) <= 0.97
    assert np.mean(apart) >= 0.99 if gain else np.mean(apart) <= 0.07


def test_a_few_problems_prove_nothing():
    assert not paired_difference({"a": 1, "b": 1, "c": 1}, {"a": 0.5, "b": 0.5, "c": 0.5}).distinguishable
    assert paired_difference({"a": 1, "b": 0}, {"a": 0.25, "c": 1}).difference == 0.75
    assert paired_difference({"a": 1}, {"b": 1}).difference is None


def test_students_quantiles_match_the_tables():
    assert [t975(each) for each in (1, 2, 5, 6, 10, 30, 125)] == pytest.approx(
        [12.706, 4.303, 2.571, 2.447, 2.228, 2.042, 1.979], abs=1.5e-3
    )


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.integers(1, 8))
def test_pass_at_k_is_the_share_of_subsets_that_hold_a_right_sample(samples, k):
    k = min(k, len(samples))
    subsets = [any(subset) for subset in itertools.combinations(samples, k)]
    assert pass_at(k, len(samples), sum(samples)) == pytest.approx(np.mean(subsets))


@given(st.floats(0, 1), st.integers(1, K))
def test_pass_at_k_is_unbiased(chance, k):
    weights = [math.comb(K, right) * chance**right * (1 - chance) ** (K - right) for right in range(K + 1)]
    expected = sum(weight * pass_at(k, K, right) for right, weight in enumerate(weights))
    assert expected == pytest.approx(1 - (1 - chance) ** k, abs=1e-12)


@pytest.mark.slow
def test_the_interval_per_token_covers_where_a_prompt_decides_length_and_kl():
    rng, trials = np.random.default_rng(0), 400
    covered = {"mean": 0, "change": 0}
    for _ in range(trials):
        is_long = rng.random(64) < 0.25
        tokens, level = np.where(is_long, 900, 100), np.where(is_long, 0.2, 1.0)  # 0.4 a token, but 0.8 a prompt
        before, after = (
            {str(at): [scale * level[at] * n + rng.normal(0, n**0.5), n] for at, n in enumerate(tokens)}
            for scale in (1, 0.5)
        )
        (low, high), (least, most) = per_token(before)[1], paired_per_token(after, before).ci95
        covered["mean"] += int(low <= 0.4 <= high)
        covered["change"] += int(least <= -0.2 <= most)
    assert all(0.92 <= count / trials <= 0.98 for count in covered.values()), covered
