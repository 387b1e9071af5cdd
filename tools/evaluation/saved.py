"""Scoring responses that were saved elsewhere."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import multimode
from typing import Any

from opd.shared.errors import BadInput, choose, nearest, same_name
from opd.shared.files import digest
from opd.shared.spec.recipe import Recipe
from opd.shared.summaries import FORMAT_VERSION, Summary
from opd.shared.tasks.problems import Problem, Source, generator_name
from opd.shared.tasks.scorer import THINK_END, score, with_thinking
from opd.shared.tasks.store import splits_of
from opd.tools.evaluation.adopting import restore_thinking, tasks_of
from opd.tools.evaluation.formats import Format, Row, format_of
from opd.tools.evaluation.json_rows import json_rows
from opd.tools.evaluation.lost_metadata import NEEDED, read_back
from opd.tools.evaluation.own_problems import OwnProblems
from opd.tools.evaluation.repeats import Repeats
from opd.tools.evaluation.scores import TaskScores

_FIELDS = "A row has task, problem_id, answer (the truth) and response, or else an error."
_ENDINGS = {
    **dict.fromkeys(("error", "abort", "aborted", "failed", "timeout", "cancelled", "pending"), "error"),
    **dict.fromkeys(("length", "truncated", "max_tokens"), "length"),
    **dict.fromkeys(("stop", "completed", "finished", "eos", "end_turn", "stop_sequence", "ok", "success"), "stop"),
}
_NOT_TEXT = re.compile("[\ud800-\udfff]")
_NOTHING = ("", "none", "null", "nan", "<na>", "n/a", "na")
_MODEL = ("model", "model_name", "model_id", "model_path", "checkpoint")
_STEP = ("step", "global_step", "update")
_SAMPLE = ("sample", "sample_id", "sample_index", "sample_idx", "repeat")
_ROUND = ("epoch", "seed")


def _given(value: Any) -> Any:
    """pandas writes a missing value as NaN."""
    return None if isinstance(value, float) and math.isnan(value) else value


def _said(row: Row, field: str) -> Any:
    """An optional field. `str()` and spreadsheets turn a missing value into a word."""
    value = _given(row.get(field))
    return None if isinstance(value, str) and len(value) < 9 and value.strip().lower() in _NOTHING else value


def _has_error(row: Row) -> bool:
    error = _said(row, "error")
    return bool(error) and str(error).strip().lower() not in ("false", "0", "0.0", "{}", "[]")


def _text(row: dict[str, object], field: str) -> str:
    """45, 45.0 and "45" are one answer, and one id."""
    value = _given(row.get(field))
    if value is None or value == "":
        raise BadInput(f"{field} is missing. {_FIELDS}")
    if not isinstance(value, str | int | float):
        raise BadInput(f"{field} should be text or a number, but is {repr(value)[:60]}.")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    if _NOT_TEXT.search(text):
        raise BadInput(f"{field} is not UTF-8 text. Save the file as UTF-8.")
    return text


def _response(row: dict[str, object]) -> str:
    response = _given(row.get("response"))
    thought = _said(row, "reasoning") or _said(row, "reasoning_content") or None
    if response is None and (thought is None or "response" not in row):
        raise BadInput(f"response is missing. {_FIELDS}")
    if not isinstance(response, str | None) or not isinstance(thought, str | None):
        raise BadInput(f"response should be text, but is {repr(response)[:60]}.")
    return with_thinking(thought, response)


def _ending(row: dict[str, object]) -> str | None:
    """An unknown word is refused: it may be a failure, which must not count as a wrong answer."""
    found = set()
    for field in ("status", "finish_reason"):
        if value := _said(row, field):
            word = str(value.get("type") if isinstance(value, dict) else value)  # SGLang's own API gives an object
            if (known := same_name(word, _ENDINGS)) is None:
                raise BadInput(f"{field} is {word[:60]!r}. Write stop, length or error, or leave it out.")
            found.add(_ENDINGS[known])
    return next((each for each in ("error", "length", "stop") if each in found), None)


def _labels(row: Row, fields: Sequence[str]) -> dict[str, str]:
    return {field: _text(row, field) for field in fields if isinstance(_said(row, field), str | int | float)}


def _sample(row: Row) -> str | None:
    """What tells this sample from the problem's others, if the row numbers it."""
    labels = _labels(row, _SAMPLE)
    return ", ".join(map(" ".join, (_labels(row, _ROUND) | labels).items())) if labels else None


@contextlib.contextmanager
def _within(path: Path, line: int | None = None) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}{f', line {line}' if line else ''}: {error}") from None


class _LacksMetadata(BadInput):
    pass


class _Scoring:
    def __init__(self, recipe: Recipe, model: str | None, default_task: str | None) -> None:
        self.recipe, self.model, self.default_task = recipe, model, default_task
        self.thinking = recipe.sampling.thinking
        self.repeats = Repeats()
        self.models: set[str] = set()
        self.notes: list[str] = []
        self.tallies: dict[str, TaskScores] = {}
        self.problems: dict[tuple[str, str], tuple[Problem, int]] = {}
        self.task = functools.cache(self._task)
        self.known = functools.cache(self._known)
        self.own = functools.cache(lambda task: OwnProblems(recipe, task))
        self.without_verifier: set[str] = set()

    def _task(self, name: str) -> str:
        return same_name(name, self.recipe.tasks) or generator_name(name, "task: ")

    def _known(self, task: str) -> dict[str, Problem]:
        splits = splits_of(Source.of(self.recipe, task)) if task in self.recipe.tasks else {}
        return {problem.problem_id: problem for problems in splits.values() for problem in problems}

    def _drawn_again(self, generator: str, row: Row) -> dict[str, object]:
        """reasoning-gym's eval saves no metadata by default, but it saves the options and the seed that drew it."""
        config, index = row.get("drawn_with"), row["problem_id"]
        if not isinstance(config, dict) or not isinstance(index, int) or not isinstance(config.get("seed"), int):
            return {}
        options = {key: value for key, value in config.items() if key not in ("seed", "size", "params")}
        source = Source(generator, generator, options | (config.get("params") or {}), None, None, self.recipe.data)
        with contextlib.suppress(BadInput):  # another version has other options, and draws other problems
            for problem in source.draw(source.dataset(config["seed"] + index)):
                is_telling = len(problem.answer or "") > 15  # so that a question may have been reworded since
                if problem.answer == row["answer"] and (is_telling or problem.question == row["question"]):
                    return problem.metadata
        return {}

    def _new_problem(self, task: str, problem_id: str, answer: str | None, row: dict[str, object]) -> Problem:
        generator = self.recipe.generator(task) if task in self.recipe.tasks else task
        question = str(row.get("question") or "")
        given = read_back(generator, question, answer)
        if isinstance(metadata := row.get("metadata"), dict):
            given |= metadata
        given = given or self._drawn_again(generator, row)
        problem = Problem(task, problem_id, question, answer, given | {"source_dataset": generator})
        if given and generator in NEEDED and NEEDED[generator] not in given:
            raise BadInput(f"metadata lacks {NEEDED[generator]!r}, which {task} is judged by. Save all the metadata.")
        if (given and answer is None) or _accepts_its_truth(problem):
            return problem
        known = self.known(task).get(problem_id)
        if known and known.answer == answer:
            return known
        if "drawn_with" in row:
            raise _LacksMetadata(
                f"{task} needs metadata that the file lacks, and our version of reasoning-gym draws other problems "
                "from its seed. Run the eval with --save-metadata."
            )
        if answer is None:
            raise BadInput(f"answer is missing. {_FIELDS}")
        raise BadInput(
            f"{task} cannot judge a response from the answer {answer[:60]!r} alone. Give the row its problem's "
            "question and metadata, or name the --recipe that drew it."
        )

    def _problem(self, task: str, problem_id: str, row: dict[str, object], line: int) -> Problem:
        if task in self.recipe.tasks and self.recipe.tasks[task].is_own:
            truth = None if _given(row.get("answer")) in (None, "") else _text(row, "answer")
            own = self.own(task).problem(problem_id, str(row.get("question") or ""), truth)
            self.problems.setdefault((task, problem_id), (own, line))
            answer = own.answer
        else:
            answer = None if "answer" in row and _given(row["answer"]) is None else _text(row, "answer")
        if (task, problem_id) not in self.problems:
            self.problems[task, problem_id] = self._new_problem(task, problem_id, answer, row), line
        problem, first = self.problems[task, problem_id]
        if problem.answer != answer:
            raise BadInput(
                f"answer is {answer!r}, but problem {problem_id} has {problem.answer!r} on line {first}. "
                "`answer` is the truth, and each problem needs an id of its own."
            )
        return problem

    def add(self, row: Any, line: int) -> None:
        if not isinstance(row, dict):
            raise BadInput(f"this is not a JSON object. {_FIELDS}")
        models = _labels(row, _MODEL)
        steps = {field: f"step-{step}" for field, step in _labels(row, _STEP).items()}
        self.models.update(names := [*models.values(), *steps.values()])
        if self.model and not same_name(self.model, names):
            return
        task = self.task(self.default_task if self.default_task and "task" not in row else _text(row, "task"))
        if task in self.recipe.tasks and not self.recipe.is_scored(task):
            self.without_verifier.add(task)
            return
        problem_id, sample = _text(row, "problem_id"), _sample(row)
        tally = self.tallies.setdefault(task, TaskScores(self.thinking))
        self.repeats.check_model(task, models, line)
        self.repeats.check_model(f"problem {problem_id} of {task}", steps, line)
        status = "error" if _has_error(row) else _ending(row)
        if status != "error":
            problem, response = self._problem(task, problem_id, row, line), _response(row)
            if self.repeats.is_new((task, problem_id), sample, response, line):
                counted = re.fullmatch(r"(\d{1,12})(?:\.0*)?", str(row.get("tokens")).strip())
                tally.add(problem, response, status, int(counted[1]) if counted else None)
        elif sample:
            self.repeats.fail((task, problem_id), sample)
        else:
            tally.add_error(problem_id)

    def _judgeable(self, path: Path, rows: list[tuple[int, Row]]) -> list[tuple[int, Row]]:
        """One task's want of metadata does not hold up the file's other tasks."""
        left_out: dict[object, str] = {}
        for line, row in rows:
            if "drawn_with" in row and row["task"] not in left_out and not _has_error(row):
                with _within(path, line):
                    try:
                        self._problem(self.task(str(row["task"])), _text(row, "problem_id"), row, line)
                    except _LacksMetadata as error:
                        left_out[row["task"]] = f"Left out: {error}"
        self.notes += left_out.values()
        self.problems = {key: each for key, each in self.problems.items() if key[0] not in left_out}
        return [(line, row) for line, row in rows if row["task"] not in left_out] or rows

    def adopt(
        self, path: Path, values: Iterable[tuple[int, object]], form: Format, tasks: Sequence[str]
    ) -> list[tuple[int, Row]]:
        """The rows of another program's file, which is held whole."""
        found = []
        for line, value in values:
            with _within(path, line):
                found += [(line, row) for row in form.rows(value, path)]
        with _within(path):
            named = tasks_of([row for _, row in found], self.recipe, tasks, self.notes)
        found = [(line, row | {"task": task}) for (line, row), task in zip(found, named, strict=True) if task]
        if not tasks and len({row["task"] for _, row in found}) > 1:
            found = self._judgeable(path, found)
        if self.thinking and not restore_thinking([row for _, row in found]):
            self.thinking = False
            self.notes.append("The file holds no thinking, so each response is scored whole.")
        return found

    def read(self, path: Path, tasks: Sequence[str]) -> None:
        rows: Iterable[tuple[int, object]] = json_rows(path)
        for line, first in itertools.islice(rows, 1):
            rows = itertools.chain([(line, first)], rows)
            with _within(path, line):
                form = format_of(first)
            if form:
                rows = self.adopt(path, rows, form, tasks)
        for line, row in rows:
            with _within(path, line):
                try:
                    self.add(row, line)
                except (KeyError, AttributeError) as error:
                    raise BadInput(f"metadata lacks what the verifier needs ({error}).") from None
        with _within(path):
            self.repeats.check_copies()
        for task, problem_id in self.repeats.lost():
            self.tallies[task].add_error(problem_id)


def _accepts_its_truth(problem: Problem) -> bool:
    """A verifier that needs metadata would otherwise mark every response wrong."""
    try:
        return problem.answer is not None and bool(score(problem, f"{THINK_END}<answer>{problem.answer}</answer>"))
    except (KeyError, AttributeError):
        return False


def score_saved(
    path: Path, recipe: Recipe, tasks: Sequence[str], max_error_share: float, model: str | None = None
) -> Summary:
    """The summary of a file of responses, for the given tasks or for all. `model` picks one of several in it."""
    scoring = _Scoring(recipe, model, tasks[0] if len(tasks) == 1 else None)
    scoring.read(path, tasks)
    for task in sorted(scoring.without_verifier):
        why = f"{task} has no verifier, and its reverse KL needs the model: opd benchmark MODEL --recipe RECIPE."
        if not scoring.tallies or same_name(task, tasks):
            raise BadInput(f"{path}: {why}")
        scoring.notes.append(f"Left out: {why}")
    if model and not scoring.tallies:
        mend = nearest(model, scoring.models) if scoring.models else "Give either MODEL or --responses FILE."
        raise BadInput(f"No row of {path} names the model {model!r}. {mend}")
    if not scoring.tallies:
        raise BadInput(f"{path} holds no response. {_FIELDS}")
    tallies = {name: scoring.tallies[name] for name in sorted(scoring.tallies)}
    chosen = [choose("task", task, tallies) for task in tasks] or list(tallies)
    usual = {task: max(multimode(tallies[task].samples_by_problem())) for task in chosen}
    scores = {task: tallies[task].summary(k, max_error_share) for task, k in usual.items()}
    truths: dict[str, dict[str, str]] = {task: {} for task in tallies}
    for (task, problem_id), (problem, _) in sorted(scoring.problems.items()):
        truths[task][problem_id] = digest(problem.answer)[:8]
    return {
        "format_version": FORMAT_VERSION,
        "name": (f"{model} in {path.name}" if model else path.name).encode(errors="replace").decode(),
        "complete": all(each["complete"] for each in scores.values()),
        "max_error_share": max_error_share,
        "settings": {"sampling": {"thinking": scoring.thinking}},
        "tasks": scores,
        "truths": truths,
        "notes": [*scoring.notes, *scoring.repeats.notes()],
    }
