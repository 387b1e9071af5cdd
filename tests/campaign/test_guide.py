"""docs/guide.md, followed to the letter."""

import re
import shlex

import pytest

from opd.shared.errors import OpdError
from opd.shared.hub import download
from opd.shared.spec.loader import load_recipe
from support.commands import ROOT, case_study, opd, sets

GUIDE = (ROOT / "docs" / "guide.md").read_text("utf-8")
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", GUIDE, re.DOTALL))


@pytest.fixture
def recipe(tmp_path):
    for name, kind in re.findall(r"as `(\w+\.(\w+))`", GUIDE):
        (tmp_path / name).write_text(BLOCKS[kind])
    return tmp_path / "support.yaml"


def test_a_recipes_own_tasks_take_the_place_of_smols(recipe):
    assert len(recipe.read_text().splitlines()) <= 10
    assert list(load_recipe(str(recipe)).tasks) == ["support"]
    recipe.write_text("extends: smol\ntasks: {help_desk: {teacher: a/b}}\n")
    changed = load_recipe(str(recipe)).tasks["help_desk"]
    assert (changed.file, changed.teacher.model) == (load_recipe("smol").tasks["help_desk"].file, "a/b")
    assert changed.file.is_file()


@pytest.mark.slow
@pytest.mark.hub
def test_the_guide_leads_from_a_csv_to_a_report(recipe, tmp_path):
    try:
        for model in load_recipe(str(recipe)).models.values():
            download(*model)
    except OpdError as error:
        pytest.skip(str(error))
    program, *arguments = shlex.split(BLOCKS["sh"])
    assert program == "opd"
    opd(*arguments, *sets(updates=1, batch_prompts=2, sampling__response_tokens=4), cwd=tmp_path).succeeded()

    run = tmp_path / arguments[-1]
    promised = re.findall(r"^\| `([\w./-]+)` \|", GUIDE, re.MULTILINE)
    assert [name for name in promised if (run / name).exists()] == ["report.html", "case-study.json", "checkpoints/"]
    measured = case_study(run)["summary"]["reverse_kl"]["support"]
    assert measured["final"]["change"] == pytest.approx(measured["final"]["mean"] - measured["base"]["mean"])
    assert "support" in (run / "report.html").read_text("utf-8")
