from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from opd.shared.spec.shares import shares_of, turns

WEIGHTS = st.dictionaries(st.sampled_from("abcde"), st.floats(0.01, 100), min_size=1)


@settings(derandomize=True, max_examples=50)
@given(st.integers(1, 300), WEIGHTS)
def test_shares_fill_the_batch_and_are_within_one_prompt_of_the_weights(prompts, weights):
    shares = shares_of(prompts, weights)
    assert sum(shares.values()) == prompts
    assert all(abs(shares[task] - prompts * weight / sum(weights.values())) < 1 for task, weight in weights.items())
    assert Counter(turns(shares)) == +Counter(shares)


def test_tasks_take_turns_by_their_shares():
    assert turns({"b": 2, "a": 2}) == ["b", "a", "b", "a"]
    assert turns({"a": 4, "b": 2}) == ["a", "b", "a", "a", "b", "a"]
