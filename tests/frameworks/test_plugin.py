"""A framework that pip installed from outside the tree gets what the built-in ones get."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from opd.frameworks.common.staging import hook_files
from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from support.commands import ROOT, TAG, case_study, tagged, wait_for
from support.toy_inputs import write_models_and_recipe


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(ROOT / "tests" / "support" / "plugin", folder / "source")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    subprocess.run([*pip, "--disable-pip-version-check", "--target", folder / "site", source], check=True)
    shutil.rmtree(source)
    return folder / "site"


def test_its_fields_are_in_the_parity_table_and_its_log_is_imported(installed, call, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(installed)
    out = call("plan", "pebble,verl", "h100x3", "--site", "example").succeeded().out
    assert ["updates", "20", "same", "same"] in [line.split() for line in out.splitlines()]
    assert "pebble, optimizer.lr: It learns nothing." in out

    (tmp_path / "old.jsonl").write_text('{"step": 1, "time": 100, "seconds": 7}\n')
    call("import", "pebble", "old.jsonl", "--layout", "h100x3", "--out", "old").succeeded()
    assert [row["step_s"] for row in case_study(tmp_path / "old")["updates"]] == [7]


def test_a_package_that_was_built_without_its_hooks_is_named():
    with pytest.raises(BadInput, match="The package json has no folder"):
        hook_files("json")


@pytest.mark.slow
def test_its_hooks_are_checked_on_a_cpu_and_then_train_on_the_cluster(installed, cluster, tmp_path):
    write_models_and_recipe(tmp_path, updates=2)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    site = {"time_limit": "10m", "scratch_dir": str(tmp_path), "runtimes": {"pebble": {"environment": "./bare"}}}
    (tmp_path / "site.yaml").write_text(json.dumps(site))
    run = RunFolder(tmp_path / "run")
    files = ["--recipe", tmp_path / "recipe.yaml", "--site", tmp_path / "site.yaml", "--out", run.path]
    path = os.pathsep.join(filter(None, [str(installed), os.environ.get("PYTHONPATH")]))
    try:
        cluster.opd("run", "pebble", "h100x2", *files, env={"PYTHONPATH": path, TAG: str(tmp_path)}).succeeded()
        wait_for(lambda: not cluster.jobs() and not tagged(tmp_path))
    finally:
        if left := cluster.jobs():
            cluster.run("scancel", *left)

    (check,) = run.attempts("check")
    assert check.start.gpus == 0
    assert "The runtime has what" in check.log("needs").read_text()
    assert "All 3 settings resolve as planned." in check.log("check").read_text()
    assert [row["update"] for row in case_study(run.path)["updates"]] == [1, 2]
    assert run.exported_updates() == [2]
