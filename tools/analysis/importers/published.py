"""`opd import published`: SemiAnalysis's runs as run folders, from the figures that ship in data/published/."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from opd.shared.errors import BadInput
from opd.shared.files import read_json
from opd.shared.run_folder import RunFolder
from opd.shared.sets import RunSet, is_set
from opd.shared.spec.loader import CONFIG, load_spec
from opd.shared.spec.spec import Spec
from opd.tools.analysis import imported
from opd.tools.analysis.importers.importing import import_run
from opd.tools.analysis.schema import Cells

NAME = "published"
_FOLDER = CONFIG.parent / "data" / "published"
_Columns = dict[str, list[int | float | None]]


class _Run(BaseModel):
    id: str
    framework: str
    gpu: str
    recipe: str
    updates: _Columns = {}


class _Result(BaseModel):
    layout: str
    """The nearest of ours, which pays for the same GPUs."""
    final: dict[str, float] = {}
    tokens_are_estimates: bool = False
    notes: list[str] = []
    updates: _Columns


class _Results(BaseModel):
    credit: str
    base: dict[str, float]
    teachers: dict[str, float]
    runs: dict[str, _Result]


def _rows(run: _Run, result: _Result) -> Iterator[Cells]:
    columns = run.updates | result.updates
    if result.tokens_are_estimates:
        del columns["train_tokens"]
    for update, values in enumerate(itertools.zip_longest(*columns.values()), 1):
        yield {"update": update} | {name: v for name, v in zip(columns, values, strict=True) if v is not None}


def _source(run: _Run, results: _Results, spec: Spec) -> imported.Imported:
    result = results.runs[run.id]
    scores = {f"teacher-{task}": {task: results.teachers[task]} for task in spec.recipe.teachers}
    scores |= {"base": results.base, "final": result.final}
    notes = [*result.notes, f"Its settings are in data/published/runs.json: {result.layout} is the nearest layout."]
    if result.tokens_are_estimates:
        notes.append("Its trained tokens were not published, so its rates and MFU are null.")
    return imported.Imported(
        framework=run.framework,
        files=["runs.json", "results.json"],
        credit=results.credit,
        scores=scores if result.final else {},
        rows=list(_rows(run, result)),
        notes=notes,
    )


def import_all(out: Path) -> dict[Path, list[RunFolder]]:
    """A set of runs for each kind of GPU, by its folder. A run that finished no update is left out."""
    results = _Results.model_validate(read_json(_FOLDER / "results.json"))
    runs = [
        _Run.model_validate(each) for each in read_json(_FOLDER / "runs.json")["runs"] if each["id"] in results.runs
    ]
    folders = {run.id: RunFolder(out / run.gpu.lower() / run.id) for run in runs}
    sets: dict[Path, list[RunFolder]] = defaultdict(list)
    for folder in folders.values():
        imported.check_free(folder)
        sets[folder.path.parent].append(folder)
    for path in (out, *sets):
        own = {folder.path.name for folder in sets.get(path, ())}
        if RunFolder(path).spec_path.exists() or (is_set(path) and not set(RunSet.of(path).members) <= own):
            raise BadInput(f"{path} holds runs of its own. Choose another --out.")
    for run in runs:
        spec = load_spec(imported.TABLE, results.runs[run.id].layout, run.recipe)
        import_run(folders[run.id], spec, _source(run, results, spec), [])
    for path, members in sets.items():
        RunSet(members=[each.path.name for each in members]).save(path)
    return dict(sets)
