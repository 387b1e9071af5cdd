import re
import shutil
import subprocess
import sys

import pytest

import opd
from opd.shared.run_folder import RunFolder
from support.commands import ROOT

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)


def test_importing_loads_nothing_heavy_and_a_name_loads_at_its_use():
    script = (
        "import sys, opd; assert not {'torch', 'pandas', 'pydantic'} & sys.modules.keys()\n"
        "opd.plan, opd.run, opd.status; assert not {'torch', 'pandas'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_offered_name_is_there_and_in_an_example():
    assert all(callable(getattr(opd, name)) for name in opd.__all__)
    assert set(re.findall(r"\bopd\.(\w+)", "".join(EXAMPLES))) == set(opd.__all__)
    assert not hasattr(opd, "estimate_of_nothing")


def test_a_plan_is_returned_and_not_printed(tmp_path, capsys):
    planned = opd.plan("reference", "h100x3", site="example", out=tmp_path, budget=12.5)
    assert RunFolder(planned.folder).read_plan() == planned.plans["reference"]
    assert RunFolder(tmp_path).read_spec().site.max_usd == 12.5
    assert [(each.state, each.update) for each in opd.status(tmp_path)] == [("stopped", 0)]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("options", "said"), [({"seeds": 0}, "from 1 to"), ({"settings": "updates=2"}, "is a list")])
def test_bad_input_starts_nothing(tmp_path, options, said):
    with pytest.raises(opd.BadInput, match=said):
        opd.run("reference", "local", out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_examples_run(mini_run, tmp_path, monkeypatch):
    """The miniature has been run already, so `opd.run` finds only its report left to write."""
    monkeypatch.chdir(tmp_path)
    run = RunFolder(shutil.copytree(mini_run, tmp_path / "runs" / "mini"))
    trained, names = run.attempts("train"), {}
    for example in EXAMPLES:
        exec(example, names)
    assert (names["folder"], run.attempts("train")) == (run.path, trained)
    assert (names["status"].state, names["status"].update) == ("done", len(names["study"].updates))
    assert set(names["planned"].plans) == {"verl", "miles"}
    assert names["final"]["complete"]
    assert len(names["every"].settings) == 1
    assert (tmp_path / "report" / "report.html").exists()
    assert "h100x" in names["mend"]
