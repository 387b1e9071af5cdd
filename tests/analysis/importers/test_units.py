import json

import pytest

from opd.shared.errors import BadInput
from opd.tools.analysis.importers.table import read_tables
from support.commands import SAMPLES, case_study, needs_samples

ROW = {"update": 1, "window_s": 900, "step_s": 228, "train_tokens": 1_850_000}
HEADER = "update,window_s,step_s,train_tokens\n"


def read(folder, text):
    (folder / "t.csv").write_text(text)
    return read_tables([folder / "t.csv"], None, True)[0]


@needs_samples
def test_minutes_in_a_row_of_units_are_priced_as_minutes(call, tmp_path):
    call("import", "table", SAMPLES / "bad-inputs/unitrow.csv", "--layout", "h100x3", "--out", "run").succeeded()
    summary = case_study(tmp_path / "run")["summary"]
    assert (round(summary["cost_usd"], 2), summary["train_tokens"]) == (45.09, 2_650_000)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ",min,min,k\n1,15,3.8,1850\n",
        HEADER + "unit,[h],(ms),M tokens\n1,0.25,228000,1.85\n",
        HEADER + "#,in minutes,Seconds,x1000\n1,15,228,1850\n",
        HEADER + "-,mins.,-,1000\n1,15,228,1850\n",
        HEADER + ",,,thousands\n1,900,228,1850\n",
        "A run,,,\n,min,min,k\n" + HEADER + "1,15,3.8,1850\n",
        HEADER + ",min,min,k\n1,15,3.8,1850\nmin,15,3.8,1850\n" + HEADER + ",min,min,k\n",
        "update,window,step,train_tokens\n,min,min,k\n1,15,3.8,1850\n",
        "Step;Window (min);Step time [min];Train tokens (millions)\n1;15;3,8;1,85\n",
        "update,window_h,step_ms,train_tokens_k\n1,0.25,228000,1850\n",
        'update,window in minutes,step / min,"train tokens, M"\n1,15,3.8,1.85\n',
        "Times in minutes\nupdate,window_s (min),step_s (min),train_tokens\n1,15,3.8,1850000\n",
        "The run took 3 hours, or 72 GPU hours\n" + HEADER + "1,900,228,1850000\n",
        HEADER + "1,15 min,3m 48s,1.85M\n",
        HEADER + ",h,h,\n1,0:15:00,228 s,1850k\n",
        "update,window_s,step_s,train_tokens,step_s_min,train_min,train_max\n1,900,228,1850000,1,2,3\n",
    ],
)
def test_units_are_converted_wherever_they_stand(tmp_path, text):
    assert read(tmp_path, text) == [ROW]


def test_shares_and_memory_have_units_too(tmp_path):
    text = "update,truncated (%),train_score.a %,gpu_memory_gb.trainer [MB]\n1,0.5,50%,1500\n"
    wanted = {"update": 1, "truncated": 0.005, "train_score": {"a": 0.5}, "gpu_memory_gb": {"trainer": 1.5}}
    assert read(tmp_path, text) == [wanted]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEADER + ",Minuten,Minuten,\n1,15,3.8,1850\n", "'Minuten' is not known as a unit of window_s"),
        (HEADER + ",min,k,k\n1,15,3.8,1850\n", "'k' is not known as a unit of step_s"),
        ("update,window (GPU-hours)\n1,15\n", "'GPU-hours' is not known"),
        ("update,window (s)\n,min\n1,15\n", "in s and in min"),
        (HEADER + "1,900,228,5\n,min,min,k\n2,15,3.8,1850\n", "line 3: the units change"),
        (HEADER + ",s,s,\n1,900,228,5\n,min,min,k\n2,15,3.8,1850\n", "the units change"),
        ("update,window (s)\n1,900\nupdate,window (min)\n2,15\n", "line 3: a second header"),
        ("update,window_s,step_s\n1,9,2\nupdate,step_s,window_s\n2,2,9\n", "a second header"),
        ("All times in minutes\n" + HEADER + "1,15,3.8,1850\n", "line 1 speaks of minutes"),
        (HEADER + "1,15,3.8,1850\nNote: tokens in thousands.\n", "line 3 speaks of thousands"),
        ("All times are minutes\n" + HEADER + "1,15,3.8,1850\n", "speaks of minutes"),
        (HEADER + "1,15,3.8,1850\n# durations: hours\n", "speaks of hours"),
        ("Times in minutes\n" + HEADER + ",,,k\n1,15,3.8,1850\n", "speaks of minutes"),
        ("update,window_s,unit\n1,15,min\n", "speaks of min"),
        ("update,window_s\n1,15%\n", "is a share"),
        ("update,window_s\n1,15:00\n", "not a number"),
        ("update,samples (k)\n1,0.1285\n", "not a whole number"),
    ],
)
def test_a_unit_that_is_not_sure_is_refused(tmp_path, text, words):
    with pytest.raises(BadInput, match=words):
        read(tmp_path, text)


UPDATES = [
    {"update": 1, "window_s": 823.425, "train_tokens": 939241.0, "mfu": 0.01, "train_score": {"caesar_cipher": 0.5}},
    {"update": 2, "window_s": 188.134, "train_tokens": None, "train_score": {}, "other": [1, 2]},
]


@pytest.mark.parametrize(
    "text", [json.dumps({"updates": UPDATES}, indent=1), json.dumps(UPDATES), "\n".join(map(json.dumps, UPDATES))]
)
def test_a_case_studys_json_is_a_table(tmp_path, text):
    first, second = read(tmp_path, text)
    assert first == {"update": 1, "window_s": 823.425, "train_tokens": 939241, "train_score": {"caesar_cipher": 0.5}}
    assert second == {"update": 2, "window_s": 188.134}


def test_a_case_study_names_its_framework_and_where_the_options_differ(call, tmp_path):
    meta = {"framework": "verl", "nodes": 3, "h100_usd_per_hour": 6.16}
    (tmp_path / "c.json").write_text(json.dumps({"meta": meta, "updates": UPDATES}))
    assert "gives" not in call("import", "table", "c.json", "--layout", "h100x3", "--out", "a").succeeded().out
    assert "gives nodes = 3" in call("import", "table", "c.json", "--layout", "h100x4", "--out", "b").succeeded().out
    call("import", "table", "a/case-study.json", "--layout", "h100x3", "--out", "c").succeeded()
    first, again = case_study(tmp_path / "a"), case_study(tmp_path / "c")
    assert (again["meta"]["framework"], again["updates"]) == ("verl", first["updates"])
