"""The verdicts on a user's tasks."""

import pytest

from opd.shared.errors import BadInput
from opd.shared.tasks import isolation, plug_ins, user_code
from opd.shared.tasks.answers import find_answer
from opd.shared.tasks.judging import judge
from opd.shared.tasks.problems import Problem
from opd.shared.tasks.unanswered import Unanswered
from support.prompt_files import built, sums


def problem(verifier, truth):
    return Problem("own", "own-1", "?", truth, {"verifier": verifier, "answer_formats": ["tags", "boxed"]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\boxed{1} or rather \boxed{\frac{1}{2^{3}}}.", r"\frac{1}{2^{3}}"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"\boxed{4}, within \boxed{} as asked", "4"),
        (r"<answer>1</answer> \boxed{2}", "2"),
        (r"\boxed{2} <answer>no <answer> 1 </answer>", "1"),
        (r"\boxed{\frac{1}{2}", None),
        ("</answer> <answer>1", None),
        (r"\boxed{4} in \boxed{ }", "4"),
        (r"<answer>So it is $\boxed{18}$, from 3*6.</answer>", "18"),
        (r"<answer>\boxed{1} or \boxed{2}</answer>", r"\boxed{1} or \boxed{2}"),
        ("\\boxed{" * 20_000 + "<answer>" * 20_000, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_last_answer_is_found(text, expected):
    assert find_answer(text, ("tags", "boxed")) == expected


@pytest.mark.parametrize(
    ("verifier", "truth", "answer", "strict", "by_value"),
    [
        *[("number", "0.5", each, 1, True) for each in ("1/2", ".50", r"\dfrac{1}{2}", "5e-1", r"\boxed{0.5}")],
        *[("number", "1234", each, 1, True) for each in ("1,234", "1{,}234", r"\$1234.00", "x = 1234", "1 234")],
        ("number", "-$5", "\u22125", 1, True),
        ("number", "18", r"18 \text{ dollars}", 0, True),
        *[("number", "18", each, 0, False) for each in ("18 or 19", "not 18", "-18", "118", "18 million", "18x", "")],
        *[("number", "18", each, 0, False) for each in ("18/0", "18!", "1e999999999", "9" * 5000, "18^x", "x - 18")],
        ("number", "1/3", "0.3333333333333333", 0, False),
        ("number", "12345678901234567890", "12345678901234567891", 0, False),
        ("exact", "New York", "New  York", 1, True),
        ("exact", "New York", "**new york**.", 0, True),
        *[
            ("number", "1000", each, 1, True)
            for each in (r"1,\!000", r"1 \times 10^{3}", r"\text{\$}1000", r"1000\,\%")
        ],
        *[("number", "-1.5", each, 1, True) for each in ("-1 1/2", r"-1\frac{1}{2}", r"\displaystyle -\frac32")],
        *[("number", "18", each, 0, True) for each in (r"18\text{ m}", r"18 \, \text{cm}^2")],
        *[("number", "18", each, 0, False) for each in ("18 millions", "18 tenths", r"12\frac{12}{2}", "1 8", "1800")],
        ("number", "18", "\uff11\uff18", 1, True),
        ("number", "32", "3²", 0, False),
        ("number", "50%", "0.5", 0, True),
        ("number", "0.5", r"50\%", 0, True),
        ("exact", "7.0", "7", 0, True),
        ("exact", "007", "7", 0, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_verdicts(verifier, truth, answer, strict, by_value):
    verdict = judge(problem(verifier, truth), f"<answer>{answer}</answer>", False)
    assert (verdict.strict, verdict.by_value) == (strict, by_value)


@pytest.mark.parametrize(
    ("response", "status", "strict"),
    [
        (r"\boxed{4}", "stop", 1),
        (r"\boxed{3}</think>\boxed{4}", "stop", 1),
        (r"\boxed{4}</think>No idea.", "stop", 0),
        (r"<think>\boxed{4}", None, 0),
        (r"Maybe \boxed{4}, but wait", "length", 0),
    ],
)
def test_a_model_that_does_not_think_scores_but_a_thought_does_not(response, status, strict):
    assert judge(problem("number", "4"), response, True, status).strict == strict
    counts = Unanswered()
    counts.add(response, status, True, problem("number", "4"))
    assert (counts.without_answer, counts.still_thinking) == (1 - strict, 0)


def test_without_a_verifier_nothing_is_scored():
    assert judge(problem("none", None), "4", False) is None


@pytest.mark.slow
def test_math_compares_expressions():
    cases = [(r"\frac{\sqrt{2}}{2}", r"1/\sqrt{2}", 1), ("(x+1)^2", "$x^2+2x+1$", 1), ("2x", "2", 0), ("45", "145", 0)]
    cases += [("x**10", "x^{10}", 1), ("2*pi", r"2\pi", 1), ("1/3", "0.333333", 1), ("0.0000001", "0.0000002", 0)]
    cases += [("listen", "silent", 0), ("Even", "even", 1), ("xy", "yx", 1)]
    for truth, answer, strict in cases:
        assert judge(problem("math", truth), f"<answer>{answer}</answer>", False).strict == strict, truth


@pytest.mark.parametrize(
    ("verifier", "text", "truth"),
    [
        *[("number", each, "72") for each in ("#### 72", "So 8*9. #### 72", "<<8*9=72>>\n####72")],
        ("number", "Sum.\n#### 1,080", "1,080"),
        ("number", "$1,234", "$1,234"),
        ("math", r"It is $\boxed{1,000}$.", "1,000"),
        ("exact", "<<8*9=72>>\n#### 72", "72"),
        ("exact", "C#### 1", "C#### 1"),
    ],
)
def test_the_truth_of_a_worked_solution_is_its_end(verifier, text, truth):
    assert plug_ins.verifier_named(verifier).read_truth(text, None) == truth


@pytest.mark.parametrize(
    ("verifier", "text", "words"),
    [
        ("number", "1.23457E+11", "rounded by a spreadsheet"),
        ("number", "5 kg", "has a unit"),
        ("math", r"\frac{1}{2", "has a brace"),
        ("math", "First we add 2 to 3, and then we take the half of what we have got.", "is prose"),
    ],
)
def test_a_truth_that_no_response_could_match_is_refused(verifier, text, words):
    with pytest.raises(ValueError, match=words):
        plug_ins.verifier_named(verifier).read_truth(text, None)


@pytest.mark.parametrize(
    ("parameters", "given"),
    [
        ("a, b, /", "found true"),
        ("truth, answer", "true found"),
        ("correct_answer, model_answer", "true found"),
        ("ground_truth, prediction, **others", "true found"),
        ("response, truth", "found true"),
        ("completion, answer", "found true"),
        ("prompt, response", "? found"),
        ("question, response, answer", "? found true"),
        ("response", "found"),
        ("answer, truth, *, response, tolerance='own'", "found true whole own"),
        ("guess, truth, response", "found true whole"),
        ("a, b, response", "found true whole"),
    ],
)
def test_a_functions_parameters_get_what_their_names_say(parameters, given):
    code = f"def check({parameters}):\n    return [each for each in locals().values() if each] == {given.split()}"
    function = user_code.Function(f"{user_code.trust(code)}:check")
    function.prepare()
    assert function.credit(problem("function", "true"), "found", "whole") == 1


def test_math_names_its_extra(tmp_path, monkeypatch):
    plug_ins.verifier_named.cache_clear()
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(BadInput, match=r"pip install 'opd-bench\[math\]'"):
        built(tmp_path, sums(), verifier="math")


UNRULY = """
import ctypes, os, sys
print("loading")
def check(answer, truth, prompt):
    print("0.0", flush=True)
    os.write(1, b"0.0\\n")
    acts = {"raise": lambda: 1 / 0, "exit": sys.exit, "die": lambda: os._exit(0), "read": input, "none": lambda: None,
            "nan": lambda: float("nan"), "text": lambda: "1", "half": lambda: 0.5,
            "hang": lambda: ctypes.PyDLL(None).sleep(600)}
    return acts[answer]() if answer in acts else answer == truth and prompt.startswith("What")
"""


@pytest.mark.slow
def test_a_verifier_that_misbehaves_leaves_one_sample_unscored(tmp_path, monkeypatch, capsys):
    (tmp_path / "checks.py").write_text(UNRULY)
    asked = built(tmp_path, sums(), verifier="checks.py:check")["dev"][0]
    assert asked.question.endswith("+ 1?")
    for act in ("raise", "exit", "die", "read", "none", "nan", "text", "hang"):
        with monkeypatch.context() as patch:
            patch.setattr(isolation, "LIMIT_S", 0.3 if act == "hang" else isolation.LIMIT_S)
            assert judge(asked, act, False) is None, act
        assert judge(asked, asked.answer, False).strict == 1, act
    assert [judge(asked, each, False).credit for each in ("half", "wrong \ud83d")] == [0.5, 0]
    said = capsys.readouterr()
    assert "ZeroDivisionError: division by zero (line 7)" in said.err
    assert not said.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def check(:", "SyntaxError"),
        ("def chek(answer, truth): ...", "no function check. Did you mean chek"),
        ("def check(answer, truth, more): ...", r"must take \(answer, truth\)"),
        ("import beside", "can import installed packages only"),
        ("def check(answer, truth): answer == truth", "returned None"),
    ],
)
def test_a_verifier_that_cannot_work_is_refused_at_once(tmp_path, code, words):
    (tmp_path / "checks.py").write_text(code)
    with pytest.raises(BadInput, match=words):
        built(tmp_path, sums(), verifier="checks.py:check")
