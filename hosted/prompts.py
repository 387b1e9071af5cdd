"""The student's tokenizer, and prompts made with it. The services take and give token ids."""

import threading
from pathlib import Path

from opd.shared.errors import BadInput, RunFailed
from opd.shared.models.tokens import Tokenizer, chat_prompt, load_tokenizer, problem_prompt
from opd.shared.spec.recipe import Recipe, Student, is_folder
from opd.shared.tasks.problems import Problem, system_prompt

_TOKENIZER_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]


def _tokenizer_folder(student: Student) -> Path:
    """From the hub, without the weights."""
    if is_folder(student.model):
        return Path(student.model)
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(student.model, revision=student.revision, allow_patterns=_TOKENIZER_FILES))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise BadInput(
            f"student.model: the hub has no {student.model} that you may read, and its tokenizer is needed. Give the "
            "hub's name or a folder there, and the service's own name under hosted.models."
        ) from None
    except OSError as error:
        raise RunFailed(f"Could not download the tokenizer of {student.model}: {str(error).splitlines()[0]}") from None


def tokenizer_of(student: Student) -> Tokenizer:
    folder = _tokenizer_folder(student)
    if not any(folder.glob("tokenizer*")):
        raise BadInput(f"student.model: {student.model} has no tokenizer files. Give a Hugging Face model or folder.")
    return load_tokenizer(folder)


class Prompts:
    def __init__(self, recipe: Recipe, tokenizer: Tokenizer) -> None:
        if tokenizer.eos_token_id is None:
            raise BadInput(f"student.model: the tokenizer of {recipe.student.model} has no end-of-sequence token.")
        self.tokenizer, self.sampling, self.system = tokenizer, recipe.sampling, system_prompt(recipe.data)
        self._known: dict[str, list[int]] = {}
        self._lock = threading.Lock()  # a tokenizer may change its own settings while it encodes

    def of_messages(self, chat: list[dict[str, str]]) -> list[int]:
        with self._lock:
            return chat_prompt(self.tokenizer, chat, enable_thinking=self.sampling.thinking)

    def of(self, problem: Problem) -> list[int]:
        if problem.problem_id not in self._known:
            with self._lock:
                self._known[problem.problem_id] = problem_prompt(self.tokenizer, problem, self.system, self.sampling)
        return self._known[problem.problem_id]

    def response(self, text: str) -> list[int]:
        with self._lock:
            return [*self.tokenizer.encode(text, add_special_tokens=False), self.tokenizer.eos_token_id]

    def text(self, tokens: list[int]) -> str:
        """Special tokens are kept, since `</think>` is one in some vocabularies."""
        with self._lock:
            return str(self.tokenizer.decode([token for token in tokens if token != self.tokenizer.eos_token_id]))
