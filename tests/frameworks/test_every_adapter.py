"""What holds for every cluster framework."""

import ast
import re
import sys

import pytest

from opd.frameworks.common.staging import FOLDER
from opd.frameworks.registry import CLUSTER_FRAMEWORKS
from opd.shared.errors import BadInput
from opd.shared.parity import SITE, unaccounted
from support.commands import ROOT
from support.plans import plan_for

PRESENT = [
    name for name in CLUSTER_FRAMEWORKS if (ROOT / "frameworks" / name.replace("-", "_") / "adapter.py").exists()
]
LAYOUTS = ["b200x2", "b200x3", "b200x4", "h100x2", "h100x3", "h100x4"]
pytestmark = pytest.mark.parametrize("framework", PRESENT)


def any_plan(framework):
    return plan_for(framework, "h100x4" if framework == "nemo-rl" else "h100x3")


@pytest.mark.parametrize("layout", ["local", *LAYOUTS])
def test_every_field_is_accounted_for_or_a_working_layout_is_named(framework, layout):
    try:
        plan = plan_for(framework, layout, "opd-caesar")
    except BadInput as error:
        plan = plan_for(framework, re.search(r"Use layout (\w+)", str(error))[1], "opd-caesar")
    assert unaccounted(plan) == []
    assert not [setting for setting in plan.settings if setting.field == SITE]


def test_training_waits_for_the_parser_and_the_version_is_read(framework):
    plan, waits = any_plan(framework), {}
    for each in plan.processes:
        waits[each.name] = {*each.after, *(name for earlier in each.after for name in waits[earlier])}
    assert "check" in waits[plan.processes[-1].name]
    assert any(each.pinned_version for each in plan.processes)


def test_hooks_import_nothing_of_ours_and_shadow_nothing(framework):
    staged = {name: text for name, text in any_plan(framework).files.items() if name.startswith(f"{FOLDER}/")}
    imported = set()
    for text in (text for name, text in staged.items() if name.endswith(".py")):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert "opd" not in imported
    taken = {*sys.stdlib_module_names, "tools", "shared", framework.replace("-", "_")}
    assert not {name.split("/")[1] for name in staged} & taken
