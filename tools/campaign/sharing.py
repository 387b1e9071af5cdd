"""What a member of a set takes from the others, in place of making it again. Benchmarks are in `run_sets`."""

import contextlib
from pathlib import Path

from opd.shared import sets
from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.spec.recipe import MINIATURE, Recipe
from opd.shared.tasks.problems import Source
from opd.shared.tasks.splits import Splits
from opd.shared.tasks.store import splits_of
from opd.tools.campaign import run_sets


def splits_for(run: RunFolder, source: Source) -> Splits:
    """A command reads a user's files once anyway. On Slurm, members get their data before the set lists them."""
    is_shared = source.own is None and sets.is_set(run.path.parent)
    for other in run_sets.all_in(run.path.parent) if is_shared else ():
        with contextlib.suppress(BadInput):  # a damaged copy is its own run's trouble
            if other.data.has(source):
                return other.data.read_all(source.task)
    return splits_of(source)


def borrow_models(run: RunFolder, recipe: Recipe) -> None:
    """So all members get one commit of a model, wherever the hub's `main` moves. The miniature has its own cache."""
    own = Models(run)
    for other in map(Models, run_sets.siblings(run)):
        if not other.entry("base", *recipe.models["base"]):  # a teacher is fused to its student's layout
            continue
        for name, folder in other.ready(recipe).items():
            source, revision = recipe.models[name]
            if not (source.startswith(MINIATURE) or own.entry(name, source, revision)):
                own.add(name, source, revision, Path(folder), other.entries()[name]["commit"])
