"""`set.json`: the members of a set, what was swept over them, and the budget that they share."""

from pathlib import Path

from pydantic import BaseModel, Field, JsonValue

from opd.shared.files import write_json
from opd.shared.run_folder import RunFolder
from opd.shared.stored import FORMAT_VERSION, read_stored

FILE = "set.json"


class RunSet(BaseModel):
    format_version: int = FORMAT_VERSION
    members: list[str] = Field(default_factory=list)
    """The names of their folders, in the order in which they run."""
    swept: list[str] = Field(default_factory=list)
    """Dotted keys of the spec, such as `recipe.optimizer.lr`."""
    values: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)
    """Each member's value of each swept key, as its spec holds it."""
    labels: dict[str, str] = Field(default_factory=dict)
    """The same for people, as typed: `lr=1e-3`. It leaves out the framework and the seed."""
    total_budget_usd: float | None = None

    @classmethod
    def of(cls, folder: Path) -> "RunSet":
        """Empty for a folder that is no set."""
        if not is_set(folder):
            return cls()
        return read_stored(folder / FILE, cls, "Delete it: the same `opd run` writes it again.", needs=("members",))

    def save(self, folder: Path) -> None:
        write_json(folder / FILE, self.model_dump())


def is_set(folder: Path) -> bool:
    return (folder / FILE).is_file()


def members(folder: Path) -> list[RunFolder]:
    """Those that have been opened, in order."""
    return [run for name in RunSet.of(folder).members if (run := RunFolder(folder / name)).spec_path.exists()]


def swept_values(run: RunFolder) -> dict[str, JsonValue]:
    """By key. Empty for a run that is no member of a sweep."""
    return RunSet.of(run.path.parent).values.get(run.path.name, {})


def swept_label(run: RunFolder) -> str | None:
    return RunSet.of(run.path.parent).labels.get(run.path.name)
