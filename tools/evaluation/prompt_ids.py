"""The token ids of the prompts whose responses a teacher scores."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.models.tokens import Tokenizer, load_tokenizer, problem_prompt
from opd.shared.spec.recipe import Recipe
from opd.shared.tasks.problems import Problem, system_prompt

Encode = Callable[[Problem], list[int]]


def tokenizer_in(folder: Path) -> Tokenizer:
    if not any(folder.glob("tokenizer*")):
        raise BadInput(f"{folder} has no tokenizer files, which a reverse KL needs. Copy them from its base model.")
    return load_tokenizer(folder)


def require_same_tokens(student: Tokenizer, teacher: Path, task: str) -> None:
    theirs = tokenizer_in(teacher).get_vocab()
    if wrong := sorted(token for token, index in student.get_vocab().items() if theirs.get(token) != index):
        raise BadInput(
            f"tasks.{task}.teacher: it has another id, or none, for {len(wrong):,} of the model's tokens, such as "
            f"{wrong[0]!r}, so there is no KL between the two. Benchmark a model of the teacher's family."
        )


def encoder(recipe: Recipe, problems: Mapping[str, Sequence[Problem]], load: Callable[[], Tokenizer]) -> Encode | None:
    """All are encoded at once, so that one that is too long is refused before an engine starts."""
    wanted = [problem for task, own in problems.items() if not recipe.is_scored(task) for problem in own]
    if not wanted:
        return None
    tokenizer, system = load(), system_prompt(recipe.data)
    ids = {problem.problem_id: problem_prompt(tokenizer, problem, system, recipe.sampling) for problem in wanted}
    return lambda problem: ids[problem.problem_id]
