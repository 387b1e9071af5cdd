"""A problem, and the settings that it comes from."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import orjson

from opd.shared.errors import BadInput, known_name, nearest
from opd.shared.spec.recipe import Data, Recipe, Task

SPLITS = ("train", "dev", "heldout")
_OF_THE_DRAW = ("source_index", "difficulty")  # its position and the echo of the options say nothing about a problem


@dataclass(frozen=True)
class Problem:
    task: str
    problem_id: str
    question: str
    answer: str | None
    """The truth. None for the generators that judge an answer from the metadata alone."""
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """Everything that decides a task's problems. Equal sources give equal splits."""

    task: str
    generator: str
    options: dict[str, object]
    answer_pattern: str | None
    draws: int | None
    data: Data
    own: Task | None = None
    """The task, when its prompts are the user's."""

    @classmethod
    def of(cls, recipe: Recipe, name: str) -> Self:
        task = recipe.tasks[name]
        own = task if task.is_own else None
        return cls(name, recipe.generator(name), task.options, task.answer_pattern, task.draws, recipe.data, own)

    def as_json(self) -> dict[str, object]:
        if self.own:
            settings = self.own.without_places().model_dump(mode="json", exclude={"teacher", "weight"})
            given = {key: value for key, value in settings.items() if value is not None}
            return {"task": self.task, "own": given, "data": self.data.model_dump()}
        drawn = {key: value for key, value in vars(self).items() if key != "own"}
        return drawn | {"data": self.data.model_dump(exclude={"system_prompt"})}

    def dataset(self, seed: int = 0, size: int = 1) -> Any:
        """The reasoning_gym dataset. Item i is drawn with seed + i, so two datasets' seeds must lie far apart.

        None for a task of the user's, of which nothing is drawn.
        """
        if self.own:
            return None
        from reasoning_gym.factory import DATASETS, create_dataset

        generator = generator_name(self.generator, f"tasks.{self.task}: ")
        valid = {each.name for each in dataclasses.fields(DATASETS[generator][1])} - {"seed", "size"}
        for option in self.options.keys() - valid:
            raise BadInput(
                f"tasks.{self.task}.options.{option}: {generator} has no such option. {nearest(option, valid)}"
            )
        try:
            return create_dataset(generator, **self.options, seed=seed, size=size)
        except (AssertionError, TypeError, ValueError) as error:
            raise BadInput(f"tasks.{self.task}.options: {generator} refuses them: {error}.") from None

    def draw(self, dataset: Any) -> Iterator[Problem]:
        """The dataset's problems that match `answer_pattern`, in order. A problem's id holds the seed that drew it."""
        for index in range(0 if dataset is None else dataset.size):
            try:
                item = dataset[index]
            except (IndexError, TypeError, ValueError) as error:
                raise BadInput(f"tasks.{self.task}.options: they leave nothing to draw: {error}.") from None
            answer = None if item["answer"] is None else str(item["answer"])
            if self.answer_pattern is None or re.fullmatch(self.answer_pattern, answer or ""):
                kept = {key: value for key, value in item["metadata"].items() if key not in _OF_THE_DRAW}
                yield Problem(self.task, f"{self.task}-{dataset.seed + index}", item["question"], answer, _plain(kept))


def _plain(metadata: dict[str, object]) -> dict[str, object]:
    """As it will be once saved and read back, so that a fresh problem scores like a stored one."""
    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
    try:
        return dict(orjson.loads(orjson.dumps(metadata, default=str, option=options)))
    except orjson.JSONEncodeError:  # an integer of more than 64 bits
        return {key: str(value) for key, value in metadata.items()}


def generator_name(name: str, where: str = "") -> str:
    from reasoning_gym.factory import DATASETS

    return known_name(name, DATASETS, f"{where}reasoning_gym has no task {name!r}.")


def system_prompt(data: Data) -> str | None:
    """One word names a prompt of reasoning_gym's; anything longer, or in another script, is the prompt itself."""
    if not data.system_prompt or " " in data.system_prompt.strip() or not data.system_prompt.isascii():
        return data.system_prompt or None
    from reasoning_gym.utils import SYSTEM_PROMPTS

    complaint = f"data.system_prompt: reasoning_gym has no prompt {data.system_prompt!r}."
    return str(SYSTEM_PROMPTS[known_name(data.system_prompt, SYSTEM_PROMPTS, complaint)])


def is_own(problem: Problem) -> bool:
    """Whether it is from the user's prompts. Its metadata then has `verifier`, `answer_formats` and any `history`."""
    return "answer_formats" in problem.metadata


def messages(problem: Problem, system: str | None) -> list[dict[str, str]]:
    """The whole chat. A user's problem was frozen with the system message that is meant for it, if any."""
    if is_own(problem):
        return [*problem.metadata.get("history", ()), {"role": "user", "content": problem.question}]
    opening = [{"role": "system", "content": system}] if system else []
    return [*opening, {"role": "user", "content": problem.question}]
