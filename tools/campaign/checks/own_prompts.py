"""What a run would make of the user's own prompts: how many there are, how often each is seen, which are too long."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import TemplateError

from opd.shared.errors import BadInput
from opd.shared.models.tokens import Tokenizer, chat_prompt, load_tokenizer
from opd.shared.spec.recipe import Recipe, is_folder
from opd.shared.tasks import survey
from opd.shared.tasks.answers import without_instruction
from opd.shared.tasks.cells import words_of
from opd.shared.tasks.problems import Problem, messages
from opd.shared.tasks.store import TaskEntry

_TOKENIZER_FILES = ["config.json", "tokenizer*", "special_tokens_map.json", "vocab.*", "merges.txt", "*.jinja"]
_SLACK = 8  # for each message: its text may be cut into other tokens beside the template's
_AT_ONCE = 256
_FEW_EVALUATED = 10


def student_tokenizer(recipe: Recipe, folder: str | None = None) -> Tokenizer | None:
    """Of a model on the hub, only the tokenizer is fetched. None for what cannot be had now."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    model, revision = folder or recipe.student.model, recipe.student.revision
    if folder is None and recipe.is_miniature:
        return None
    try:
        if not is_folder(model):
            with disable_progress_bars():
                model = snapshot_download(
                    model, revision=revision, allow_patterns=_TOKENIZER_FILES, ignore_patterns="*/*"
                )
        return load_tokenizer(model) if any(Path(model).glob("tokenizer*")) else None
    except Exception:  # noqa: BLE001 (a login node may be offline, and the hub's client has many ways to say so)
        return None


@dataclass
class TooLong:
    count: int = 0
    most_tokens: int | None = None
    longest: str | None = None
    """How that prompt starts."""
    fewest_characters: int | None = None


def _lengths(recipe: Recipe, tokenizer: Tokenizer, problems: Iterable[Problem]) -> Iterator[tuple[Problem, int]]:
    """Of the prompts that may be too long. Most are cleared by their bytes, and nearly all others without rendering."""
    room = recipe.sampling.prompt_tokens

    def tokens(chat: list[dict[str, str]]) -> int:
        try:
            return len(chat_prompt(tokenizer, chat, enable_thinking=recipe.sampling.thinking))
        except TemplateError as error:
            roles, model = ", ".join(each["role"] for each in chat), recipe.student.model
            raise BadInput(f"The chat template of {model} refuses a chat of {roles}: {error}. Mend those.") from None

    @functools.lru_cache(maxsize=1024)
    def room_beside(roles: tuple[str, ...]) -> int:
        return room - tokens([{"role": role, "content": "x"} for role in roles]) - _SLACK * len(roles)

    def doubtful() -> Iterator[tuple[Problem, str, int]]:
        for problem in problems:
            chat = messages(problem, None)
            text, left = "\n".join(each["content"] for each in chat), room_beside(tuple(each["role"] for each in chat))
            if len(text.encode()) > left:
                yield problem, text, left

    waiting = doubtful()
    while some := list(itertools.islice(waiting, _AT_ONCE)):
        encoded = tokenizer([text for _, text, _ in some], add_special_tokens=False, verbose=False)["input_ids"]
        for (problem, _, left), ids in zip(some, encoded, strict=True):
            if len(ids) > left:
                yield problem, tokens(messages(problem, None))


def too_long(recipe: Recipe, tokenizer: Tokenizer, splits: Mapping[str, Sequence[Problem]]) -> TooLong:
    found = TooLong()
    for problem, tokens in _lengths(recipe, tokenizer, itertools.chain(*splits.values())):
        if tokens > recipe.sampling.prompt_tokens:
            characters = sum(len(each["content"]) for each in messages(problem, None))
            found.count += 1
            found.fewest_characters = min(found.fewest_characters or characters, characters)
            if tokens > (found.most_tokens or 0):
                found.most_tokens, found.longest = tokens, problem.question[:60]
    return found


def refusal(recipe: Recipe, task: str, found: TooLong) -> str:
    sampling = recipe.sampling
    return (
        f"tasks.{task}: prompts over the {sampling.prompt_tokens:,} tokens that sampling.context_tokens leaves beside "
        f"sampling.response_tokens: {found.count:,}. The longest has {found.most_tokens:,} and starts "
        f"{found.longest!r}.\nNo prompt is cut, so a run is refused. Set sampling.context_tokens to "
        f"{(found.most_tokens or 0) + sampling.response_tokens}, or leave them out with "
        f"tasks.{task}.max_characters: {max(1, (found.fewest_characters or 0) - 1)}."
    )


def times_seen(recipe: Recipe, task: str, entry: TaskEntry) -> float | None:
    """On average. No two training prompts differ by more than one."""
    if task not in recipe.shares:
        return None
    return recipe.updates * recipe.shares[task] / entry["splits"]["train"]["count"]


def _use(recipe: Recipe, task: str, entry: TaskEntry) -> str:
    times = times_seen(recipe, task, entry)
    if times is None:
        return "It is not trained on."
    drawn = f"{recipe.updates:,} updates take {recipe.shares[task]:,} of its prompts each"
    if times < 1:
        return f"{drawn}: {recipe.updates * recipe.shares[task]:,} are seen once, and the others never."
    return f"{drawn}: a prompt is seen {'once' if times == 1 else f'{round(times, 1):g} times'}."


def _uncut(recipe: Recipe, entry: TaskEntry) -> list[str]:
    sizes = {"train": recipe.data.train_size, "dev": recipe.data.dev_size}
    return [
        f"data.{name}_size is at its default, {size:,}, which cuts nothing. Any other size takes a sample."
        for name, size in sizes.items()
        if entry["splits"][name]["count"] > size
    ]


def report(recipe: Recipe, task: str, entry: TaskEntry) -> str:
    found, verifier = entry["survey"], Path(recipe.tasks[task].verifier_name).name
    train, dev, heldout = (entry["splits"][name]["count"] for name in ("train", "dev", "heldout"))
    lines = [f"{task}: {found['rows']:,} rows give {train:,} prompts in train, {dev:,} in dev, {heldout:,} in heldout."]
    fields = f"Prompts are from {found['prompt_field']!r}."
    if recipe.is_scored(task):
        truths = f"answers from {found['answer_field']!r}" if found["answer_field"] else "no column of answers"
        lines.append(f"{fields} The verifier is {verifier}, with {truths}.")
    else:
        unused = f" To score against {found['answer_field']!r}, name one." if found["answer_field"] else ""
        lines.append(f"{fields} There is no verifier, so quality is the KL to the teacher.{unused}")
    if dev < _FEW_EVALUATED:
        lines.append(f"With only {dev} in dev, quality will say little. Give more rows, or an eval_file with more.")
    return "\n  ".join([*lines, *survey.sentences(found), *_uncut(recipe, entry), _use(recipe, task, entry)])


def trained_elsewhere(tasks: Mapping[str, Mapping[str, Sequence[Problem]]]) -> dict[str, dict[str, int]]:
    """For each of the user's tasks, how many of its evaluation prompts each of the others trains on."""

    def words(problem: Problem) -> str:
        return without_instruction(words_of(messages(problem, None)))

    if len(tasks) < 2:
        return {task: {} for task in tasks}
    evaluated = {task: [words(each) for each in (*splits["dev"], *splits["heldout"])] for task, splits in tasks.items()}
    wanted = set(itertools.chain(*evaluated.values()))
    trained = {task: wanted.intersection(map(words, splits["train"])) for task, splits in tasks.items()}
    return {
        task: {other: count for other, seen in trained.items() if (count := sum(each in seen for each in prompts))}
        for task, prompts in evaluated.items()
    }


def overlap_warnings(found: Mapping[str, Mapping[str, int]]) -> list[str]:
    return [
        f"Warning: {other} trains on {count:,} of the prompts that {task} is evaluated on, which flatters {task}. "
        f"Take them out of {other}'s prompts."
        for task, others in found.items()
        for other, count in others.items()
    ]
