"""Our own JSON files, read back with their shape checked, and `record.json`, which outlives a clean-up."""

import functools
from collections.abc import Collection
from pathlib import Path
from typing import TypeVar, cast

from pydantic import BaseModel, Field, JsonValue, TypeAdapter, ValidationError

from opd.shared.errors import BadInput
from opd.shared.files import read_json, write_json

FORMAT_VERSION = 1
RESTORE = "Restore it from a backup, or choose another --out."
_COPIED = (
    "attempts/*/attempt.json",
    "attempts/*/outcome.json",
    "ledger.json",
    "hosted/checkpoints.json",
    "hosted/resources.json",
)

T = TypeVar("T")
_adapter = functools.cache(TypeAdapter)


def _checked(value: object, path: Path, shape: type[T], mend: str, needs: Collection[str]) -> T:
    if not isinstance(value, dict):
        fault = "it is no JSON object"
    elif isinstance(version := value.get("format_version"), int) and version > FORMAT_VERSION:
        raise BadInput(f"{path} has format {version}, from a newer opd-bench. Upgrade.")
    elif lacking := [key for key in needs if key not in value]:
        fault = f"it has no {lacking[0]}"
    else:
        try:
            return cast(T, _adapter(cast(type, shape)).validate_python(value))
        except ValidationError as failure:
            error = failure.errors()[0]
            where = ".".join(map(str, error["loc"]))
            fault = f"it has no {where}" if error["type"] == "missing" else f"{where}: {error['msg']}"
    raise BadInput(f"{path} is not as opd-bench wrote it ({fault}). {mend}")


def read_stored(path: Path, shape: type[T], mend: str, needs: Collection[str] = ()) -> T:
    """`needs` are the fields whose default is for the writer alone, such as the time of day."""
    try:
        value = read_json(path)
    except BadInput as error:
        raise BadInput(f"{error} {mend}") from None
    return _checked(value, path, shape, mend, needs)


class Record(BaseModel):
    """`record.json`: how far a run has come and what it has spent, whichever of its other files remain."""

    format_version: int = FORMAT_VERSION
    saved: int = 0
    """The furthest update that training could once go on from."""
    trained: int = 0
    """The last update of a training that ran to its end."""
    exported: list[int] = Field(default_factory=list)
    finished_after_changes: int | None = None
    """How many changes the recipe had had when the last stage ended. None while there is work left."""
    failure: str | None = None
    """What ended the latest command, if it failed."""
    cleaned_at: float | None = None
    """When `opd clean` deleted the states that training could go on from."""
    last_seen: dict[str, float] = Field(default_factory=dict)
    """Of each attempt that was killed before it had an outcome."""
    copies: dict[str, JsonValue] = Field(default_factory=dict)
    """Of the small files from which spend is worked out, by their paths."""

    @staticmethod
    def path(owner: Path) -> Path:
        return owner / "record.json"

    @classmethod
    def of(cls, owner: Path) -> "Record":
        if not cls.path(owner).exists():
            return cls()
        mend = "Delete it: it is made again from the attempts."
        return read_stored(cls.path(owner), cls, mend, needs=("trained", "finished_after_changes", "copies"))

    def take_copies(self, owner: Path) -> None:
        for path in (path for pattern in _COPIED for path in sorted(owner.glob(pattern))):
            self.copies[str(path.relative_to(owner))] = read_json(path)

    def save(self, owner: Path) -> None:
        write_json(self.path(owner), self.model_dump())


def note_spend(owner: Path) -> None:
    """After work that is no stage of the run. A folder with no record gets none: it would speak of nothing finished."""
    if Record.path(owner).exists():
        record = Record.of(owner)
        record.take_copies(owner)
        record.save(owner)


def read_kept(owner: Path, name: str, shape: type[T], mend: str = RESTORE, needs: Collection[str] = ()) -> T | None:
    """A file of the run, or the record's copy of it once it is gone."""
    if not (owner / name).exists():
        copy = Record.of(owner).copies.get(name)
        return None if copy is None else _checked(copy, Record.path(owner), shape, "Delete it.", needs)
    try:
        return read_stored(owner / name, shape, "", needs)
    except BadInput as error:
        if name in Record.of(owner).copies:
            mend = "Delete it: record.json holds a copy."
        raise BadInput(f"{error}{mend}") from None


def is_copy(folder: Path, home: Path | None) -> bool:
    """Whether what was started from `home` belongs to another run than `folder`. A moved run keeps what it started."""
    return home is not None and (home / "spec.json").exists() and not home.samefile(folder)
