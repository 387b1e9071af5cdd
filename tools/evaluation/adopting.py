"""What other programs' files leave unsaid: each row's task, and whether the model's thinking was saved."""

import functools
import re
from collections import Counter
from collections.abc import Sequence

from opd.shared.errors import BadInput, choose, same_name
from opd.shared.spec.recipe import Recipe
from opd.shared.tasks.problems import Source
from opd.shared.tasks.scorer import THINK_END
from opd.tools.evaluation.formats import THINK_START, Row

_DRAWS = 60
_Phrases = frozenset[tuple[str, ...]]


def _phrases(text: str) -> _Phrases:
    words = re.findall(r"[a-z]+", text.lower())
    return frozenset(zip(words, words[1:], words[2:], strict=False))


def _templates(source: Source) -> set[_Phrases]:
    """For each way in which a generator words its questions, the phrases that are not of one problem alone."""
    questions = [_phrases(problem.question) for problem in source.draw(source.dataset(size=_DRAWS))]
    counts = Counter(phrase for question in questions for phrase in question)
    usual = {phrase for phrase, count in counts.items() if count * 6 >= len(questions)}
    return {question & usual for question in questions if question & usual}


class _Naming:
    def __init__(self, recipe: Recipe) -> None:
        from reasoning_gym.factory import DATASETS

        self.recipe, self.names = recipe, [*recipe.tasks, *DATASETS]
        self.named = functools.cache(lambda name: same_name(name, self.names))
        self.worded = functools.cache(self._worded)

    @functools.cached_property
    def templates(self) -> dict[str, set[_Phrases]]:
        return {task: _templates(Source.of(self.recipe, task)) for task in self.recipe.tasks}

    def _worded(self, question: str) -> str | None:
        phrases = _phrases(question)
        fitting = [
            task
            for task, templates in self.templates.items()
            if any(len(each & phrases) >= 0.7 * len(each) for each in templates)
        ]
        return fitting[0] if len(fitting) == 1 else None

    def task(self, row: Row) -> str | None:
        """By the file's name for it, by the problem's metadata, or by the wording of one of the recipe's tasks."""
        metadata = given if isinstance(given := row.get("metadata"), dict) else {}
        names = [name for name in (metadata.get("source_dataset"), row.get("task")) if isinstance(name, str)]
        return next(filter(None, map(self.named, names)), None) or self.worded(str(row.get("question") or ""))


def tasks_of(rows: Sequence[Row], recipe: Recipe, wanted: Sequence[str], notes: list[str]) -> list[str | None]:
    """Each row's task, or None for a row that is left out. One wanted task names the rows, if none is known as it."""
    naming = _Naming(recipe)
    chosen = {choose("task", task, naming.names) for task in wanted}
    keys = [(str(row.get("task")), str(row["problem_id"])) for row in rows]
    known = {key: task for key, row in zip(keys, rows, strict=True) if (task := naming.task(row))}
    found = set(known.values())
    unknown = [key for key in keys if key not in known]
    if unknown and len(chosen) == 1 and not chosen & found and len({name for name, _ in unknown}) == 1:
        known |= dict.fromkeys(unknown, *chosen)
    elif unknown and (not found or (not chosen and unknown[0][0] == "None")):
        name = unknown[0][0]
        cause = "the file does not name its task" if name == "None" else f"reasoning_gym has no task {name!r}"
        raise BadInput(f"{cause}. Say whose verifier judges the responses: --tasks NAME.")
    else:
        for task in sorted(chosen - found):
            raise BadInput(f"it holds no response to {task}, but to {', '.join(sorted(found))}. Change --tasks.")
        if unknown:
            notes.append(f"Left out, since their task is unknown: {len(unknown):,} of {len(rows):,} responses.")
    return [known[key] if key in known and (not chosen or known[key] in chosen) else None for key in keys]


def restore_thinking(rows: Sequence[Row]) -> bool:
    """Whether any thinking was saved. If so, a response that shows none is marked as past its thinking.

    Providers and parsers take the thinking out. But where most answers follow a `</think>` that they never opened,
    the chat template opens it, and a response without one was still thinking.
    """
    texts = [text for row in rows if isinstance(text := row.get("response"), str)]
    if not any(THINK_END in text or THINK_START in text for text in texts):
        return False
    closes = Counter(THINK_END in text for text in texts if "<answer>" in text and THINK_START not in text)
    if closes[True] < max(closes[False], 1):
        for row in rows:
            text = row.get("response")
            if isinstance(text, str) and THINK_START not in text and row.get("status") != "length":
                row["response"] = THINK_END + text
    return True
