import pytest

from opd.shared.tasks.problems import Problem
from opd.shared.tasks.scorer import score

ANGLE = Problem("simple_geometry", "one", "What is the angle?", "45")


@pytest.mark.parametrize(
    ("response", "with_thinking", "without"),
    [
        ("<think>hm</think><answer>45</answer>", 1, 1),
        ("hm</think>So: <answer>\n45 </answer>.", 1, 1),
        ("</think><answer>44</answer><answer>45</answer>", 1, 1),
        ("</think><answer>45</answer><answer>44</answer>", 0, 0),
        ("</think><answer>45</answer><answer>4", 1, 1),
        ("</think><answer>145</answer>", 0, 0),
        ("</think><answer>45°</answer>", 0, 0),
        ("<think><answer>45</answer></think>", 0, 0),
        ("</think><answer>45</answer></think>", 0, 0),
        ("<think>maybe <answer>45</answer>", 0, 1),
        ("</think>45", 0, 0),
        ("", 0, 0),
        ("</think>" + "<answer>" * 100_000, 0, 0),
    ],
    ids=lambda value: str(value)[:50],
)
def test_only_a_wholly_right_final_answer_scores(response, with_thinking, without):
    assert (score(ANGLE, response, thinking=True), score(ANGLE, response, thinking=False)) == (with_thinking, without)
