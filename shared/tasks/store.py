"""Splits on disk: `<task>/<split>.jsonl` beside a `manifest.json` that says how they were made."""

import dataclasses
from importlib.metadata import version
from pathlib import Path
from typing import NotRequired

import orjson
from typing_extensions import TypedDict

from opd.shared.errors import BadInput
from opd.shared.files import PACKAGE, digest, json_lines, read_text, write_bytes, write_json
from opd.shared.spec.recipe import Recipe
from opd.shared.stored import read_stored
from opd.shared.tasks import splits as division
from opd.shared.tasks.problems import SPLITS, Problem, Source
from opd.shared.tasks.splits import Splits

FORMAT_VERSION = 1
FROZEN = PACKAGE / "data"


def _sha256(problems: list[Problem]) -> str:
    """Of the problems rather than of the bytes, so that a BOM or CRLF makes no difference."""
    return digest([vars(problem) for problem in problems])


class SplitEntry(TypedDict):
    count: int
    sha256: str
    in_train: NotRequired[dict[str, int]]


class TaskEntry(TypedDict):
    reasoning_gym: str
    source: dict[str, object]
    splits: dict[str, SplitEntry]


@dataclasses.dataclass
class _Manifest:
    tasks: dict[str, TaskEntry]


def describe(source: Source, splits: Splits) -> TaskEntry:
    """A task's entry in the manifest."""
    entries = {name: SplitEntry(count=len(splits[name]), sha256=_sha256(splits[name])) for name in SPLITS}
    for name in ("dev", "heldout"):
        entries[name]["in_train"] = dataclasses.asdict(division.overlap(splits[name], splits["train"]))
    return {"reasoning_gym": version("reasoning-gym"), "source": source.as_json(), "splits": entries}


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest_path = folder / "manifest.json"
        self._mend = f"Rebuild it with `opd data --recipe RECIPE --out {folder}`."

    def manifest(self) -> dict[str, TaskEntry]:
        """The entry of each task."""
        mend = f"Delete it. {self._mend}"
        return read_stored(self.manifest_path, _Manifest, mend).tasks if self.manifest_path.exists() else {}

    def has(self, source: Source) -> bool:
        entry = self.manifest().get(source.task)
        return entry is not None and entry.get("source") == source.as_json()

    def path(self, task: str, split: str) -> Path:
        return self.folder / task / f"{split}.jsonl"

    def read(self, task: str, split: str) -> list[Problem]:
        path, problems = self.path(task, split), []
        for number, line in enumerate(read_text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
            try:
                if line.strip():
                    problems.append(Problem(**orjson.loads(line)))
            except (orjson.JSONDecodeError, TypeError):
                raise BadInput(f"{path}, line {number}: not a problem. {self._mend}") from None
        listed = (entry := self.manifest().get(task)) and entry.get("splits", {}).get(split)
        if not listed or listed.get("sha256") != _sha256(problems):
            raise BadInput(f"{path} does not hold the problems that {self.manifest_path} lists. {self._mend}")
        return problems

    def read_all(self, task: str) -> Splits:
        return {split: self.read(task, split) for split in SPLITS}

    def write(self, source: Source, splits: Splits) -> None:
        for name in SPLITS:
            write_bytes(self.path(source.task, name), json_lines(splits[name]))
        tasks = self.manifest() | {source.task: describe(source, splits)}
        write_json(self.manifest_path, {"format_version": FORMAT_VERSION, "tasks": tasks})


def splits_of(source: Source) -> Splits:
    """The frozen splits when the source is theirs, else freshly drawn ones."""
    frozen = Store(FROZEN)
    return frozen.read_all(source.task) if frozen.has(source) else division.build(source)


def sources(recipe: Recipe) -> list[Source]:
    return [Source.of(recipe, task) for task in recipe.tasks]
