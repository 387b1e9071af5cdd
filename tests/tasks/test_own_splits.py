"""How a user's rows are divided, asked and frozen."""

import json
from importlib.metadata import EntryPoint

import pytest

from opd.shared.distill.batches import Batches
from opd.shared.errors import BadInput
from opd.shared.spec.loader import load_recipe
from opd.shared.tasks.judging import judge
from opd.shared.tasks.problems import messages
from opd.shared.tasks.store import Store, sources, splits_of
from opd.shared.tasks.task_source import RowSource
from opd.shared.tasks.verifier import Verifier
from support.prompt_files import built, everything, pairs, sums, write_recipe


def sizes(splits):
    return [len(splits[name]) for name in ("train", "dev", "heldout")]


def found(splits, kind):
    return tuple(splits.survey["findings"][kind].values())


@pytest.mark.parametrize(
    ("rows", "settings", "expected"),
    [
        (2, [], [1, 1, 0]),
        (100, [], [80, 20, 0]),
        (100, ["data.dev_size=5", "data.heldout_size=6"], [89, 5, 6]),
        (100, ["data.train_size=7"], [7, 20, 0]),
        pytest.param(9000, [], [8744, 128, 128], marks=pytest.mark.slow),
    ],
)
def test_no_row_is_lost_unless_a_size_asks_for_it(tmp_path, rows, settings, expected):
    splits = built(tmp_path, sums(rows), settings=settings)
    assert sizes(splits) == expected
    assert len({each.question for each in everything(splits)}) == rows - found(splits, "unused")[0] == sum(expected)


def test_the_share_follows_the_seed_and_not_the_verifier(tmp_path):
    def held(**keys):
        return [each.problem_id for each in built(tmp_path, sums(50), **keys)["dev"]]

    assert held() == held(verifier="number") != held(settings=["data.dev_seed=1"])


def test_an_eval_file_is_used_whole_and_never_trained_on(tmp_path):
    (tmp_path / "eval.csv").write_text(sums(200).replace("What is", "what  is"))
    splits = built(tmp_path, sums(203), eval_file="eval.csv")
    assert sizes(splits) == [3, 200, 0]
    assert found(splits, "overlap") == (200, [f"prompts.csv, row {row}" for row in range(2, 7)])
    with pytest.raises(BadInput, match="left to train on"):
        built(tmp_path, sums(), eval_file="prompts.csv")


def test_overlap_is_found_however_an_accent_is_encoded(tmp_path):
    (tmp_path / "eval.csv").write_text("prompt\nCafe\u0301?\n")
    assert sizes(built(tmp_path, "prompt\nCaf\u00e9?\nTea?\n", eval_file="eval.csv")) == [1, 1, 0]


def test_only_the_eval_file_needs_answers(tmp_path):
    (tmp_path / "eval.csv").write_text(sums(3))
    assert sizes(built(tmp_path, "question\na\nb\n", eval_file="eval.csv", verifier="number")) == [2, 3, 0]
    (tmp_path / "eval.csv").write_text("question\nc\n")
    with pytest.raises(BadInput, match=r"eval\.csv has no column for the answers"):
        built(tmp_path, sums(), eval_file="eval.csv", verifier="number")


def test_columns_are_joined_or_reported_as_not_sent(tmp_path):
    text = "Instruction,Input,answer\nTranslate,chat,cat\nGreet,,hello\n"
    assert pairs(tmp_path, text, prompt_field="instruction + input") == {"Translate\n\nchat": "cat", "Greet": "hello"}
    assert found(built(tmp_path, text, prompt_field="instruction+input"), "unsent") == (0, [])
    assert found(built(tmp_path, text, prompt_field="instruction"), "unsent") == (1, ["prompts.csv, row 2: 'Input'"])
    with pytest.raises(BadInput, match=r"no column 'instruction \+ inptu'"):
        built(tmp_path, text, prompt_field="instruction + inptu")


@pytest.mark.parametrize(
    "saved",
    [
        {"question": {"0": "a", "1": "b"}, "answer": {"0": 1, "1": 2}},
        {"question": ["a", "b"], "answer": [1, 2]},
        {"columns": ["question", "answer"], "index": [0, 1], "data": [["a", 1], ["b", 2]]},
        [{"question": "a", "answer": ["1"]}, {"question": "b", "answer": [{"role": "assistant", "content": "2"}]}],
    ],
)
def test_json_as_pandas_and_datasets_save_it(tmp_path, saved):
    assert pairs(tmp_path, json.dumps(saved), "prompts.json") == {"a": "1", "b": "2"}


def test_a_failed_formula_is_no_answer(tmp_path):
    assert pairs(tmp_path, "prompt,answer\na,#N/A\nb,NA\n") == {"a": None, "b": "NA"}


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"prompt": "a", "answer": ["Paris", "paris"]}, "a list of texts"),
        (
            {"prompt": [{"role": "developer", "content": "s"}, {"role": "assistant", "tool_calls": [{}]}]},
            "calls a tool",
        ),
    ],
)
def test_a_row_that_would_be_misread_is_refused(tmp_path, row, words):
    with pytest.raises(BadInput, match=words):
        built(tmp_path, json.dumps([row]), "prompts.json", verifier="exact")


@pytest.mark.slow
def test_opd_data_says_what_another_task_trains_on_and_what_a_size_leaves_uncut(tmp_path, call):
    (tmp_path / "eval.csv").write_text(sums(130).replace("What is", "what  is"))
    recipe = write_recipe(tmp_path, sums(20), verifier="number")
    probe = "  probe: {file: eval.csv, train: false, verifier: exact}\ndata: {dev_size: 128}\n"
    recipe.write_text(recipe.read_text() + probe)
    said = " ".join(call("data", "--recipe", recipe).succeeded().out.split())
    assert "own trains on 16 of the prompts that probe is evaluated on" in said
    assert said.count("quality will say little") == said.count("With only 4 in dev") == 1
    assert "data.dev_size is at its default, 128, which cuts nothing" in said
    tasks = json.loads(call("data", "--recipe", recipe, "--json").succeeded().out)["tasks"]
    assert [each["trained_elsewhere"] for each in tasks.values()] == [{}, {"own": 16}]


def test_repeats_and_gaps_are_reported_by_row(tmp_path):
    splits = built(tmp_path, "prompt,answer\na,\n\na,5\na,5.0\n,1\nb,\nc,2\n", verifier="number")
    assert found(splits, "duplicates") == (2, ["prompts.csv, row 2", "prompts.csv, row 5"])
    assert found(splits, "empty_prompts") == (1, ["prompts.csv, row 6"])
    assert found(splits, "empty_answers") == (2, ["prompts.csv, row 2", "prompts.csv, row 7"])
    assert {each.question[0]: each.answer for each in everything(splits)} == {"a": "5", "b": None, "c": "2"}
    (unanswered,) = (each for each in splits["train"] if each.answer is None)
    assert judge(unanswered, "\\boxed{1}", False) is None


@pytest.mark.parametrize(
    ("row", "words", "kept"),
    [
        ('x,"1,234"', "row 5: the answer '1,234' could be 1.234 or 1234", 3),
        ('x,"3,5"', "row 5: the answer '3,5' seems to have a decimal comma", 3),
        ("x,many", "row 5: the answer 'many' is not a number", 3),
        ("What is 1 + 1?,3", "row 5: the same prompt has another answer in prompts.csv, row 3", 2),
    ],
)
def test_a_doubtful_truth_is_refused_or_left_out(tmp_path, row, words, kept):
    with pytest.raises(BadInput, match=words):
        built(tmp_path, sums(3) + row, verifier="number")
    assert len(pairs(tmp_path, sums(3) + row, verifier="number", bad_rows="skip")) == kept


def test_a_point_among_semicolons_may_group_thousands(tmp_path):
    with pytest.raises(BadInput, match=r"row 3: the answer '1\.500' is in a file with semicolons"):
        built(tmp_path, "prompt;answer\na;7\nb;1.500\n", verifier="number")
    assert pairs(tmp_path, "prompt;answer\na;1.500\nb;0.25\n", verifier="number") == {"a": "1.500", "b": "0.25"}
    assert pairs(tmp_path, "prompt,answer\na,7\nb,1.500\n", verifier="number") == {"a": "7", "b": "1.500"}


def test_the_decimal_mark_settles_a_doubt(tmp_path):
    text = "prompt;answer\na;1,234\nb;1.500\n"
    assert pairs(tmp_path, text, verifier="number", decimal="comma") == {"a": "1.234", "b": "1500"}
    assert pairs(tmp_path, text, verifier="number", decimal="point") == {"a": "1,234", "b": "1.500"}


@pytest.mark.parametrize(
    ("verifier", "system", "expected"),
    [
        ("none", "default", ["Q"]),
        ("exact", "default", ["Q\n\nGive your final answer between <answer> and </answer>."]),
        ("number", "null", ["Q"]),
        ("none", "简洁回答", ["简洁回答", "Q"]),
        ("number", "Be brief.", ["Be brief.", "Q\n\nPut your final answer within \\boxed{}."]),
        ("number", "End with <answer>.", ["End with <answer>.", "Q"]),
    ],
)
def test_the_model_is_told_the_format_once(tmp_path, verifier, system, expected):
    splits = built(tmp_path, "prompt,answer\nQ,1\nR,2", settings=[f"data.system_prompt={system}"], verifier=verifier)
    (problem,) = (each for each in everything(splits) if each.question[0] == "Q")
    assert [each["content"] for each in messages(problem, "reasoning-gym's")] == expected


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"draws": 5}, "draws: this is for reasoning_gym's"),
        ({"options": "{a: 1}"}, "options: a task with `file` takes none"),
        ({"dataset": "a/b"}, "only one of"),
        ({"split": "test"}, "split: this is for a task with `dataset`"),
        ({"file": None, "verifier": "number"}, "verifier: this is for a task with `file`"),
        ({"answer_field": "answer"}, "name a verifier too"),
        ({"verifier": "checks.py"}, "FILE.py:FUNCTION"),
        ({"verifier": "numbr"}, "Did you mean number"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(tmp_path, keys, words):
    with pytest.raises(BadInput, match=words):
        built(tmp_path, sums(), **keys)


def test_frozen_problems_are_read_from_disk_as_they_were_built(tmp_path):
    (source,) = sources(load_recipe(str(write_recipe(tmp_path, sums(), verifier="number"))))
    store = Store(tmp_path / "data")
    store.write(source, splits_of(source))
    path = store.path("own", "train")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    lazy, whole = store.open("own", "train"), store.read("own", "train")
    assert list(lazy) == whole == list(splits_of(source)["train"])
    assert Batches({"own": lazy}, 12, 0).for_update(2) == Batches({"own": whole}, 12, 0).for_update(2)
    find = store.finder(["own"])
    assert [find(each.problem_id) for each in whole] == whole
    assert find("own-0") is find("own-z") is None
    path.write_bytes(path.read_bytes().replace(b"What", b"Who", 1))
    with pytest.raises(BadInput, match="does not hold the problems"):
        store.open("own", "train")


class Squares(RowSource):
    def rows(self, task):
        return ({"prompt": f"{number} squared?", "answer": number**2} for number in range(task.options["count"]))


class SameLength(Verifier):
    is_isolated = False

    def credit(self, problem, answer, response):
        return float(len(answer) == len(problem.answer))


def test_another_package_adds_a_source_and_a_verifier(tmp_path, monkeypatch):
    offered = {"opd.task_sources": ("squares", "Squares"), "opd.verifiers": ("same_length", "SameLength")}
    monkeypatch.setattr(
        "opd.shared.tasks.plug_ins.entry_points",
        lambda group: [EntryPoint(offered[group][0], f"{__name__}:{offered[group][1]}", group)],
    )
    splits = built(tmp_path, None, file=None, source="squares", options="{count: 4}", verifier="same_length")
    assert sorted(each.answer for each in everything(splits)) == ["0", "1", "4", "9"]
    assert [judge(splits["dev"][0], f"<answer>{each}</answer>", False).strict for each in ("x", "xx")] == [1, 0]


@pytest.mark.slow
def test_opd_data_reports_a_mixed_recipe(tmp_path, call):
    recipe = write_recipe(tmp_path, sums(50) + "What is 1 + 1?,2", verifier="number", weight=3)
    small = ("tasks.chain_sum.teacher=miniature:random", "data.train_size=60", "data.dev_size=10", "updates=5")
    arguments = ["data", "--recipe", recipe, *(f"--set={each}" for each in small)]
    said = call(*arguments).succeeded().out
    for words in (
        "51 rows give 40 prompts in train, 10 in dev",
        "1 (prompts.csv, row 52)",
        "seen 12 times",
        "chain_sum",
    ):
        assert words in said
    own, drawn = json.loads(call(*arguments, "--json").succeeded().out)["tasks"].values()
    assert (own["rows"], own["times_seen"], own["findings"]["duplicates"]["count"], own["too_long"]) == (
        51,
        12,
        1,
        None,
    )
    assert (drawn["rows"], drawn["splits"]["train"]["count"]) == (None, 60)
