"""Splits on disk: `<task>/<split>.jsonl` beside a `manifest.json` that says how they were made."""

import bisect
import codecs
import dataclasses
import hashlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NotRequired

import orjson
from typing_extensions import TypedDict

from opd.shared.errors import BadInput
from opd.shared.files import PACKAGE, digest, json_lines, read_text, write_bytes, write_chunks, write_json
from opd.shared.spec.recipe import Recipe
from opd.shared.stored import read_stored
from opd.shared.tasks import splits as division
from opd.shared.tasks.own_splits import OwnSplits
from opd.shared.tasks.problem_file import ProblemFile
from opd.shared.tasks.problems import SPLITS, Problem, Source
from opd.shared.tasks.splits import Splits
from opd.shared.tasks.survey import Survey
from opd.shared.tasks.task_source import files_stamp, task_source
from opd.shared.tasks.user_code import read_code

FORMAT_VERSION = 1
FROZEN = PACKAGE / "data"


_latest: dict[str, tuple[str, Splits]] = {}
"""By task, so that one command reads a user's file once."""


def _sha256(problems: Iterable[Problem]) -> str:
    """The `digest` of the list of problems rather than of the bytes, so that a BOM or CRLF makes no difference."""
    hashed = hashlib.sha256(b"[")
    for index, problem in enumerate(problems):
        hashed.update(b"," if index else b"")
        hashed.update(orjson.dumps(vars(problem), option=orjson.OPT_SORT_KEYS))
    hashed.update(b"]")
    return hashed.hexdigest()


class SplitEntry(TypedDict):
    count: int
    sha256: str
    in_train: NotRequired[dict[str, int]]


class TaskEntry(TypedDict):
    reasoning_gym: NotRequired[str]
    survey: NotRequired[Survey]
    source: dict[str, object]
    splits: dict[str, SplitEntry]


@dataclasses.dataclass
class _Manifest:
    tasks: dict[str, TaskEntry]


def describe(source: Source, splits: Splits) -> TaskEntry:
    """A task's entry in the manifest."""
    entries = {name: SplitEntry(count=len(splits[name]), sha256=_sha256(splits[name])) for name in SPLITS}
    if isinstance(splits, OwnSplits):
        return {"source": source.as_json(), "splits": entries, "survey": splits.survey}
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
        """A user's files are compared by their problems. Once one is gone, the frozen copy stands for it."""
        entry = self.manifest().get(source.task)
        if entry is None or entry.get("source") != source.as_json():
            return False
        if source.own is None:
            return True
        if self.has_other_code(source):
            return False
        is_at_hand = task_source(source).stamp(source) is not None
        return not is_at_hand or entry["splits"] == describe(source, splits_of(source))["splits"]

    def has_other_code(self, source: Source) -> bool:
        ours, theirs = self.verifier_path(source.task), source.own and source.own.verifier_file
        return bool(theirs and theirs.is_file() and ours.is_file() and read_code(ours) != read_code(theirs))

    def verifier_path(self, task: str) -> Path:
        return self.folder / task / "verifier.py"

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
        self._verify(task, split, problems)
        return problems

    def _verify(self, task: str, split: str, problems: Iterable[Problem]) -> None:
        listed = (entry := self.manifest().get(task)) and entry.get("splits", {}).get(split)
        if not listed or listed.get("sha256") != _sha256(problems):
            path = self.path(task, split)
            raise BadInput(f"{path} does not hold the problems that {self.manifest_path} lists. {self._mend}")

    def _is_own(self, task: str) -> bool:
        entry = self.manifest().get(task)
        return entry is not None and "survey" in entry

    def open(self, task: str, split: str) -> Sequence[Problem]:
        """As `read`, but a user's problems stay on disk. Use it for `train`, which may hold millions."""
        if not self._is_own(task):
            return self.read(task, split)
        path, starts, ends = self.path(task, split), array("Q"), array("Q")

        def indexed(lines: Iterable[bytes]) -> Iterator[Problem]:
            end = 0
            for line in lines:
                end += len(line)
                if bare := line.removeprefix(codecs.BOM_UTF8).lstrip():
                    starts.append(end - len(bare))
                    ends.append(end)
                    yield Problem(**orjson.loads(bare))

        try:
            with path.open("rb") as file:
                self._verify(task, split, indexed(file))
                return ProblemFile(file, starts, ends)
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}. {self._mend}") from None
        except (orjson.JSONDecodeError, TypeError):
            raise BadInput(f"{path}, line {len(starts)}: not a problem. {self._mend}") from None

    def finder(self, tasks: Iterable[str], splits: Sequence[str] = ("train",)) -> Callable[[str], Problem | None]:
        """Looks a problem up by its id, without holding a user's problems in memory."""
        opened = [(self._is_own(task), self.open(task, split)) for task in tasks for split in splits]
        drawn = {each.problem_id: each for is_own, problems in opened if not is_own for each in problems}
        in_order = [problems for is_own, problems in opened if is_own]

        def find(problem_id: str) -> Problem | None:
            for problems in () if problem_id in drawn else in_order:
                at = bisect.bisect_left(problems, problem_id, key=lambda each: each.problem_id)
                if at < len(problems) and problems[at].problem_id == problem_id:
                    return problems[at]
            return drawn.get(problem_id)

        return find

    def read_all(self, task: str) -> Splits:
        return {split: (self.open if split == "train" else self.read)(task, split) for split in SPLITS}

    def write(self, source: Source, splits: Splits) -> None:
        for name in SPLITS:
            write_chunks(self.path(source.task, name), (json_lines([each]) for each in splits[name]))
        if isinstance(splits, OwnSplits) and splits.code is not None:
            write_bytes(self.verifier_path(source.task), splits.code.encode())
        tasks = self.manifest() | {source.task: describe(source, splits)}
        write_json(self.manifest_path, {"format_version": FORMAT_VERSION, "tasks": tasks})


def splits_of(source: Source) -> Splits:
    """The frozen splits when the source is theirs, else fresh ones."""
    frozen, origin = Store(FROZEN), task_source(source)
    if source.own is None:
        return frozen.read_all(source.task) if frozen.has(source) else origin.build(source)
    key = digest(
        [source.as_json(), origin.stamp(source), files_stamp(source), [str(each) for each in source.own.files]]
    )
    if source.task not in _latest or _latest[source.task][0] != key:
        _latest[source.task] = key, origin.build(source)
    return _latest[source.task][1]


def sources(recipe: Recipe) -> list[Source]:
    return [Source.of(recipe, task) for task in recipe.tasks]
