"""`models.json`: where the run's base and teachers are, and what they were made from."""

from pathlib import Path
from typing import Any

from opd.shared.errors import BadInput
from opd.shared.files import read_json, write_json
from opd.shared.run_folder import RunFolder
from opd.shared.spec.recipe import Recipe, is_folder


class Models:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.path = run, run.path / "models.json"

    def entries(self) -> dict[str, dict[str, Any]]:
        return dict(read_json(self.path)["models"]) if self.path.exists() else {}

    def ready(self, recipe: Recipe) -> dict[str, str]:
        """The folder of each of the recipe's models that is there."""
        entries, found = self.entries(), {}
        for name, (source, revision) in recipe.models.items():
            entry = entries.get(name)
            if entry and (entry["source"], entry["revision"]) == (source, revision):
                folder = self.run.path / entry["path"]
                if (folder / "config.json").exists():
                    found[name] = str(folder)
        return found

    def add(self, name: str, source: str, revision: str | None, folder: Path, commit: str | None = None) -> None:
        path = folder.relative_to(self.run.path) if folder.is_relative_to(self.run.path) else folder
        entry = {"source": source, "revision": revision, "commit": commit, "path": str(path)}
        write_json(self.path, {"format_version": 1, "models": self.entries() | {name: entry}})


def check_folder(name: str, source: str) -> None:
    if is_folder(source) and not (Path(source) / "config.json").is_file():
        raise BadInput(f"{name}: {source} is not a Hugging Face model folder: it has no config.json.")
