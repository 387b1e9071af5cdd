import pytest
import reasoning_gym

from opd.shared.tasks.code_answers import _READ_A_FORMULA, _READ_A_LIST, would_run
from opd.shared.tasks.problems import Problem
from opd.shared.tasks.scorer import score


@pytest.mark.parametrize("task", [*_READ_A_LIST, *_READ_A_FORMULA])
def test_an_answer_is_never_run_and_the_truth_still_scores(task, tmp_path):
    for entry in reasoning_gym.create_dataset(task, size=3, seed=0):
        problem = Problem(problem_id="0", task=task, **{key: entry[key] for key in ("question", "answer", "metadata")})
        assert score(problem, f"<answer>{problem.answer}</answer>", thinking=False) == 1
        assert score(problem, f"<answer>open({str(tmp_path / 'ran')!r}, 'w')</answer>", thinking=False) == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "formula",
    ["x**2/2 + C", "-sqrt(X)*atan(X) + ln(2) + C1", "(8 - 1e0)*3 + pi*0", "exp(2*x)", "3*Integral(cos(x), x) + const"],
)
def test_a_formula_goes_to_its_verifier(formula):
    assert not would_run("simple_integration", formula)
