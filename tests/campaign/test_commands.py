import json
import subprocess
import sys

import pytest

from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import Start, new_attempt
from opd.shared.spec.loader import load_recipe
from opd.tools.campaign import resolve
from opd.tools.campaign.assets import check_teachers
from support.commands import ROOT


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "opd", "--help"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "pandas", "matplotlib", "reasoning_gym"}


@pytest.mark.parametrize("script", ["benchmark", "case_study", "plot"])
def test_the_scripts_stand_for_their_commands(script, tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "tools" / f"{script}.py", "--help"], capture_output=True, text=True, cwd=tmp_path
    )
    assert f"opd {script.replace('_', '-')}" in done.stdout


def test_plan_needs_no_cluster_and_shows_the_ceiling(call, tmp_path, monkeypatch):
    monkeypatch.delenv("OPD_SITE")
    out = call("plan", "Reference", "h100x3", "--site", "example").succeeded().out
    assert "at most $591.36" in out
    assert "Deviation in layout" in out
    plan = json.loads((tmp_path / "runs" / "reference-h100x3-mopd" / "plan.json").read_text())
    assert {each["name"]: (each["node"], each["gpus"]) for each in plan["processes"]} == {
        "trainer": (0, [0]),
        "policy": (1, [2]),
        "teacher-caesar_cipher": (1, [0]),
        "teacher-simple_geometry": (2, [0]),
    }


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["refrence", "local"], ["Did you mean reference?"]),
        (["reference", "locl"], ["Did you mean local?"]),
        (["reference", "local", "--recipe", "mni"], ["Did you mean mini?"]),
        (["reference", "local", "--recipe", "gone.yaml"], ["no recipe file"]),
        (["reference", "local", "--set", "tasks.chain_sun.train=false"], ["Did you mean chain_sum?"]),
        (["reference", "local", "--set", "tasks.caesar_cipher.options.max_word=3"], ["Did you mean max_words?"]),
        (["reference", "local", "--set", "tasks.caesar_cipher.options.min_rotation=30"], ["rotation"]),
        (["reference", "local", "--set", "data.system_prompt=defualt"], ["Did you mean default?"]),
        (["reference", "local", "--set", "student.model=./nowhere"], ["nowhere", "config.json"]),
        (["reference", "h100x2"], ["room for 1 teacher"]),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(call, tmp_path, args, words):
    call("run", *args).refused(*words)
    assert not list(tmp_path.iterdir())


def test_a_cluster_run_without_a_site_says_how_to_make_one(call, monkeypatch):
    monkeypatch.setattr(resolve, "default_site", lambda: None)
    call("run", "reference", "h100x3").refused("needs a site file", "example.yaml")


def test_framework_names_are_forgiving():
    assert resolve.canonical_name("Prime_RL") == "prime-rl"


def test_someone_elses_folder_is_left_alone(call, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    call("run", "reference", "local", "--out", tmp_path).refused("not a run folder")
    call("run", "reference", "local", "--out", tmp_path / "notes.txt").refused("Cannot write")
    call("case-study", tmp_path).refused("not a run folder")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.fixture
def begun(call, tmp_path):
    call("plan", "reference", "local", "--out", "run").succeeded()
    run = RunFolder(tmp_path / "run")
    new_attempt(run.path, Start(stage="train"))
    run.checkpoint(200).mkdir(parents=True)
    return run


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--set", "optimizer.lr=2e-3"], ["recipe.optimizer.lr: 0.001 -> 0.002", "--allow-recipe-change"]),
        (["--set", "updates=100", "--allow-recipe-change"], ["checkpoint of update 200"]),
        (["--set", "student.model=miniature:random", "--allow-recipe-change"], ["earlier student"]),
        (["--set", "layout.gpu=H100", "--allow-recipe-change"], ["one layout"]),
    ],
)
def test_a_begun_run_refuses_other_settings(call, begun, args, words):
    before = begun.spec_path.read_bytes()
    call("run", "reference", "local", "--out", begun.path, *args).refused(*words)
    call("plan", "reference", "local", "--out", begun.path, *args[:2]).succeeded()
    assert begun.spec_path.read_bytes() == before


def test_a_teacher_with_other_token_ids_is_refused(tmp_path):
    for name, vocabulary in {"base": {"a": 0, "b": 1}, "teacher-x": {"a": 1, "b": 0}}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}}))
    with pytest.raises(BadInput, match="teacher-x does not share"):
        check_teachers(load_recipe("mini"), {name: str(tmp_path / name) for name in ("base", "teacher-x")})
