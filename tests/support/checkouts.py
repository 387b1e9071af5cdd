"""A framework's checkout, for the tests that run its own code. They are skipped unless one is named."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.absent import without
from support.plans import process, run_process


@dataclass
class Checkout:
    source: Path
    python: str
    paths: list

    def env(self, chosen):
        paths = ":".join(map(str, [chosen.env["PYTHONPATH"], *self.paths]))
        return {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": ""}  # compiling it anew takes most of a test

    def run(self, plan, name, folder):
        return run_process(plan, name, folder, self.python, **self.env(process(plan, name)))


def checkout(variable, folder, absent, *paths, python="PYTHON"):
    """`variable` names the checkout, and `variable`_`python` an interpreter. `paths` are within the checkout."""
    source, interpreter = os.environ.get(variable), os.environ.get(f"{variable}_{python}")
    if not (source and interpreter):
        pytest.skip(f"{variable} and {variable}_{python} do not name a checkout and its Python")
    return Checkout(Path(source), interpreter, [without(folder, absent), *(Path(source, each) for each in paths)])
