"""The problems behind saved responses to a task of the user's."""

import dataclasses

from opd.shared.errors import BadInput
from opd.shared.spec.recipe import Recipe
from opd.shared.tasks.answers import conclusion
from opd.shared.tasks.plug_ins import verifier_named
from opd.shared.tasks.problems import Problem, Source
from opd.shared.tasks.store import splits_of


class OwnProblems:
    def __init__(self, recipe: Recipe, task: str) -> None:
        splits = splits_of(Source.of(recipe, task))
        self._known: dict[str, Problem] = {
            each.problem_id: each for split in ("dev", "heldout") for each in splits[split]
        }
        self._any: Problem = splits["dev"][0]
        self._decimal = recipe.tasks[task].decimal
        self._verifier = verifier_named(self._any.metadata["verifier"])

    def problem(self, problem_id: str, question: str, truth: str | None) -> Problem:
        """The row's truth counts. A row without one may name a problem that the recipe evaluates on."""
        known = self._known.get(problem_id)
        if known and truth in (None, known.answer):
            return known
        if truth is None and self._verifier.needs_truth:
            raise BadInput(f"answer is missing, and the recipe evaluates no problem {problem_id}. Give the truth.")
        try:
            answer = None if truth is None else self._verifier.read_truth(conclusion(truth), self._decimal)
        except ValueError as error:
            raise BadInput(f"the answer {truth!r:.60} {error}.") from None
        if known:
            return dataclasses.replace(known, answer=answer)
        return dataclasses.replace(self._any, problem_id=problem_id, question=question, answer=answer)
