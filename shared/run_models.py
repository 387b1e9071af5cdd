"""`models.json`: where the run's base and teachers are, and what they were made from."""

from pathlib import Path

from typing_extensions import TypedDict

from opd.shared.files import write_json
from opd.shared.run_folder import RunFolder
from opd.shared.spec.recipe import Recipe
from opd.shared.stored import read_stored


class Entry(TypedDict):
    source: str
    revision: str | None
    commit: str | None
    path: str


class _Stored(TypedDict):
    models: dict[str, Entry]


class Models:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.path = run, run.path / "models.json"

    def entries(self) -> dict[str, Entry]:
        mend = "Delete it: the next `opd run` finds the models again."
        return read_stored(self.path, _Stored, mend)["models"] if self.path.exists() else {}

    def entry(self, name: str, source: str, revision: str | None) -> Entry | None:
        """Unless the model was made from something else."""
        entry = self.entries().get(name)
        return entry if entry and (entry["source"], entry["revision"]) == (source, revision) else None

    def ready(self, recipe: Recipe) -> dict[str, str]:
        """The folder of each of the recipe's models that is there."""
        found = {}
        for name, (source, revision) in recipe.models.items():
            if entry := self.entry(name, source, revision):
                folder = self.run.path / entry["path"]
                if (folder / "config.json").exists():
                    # A container would see a link to a snapshot as a folder, from which its own links lead nowhere.
                    found[name] = str(folder.resolve() if folder.is_symlink() else folder)
        return found

    def add(self, name: str, source: str, revision: str | None, folder: Path, commit: str | None = None) -> None:
        path = folder.relative_to(self.run.path) if folder.is_relative_to(self.run.path) else folder
        entry: Entry = {"source": source, "revision": revision, "commit": commit, "path": str(path)}
        write_json(self.path, {"format_version": 1, "models": self.entries() | {name: entry}})
