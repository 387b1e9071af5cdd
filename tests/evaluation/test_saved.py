"""`opd benchmark --responses`, and `--against`."""

import codecs
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.shared.spec.loader import load_recipe
from opd.shared.tasks.problems import Source
from opd.tools.evaluation import json_rows as reading

TASK = "simple_geometry"


def row(problem, right, **more):
    response = f"é \u2028 hm</think><answer>{40 + problem if right else 1}</answer>"
    return {"task": TASK, "problem_id": str(problem), "answer": str(40 + problem), "response": response, **more}


def table(*correct, samples=4):
    return [row(problem, sample < right) for problem, right in enumerate(correct) for sample in range(samples)]


def lines(rows, end="\n"):
    return "".join(json.dumps(each, ensure_ascii=False) + end for each in rows).encode()


ROWS = table(4, 0, 1, 2)
CLEAN = lines(ROWS)


@pytest.fixture
def rescore(call, tmp_path):
    def invoke(data, *options, out="out"):
        (tmp_path / "saved").write_bytes(data)
        result = call("benchmark", "--responses", "saved", "--out", out, *options)
        if result.status == 0:
            result.tasks = json.loads((tmp_path / out / "summary.json").read_text())["tasks"]
        return result

    return invoke


def test_the_scores_of_a_small_file(rescore):
    found = rescore(CLEAN).succeeded().tasks[TASK]
    assert found["avg@4"] == 7 / 16
    assert [found[f"pass@{k}"] for k in (1, 2, 3, 4)] == pytest.approx(
        [7 / 16, (1 + 3 / 6 + 5 / 6) / 4, 11 / 16, 3 / 4]
    )
    assert [found[key] for key in ("always", "sometimes", "never")] == [0.25, 0.5, 0.25]
    assert found["per_problem"] == {"0": [4, 4], "1": [0, 4], "2": [1, 4], "3": [2, 4]}
    assert all(found[key] is None for key in ("truncated", "response_tokens", "tokens_per_s", "cost_usd"))


def parsed(each):
    thought, _, content = each["response"].partition("</think>")
    return each | {"reasoning_content": thought, "response": content}


FORMS = {
    "gzip": gzip.compress(CLEAN),
    "BOM": codecs.BOM_UTF8 + CLEAN,
    "joined, with two BOMs": codecs.BOM_UTF8 + lines(ROWS[:5]) + codecs.BOM_UTF8 + lines(ROWS[5:]),
    "UTF-16": CLEAN.decode().encode("utf-16"),
    "a Windows code page": CLEAN.decode().encode("cp1252", errors="replace"),
    "CRLF": lines(ROWS, "\r\n"),
    "CR": lines(ROWS, "\r"),
    "blank lines": b"\n" + lines(ROWS, "\n \n"),
    "no last newline": CLEAN.rstrip(),
    "array": json.dumps(ROWS).encode(),
    "all at once": gzip.compress(codecs.BOM_UTF8 + json.dumps(ROWS, indent=2).replace("\n", "\r\n").encode()),
    "numbers": lines(
        each | {key: (int, float, str)[at % 3](each[key]) for key in ("answer", "problem_id")}
        for at, each in enumerate(ROWS)
    ),
    "empty errors": lines(each | {"error": (None, "", False, float("nan"))[at % 4]} for at, each in enumerate(ROWS)),
    "another order and spelling": lines(each | {"task": "Simple-Geometry"} for each in reversed(ROWS)),
    "a reasoning parser": lines(map(parsed, ROWS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them_score_like_clean_ones(rescore, form):
    assert rescore(FORMS[form]).succeeded().tasks == rescore(CLEAN).tasks


def test_each_problem_weighs_the_same_whatever_its_count_and_errors_are_left_out(rescore):
    failed = {"task": TASK, "problem_id": 2, "error": "timeout"}
    uneven = [*ROWS[:4], row(0, True), row(1, False), row(2, True), row(2, False), failed, failed, *ROWS[12:]]
    result = rescore(lines(uneven)).succeeded()
    found = result.tasks[TASK]
    assert (found["avg@4"], found["pass@1"], found["errors"], found["complete"]) == (0.5, 0.5, 2, False)
    assert "incomplete" in result.out


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (CLEAN[:-20], ["line 16", "cut off"]),
        (lines(ROWS[:2])[:-20] + b"\n" + CLEAN, ["line 2", "not valid JSON"]),
        (json.dumps(ROWS, indent=1).encode()[:-2], ["line 97", "cut off"]),
        (gzip.compress(CLEAN)[:-20], ["cut off"]),
        *(
            (b"\n" + lines([ROWS[0], {key: ROWS[0][key] for key in ROWS[0] if key != field}]), ["line 3", field])
            for field in ROWS[0]
        ),
        (lines([row(0, True, response=None)]), ["line 1", "response is missing"]),
        (lines([row(0, True, answer=None)]), ["line 1", "answer is missing"]),
        (lines([row(0, True, response=["a", "b"])]), ["line 1", "response should be text"]),
        (lines([row(0, True), row(0, True, answer=7)]), ["line 2", "line 1", "the truth"]),
        (lines([row(0, True, task="geometry_simpel")]), ["line 1", "no task"]),
        (b"task,problem_id\n", ["line 1", "not valid JSON"]),
        (b"[3]", ["line 1", "not a JSON object"]),
        (b"[" * 100_000, ["line 1"]),
        (b"", ["no response"]),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_broken_file_is_named_with_its_line(rescore, tmp_path, data, words):
    rescore(data).refused("saved", *words)
    assert not (tmp_path / "out").exists()


def test_a_verifier_that_needs_metadata_never_scores_zero_for_the_lack_of_it(rescore):
    source = Source.of(load_recipe("mopd", ["tasks.countdown.train=false"]), "countdown")
    (problem,) = source.draw(source.dataset())
    bare = {**vars(problem), "metadata": None, "response": f"</think><answer>{problem.answer}</answer>"}
    rescore(lines([bare])).refused("line 1", "metadata")
    rescore(lines([bare | {"metadata": {"run": "mine", "source_dataset": None}}])).refused("line 1", "metadata")
    assert rescore(lines([bare | {"metadata": problem.metadata}])).tasks["countdown"]["avg@1"] == 1


@given(
    st.lists(st.dictionaries(st.text(), st.text() | st.floats(allow_nan=False) | st.none(), max_size=3), max_size=4),
    st.integers(1, 30),
    st.booleans(),
)
def test_rows_and_their_lines_do_not_depend_on_where_a_read_ends(tmp_path_factory, rows, chunk, escaped):
    path = tmp_path_factory.getbasetemp() / "rows.jsonl"
    path.write_bytes("".join(json.dumps(each, ensure_ascii=escaped) + "\r\n" for each in rows).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_CHUNK", chunk)
        assert list(reading.json_rows(path)) == list(enumerate(rows, 1))


def test_two_benchmarks_are_compared_by_problem(rescore, call, tmp_path):
    """The two intervals overlap widely, and only the pairing shows that one model is better at every problem."""
    rescore(lines(table(*[0, 1, 2, 3] * 3)), out="a")
    assert "higher" in rescore(lines(table(*[1, 2, 3, 4] * 3, 0)), "--against=a", out="b").succeeded().out
    found = json.loads((tmp_path / "b" / "comparison.json").read_text())["tasks"][TASK]
    assert (found["difference"], found["problems"], found["distinguishable"]) == (0.25, 12, True)
    assert "lower" in call("benchmark", "a", "--against", "b/summary.json").succeeded().out
    assert "not distinguishable" in rescore(lines(table(*[3, 2, 1, 1] * 3)), "--against=a", out="c").out
    rescore(lines([row(99, True)]), "--against=a", out="d").refused("share no problem")
    call("benchmark", "a", "--against", "nowhere").refused("nowhere", "summary.json")


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ([], "MODEL"),
        (["--responses=absent", "--out=x"], "absent"),
        (["--responses=f"], "--out"),
        (["--responses=f", "--out=x", "--samples=2"], "--samples"),
        (["./absent", "--out=x"], "no such folder"),
        ([".", "--out=x", "--samples=0"], "samples"),
        ([".", "--out=x", "--split=heldot"], "heldout"),
        ([".", "--out=x", "--tasks=cesar"], "caesar_cipher"),
        ([".", "--out=x", "--gpus=3", "--tensor-parallel=2"], "--gpus"),
        ([".", "--out=x", "--gpus=2", "--set=site.runtimes.vllm.image=/a.sqsh"], "--slurm"),
        ([".", "--out=x", "--gpus=2", "--set=site.runtimes.vllm.environment=absent"], "absent/bin/python3"),
        (["--url=ftp://127.0.0.1", "--out=x"], "http://"),
    ],
)
def test_bad_options_are_refused(call, tmp_path, options, word):
    call("benchmark", *options).refused(word)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "words", [("completed", "Truncated", "ABORTED"), ({"type": "stop"}, {"type": "length"}, {"type": "abort"})]
)
def test_other_engines_words_for_how_a_response_ended(rescore, words):
    found = rescore(lines(row(0, at == 0, finish_reason=word) for at, word in enumerate(words))).tasks[TASK]
    assert (found["avg@3"], found["truncated"], found["errors"]) == (0.5, 0.5, 1)
    rescore(lines([row(0, False, status="crashed")])).refused("line 1", "'crashed'")


def test_one_id_with_another_truth_is_another_problem(rescore):
    rescore(CLEAN, out="first").succeeded()
    rescore(lines(each | {"answer": "7"} for each in ROWS), "--against", "first").refused("share no problem")


def test_a_length_may_be_text(rescore):
    assert rescore(lines(row(0, True, tokens=each) for each in ("10", 20.0, 30))).tasks[TASK]["generated_tokens"] == 60
