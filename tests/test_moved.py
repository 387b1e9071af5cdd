import importlib
import pickle
import subprocess
import sys

import pytest

import opd
from opd import moved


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
