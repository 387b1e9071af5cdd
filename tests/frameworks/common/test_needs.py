"""The check of what a runtime has installed."""

import json
import subprocess
import sys

import pytest

from opd.frameworks.common import staging
from opd.frameworks.reference.adapter import Reference
from opd.shared.plan import Plan
from support.plans import launch_for, run_process, spec_for


@pytest.mark.parametrize(
    ("layers", "always", "message"),
    [
        ("full_attention", ["yaml:PyYAML>=6", "os.path"], ""),
        ("linear_attention", [], "the-kernels is not installed, for the student's linear attention"),
        ("full_attention", ["yaml:PyYAML<1"], "but must be <1"),
        ("full_attention", ["no_such.module"], "no_such.module is not installed"),
    ],
)
def test_what_is_absent_or_of_another_version_is_named(tmp_path, layers, always, message):
    (tmp_path / "config.json").write_text(json.dumps({"text_config": {"layer_types": [layers]}}))
    spec = spec_for("verl", "h100x3")
    launch = launch_for(spec, tmp_path, models={"base": str(tmp_path)})
    needs = staging.needs_process(spec, launch, staging.hook_env(launch), always, ["no_kernels:the-kernels"])
    done = run_process(Plan(processes=[needs], files=staging.hook_files()), "needs", launch.folder, sys.executable)
    assert (done.returncode, message in done.stderr) == (1 if message else 0, True), done.stderr


def test_the_references_own_runtime_is_checked_with_its_own_path(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (tmp_path / "torch.py").touch()
    spec = spec_for("reference", "h100x3", "mopd", "site.runtimes.reference={}")
    launch = launch_for(spec, tmp_path, models=dict.fromkeys(spec.recipe.models, str(tmp_path)))
    plan = Reference().plan(spec, launch)
    needs, *others = plan.processes
    assert (needs.is_check, "PYTHONPATH" in needs.env) == (True, False)
    assert all(needs.name in each.after for each in others)
    done = run_process(plan, "needs", launch.folder, tmp_path / "bare/bin/python", PYTHONPATH=str(tmp_path))
    assert "needs: transformers is not installed; opd-bench is not installed." in done.stderr
