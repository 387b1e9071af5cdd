"""Rendering an adapter's plan with no cluster, comparing it with a golden file, and running its check."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from opd.frameworks.common.staging import FOLDER
from opd.frameworks.registry import adapter_for
from opd.shared.adapter import Launch
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import write_plan
from opd.shared.spec.loader import load_spec
from opd.shared.tasks.store import FROZEN


def spec_for(framework, layout, recipe="mopd", *settings):
    """`settings` are those of `--set`."""
    return load_spec(framework, layout, recipe, "example", settings)


def launch_for(spec, run=Path("/runs/r"), **changes):
    fields = {
        "run": RunFolder(run),
        "folder": run / "attempts" / "001-train",
        "models": {name: f"/models/{name}" for name in spec.recipe.models},
        "hosts": [f"127.0.0.{11 + node}" for node in range(max(1, len(spec.layout.nodes)))],
        "ports": range(20_000, 22_000),
        "cores": 64,
    }
    return Launch(**fields | changes)


def plan_for(framework, layout, recipe="mopd", *settings, **launch):
    spec = spec_for(framework, layout, recipe, *settings)
    return adapter_for(framework).plan(spec, launch_for(spec, **launch))


def prepared_run(spec, folder):
    """A run folder with the spec and the splits, as a plan's data process finds it."""
    run = RunFolder(folder)
    run.write_spec(spec, [])
    shutil.copytree(FROZEN, run.data.folder)
    return run


def process(plan, name):
    return next(each for each in plan.processes if each.name == name)


def as_text(plan):
    """For people to review. Hooks and the check's input are named, not shown: they repeat what is elsewhere."""
    lines = []
    for each in plan.processes:
        fields = each.model_dump(mode="json", exclude={"name", "argv", "env"}, exclude_defaults=True)
        lines += [f"## process {each.name} {json.dumps(fields)}", *(f"env {k}={v}" for k, v in each.env.items())]
        words = ["HOST_PYTHON" if word == sys.executable else shlex.quote(word) for word in each.argv]
        lines += ["".join(("\n  " if "=" in word or word.startswith("--") else " ") + word for word in words).strip()]
    for name, text in plan.files.items():
        if not name.startswith(f"{FOLDER}/"):
            lines += [f"## file {name}", *([] if name == "check.json" else [text.rstrip()])]
    lines += ["## settings", *(f"{each.field}: {each.key} = {json.dumps(each.value)}" for each in plan.settings)]
    lines += ["## deviations", *(f"{each.field}: {each.reason}" for each in plan.deviations)]
    return "\n".join(lines) + "\n"


def assert_golden(plan, path):
    if os.environ.get("OPD_UPDATE_GOLDEN"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(as_text(plan))
    assert as_text(plan) == path.read_text(), "If this is meant, run again with OPD_UPDATE_GOLDEN=1 and read the diff."


def run_process(plan, name, folder, python=None, **env):
    """Write the plan's files to `folder`, its `Launch.folder`, and run one process with `python` as its runtime."""
    write_plan(folder, plan)
    chosen = process(plan, name)
    argv = [str(python), *chosen.argv[1:]] if python else chosen.argv
    env = os.environ | chosen.env | env
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, check=False)


def verl_python():
    """The interpreter of the environment that has verl, and with it Ray."""
    python = os.environ.get("OPD_TEST_VERL_PYTHON")
    if not python:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("OPD_TEST_VERL_PYTHON does not name a Python with verl")
    return python
