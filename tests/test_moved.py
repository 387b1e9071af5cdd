import importlib.util
import os
import pickle
import subprocess
import sys

import pytest
from submitit.core.utils import DelayedSubmission

import opd
from opd import moved
from opd.tools.campaign.chain import Chain, cancel_marker
from opd.tools.campaign.executors.slurm.advance import advance
from opd.tools.campaign.executors.slurm.jobs import done_marker, run_stage
from opd.tools.evaluation.one_job import _become
from support.evidence import new_run


@pytest.mark.parametrize("old", moved.MODULES)
def test_a_moved_module_offers_all_that_its_successor_has(old):
    before, after = importlib.import_module(old), importlib.import_module(moved.MODULES[old])
    names = [name for name in vars(after) if not name.startswith("_") and name not in moved.NAMES.get(old, ())]
    assert [name for name in names if getattr(before, name) is not getattr(after, name)] == []


@pytest.mark.parametrize(("old", "name"), [(old, name) for old, names in moved.NAMES.items() for name in names])
def test_a_moved_name_is_found_by_pickle(old, name):
    home, _, new = moved.NAMES[old][name].partition(":")
    assert pickle.loads(f"c{old}\n{name}\n.".encode()) is getattr(importlib.import_module(home), new)


def test_a_split_module_of_a_package_that_is_gone(monkeypatch):
    monkeypatch.setitem(moved.MODULES, "opd.was", "opd.shared")
    monkeypatch.setitem(moved.MODULES, "opd.was.split", "opd.shared.files")
    monkeypatch.setitem(moved.NAMES, "opd.was.split", {"Refusal": "opd.shared.errors:BadInput"})
    try:
        from opd.was.split import Refusal, digest

        with pytest.raises(ImportError):
            from opd.was.split import never  # noqa: F401
    finally:
        del sys.modules["opd.was"], sys.modules["opd.was.split"], opd.was
    assert (Refusal.__name__, digest.__module__) == ("BadInput", "opd.shared.files")


def test_python_m_runs_the_successor_with_its_arguments():
    script = "import opd.moved, runpy; opd.moved.MODULES['opd.was'] = 'json.tool'; runpy._run_module_as_main('opd.was')"
    done = subprocess.run([sys.executable, "-c", script, "--compact"], input=b"[1, 2]", capture_output=True, check=True)
    assert done.stdout == b"[1,2]\n"


def run_as_queued(folder, old, function, *args, **env):
    """As submitit does, from a pickle that names the function as the released code did."""
    queued = pickle.dumps(DelayedSubmission(function, *args), protocol=0)
    assert function.__module__.encode() in queued
    (folder / "queued.pkl").write_bytes(queued.replace(function.__module__.encode(), old.encode()))
    script = "from submitit.core.utils import DelayedSubmission as Job; Job.load('queued.pkl').result()"
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=os.environ | env, check=True)


def test_a_steering_job_that_the_released_code_queued(tmp_path):
    run = new_run(tmp_path / "run")
    Chain(state="running").save(run)
    cancel_marker(run).touch()
    run_as_queued(tmp_path, "opd.tools.campaign.steering", advance, str(run.path))
    assert Chain.of(run).state == "cancelled"


def test_a_stage_job_that_the_released_code_queued(tmp_path):
    """As a task other than the first, which needs no answer from Slurm."""
    run = new_run(tmp_path / "run")
    env = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "1"}
    run_as_queued(tmp_path, "opd.tools.campaign.jobs", run_stage, str(run.path), "report", 0, **env)
    assert done_marker(run, "7").exists()


def test_a_benchmark_job_that_the_released_code_queued(tmp_path, capfd):
    run_as_queued(tmp_path, "opd.tools.campaign.one_job", _become, ["--version"], str(tmp_path))
    assert capfd.readouterr().out.startswith("opd-bench")


@pytest.mark.parametrize("name", ["assets", "probing", "supervising"])
def test_the_programs_that_stored_plans_start(name):
    spec = importlib.util.find_spec(f"opd.tools.campaign.{name}")
    assert "__main__" in spec.loader.get_code(spec.name).co_consts
