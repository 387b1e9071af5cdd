"""What the check stage plans and when it is due. `tests/slurm/test_apptainer.py` runs it."""

import dataclasses
import os
import subprocess
import sys

import pytest

from opd.frameworks.reference.adapter import Reference
from opd.frameworks.registry import CLUSTER_FRAMEWORKS
from opd.shared.engines import flag_check
from opd.shared.engines.servers import Serving, engine_server
from opd.shared.files import write_bytes
from opd.shared.plan import Plan, Process
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime.attempts import Start, new_attempt
from opd.shared.spec.cluster import Runtime
from opd.shared.spec.loader import load_spec
from opd.tools.campaign.checks import check_stage
from opd.tools.campaign.preview import stand_in_launch
from opd.tools.campaign.resolve import resolve_all

PLAN = Plan(
    processes=[
        Process(name="prepare", role="setup", node=1, argv=["true"]),
        Process(name="parse", role="setup", node=2, gpus=(0,), argv=["true"], after=["prepare"], is_check=True),
        Process(name="trainer", role="trainer", argv=["true"], after=["parse"]),
    ]
)


def spec_with(*settings, layout="h100x3"):
    return load_spec("reference", layout, "opd-caesar", "example", ["site.benchmark.engine=vllm", *settings])


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(Reference, "plan", lambda *args: PLAN)
    (tmp_path / "config.json").write_text("{}")
    found = RunFolder(tmp_path / "run")
    for name, (source, revision) in spec_with().recipe.models.items():
        Models(found).add(name, source, revision, tmp_path)
    return found


def planned(spec, run):
    launch = dataclasses.replace(stand_in_launch(spec, run), models=Models(run).ready(spec.recipe))
    return check_stage.plan_of(check_stage.due(spec, run), spec, launch)


def test_checks_and_what_they_wait_for_run_on_one_node_without_gpus(run):
    processes = planned(spec_with(), run).processes
    assert [each.name for each in processes] == ["read-reference", "prepare", "parse", "read-vllm", "engine-flags"]
    assert {(each.node, each.gpus) for each in processes} == {(0, ())}
    assert processes[-1].after == ["read-vllm"]
    assert "--max-model-len" in processes[-1].argv


def test_on_one_machine_the_plans_checks_run_only_with_training(run):
    assert list(check_stage.due(spec_with(layout="local"), run)) == ["engine"]


def test_a_check_repeats_only_when_something_has_changed(run, monkeypatch):
    spec, attempt = spec_with(), new_attempt(run.path, Start(stage="check"))
    attempt.write_plan(planned(spec, run))
    check_stage.record(attempt, check_stage.due(spec, run), spec)
    assert not check_stage.due(spec_with("site.max_usd=900"), run)
    changed = spec_with("site.env.NCCL_DEBUG=INFO")
    assert list(check_stage.due(changed, run)) == ["framework", "engine"]
    assert "engine" in check_stage.due(spec_with("sampling.context_tokens=40000"), run)
    for update in spec.recipe.checkpoints:
        run.checkpoint(update).mkdir(parents=True)
    monkeypatch.setattr(check_stage, "has_work", lambda *args: True)
    assert list(check_stage.due(changed, run)) == ["engine"]
    monkeypatch.setattr(check_stage, "has_work", lambda *args: False)
    assert not check_stage.due(changed, run)


@pytest.mark.parametrize(("process", "subject"), [("version", "miles"), ("version-sglang", "sglang")])
def test_another_version_is_put_down_to_what_reported_it(tmp_path, process, subject):
    attempt = new_attempt(tmp_path, Start(stage="check"))
    attempt.write_plan(Plan(processes=[Process(name=process, role="setup", argv=["true"], pinned_version="0.5.1.0")]))
    write_bytes(attempt.log(process), b"0.5.19\n")
    (warning,) = check_stage.record(attempt, {}, load_spec("miles", "h100x3"))
    assert warning.startswith(f"Warning: {subject} reports version 0.5.19,")


def flags_checked(python, engine, folder, **settings):
    (folder / "config.json").write_text("{}")
    serving = Serving("base", folder, 512, 2, 0.85, 8)
    runtime = Runtime(settings=settings, other_flags=["no-such-flag"])  # so that it reaches the engine's own parser
    flags = engine_server(engine, "a", serving, runtime, host="127.0.0.1", port=1, gpus=None).argv[3:]
    argv = [*python, "-P", flag_check.__file__, engine, *flags]
    return subprocess.run(argv, capture_output=True, text=True, check=False)


def test_an_engine_that_is_absent_fails_and_one_that_misses_its_driver_is_a_warning(tmp_path, monkeypatch):
    absent = flags_checked([sys.executable, "-S"], "vllm", tmp_path)
    assert (absent.returncode, "vllm is not installed" in absent.stderr) == (1, True)
    (tmp_path / "vllm.py").write_text("raise ImportError('libcuda.so.1')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    untried = flags_checked([sys.executable, "-S"], "vllm", tmp_path)
    assert (untried.returncode, "flags are untried (ImportError: libcuda.so.1)" in untried.stdout) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_real_engines_parser_takes_our_flags_and_refuses_a_wrong_one(tmp_path, engine):
    if not (environment := os.environ.get(f"OPD_TEST_{engine.upper()}")):
        pytest.skip(f"OPD_TEST_{engine.upper()} is not set")
    python = [f"{environment}/bin/python"]
    assert f"{engine} accepts" in flags_checked(python, engine, tmp_path).stdout
    refused = flags_checked(python, engine, tmp_path, no_such_flag=1)
    assert (refused.returncode, "--no-such-flag" in refused.stderr) == (1, True)


@pytest.mark.parametrize("framework", CLUSTER_FRAMEWORKS)
def test_every_framework_is_checked_before_its_smoke_run_and_only_once(tmp_path, monkeypatch, framework):
    (spec,) = resolve_all(framework, "h100x4", None, "example", ["benchmark.enabled=false"], False, smoke=True)
    run = RunFolder(tmp_path)
    monkeypatch.setattr(Models, "ready", lambda *args: stand_in_launch(spec, run).models)
    run.write_spec(spec, [])
    launch = dataclasses.replace(stand_in_launch(spec, run), hosts=["127.0.0.1"] * 4)
    processes = check_stage.plan_of(["framework"], spec, launch).processes
    assert {f"read-{framework}", "version", "check"} <= {each.name for each in processes}
    assert not any(each.service for each in processes)
    assert check_stage.due(spec, run) == check_stage.due(spec, run) != {}
