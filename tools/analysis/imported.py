"""`opd import`: a run that was measured elsewhere, kept as an attempt that holds its files and what they say."""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from opd.shared.errors import BadInput
from opd.shared.files import read_json, write_json
from opd.shared.records import Update
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import Attempt, Outcome, Start, new_attempt
from opd.shared.spec.loader import validated
from opd.shared.spec.spec import Spec
from opd.tools.analysis.schema import Cells

STAGE = "import"
TABLE = "table"
"""In place of a framework's name: a CSV file of per-update columns."""

_FILE = "import.json"
_RECORDED = [field.name for field in dataclasses.fields(Update)]
_LARGEST_COPY = 100 * 2**20


class Imported(BaseModel):
    format_version: Literal[1] = 1
    framework: str
    files: list[str]
    credit: str | None = None
    scores: dict[str, dict[str, float]] = {}
    """avg@k as it was reported, by model and task."""
    rows: list[Cells]
    notes: list[str] = []

    @property
    def updates(self) -> list[Update]:
        return [Update(**{name: row.get(name) for name in _RECORDED}) for row in self.rows]  # type: ignore[arg-type]

    @property
    def further_columns(self) -> list[Cells]:
        return [{name: value for name, value in row.items() if name not in _RECORDED} for row in self.rows]


def read(attempt: Attempt) -> Imported:
    return validated(Imported, read_json(attempt.path / _FILE), attempt.path / _FILE)


def check_free(run: RunFolder) -> None:
    if any(attempt.start.stage != STAGE for attempt in run.attempts()):
        raise BadInput(f"{run.path} holds a run of its own. Choose another --out.")


def store(run: RunFolder, spec: Spec, source: Imported, files: Sequence[Path]) -> None:
    """An earlier import into the same folder is kept, and no longer read."""
    run.write_spec(spec, [])
    attempt = new_attempt(run.path, Start(stage=STAGE))
    write_json(attempt.path / _FILE, source.model_dump())
    (attempt.path / "sources").mkdir()
    for number, file in enumerate(files, 1):
        if file.is_file() and file.stat().st_size <= _LARGEST_COPY:
            shutil.copyfile(file, attempt.path / "sources" / f"{number}-{file.name[-200:]}")
    attempt.write_outcome(Outcome(status="done"))
