"""The check of what a runtime has installed."""

import json
import sys

import pytest

from opd.frameworks.common import staging
from opd.shared.runtime.plan import Plan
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
