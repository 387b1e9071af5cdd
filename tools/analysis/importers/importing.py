"""From the files and options of `opd import` to a run folder."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput, choose
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.runtime.lock import locked
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Spec
from opd.tools.analysis import formulas, imported
from opd.tools.analysis.columns import refuse_impossible_mfu
from opd.tools.analysis.importers.table import read_tables
from opd.tools.analysis.schema import Cells


def reported_scores(given: Mapping[str, float], recipe: Recipe) -> dict[str, dict[str, float]]:
    """From `TASK`, which is the final student's, or `MODEL.TASK`."""
    models = ["final", "base", "teacher", *map(checkpoint_name, recipe.checkpoints)]
    found: dict[str, dict[str, float]] = {}
    for key, score in given.items():
        model, _, task = key.rpartition(".")
        task, model = choose("task", task, recipe.tasks), choose("model", model or "final", models)
        found.setdefault(f"teacher-{task}" if model == "teacher" else model, {})[task] = score
    return found


def read_rows(spec: Spec, files: Sequence[Path], decimal: str | None) -> tuple[list[Cells], list[str]]:
    """A row per update, and what the user should know."""
    for path in files:
        if path.is_dir() or not path.exists():
            raise BadInput(f"{path} is not a file. Give the {'table' if spec.framework == imported.TABLE else 'log'}.")
    if spec.framework == imported.TABLE:
        return read_tables(files, decimal, is_priced=spec.usd_per_hour is not None)
    if not (updates := adapter_for(spec.framework).read_logs(files)):
        names = ", ".join(map(str, files))
        raise BadInput(f"No finished update of {spec.framework} is in {names}. Are the framework and the file right?")
    return [dataclasses.asdict(update) for update in updates], []


def import_run(run: RunFolder, spec: Spec, source: imported.Imported, files: Sequence[Path]) -> None:
    """What would give an impossible case study is refused before anything is written."""
    parameters = spec.recipe.student.active_parameters
    for update in source.updates:
        rate = formulas.per_gpu_second(update.train_tokens, update.train_s, spec.role_gpus("trainer"))
        refuse_impossible_mfu(
            {"update": update.update, "mfu": formulas.mfu(rate, parameters, spec.gpu)}, spec, parameters
        )
    imported.check_free(run)
    with locked(run.path):
        imported.store(run, spec, source, files)
