"""The loop's own output: one row per update and one per trained sample, appended as they happen."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from opd.shared.errors import BadInput
from opd.shared.files import append_log, log_rows
from opd.shared.records import Sample, Update


class Journal:
    def __init__(self, folder: Path) -> None:
        self.updates_path, self.samples_path = folder / "updates.jsonl", folder / "samples.jsonl"

    def add(self, update: Update, samples: list[Sample]) -> None:
        append_log(self.samples_path, samples)  # first, so that a recorded update has all its samples
        row = vars(update) | {"grad_norm": "NaN"} if update.has_diverged else update  # JSON would make it null
        append_log(self.updates_path, [row])

    def add_save(self, update: int, seconds: float) -> None:
        append_log(self.updates_path, [{"update": update, "save_s": seconds}])

    def updates(self) -> list[Update]:
        rows: dict[int, dict[str, Any]] = {}
        found: dict[int, Update] = {}
        for row in log_rows(self.updates_path):
            try:
                rows.setdefault(row["update"], {}).update(row)
                found[row["update"]] = Update(**rows[row["update"]])
            except (ValidationError, TypeError):
                raise BadInput(f"{row.where}: this is not an update. Mend or remove that line.") from None
        return list(found.values())

    def samples(self) -> Iterator[Sample]:
        return (Sample(**row) for row in log_rows(self.samples_path))
