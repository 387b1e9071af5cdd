"""A teacher is sent the student's prompt. One that was taught under another format scores the response badly."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from jinja2 import TemplateError

from opd.shared.errors import BadInput
from opd.shared.files import read_text
from opd.shared.findings import skipping
from opd.shared.models.tokens import chat_prompt, load_tokenizer
from opd.shared.spec.spec import Spec
from opd.shared.tasks.problems import Problem, messages, system_prompt

_CONFIG, _TEMPLATE = "tokenizer_config.json", "chat_template.jinja"
FILES = (_CONFIG, _TEMPLATE, "config.json", "special_tokens_map.json")
"""What a rendering needs besides `tokenizer.json`."""
_SHOWN = 40


def _format(folder: Path) -> tuple[object, ...]:
    """The template, and the tokens that it may write. Equal ones need no rendering, whose imports take seconds."""
    try:  # as transformers reads it: model_max_length may be a bare Infinity
        config = json.loads(read_text(folder / _CONFIG)) if (folder / _CONFIG).exists() else {}
    except json.JSONDecodeError:
        config = None
    if not isinstance(config, dict):
        raise BadInput(f"{folder / _CONFIG} is not a JSON object. Download the model again.")
    template = read_text(folder / _TEMPLATE) if (folder / _TEMPLATE).exists() else config.get("chat_template")
    return template, config.get("bos_token"), config.get("eos_token")


def _difference(spec: Spec, student: str, teacher: str, task: str) -> str | None:
    recipe = spec.recipe
    has_none = task in recipe.own_tasks and recipe.data.system_prompt == "default"
    chat = messages(Problem("", "", "What is 2 + 2?", "4"), None if has_none else system_prompt(recipe.data))
    texts = []
    for folder in (student, teacher):
        try:
            tokenizer = load_tokenizer(folder)
        except (OSError, ValueError, KeyError, TypeError) as error:
            why = str(error).partition("\n")[0]
            raise BadInput(
                f"The tokenizer in {folder} does not load ({why}), so the teachers' prompts cannot be compared with "
                f"the student's. Download the model again, or set {skipping('teacher_prompt')}."
            ) from None
        try:
            texts.append(tokenizer.decode(chat_prompt(tokenizer, chat, enable_thinking=spec.recipe.sampling.thinking)))
        except TemplateError as error:
            return f"{'its' if texts else 'the student'} template refuses the recipe's messages ({error})"
    if texts[0] == texts[1]:
        return None
    pairs = enumerate(zip(*texts, strict=False))
    start = max(0, next((at for at, (one, other) in pairs if one != other), min(map(len, texts))) - _SHOWN // 2)
    own, other = (text[start : start + 2 * _SHOWN] for text in texts)
    return f"it expects {other!r} where it will be sent {own!r}"


def prompt_findings(spec: Spec, folders: Mapping[str, str]) -> Iterator[str]:
    """Of the teachers whose files are at hand. One without a template says nothing of what it expects."""
    if "teacher_prompt" in spec.site.skip_checks or not spec.recipe.check_teachers:
        return
    known = {name: folder for name, folder in folders.items() if (Path(folder) / "tokenizer.json").exists()}
    for name in sorted(known.keys() - {"base"}) if "base" in known else ():
        own, other = _format(Path(known["base"])), _format(Path(known[name]))
        task = name.removeprefix("teacher-")
        if other[0] and other != own and (difference := _difference(spec, known["base"], known[name], task)):
            yield (
                f"{name} renders a prompt otherwise than the student: {difference}. Choose a teacher with the "
                f"student's chat template or, if this is meant, set {skipping('teacher_prompt')}."
            )
