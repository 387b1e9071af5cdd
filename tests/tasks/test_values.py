import json
import random
import re
from decimal import Decimal

import pytest
from reasoning_gym.factory import DATASETS, create_dataset

from opd.shared.spec.recipe import Data
from opd.shared.tasks.marks import mark
from opd.shared.tasks.problems import Problem, Source
from opd.shared.tasks.scorer import has_full_marks
from opd.tools.evaluation.scores import TaskScores
from support.commands import SAMPLES, needs_samples

WRAPPED = ("{}", "**{}**", "\\boxed{{{}}}.", "```\n{}\n```", "The answer is: {}")
EVERY_TASK = sorted(DATASETS.keys() - {"composite"})


def by_value(problem, answer):
    return mark(problem, f"<answer>{answer}</answer>", False, None).by_value


@pytest.mark.parametrize(
    ("task", "truth", "right", "wrong"),
    [
        (
            "simple_geometry",
            "185",
            ["185.0", "+185", "185 °", "\\(185^{\\circ}\\)", "$\\boxed{185.0}$.", "185\\text{ degrees}", "1.85e2"],
            ["185.000000000000000000001", "185%", "185!", "185...", "1,85", "0,185", "1_85", "370/2", "$1$85$", "inf"],
        ),
        ("basic_arithmetic", "-4312", ["\u22124,312", "-4{,}312.0"], ["4312", "-4.312", "-43,12", "-4312°", "--4312"]),
        ("leg_counting", "12", ["12 legs"], ["12 pairs", "12 hundred", "1 2"]),
        ("simple_equations", "13", ["x = 13"], ["2x = 13", "x > 13", "x = -13"]),
        ("dice", "1/2", ["\\frac{1}{2}", "0.5"], ["2/1", "1/0", "0.51"]),
        ("base_conversion", "1e2", ["1E2"], ["100", "1e02", "1e2.0"]),
        ("base_conversion", "10", ["`10`"], ["10.0", "1e1", "2"]),
        ("caesar_cipher", "ALL IS WELL", ["All is well!", "'ALL IS\nWELL.'"], ["ALL IS WE'LL", "ALLIS WELL", "."]),
        ("word_sequence_reversal", "The, the", ["The,the"], ["the, The", "The the"]),
        ("number_filtering", "['1.50', '-2']", ["[1.5, -2]"], ["[-2, 1.5]", "[1.5]", "[1.5, -2, 0]"]),
        ("rotate_matrix", "1 2\n3 4", ["1  2 \r\n3 4"], ["1 2 3 4", "12\n34", "1\n2 3 4"]),
        ("syllogism", "Yes", ["yes."], ["No", "Yes or No", "Yes?"]),
        ("codeio", "5", ["5"], ['"5"', "5.0"]),
        ("game_of_life_halting", "False", ["false"], ["True", "perhaps"]),
        ("coin_flip", "0.3125", ["5/16", "$0.3125$"], ["0", "0.3", "0.31259999e1"]),
        ("gsm_symbolic", "1288", ["1,288", "$1288", "1288 apples"], ["-1288", "1288 or 5", "not 1288", "1288/2"]),
        (
            "gsm_symbolic",
            "5",
            ["Ann has 5 more than Bob", "$5.00"],
            ["5,000", "5 million", "more than 5", "5/0", "\u22125", "-$5", ".5", "\\sqrt{5}"],
        ),
        ("puzzle24", "4*8 - 6 - 2", ["8*4 - 2 - 6"], ["6*4*1*1", "4*8 - 6 + 2"]),
        ("spell_backward", "reyornacs", ["REYORNACS"], ["reyornacsx"]),
        ("game_of_life", "[[0,1]]", ["[[0, 1]]"], ["[[0,1],[1,1]]", "[[0,1,0]]", '{"a": 1}']),
        ("simple_geometry", "7", ["**7**°", "$7$ degrees", "7\\,^\\circ"], ["7°°", "°", "7 rad", "7°30'"]),
        ("prime_factorization", "2 \u00d7 11", ["2 * 11", "$11 \\times 2$"], ["22", "2 x 1 1", "2**11", "2 + 11"]),
        ("arc_agi", "0 2\n2 0", ["0 2\n2 0"], ["2 0\n0 2"]),
    ],
)
def test_spelling_is_forgiven_and_nothing_else(task, truth, right, wrong):
    problem = Problem(task, "one", "", truth)
    assert [each for each in (*right, *wrong) if by_value(problem, each)] == right


def test_a_truth_that_its_generator_rounded_gives_way_to_the_numbers_asked():
    facts = {"direction": "ascending", "sorted_numbers": ["1.25", "2.0"]}
    problem = Problem("number_sorting", "one", "", "['1.2', '2.0']", facts)
    assert (by_value(problem, "[1.25, 2]"), by_value(problem, "[1.2, 2]")) == (True, False)


def test_a_number_passes_only_when_it_is_the_truth():
    rng = random.Random(0)
    for _ in range(500):
        truth = rng.randint(-(10 ** rng.randint(1, 25)), 10 ** rng.randint(1, 25))
        problem = Problem(rng.choice(["simple_geometry", "basic_arithmetic", "lcm"]), "one", "", str(truth))
        for given in (truth, truth + 1, -truth, truth * 10, Decimal(f"{truth}.{'0' * rng.randint(0, 30)}1")):
            spelt = rng.choice(WRAPPED).format(format(Decimal(given), rng.choice(["f", ",f", "+f", ".40f", "e"])))
            assert by_value(problem, spelt) == (given == truth), (truth, spelt)


def solution(problem):
    facts = problem.metadata
    colours = json.dumps(facts["possible_answer"]) if "possible_answer" in facts else None
    return problem.answer or facts.get("example_correct_answer") or facts.get("example_answer") or colours


def wrong_answers(right):
    """The first digit is changed, since some tasks state a tolerance for the later ones."""
    changed = re.sub("[1-9]", lambda digit: str(int(digit[0]) % 9 + 1), right, count=1)
    changed = changed if changed != right else re.sub(r"\w|❌", "7", right)
    return [changed, f"NOT {right}", f"{right} or {changed}", f"{changed} or {right}"]


@pytest.mark.parametrize("task", EVERY_TASK)
@pytest.mark.slow
def test_a_stored_problem_scores_as_a_fresh_one_and_no_wrong_answer_passes(task):
    dataset = create_dataset(task, seed=1, size=2)
    items = list(dataset)
    drawn = type("Drawn", (list,), {"seed": 1, "size": 2})(items)
    for item, fresh in zip(items, Source(task, task, {}, None, None, Data()).draw(drawn), strict=True):
        problem = Problem(**json.loads(json.dumps(vars(fresh))))
        wrong = ["", "I give up", "[7, 7, 7, 7]", '{"a": 1}', "null", "nan"]
        if right := solution(problem):
            assert has_full_marks(problem, right) == (dataset.score_answer(right, item) == 1)
            assert by_value(problem, right.strip())
            wrong += wrong_answers(right) if problem.answer else []
        assert not [each for each in wrong for form in WRAPPED if by_value(problem, form.format(each))]
        assert problem == fresh
        assert has_full_marks(problem, "I give up") == (task == "game_of_life_halting")


@needs_samples
@pytest.mark.parametrize("name", ["spellings.jsonl", "grids.jsonl"])
def test_field_spellings(name):
    for row in map(json.loads, (SAMPLES / "field-responses" / name).read_text().splitlines()):
        given = mark(
            Problem(row["task"], "one", "", row["answer"], row.get("metadata", {})), row["response"], True, None
        )
        assert (given.by_value, given.strict) == (row["expected"], row["reasoning_gym"] == 1), row


def test_a_summary_has_both_scores_and_the_cause_of_each_miss():
    tally, problem = TaskScores(thinking=True), Problem("simple_geometry", "one", "", "45")
    for answer in ("45", "45.0", "45°", "46", ""):
        tally.add(problem, f"</think><answer>{answer}</answer>", "stop", 1)
    for status in ("length", "stop", None):
        tally.add(problem, "<answer>45</answer> or is it", status, 1)
    tally.add_error("two")
    summary = tally.summary(8, 1)
    assert summary["misses"] == {"cut_off": 1, "no_answer": 3, "spelling": 2, "wrong": 1}
    assert (summary["avg@8"], summary["by_value"]["avg@8"], summary["by_value"]["pass@8"]) == (1 / 8, 3 / 8, 1)
    assert summary["by_value"]["per_problem"] == {"one": [3, 8], "two": [0, 0]}
