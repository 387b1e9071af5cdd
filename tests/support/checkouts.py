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


def checkout(variable, folder, absent, *paths):
    """`variable` names the checkout, and `variable`_PYTHON an interpreter. `paths` are within the checkout."""
    source, python = os.environ.get(variable), os.environ.get(f"{variable}_PYTHON")
    if not (source and python):
        pytest.skip(f"{variable} and {variable}_PYTHON do not name a checkout and its Python")
    return Checkout(Path(source), python, [without(folder, absent), *(Path(source, each) for each in paths)])
