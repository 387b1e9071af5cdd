"""Where a task's problems come from. docs/data.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from opd.shared.files import digest
from opd.shared.spec.recipe import Task
from opd.shared.tasks import cells, splits
from opd.shared.tasks.own_splits import Part, divide
from opd.shared.tasks.plug_ins import plug_in
from opd.shared.tasks.problems import Source
from opd.shared.tasks.splits import Splits
from opd.shared.tasks.tables import Row, read_rows

GROUP = "opd.task_sources"
_BUILT_IN = {
    "reasoning_gym": "opd.shared.tasks.task_source:ReasoningGym",
    "file": "opd.shared.tasks.task_source:Files",
    "dataset": "opd.shared.tasks.hub_datasets:HubDataset",
}


class TaskSource(ABC):
    @abstractmethod
    def build(self, source: Source) -> Splits:
        """`train`, `dev` and `heldout`."""

    def stamp(self, source: Source) -> str | None:
        """Cheap, and different whenever the content may be. With None, a run's frozen copy is not compared."""
        return None


class ReasoningGym(TaskSource):
    def build(self, source: Source) -> Splits:
        return splits.build(source)


def file_rows(path: Path, task: Task) -> Iterator[Row]:
    def rank(header: list[str]) -> int:
        prompts, answers = cells.fields_among(tuple(header), task.prompt_field, task.answer_field)
        return 1 + bool(answers) if prompts else 0

    return read_rows(path, rank)


class RowSource(TaskSource):
    """One that has rows. They are checked, held out, judged and frozen as a file's are."""

    @abstractmethod
    def rows(self, task: Task) -> Iterable[Mapping[str, Any] | Row]:
        """Each by its columns' names."""

    def eval_rows(self, task: Task) -> Iterable[Mapping[str, Any] | Row] | None:
        """With None, a share of the rows is held out."""
        return None

    def build(self, source: Source) -> Splits:
        task = source.own
        assert task is not None

        def part(name: str, rows: Iterable[Mapping[str, Any] | Row]) -> Part:
            numbered = enumerate(rows, 1)
            return name, (row if isinstance(row, Row) else Row(f"{name}, row", at, dict(row)) for at, row in numbered)

        name, evaluated = str(task.file or task.dataset or task.source), None
        if task.eval_file:
            evaluated = part(str(task.eval_file), file_rows(task.eval_file, task))
        elif (rows := self.eval_rows(task)) is not None:
            evaluated = part(f"{name} (evaluation)", rows)
        return divide(source, task, part(name, self.rows(task)), evaluated)


class Files(RowSource):
    def rows(self, task: Task) -> Iterable[Row]:
        assert task.file is not None
        return file_rows(task.file, task)

    def stamp(self, source: Source) -> str | None:
        return files_stamp(source)


def files_stamp(source: Source) -> str | None:
    """Of the files that the task names. None when one is gone, or there are none."""
    try:
        found = [(str(path), path.stat()) for path in (source.own.files if source.own else ())]
    except OSError:
        return None
    return digest([(path, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for path, each in found]) if found else None


def task_source(source: Source) -> TaskSource:
    name = source.own.source_name if source.own else "reasoning_gym"
    found: TaskSource = plug_in("task source", GROUP, _BUILT_IN, name)
    return found
