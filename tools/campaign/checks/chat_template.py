"""Whether the student's prompt can lead to a response that scores. Training needs no score, so these only warn."""

from collections.abc import Iterator

from jinja2 import TemplateError

from opd.shared.errors import BadInput
from opd.shared.models.tokens import Tokenizer, chat_prompt
from opd.shared.spec.recipe import Recipe
from opd.shared.tasks.answers import MARKERS
from opd.shared.tasks.problems import Problem, messages, system_prompt
from opd.shared.tasks.scorer import THINK_END
from opd.shared.tasks.store import Store
from opd.shared.tasks.unanswered import NO_THINKING


def _findings(recipe: Recipe, tokenizer: Tokenizer, problem: Problem) -> Iterator[str]:
    if {THINK_END, "</answer>"} <= tokenizer.get_added_vocab().keys():
        return  # trained to write both tags unasked, as the miniature is
    thinking, system, model = recipe.sampling.thinking, system_prompt(recipe.data), recipe.student.model
    try:
        prompt = tokenizer.decode(chat_prompt(tokenizer, messages(problem, system), enable_thinking=thinking))
    except TemplateError as error:
        mend = "If it takes no system message, use --set data.system_prompt=null."
        raise BadInput(f"student.model: the chat template of {model} refuses the prompt: {error}. {mend}") from None
    if thinking and prompt.rstrip().endswith(THINK_END):
        yield f"The chat template of {model} closes the thought itself, so every response may score 0. {NO_THINKING}"
    elif thinking and "think>" not in str(tokenizer.chat_template):
        lack = "has no <think> in its chat template" if tokenizer.chat_template else "has no chat template"
        yield f"{model} {lack}, but sampling.thinking is true: a response without {THINK_END} scores 0. {NO_THINKING}"
    if "<answer>" in "".join(each["content"] for each in messages(problem, system)):
        if "<answer>" not in prompt.replace(" ", ""):
            yield f"The chat template of {model} drops the system prompt, which asks for <answer>. Mend the template."
    else:
        yield "The prompt does not ask for <answer>, and a response without it scores 0. Ask in data.system_prompt."


def _own_findings(recipe: Recipe, tokenizer: Tokenizer, problem: Problem) -> Iterator[str]:
    """Thinking needs no check: these tasks also take the answer of a model that does not think."""
    chat, model = messages(problem, None), recipe.student.model
    try:
        prompt = tokenizer.decode(chat_prompt(tokenizer, chat, enable_thinking=recipe.sampling.thinking))
    except TemplateError:
        return  # the check of lengths refuses it
    markers = [MARKERS[each] for each in problem.metadata["answer_formats"] if each in MARKERS]
    if not markers or any(marker in prompt.replace(" ", "") for marker in markers):
        return
    wanted = " or ".join(markers)
    if any(marker in each["content"] for each in chat for marker in markers):
        yield f"The chat template of {model} drops the message that asks for {wanted}. Mend the template."
    else:
        mend = "Ask for it, or remove `data.system_prompt: null`."
        yield f"The prompts of {problem.task} do not ask for {wanted}, and a response without it scores 0. {mend}"


def warnings(recipe: Recipe, tokenizer: Tokenizer, data: Store) -> str:
    found: list[str] = []
    for task in [task for task in recipe.teachers if task not in recipe.own_tasks][:1]:
        found += _findings(recipe, tokenizer, data.read(task, "train")[0])
    if not {THINK_END, "</answer>"} <= tokenizer.get_added_vocab().keys():
        for task in recipe.own_tasks:
            found += _own_findings(recipe, tokenizer, data.read(task, "dev")[0])
    return "\n".join(f"Warning: {each}" for each in dict.fromkeys(found))
