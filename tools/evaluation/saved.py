"""Scoring responses that were saved elsewhere."""

import functools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import multimode
from typing import Any

from opd.shared.errors import BadInput, choose, same_name
from opd.shared.files import digest
from opd.shared.spec.recipe import Recipe
from opd.shared.summaries import FORMAT_VERSION, Summary
from opd.shared.tasks.problems import Problem, Source, generator_name
from opd.shared.tasks.scorer import THINK_END, score, with_thinking
from opd.shared.tasks.store import splits_of
from opd.tools.evaluation.json_rows import json_rows
from opd.tools.evaluation.scores import TaskScores

_FIELDS = "A row has task, problem_id, answer (the truth) and response, or else an error."
_ENDINGS = {
    **dict.fromkeys(("error", "abort", "aborted", "failed", "timeout", "cancelled", "pending"), "error"),
    **dict.fromkeys(("length", "truncated", "max_tokens"), "length"),
    **dict.fromkeys(("stop", "completed", "finished", "eos", "end_turn", "stop_sequence", "ok", "success"), "stop"),
}
_NOT_TEXT = re.compile("[\ud800-\udfff]")


def _given(value: Any) -> Any:
    """pandas writes a missing value as NaN."""
    return None if isinstance(value, float) and math.isnan(value) else value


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
    thought = _given(row.get("reasoning")) or _given(row.get("reasoning_content")) or None
    if response is None and (thought is None or "response" not in row):
        raise BadInput(f"response is missing. {_FIELDS}")
    if not isinstance(response, str | None) or not isinstance(thought, str | None):
        raise BadInput(f"response should be text, but is {repr(response)[:60]}.")
    return with_thinking(thought, response)


def _ending(row: dict[str, object]) -> str | None:
    """An unknown word is refused: it may be a failure, which must not count as a wrong answer."""
    found = set()
    for field in ("status", "finish_reason"):
        if value := _given(row.get(field)):
            word = str(value.get("type") if isinstance(value, dict) else value)  # SGLang's own API gives an object
            if (known := same_name(word, _ENDINGS)) is None:
                raise BadInput(f"{field} is {word[:60]!r}. Write stop, length or error, or leave it out.")
            found.add(_ENDINGS[known])
    return next((each for each in ("error", "length", "stop") if each in found), None)


class _Scoring:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.tallies: dict[str, TaskScores] = {}
        self.problems: dict[tuple[str, str], tuple[Problem, int]] = {}
        self.task = functools.cache(self._task)
        self.known = functools.cache(self._known)

    def _task(self, name: str) -> str:
        return same_name(name, self.recipe.tasks) or generator_name(name, "task: ")

    def _known(self, task: str) -> dict[str, Problem]:
        splits = splits_of(Source.of(self.recipe, task)) if task in self.recipe.tasks else {}
        return {problem.problem_id: problem for problems in splits.values() for problem in problems}

    def _new_problem(self, task: str, problem_id: str, answer: str | None, row: dict[str, object]) -> Problem:
        generator = self.recipe.generator(task) if task in self.recipe.tasks else task
        given = metadata if isinstance(metadata := row.get("metadata"), dict) else {}
        problem = Problem(
            task, problem_id, str(row.get("question") or ""), answer, given | {"source_dataset": generator}
        )
        if (given and answer is None) or _accepts_its_truth(problem):
            return problem
        known = self.known(task).get(problem_id)
        if known and known.answer == answer:
            return known
        if answer is None:
            raise BadInput(f"answer is missing. {_FIELDS}")
        raise BadInput(
            f"{task} cannot judge a response from the answer {answer[:60]!r} alone. Give the row its problem's "
            "question and metadata, or name the --recipe that drew it."
        )

    def _problem(self, task: str, problem_id: str, row: dict[str, object], line: int) -> Problem:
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
        task, problem_id = self.task(_text(row, "task")), _text(row, "problem_id")
        tally = self.tallies.setdefault(task, TaskScores(self.recipe.sampling.thinking))
        status, tokens = "error" if _given(row.get("error")) else _ending(row), row.get("tokens")
        if status == "error":
            tally.add_error(problem_id)
        else:
            counted = re.fullmatch(r"(\d{1,12})(?:\.0*)?", str(tokens).strip())
            length = int(counted[1]) if counted else None
            tally.add(self._problem(task, problem_id, row, line), _response(row), status, length)


def _accepts_its_truth(problem: Problem) -> bool:
    """A verifier that needs metadata would otherwise mark every response wrong."""
    try:
        return problem.answer is not None and bool(score(problem, f"{THINK_END}<answer>{problem.answer}</answer>"))
    except (KeyError, AttributeError):
        return False


def score_saved(path: Path, recipe: Recipe, tasks: Sequence[str], max_error_share: float) -> Summary:
    """The summary of a file of responses, for the given tasks or for all."""
    scoring = _Scoring(recipe)
    for line, row in json_rows(path):
        try:
            scoring.add(row, line)
        except BadInput as error:
            raise BadInput(f"{path}, line {line}: {error}") from None
        except (KeyError, AttributeError) as error:
            raise BadInput(f"{path}, line {line}: metadata lacks what the verifier needs ({error}).") from None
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
        "name": path.name.encode(errors="replace").decode(),
        "complete": all(each["complete"] for each in scores.values()),
        "max_error_share": max_error_share,
        "settings": {"sampling": {"thinking": recipe.sampling.thinking}},
        "tasks": scores,
        "truths": truths,
    }
