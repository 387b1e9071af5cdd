"""A file of prompts reads the same however it was saved."""

import csv
import datetime
import io
import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from opd.shared.errors import BadInput
from opd.shared.tasks import tables
from opd.shared.tasks.problems import messages
from support.prompt_files import built, everything, pairs, sums

TEXTS = ["007", "1.50", "NA", "null", "2024-01-02", "1e5", "123456789012345678901234567890", "TRUE", "café"]
ROWS = {f'Où est, "la" n°{at};\nvoilà': text for at, text in enumerate(TEXTS)}


def sheet(delimiter=",", end="\n", header=("question", "answer"), before=(), after=(), gap=False, rows=ROWS):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    for row in (header, *rows.items()):
        writer.writerows([[*before, *row, *after], *([["", ""]] if gap else [])])
    return text.getvalue().replace("\n", end)


SAVES = {
    "clean": sheet(),
    "bom": sheet().encode("utf-8-sig"),
    "utf-16": sheet("\t", "\r\n").encode("utf-16"),
    "cp1252": sheet(";", "\r\n").encode("cp1252"),
    "cr": sheet(end="\r"),
    "sep": "sep=;\n" + sheet(";"),
    "empty rows and columns": "\n,,,\n" + sheet(before=[""], after=["", ""], gap=True),
    "title": "Our prompts, second draft;\nPrompt;\n;\n" + sheet(";"),
    "header": sheet(header=(" Question ", "ANSWER")),
    "index": sheet(before=["1"], after=["notes"]),
}


@pytest.mark.parametrize("save", SAVES)
def test_a_spreadsheets_save_reads_as_the_clean_file(tmp_path, save):
    assert pairs(tmp_path, SAVES[save]) == ROWS


def test_every_format_gives_the_same_splits(tmp_path):
    rows = [{"question": question, "answer": answer} for question, answer in reversed(ROWS.items())]
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    lines = "\n\n".join(map(json.dumps, rows))
    files = {"a.parquet": None, "a.TSV": sheet("\t"), "a.jsonl": lines, "lines.json": lines, "a.json": json.dumps(rows)}
    files["wrapped.json"] = json.dumps({"data": rows}, indent=2)
    clean = built(tmp_path, sheet(), verifier="exact")
    for name, content in files.items():
        assert built(tmp_path, content, name, verifier="exact") == clean, name


CELL = st.text("ab ,;\t\"'\né|", min_size=1, max_size=12).map(lambda text: f"a{text}b")


@pytest.mark.slow
@given(st.dictionaries(CELL, CELL, min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_cell_survives(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(sheet(delimiter, rows=rows))
    read = tables.read_rows(path, lambda header: int("question" in header))
    assert {row.cells["question"]: row.cells["answer"] for row in read} == rows


def test_one_column_may_hold_commas_with_or_without_quotes(tmp_path):
    text = 'Prompt\nName a red, round fruit; one only\n"Say ""hi"", twice"\nA 5" nail,\ttoo\n'
    expected = ["Name a red, round fruit; one only", 'Say "hi", twice', 'A 5" nail,\ttoo']
    assert pairs(tmp_path, text, verifier=None) == dict.fromkeys(expected)


def test_json_numbers_stay_as_written(tmp_path):
    written = ["1.50", "1e5", "123456789012345678901234567890", "0", "false", '[1,2.50,"a"]']
    lines = [f'{{"prompt": "{each[:4]}", "answer": {each}}}' for each in (*written, "3.0", "NaN", "null")]
    assert pairs(tmp_path, "\n".join(lines), "a.jsonl") == {
        **{each[:4]: each for each in written},
        **{"3.0": "3", "NaN": None, "null": None},
    }


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([2**62 + 1, None, 0]), [str(2**62 + 1), None, "0"]),
        (pa.array([3.0, float("nan"), 0.1]), ["3", None, "0.1"]),
        (pa.array([3.0, None, 0.1], pa.float32()), ["3", None, "0.1"]),
        (pa.array([datetime.datetime(2024, 1, 2)] * 3), ["2024-01-02"] * 3),
    ],
)
def test_parquet_numbers_with_gaps(tmp_path, column, expected):
    parquet.write_table(pa.table({"prompt": list("abc"), "answer": column}), tmp_path / "a.parquet")
    assert pairs(tmp_path, None, "a.parquet") == dict(zip("abc", expected, strict=True))


def test_a_field_within_an_object(tmp_path):
    lines = "\n".join(json.dumps({"prompt": each, "reward": {"truth": each * 2}}) for each in "ab")
    assert pairs(tmp_path, lines, "a.jsonl", answer_field="reward.truth") == {"a": "aa", "b": "bb"}


def chat(number):
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", f"{number}?")]
    return [{"role": role, "content": text} for role, text in (*turns, ("assistant", f"So \\boxed{{{number}}}."))]


@pytest.mark.parametrize("notation", [None, json.dumps, repr])
def test_a_chat_keeps_its_own_system_message_and_its_last_reply_is_the_answer(tmp_path, notation):
    if notation:
        name, text = "a.csv", sheet(header=("messages", "note"), rows={notation(chat(n)): "" for n in (1, 2)})
    else:
        name, text = "a.jsonl", "\n".join(json.dumps({"messages": chat(n)}) for n in (1, 2))
    splits = built(tmp_path, text, name, ["data.system_prompt=Be long."], verifier="number")
    for problem in everything(splits):
        asked = {"role": "user", "content": f"{problem.answer}?\n\nPut your final answer within \\boxed{{}}."}
        assert messages(problem, "ignored") == [*chat(0)[:3], asked]
    assert sorted(each.answer for each in everything(splits)) == ["1", "2"]


@pytest.mark.parametrize(
    ("name", "content", "keys", "words"),
    [
        ("a.csv", "Title\nFrage;Antwort\na;1\n", {}, "Its columns are 'Frage', 'Antwort'. Name one in tasks.own.pro"),
        ("a.csv", sums(), {"prompt_field": "qestion"}, "'question', 'answer'. Did you mean question?"),
        ("a.csv", "prompt,gold\na,1\nb,2", {}, "no column for the answers. Its columns are 'prompt', 'gold'"),
        ("a.jsonl", '{"q": "a"}\n{"r": "b"}', {}, "Its columns are 'q', 'r'"),
        ("a.csv", "instruction,input,answer\na,b,1\n", {}, "columns 'instruction' and 'input'"),
        ("a.csv", "prompt,answer,answer\na,1,2\n", {}, "columns 'answer' and 'answer'"),
        ("a.csv", "prompt,answer\na,1\nb, then c,2\n", {}, "row 3: it has more cells"),
        ("a.csv", 'prompt,answer\na,1\n"b,2\nc,3\n', {}, "row 3: a quote is left open"),
        ("a.csv", "prompt,answer\n", {}, "holds no prompts"),
        ("a.csv", "", {}, "holds no prompts"),
        ("a.csv", b"PK\x03\x04", {}, "Save it as one"),
        ("a.csv", b"prompt,answer\n" + (b"a" * 999 + b",1\n") * 300 + b"\xe9,1\n", {}, "Save the file as UTF-8"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": \n', {}, "line 2: not valid JSON"),
        ("a.jsonl", '{"prompt": "\\ud83d", "answer": 1}', {}, "item 1: it holds half a character"),
        ("a.jsonl", '{"prompt": [{"role": "tool"}], "answer": 1}', {}, "role 'tool'"),
        ("a.parquet", "prompt", {}, "not a whole Parquet file"),
        ("a.csv", None, {}, "Cannot read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, name, content, keys, words):
    with pytest.raises(BadInput) as refusal:
        built(tmp_path, content, name, verifier="number", **keys)
    assert words in str(refusal.value)
    assert name in str(refusal.value)


@pytest.mark.parametrize(("limit", "words"), [("MAX_ROWS", "more than 10 rows"), ("MAX_BYTES", "over the limit")])
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, limit, words):
    monkeypatch.setattr(tables, limit, 10)
    with pytest.raises(BadInput, match=words):
        built(tmp_path, sums())
