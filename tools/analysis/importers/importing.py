"""From the files and options of `opd import` to a run folder."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput, choose
from opd.shared.records import Update
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.runtime.lock import locked
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Spec
from opd.tools.analysis import formulas, imported
from opd.tools.analysis.columns import refuse_impossible_mfu
from opd.tools.analysis.importers import case_study_json, refusals
from opd.tools.analysis.importers.table import read_tables
from opd.tools.analysis.importers.unpacking import unpacked
from opd.tools.analysis.importers.wandb_export import export_in, metrics_of
from opd.tools.analysis.partial_reads import ranges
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


class Reading(NamedTuple):
    rows: list[Cells]
    remarks: list[str]
    """What the user should know."""
    ran_on: str | None = None
    """The framework behind a table, where its file says so."""


def _read_tables(spec: Spec, files: Sequence[Path], decimal: str | None) -> Reading:
    rows, remarks = read_tables(files, decimal, is_priced=spec.usd_per_hour is not None)
    remarks += [each for path in files for each in case_study_json.disagreements(path, spec)]
    return Reading(rows, remarks, next(filter(None, map(case_study_json.framework_of, files)), None))


def _updates(framework: str, files: Sequence[Path], decimal: str | None) -> list[Update]:
    adapter, names = adapter_for(framework), ", ".join(map(str, files))
    exports = {path: sheet for path in files if (sheet := export_in(path))}
    if exports and set(files) - set(exports):
        raise BadInput(f"{names}: some are exports of W&B, and some are not. Import either the exports or the logs.")
    metrics = metrics_of(exports, decimal)
    try:
        updates = adapter.read_metrics(metrics) if exports else adapter.read_logs(files)
    except BadInput as error:
        raise BadInput(f"{names}: {error}") from None
    if updates:
        return updates
    if exports:
        raise BadInput(f"{names}: this export holds no figure that is read of {framework}. Export its timers.")
    why = next(filter(None, map(refusals.lacking, files)), "Are the framework and the file right?")
    raise BadInput(f"No finished update of {framework} is in {names}. {why}")


def _read_logs(framework: str, files: Sequence[Path], decimal: str | None) -> Reading:
    updates = _updates(framework, files, decimal)
    timed = [update.update for update in updates if update.step_s is not None or update.train_s is not None]
    begun = [update.update for update in updates if timed and update.update > max(timed)]
    remarks = [f"The log ends before the timers of {ranges(begun)}, so that is left out."] if begun else []
    if gaps := [(a, b) for a, b in itertools.pairwise(update.update for update in updates) if b > a + 1]:
        more = f", and in {len(gaps) - 1:,} more places" if gaps[1:] else ""
        remarks.append(f"Lines are missing or damaged between updates {gaps[0][0]} and {gaps[0][1]}{more}.")
    return Reading([dataclasses.asdict(update) for update in updates if update.update not in begun], remarks)


def read(spec: Spec, files: Sequence[Path], decimal: str | None) -> Reading:
    is_table = spec.framework == imported.TABLE
    for path in files:
        if path.is_dir() or not path.exists():
            raise BadInput(f"{path} is not a file. Give the {'table' if is_table else 'log'}.")
    with unpacked(files) as plain:
        for path in plain:
            refusals.refuse_containers(path)
        try:
            return _read_tables(spec, plain, decimal) if is_table else _read_logs(spec.framework, plain, decimal)
        except BadInput:
            for path in plain:
                if why := refusals.other_kind(path, spec.framework):
                    raise BadInput(why) from None
            raise


def read_rows(spec: Spec, files: Sequence[Path], decimal: str | None) -> tuple[list[Cells], list[str]]:
    """A row per update, and what the user should know."""
    return read(spec, files, decimal)[:2]


def import_run(run: RunFolder, spec: Spec, source: imported.Imported, files: Sequence[Path]) -> None:
    """What would give an impossible case study is refused before anything is written."""
    parameters = spec.recipe.student.active_parameters
    for update in source.updates:
        rate = formulas.per_gpu_second(update.train_tokens, update.train_s, spec.role_gpus("trainer"))
        refuse_impossible_mfu(
            {
                "update": update.update,
                "mfu": formulas.mfu(rate, parameters, spec.gpu, formulas.training_flops(spec.recipe)),
            },
            spec,
            parameters,
        )
    imported.check_free(run)
    with locked(run.path):
        imported.store(run, spec, source, files)
