import csv
import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.frameworks.reference.adapter import Reference
from opd.shared.records import Update
from opd.tools.analysis.case_study import write_case_study
from opd.tools.analysis.importers.table import read_tables
from support.commands import SAMPLES, case_study, needs_samples
from support.evidence import cluster_run

CLEAN = "update,window_s,step_s,train_s,train_tokens\n1,1200.5,310.125,250.125,1500250\n2,300.125,,,804978\n"
ROWS = [
    {"update": 1, "window_s": 1200.5, "step_s": 310.125, "train_s": 250.125, "train_tokens": 1_500_250},
    {"update": 2, "window_s": 300.125, "train_tokens": 804_978},
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def run_import(call, tmp_path):
    def invoke(content, *options, layout="h100x3"):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return call("import", "table", "t.csv", "--layout", layout, "--out", "run", *options)

    return invoke


@needs_samples
@pytest.mark.parametrize(
    ("name", "layout", "recipe", "median", "cost"),
    [
        ("verl-555", "h100x3", "opd-caesar", 182, 183.12),
        ("verl-562", "h100x2", "opd-caesar", 203, 138.71),
        ("miles-535", "h100x3", "mopd", 123, 144.87),
    ],
)
def test_the_published_runs(run_import, tmp_path, name, layout, recipe, median, cost):
    run_import((SAMPLES / "published" / f"{name}.csv").read_bytes(), "--recipe", recipe, layout=layout).succeeded()
    study = case_study(tmp_path / "run")
    summary, last = study["summary"], study["updates"][-1]
    assert (round(summary["median_update_s"]), round(summary["cost_usd"], 2)) == (median, cost)
    if name == "miles-535":
        assert round(summary["filtered_ratio"], 2) == 0.37
    else:
        assert last["step_s"] is last["train_s"] is last["wait_s"] is last["mfu"] is None
    if name == "verl-555":
        assert round(study["updates"][1]["mfu"], 4) == 0.0297


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN,
        CLEAN.replace(",", ";"),
        GERMAN.replace(";", "\t").encode("utf-16"),
        GERMAN.replace("1200", "1.200").replace("1500250", "1.500.250").replace("804978", "804.978"),
        GERMAN.replace("1200", "1\u202f200").replace("1500250", "1 500 250"),
        ("Läufe, März 2026;;;;\r\n;;;;\r\n" + GERMAN.replace("\n", "\r\n") + ";;;;\r\n").encode("cp1252"),
        "\ufeffsep=;\n" + GERMAN,
        CLEAN.replace("1200.5", '"1,200.5"').replace("1500250", '"1,500,250"').replace("804978", '"804,978"'),
        CLEAN.upper().replace("\n", ",\r"),
        CLEAN.replace(",,,", ",N/A,-,").replace(",", ", ").replace("1500250", "1.50025E+06"),
        CLEAN.replace("update,window_s,step_s,train_s,train_tokens", "Step,Window (s),Step [s],train s,Train Tokens"),
        CLEAN.replace("\n2", "\n\nupdate,window_s,step_s,train_s,train_tokens\n2") + "Total,1500.625,,,2305228\n",
        CLEAN.replace("\n1,", "\n-,s,s,s,tokens\n1,") + "Exported on 3 May\n",
        CLEAN.replace("\n1,", "\n0,").replace("\n2,", "\n1,"),
        CLEAN.replace("\n", ",eval\n0,,,,,0.27\n", 1),
        CLEAN.replace("\n", ",Steps\n", 1).replace("1500250", "1500250,4"),
        "\n".join(CLEAN.splitlines()[at] for at in (0, 2, 1, 2)),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    assert read_tables([tmp_path / "t.csv"], None, True)[0] == ROWS


@given(
    st.lists(st.tuples(st.integers(0, 10**7), st.integers(0, 10**8)), min_size=1, max_size=6),
    st.sampled_from(
        [(",", ".", ""), (",", ".", ","), (";", ",", ""), (";", ",", "."), (";", ".", "'"), ("\t", ".", "")]
    ),
)
def test_any_table_in_a_usual_locale_reads_back(values, locale):
    delimiter, decimal, group = locale
    marks, text = str.maketrans({".": decimal, ",": group}), io.StringIO()
    rows = [
        [number, f"{millis / 1000:,.3f}".translate(marks), f"{tokens:,}".translate(marks)]
        for number, (millis, tokens) in enumerate(values, 1)
    ]
    csv.writer(text, delimiter=delimiter).writerows([["update", "step_s", "train_tokens"], *rows])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "t.csv").write_text(text.getvalue())
        found = read_tables([path], None, True)[0]
    assert [(row["step_s"], row["train_tokens"]) for row in found] == [(a / 1000, b) for a, b in values]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('update,window_s\n1,"1,234"\n2,987\n', ["line 2", "window_s", "1.234 or 1234", "--decimal"]),
        ("update;window_s;step_s\n1;1.234;0.5\n2;7,25;3\n", ["line 2", "1.234 or 1234"]),
        ("update;train_tokens\n1;804,978\n", ["line 2", "a comma is decimal"]),
        ("update,window_s\n1,12,5\n", ["line 2", "3 cells under 2 headings", "quotes"]),
        ("update,window_s\n1,fast\n", ["line 2", "'fast' is not a number"]),
        ("update,window_s\n1,1.2.3\n", ["not a number"]),
        ("update,window_s\n1,-3\n", ["negative"]),
        ("update,window_s\n1,1e999\n", ["too large"]),
        ("update,gpu_use.trainer\n1,85\n", ["25%"]),
        ("update,truncated\n1,25\n", ["25%"]),
        ("update,window_s\n,3\n", ["line 2", "update", "empty"]),
        ("update,window_s\n1,3\n1,4\n", ["line 3", "update 1 already has window_s"]),
        ("update,window_s,Window S\n1,3,4\n", ["both window_s"]),
        ("update,train_s,train_tokens\n1,0.1,2000000\n", ["mfu", "more than a GPU can do"]),
        ("update,window_s\n", ["no update"]),
        ("1,2\n", ["no header"]),
        ("", ["no header"]),
        (b"PK\x03\x04", ["Save it as CSV"]),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_with_its_cause(run_import, tmp_path, content, words):
    run_import(content).refused(*words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("mark", "seconds"), [("point", 1234), ("Comma", 1.234)])
def test_the_user_may_settle_it(run_import, tmp_path, mark, seconds):
    run_import('update,window_s\n1,"1,234"\n2,987\n', "--decimal", mark).succeeded()
    assert case_study(tmp_path / "run")["updates"][0]["window_s"] == seconds


def test_an_import_is_marked_and_claims_nothing_that_its_table_lacks(run_import, tmp_path):
    scores = [
        "--score",
        "caesar_cipher=0.76",
        "--score",
        "base.caesar_cipher=27%",
        "--score",
        "teacher.caesar_cipher=0.7",
    ]
    result = run_import(CLEAN.replace("train_s", "trian_s"), "--credit", "A lab", "--ran-on", "verl", *scores)
    assert "Column 'trian_s' is not read. Did you mean train_s?" in result.succeeded().out
    study = case_study(tmp_path / "run")
    assert (study["meta"]["imported"], study["meta"]["framework"]) == ({"files": ["t.csv"], "credit": "A lab"}, "verl")
    split, benchmarks = study["summary"]["split"], study["summary"]["benchmarks"]
    assert split["startup"]["seconds"] == 1200.5 - 310.125
    assert split["failed"]["usd"] is split["benchmarks"]["usd"] is split["checkpoints"]["usd"] is None
    assert [(model, each["caesar_cipher"]["avg@8"]) for model, each in benchmarks.items()] == [
        ("base", 0.27),
        ("teacher-caesar_cipher", 0.7),
        ("update-20", 0.76),
        ("final", 0.76),
    ]


def test_a_second_import_replaces_the_first_but_a_run_is_never_replaced(run_import, call, tmp_path):
    run_import(CLEAN).succeeded()
    run_import("update,window_s\n1,5\n").succeeded()
    assert case_study(tmp_path / "run")["summary"]["total"]["seconds"] == 5
    assert (tmp_path / "run/attempts/001-import/sources/1-t.csv").read_text() == CLEAN
    own = cluster_run(tmp_path / "own")
    call("import", "table", "t.csv", "--layout", "h100x3", "--out", own.path).refused("a run of its own")


@pytest.mark.slow
def test_our_own_csv_imports_to_the_same_numbers(run_import, tmp_path):
    run = cluster_run(tmp_path / "own", step_s=20, response=2000, captured=True)
    before = write_case_study(run)["updates"]
    run_import((run.path / "case-study.csv").read_bytes()).succeeded()
    unkept = {"attempt": None, "mfu_with_attention": None}
    assert [row | unkept for row in case_study(tmp_path / "run")["updates"]] == [row | unkept for row in before]


def test_a_frameworks_log_has_windows_only_where_it_has_times(call, tmp_path, monkeypatch):
    updates = [Update(4, 100, step_s=9), Update(5, 110, step_s=9, train_tokens=10**6), Update(6, None, step_s=12)]
    monkeypatch.setattr(Reference, "read_logs", lambda self, files: updates * (files[0].read_text() == "log"))
    (tmp_path / "a.log").write_text("log")
    (tmp_path / "b.log").write_text("other")
    call("import", "reference", "a.log", "--layout", "h100x3", "--out", "run").succeeded()
    study = case_study(tmp_path / "run")
    assert [row["window_s"] for row in study["updates"]] == [None, 10, None]
    assert study["summary"]["cost_usd"] is None
    assert study["summary"]["steady_usd_per_million_tokens"] == pytest.approx(10 * 24 * 6.16 / 3600)
    call("import", "reference", "b.log", "--layout", "h100x3", "--out", "b").refused("No finished update")
    call("import", "reference", "c.log", "--layout", "h100x3", "--out", "c").refused("c.log is not a file")


def test_a_grouped_count_shows_how_the_other_numbers_are_grouped(tmp_path):
    (tmp_path / "t.csv").write_text("update;window_s;train_tokens\n1;1.058;519.659\n2;141;805.000\n")
    rows = read_tables([tmp_path / "t.csv"], None, True)[0]
    assert [(row["window_s"], row["train_tokens"]) for row in rows] == [(1058, 519_659), (141, 805_000)]


def test_a_restart_is_start_up_where_the_table_marks_it_and_flagged_where_it_does_not(run_import, tmp_path):
    table = "update,attempt,window_s,step_s,train_tokens\n1,a,1100,100,1000000\n2,,100,100,1000000\n"
    table += "3,b,1100,100,1000000\n4,b,100,100,1000000\n"
    run_import(table).succeeded()
    study = case_study(tmp_path / "run")
    assert (study["summary"]["split"]["startup"]["seconds"], study["meta"]["warnings"]) == (2000, [])
    assert study["summary"]["steady_usd_per_million_tokens"] == pytest.approx(100 * 24 * 6.16 / 3600)
    run_import(table.replace(",b,", ",,")).succeeded()
    assert "window of update 3 is far from" in case_study(tmp_path / "run")["meta"]["warnings"][0]


def test_the_final_score_of_a_long_table_is_at_its_end_and_unread_columns_are_named(run_import, tmp_path):
    table = "update,window_s,mfu,train_score\n" + "".join(f"{number},100,0.1,0.5\n" for number in range(1, 41))
    said = run_import(table, "--score", "caesar_cipher=0.7").succeeded().out
    assert all(words in said for words in ("last update is 40", "'mfu' is not read", "train_score.NAME"))
    assert list(case_study(tmp_path / "run")["summary"]["benchmarks"]) == ["update-40", "final"]
