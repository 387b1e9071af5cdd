"""A run's problems, each beside what the base, the student and the teacher answered."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, TypeVar

import orjson

from opd.shared.errors import BadInput, choose
from opd.shared.files import read_json
from opd.shared.records import Sample
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.spec.recipe import Recipe
from opd.shared.tasks.judging import judge
from opd.shared.tasks.problems import SPLITS, Problem
from opd.tools.analysis.history import History, Stretch
from opd.tools.analysis.partial_reads import UNREADABLE, Missing, as_we_wrote_it, ranges
from opd.tools.analysis.scores import update_of
from opd.tools.analysis.train_scores import TrainScores

T = TypeVar("T")
_Key = tuple[str, str]
"""A task, and the id of one of its problems."""


@dataclass(frozen=True)
class Response:
    text: str | None
    """None where the framework recorded none."""
    score: int | None
    """Strict: 1 or 0. None is unscored, which is not wrong."""
    status: str | None
    tokens: int | None


@dataclass(frozen=True)
class Answers:
    """One model's responses to one problem."""

    model: str
    score: float | None
    """The share of its scored responses that are right."""
    reverse_kl: float | None
    responses: list[Response]

    def typical(self, prefer_wrong: bool = False) -> Response:
        """The first that was judged as most of them were."""
        wanted = 0 if prefer_wrong or (self.score or 0) < 0.5 else 1
        return next((each for each in self.responses if each.score == wanted), self.responses[0])


@dataclass(frozen=True)
class Example:
    source: Literal["benchmark", "training"]
    task: str
    problem_id: str | None
    history: list[dict[str, str]]
    """The messages before the question, in a user's chat."""
    question: str | None
    truth: str | None
    base: Answers | None
    student: Answers | None
    teacher: Answers | None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return fmean(known) if known else None


def _row(line: bytes) -> dict[str, Any] | None:
    """None for a line that is cut or damaged, and for a request that failed."""
    with contextlib.suppress(orjson.JSONDecodeError):
        row = orjson.loads(line.removeprefix(b"\xef\xbb\xbf"))
        if isinstance(row, dict) and all(isinstance(row.get(key), str) for key in ("task", "problem_id", "response")):
            return None if row.get("error") else row
    return None


class _Problems:
    def __init__(self, run: RunFolder, split: str) -> None:
        self._run, self._splits = run, sorted(SPLITS, key=lambda each: (each != split, each == "train"))
        self._finders: dict[tuple[str, str], Callable[[str], Problem | None]] = {}

    def find(self, task: str, problem_id: str | None) -> Problem | None:
        """None once the run's data is gone."""
        for split in self._splits if problem_id else ():
            if (task, split) not in self._finders:
                self._finders[task, split] = lambda problem_id: None
                with contextlib.suppress(*UNREADABLE):
                    self._finders[task, split] = self._run.data.finder([task], [split])
            if found := self._finders[task, split](str(problem_id)):
                return found
        return None


class _Benchmark:
    """It holds where each response is in the file, and no text."""

    def __init__(self, folder: Path, recipe: Recipe, problems: _Problems) -> None:
        self._folder, self._path, self._problems = folder, folder / "responses.jsonl", problems
        self._thinking = recipe.sampling.thinking
        with contextlib.suppress(*UNREADABLE), as_we_wrote_it():
            self._thinking = read_json(folder / "settings.json")["sampling"]["thinking"]

    @functools.cached_property
    def places(self) -> dict[_Key, dict[int, int]]:
        """By problem, then by the sample's number."""
        found: dict[_Key, dict[int, int]] = defaultdict(dict)
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            position = 0
            for line in file:
                if (row := _row(line)) and isinstance(row.get("sample"), int):
                    found[row["task"], row["problem_id"]].setdefault(row["sample"], position)
                position += len(line)
        return dict(found)

    def _ratios(self, section: str) -> dict[_Key, float | None]:
        with contextlib.suppress(*UNREADABLE), as_we_wrote_it():
            return {
                (task, problem): part / whole if whole else None
                for task, figures in read_json(self._folder / "summary.json").get(section, {}).items()
                for problem, (part, whole) in figures["per_problem"].items()
            }
        return {}

    @functools.cached_property
    def _scores(self) -> dict[_Key, float | None]:
        return self._ratios("tasks")

    @functools.cached_property
    def _kls(self) -> dict[_Key, float | None]:
        return self._ratios("reverse_kl")

    def rows(self, key: _Key) -> list[dict[str, Any]]:
        rows = []
        for _, position in sorted(self.places.get(key, {}).items()):
            with self._path.open("rb") as file:
                file.seek(position)
                rows.append(_row(file.readline()))
        return [row for row in rows if row]

    def _responses(self, key: _Key) -> Iterator[Response]:
        problem = self._problems.find(*key)
        for row in self.rows(key):
            verdict = judge(problem, row["response"], self._thinking, row.get("status")) if problem else None
            yield Response(row["response"], verdict.strict if verdict else None, row.get("status"), row.get("tokens"))

    def score(self, key: _Key) -> float | None:
        """The summary's. A benchmark that is under way has none yet."""
        if key in self._kls:
            return None
        if key not in self._scores:
            self._scores[key] = _mean(each.score for each in self._responses(key))
        return self._scores[key]

    def answers(self, key: _Key) -> Answers | None:
        responses = list(self._responses(key))
        return Answers(self._folder.name, self.score(key), self._kls.get(key), responses) if responses else None


def _in_turn(keys: Iterable[T], task_of: Callable[[T], str]) -> list[T]:
    """One of each task, then the next of each, so that the first few show them all."""
    by_task = defaultdict(list)
    for key in keys:
        by_task[task_of(key)].append(key)
    turns = itertools.zip_longest(*(by_task[task] for task in sorted(by_task)))
    return [key for turn in turns for key in turn if key is not None]


def _is_wrong(score: float | None) -> bool:
    return score is not None and score < 1


def _history(problem: Problem | None) -> list[dict[str, str]]:
    return list(problem.metadata.get("history", ())) if problem and "answer_formats" in problem.metadata else []


def _benchmarked(
    run: RunFolder, recipe: Recipe, update: int, tasks: Sequence[str], wrong: bool, changed: bool
) -> Iterator[Example]:
    problems = _Problems(run, recipe.benchmark.split)
    base = _Benchmark(run.benchmarks / "base", recipe, problems)
    judged = _Benchmark(run.benchmarks / checkpoint_name(update), recipe, problems) if update else base
    teachers = {task: _Benchmark(run.benchmarks / f"teacher-{task}", recipe, problems) for task in tasks}

    def change(key: _Key) -> float:
        before, after = base.score(key), judged.score(key)
        return 0.0 if before is None or after is None else abs(after - before)

    keys = sorted(key for key in judged.places if key[0] in tasks and (not wrong or _is_wrong(judged.score(key))))
    if changed:
        keys = sorted(filter(change, keys), key=change, reverse=True)
    for key in _in_turn(keys, lambda key: key[0]):
        problem = problems.find(*key)
        question, truth = (problem.question, problem.answer) if problem else (None, judged.rows(key)[0].get("answer"))
        student, teacher = judged.answers(key) if update else None, teachers[key[0]].answers(key)
        yield Example("benchmark", *key, _history(problem), question, truth, base.answers(key), student, teacher)


def _trained(
    run: RunFolder, recipe: Recipe, samples: list[Sample], tasks: Sequence[str], wrong: bool
) -> Iterator[Example]:
    problems, scores = _Problems(run, "train"), TrainScores(run, recipe, Missing(run.path))
    groups: dict[tuple[str, str | int], list[Sample]] = defaultdict(list)
    for number, sample in enumerate(each for each in samples if each.task in tasks):
        groups[sample.task, sample.problem_id or number].append(sample)
    for group in _in_turn(groups.values(), lambda group: group[0].task):
        responses = [Response(each.response, scores.of(each), each.status, each.response_tokens) for each in group]
        first, score = group[0], _mean(each.score for each in responses)
        if not wrong or _is_wrong(score):
            own = Answers(checkpoint_name(first.update), score, _mean(each.reverse_kl for each in group), responses)
            problem = problems.find(first.task, first.problem_id)
            question, truth = (problem.question, problem.answer) if problem else (None, None)
            yield Example("training", first.task, first.problem_id, _history(problem), question, truth, None, own, None)


def _batch(history: History, stretch: Stretch, update: int) -> list[Sample]:
    return next(samples for span, samples in history.with_samples(stretch) if span.update.update == update)


def examples(
    run: RunFolder,
    *,
    task: str | None = None,
    update: int | None = None,
    trained: bool = False,
    wrong: bool = False,
    changed: bool = False,
) -> Iterator[Example]:
    """Read as they are asked for. `BadInput` is raised at once if the run has no such responses.

    `update` is by default the last that has a benchmark. One that has none, or `trained`, gives what it trained on.
    `wrong` keeps the problems that the student missed at least once, and `changed` those on which its score is not
    the base's, the largest change first.
    """
    spec = run.read_spec()
    recipe, folders = spec.recipe, (path.parent.name for path in run.benchmarks.glob("*/responses.jsonl"))
    tasks = [choose("task", task, recipe.tasks)] if task else list(recipe.tasks)
    if (wrong or changed) and not any(map(recipe.is_scored, tasks)):
        raise BadInput(f"No verifier scores {' or '.join(tasks)}, so leave out --wrong and --changed.")
    measured = sorted(each for each in map(update_of, folders) if each is not None)
    if update is None and any(measured) and not trained:
        update = measured[-1]
    if update is None or update not in measured or trained:
        history = History(run, spec.framework, Missing(run.path))
        if history.source:
            raise BadInput(f"{run.path} was imported, so it holds figures and no responses.")
        stretches = {span.update.update: each for each in history.stretches for span in each.spans}
        if update is None:
            update = max(stretches, default=0)
        if update in stretches:
            if changed:
                raise BadInput(f"--changed compares benchmarks, and this is what update {update} trained on.")
            return _trained(run, recipe, _batch(history, stretches[update], update), tasks, wrong)
        if trained or update not in measured:
            has = [f"the benchmarks of {ranges(measured)}"] if measured else []
            has += [f"the trained samples of {ranges(sorted(stretches))}"] if stretches else []
            raise BadInput(
                f"{run.path} has no such responses of update {update}. It has {' and '.join(has)}."
                if has
                else f"{run.path} holds no responses yet."
            )
    return _benchmarked(run, recipe, update, tasks, wrong, changed)
