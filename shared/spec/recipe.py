"""The recipe: what is trained, on what, and how it is judged. It says nothing about hardware or frameworks."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator, model_validator

from opd.shared.errors import nearest, same_name
from opd.shared.spec.fields import (
    Count,
    Fraction,
    FreeForm,
    KeyProblem,
    LocalPath,
    Name,
    Positive,
    Rate,
    Strict,
    Tokens,
    Whole,
    local_path,
    sane,
)
from opd.shared.spec.hosted import HostedRecipe
from opd.shared.spec.shares import shares_of
from opd.shared.spec.yaml_text import Text

MINIATURE = "miniature:"
"""Prefix of the models that the recipe trains for itself: `base`, `random`, or a task's name for its teacher."""

Beta = Annotated[float, Field(ge=0, lt=1)]


def model_source(value: Any) -> Any:
    """A folder becomes an absolute path; a hub name or a miniature stays as it is."""
    if not isinstance(value, str) or value.startswith(MINIATURE):
        return value
    is_hub_name = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", value, re.ASCII)
    if is_hub_name and not (isinstance(value, Text) and Path(local_path(value)).is_dir()):
        return value
    return local_path(value)


ModelSource = Annotated[str, BeforeValidator(model_source)]


class Student(Strict):
    model: ModelSource
    revision: str | None = None
    active_parameters: Annotated[Positive, sane(10**13, least=1000)] | None = None


class Teacher(Strict):
    """A model that the run serves, or a vLLM or SGLang server that is already up."""

    model: ModelSource | None = None
    revision: str | None = None
    url: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"url" if "://" in given else "model": given}
        return given

    @field_validator("url")
    @classmethod
    def _server_root(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("write it as http://HOST:PORT")
        if "@" in parts.netloc or parts.query:
            raise ValueError("a URL is saved with the run, so it may hold no password or query")
        return url.rstrip("/").removesuffix("/v1")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.model is None) == (self.url is None):
            raise ValueError("give either model or url")
        return self


def _verifier(value: Any) -> Any:
    """The file of a function becomes an absolute path."""
    if not isinstance(value, str):
        return value
    file, _, function = value.strip().rpartition(":")
    if file.endswith(".py") and function.isidentifier():
        return f"{local_path(value.part(file) if isinstance(value, Text) else file)}:{function}"
    if not re.fullmatch(r"[\w-]+", value.strip()) or same_name(value, ["reasoning_gym"]):
        raise ValueError("write exact, number, math, none, or FILE.py:FUNCTION")
    return value.strip().lower()


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


_ORIGINS = ("file", "dataset", "source")
_OF_DATASETS = ("subset", "split", "eval_split", "revision")
_OF_VERIFIERS = ("answer_field", "answer_format", "decimal")
_OF_OWN = ("eval_file", "prompt_field", "verifier", "bad_rows", "max_characters", *_OF_VERIFIERS)
_OF_GENERATORS = ("generator", "answer_pattern", "draws")


class Task(Strict):
    file: LocalPath | None = None
    """The user's own prompts. Without this, `dataset` or `source`, the task is one of reasoning_gym's."""
    dataset: str | None = None
    subset: str | None = None
    split: str | None = None
    eval_split: str | None = None
    revision: str | None = None
    source: str | None = None
    """A task source of another package's, which may read `options`."""
    eval_file: LocalPath | None = None
    prompt_field: str | None = None
    answer_field: str | None = None
    verifier: Annotated[str | None, BeforeValidator(_verifier)] = None
    """`exact`, `number`, `math`, `none`, or `FILE.py:function`."""
    answer_format: Annotated[Literal["tags", "boxed", "whole"] | None, BeforeValidator(_lower)] = None
    decimal: Annotated[Literal["point", "comma"] | None, BeforeValidator(_lower)] = None
    """The decimal mark of the answers, where `1,234` or `3,5` leaves it in doubt."""
    bad_rows: Annotated[Literal["refuse", "skip"] | None, BeforeValidator(_lower)] = None
    max_characters: Count | None = None
    """Longer prompts are left out."""
    weight: Annotated[Positive, sane(10**6)] | None = None
    """Its share of each batch, against the other tasks' weights. 1 when not given."""
    generator: str | None = None
    """The reasoning_gym task, when it differs from this task's name."""
    options: FreeForm = Field(default_factory=dict)
    answer_pattern: str | None = None
    """Keep only the problems whose whole answer matches this regular expression."""
    draws: Annotated[Count, sane(10**7)] | None = None
    """How many problems `data.split: by_content` draws; `data.train_size` when not given."""
    train: bool = True
    teacher: Teacher | None = None

    @field_validator("answer_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _keys_of_its_kind(self) -> Self:
        def refuse(keys: tuple[str, ...], why: str) -> None:
            for key in (key for key in keys if getattr(self, key)):
                raise KeyProblem(key, why)

        origins = tuple(key for key in _ORIGINS if getattr(self, key))
        refuse(origins[1:], "give only one of file, dataset and source. `null` removes one of a parent recipe's")
        if self.source and same_name(self.source, ("file", "dataset", "reasoning_gym")):
            raise KeyProblem("source", "this is for a source of another package's. Remove it")
        if not self.dataset:
            refuse(_OF_DATASETS, "this is for a task with `dataset`. Remove it")
        if not origins:
            refuse(_OF_OWN, "this is for a task with `file` or `dataset`. Add one, or remove this key")
            return self
        refuse(_OF_GENERATORS, f"this is for reasoning_gym's tasks, and not for one with `{origins[0]}`. Remove it")
        if not self.source:
            refuse(("options",), f"a task with `{origins[0]}` takes none. Remove them")
        if self.eval_file:
            refuse(("eval_split",), "give either eval_file or eval_split")
        if self.verifier is None:
            refuse(_OF_VERIFIERS, "name a verifier too: exact, number, math, none, or FILE.py:FUNCTION")
        return self

    @property
    def is_own(self) -> bool:
        """Whether its prompts are the user's, and not reasoning_gym's."""
        return bool(self.file or self.dataset or self.source)

    @property
    def source_name(self) -> str:
        return self.source or ("file" if self.file else "dataset" if self.dataset else "reasoning_gym")

    @property
    def verifier_name(self) -> str:
        return self.verifier or ("none" if self.is_own else "reasoning_gym")

    @property
    def verifier_file(self) -> Path | None:
        file = self.verifier_name.rpartition(":")[0]
        return Path(file) if file else None

    @property
    def files(self) -> list[Path]:
        """Those that its problems and verdicts depend on."""
        return [each for each in (self.file, self.eval_file, self.verifier_file) if each]

    def without_places(self) -> Self:
        """What is left when the project is moved, or its files are saved another way."""
        function = self.verifier and re.sub(r"(?s).*:", "function:", self.verifier)
        places = {key: Path(key) for key in ("file", "eval_file") if getattr(self, key)}
        return self.model_copy(update={**places, "verifier": function})


class Data(Strict):
    split: Literal["by_seed", "by_content"] = "by_seed"
    train_seed: Whole = 20_000
    train_size: Annotated[int, Field(ge=1, le=1_000_000)] = 7_788
    dev_seed: Whole = 10_000
    dev_size: Annotated[int, Field(ge=1, le=100_000)] = 128
    heldout_seed: Whole = 5_000_000
    heldout_size: Annotated[int, Field(ge=1, le=100_000)] = 128
    unseen_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    system_prompt: str | None = "default"
    """The name of one of reasoning_gym's system prompts, or the text itself."""


class Optimizer(Strict):
    """Adam with decoupled weight decay, on a token-mean loss, without dropout."""

    lr: Rate = 1e-6
    schedule: Literal["constant", "hold_then_decay"] = "constant"
    warmup_updates: Annotated[Whole, sane(10**6)] = 0
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    eps: Annotated[Positive, sane(1)] = 1e-8
    weight_decay: Annotated[float, Field(ge=0), sane(100)] = 0.0
    clip_grad_norm: Annotated[Positive, sane(10**12)] = 1.0
    master_weights: Literal["fp32"] = "fp32"


class Sampling(Strict):
    thinking: bool = True
    temperature: Annotated[Positive, sane(100)] = 1.0
    top_p: Fraction = 1.0
    top_k: Tokens | None = None
    context_tokens: Tokens = 32_768
    response_tokens: Tokens = 30_720

    @model_validator(mode="after")
    def _room_for_a_prompt(self) -> Self:
        if self.response_tokens >= self.context_tokens:
            raise KeyProblem("response_tokens", f"must be below context_tokens ({self.context_tokens})")
        return self

    @property
    def prompt_tokens(self) -> int:
        return self.context_tokens - self.response_tokens

    @property
    def is_plain(self) -> bool:
        """Whether tokens are drawn from the model's own distribution."""
        return (self.temperature, self.top_p, self.top_k) == (1, 1, None)


class Benchmark(Strict):
    enabled: bool = True
    seed: Whole = 0
    """Apart from the recipe's seed, so that runs of several seeds can share the benchmarks of base and teachers."""
    split: Literal["dev", "heldout"] = "dev"
    samples: Annotated[int, Field(ge=1, le=1024)] = 8


class Lora(Strict):
    """On every linear layer of the language model but the output head."""

    rank: Annotated[int, Field(ge=1, le=1024)]
    alpha: Annotated[Positive, sane(10**5)] = 32.0


class Recipe(Strict):
    name: str
    seed: Whole = 0
    student: Student
    tasks: dict[Name, Task]
    data: Data = Data()
    updates: Annotated[int, Field(ge=1, le=1_000_000)] = 20
    batch_prompts: Annotated[int, Field(ge=1, le=65_536)] = 128
    samples_per_prompt: Annotated[int, Field(ge=1, le=1024)] = 1
    max_policy_lag: Annotated[Whole, sane(1000)] = 1
    checkpoint_every: Annotated[Count, sane(10**8)] = 10
    optimizer: Optimizer = Optimizer()
    lora: Lora | None = None
    sampling: Sampling = Sampling()
    benchmark: Benchmark = Benchmark()
    check_teachers: bool = True
    """False for a control experiment, whose teacher is random or is the student on purpose."""
    hosted: HostedRecipe = HostedRecipe()

    @field_validator("tasks", mode="before")
    @classmethod
    def _without_removed(cls, tasks: Any) -> Any:
        """`task: false` removes a task that a parent recipe has."""
        if not isinstance(tasks, dict):
            return tasks
        return {name: task for name, task in tasks.items() if str(task).lower() != "false"}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        trained = [name for name, task in self.tasks.items() if task.train]
        if not trained:
            raise KeyProblem("tasks", "no task is trained. Add one with a teacher")
        for name in trained:
            if self.tasks[name].teacher is None:
                hint = nearest(name, self.teachers)
                mend = "Add `teacher: MODEL`, or `train: false` to benchmark it only."
                if hint.startswith("Did"):
                    mend += f" {hint}"
                raise KeyProblem(("tasks", name), f"this task has no teacher. {mend}")
        for name, task in self.tasks.items():
            if not task.train and not self.is_scored(name):
                raise KeyProblem(("tasks", name), "a task that is not trained needs a verifier. Add one, or remove it")
        if self.is_weighted:
            for name in (name for name, share in self.shares.items() if not share):
                cause = f"it gives this task none of a batch's {self.batch_prompts} prompts"
                raise KeyProblem(("tasks", name, "weight"), f"{cause}. Raise it, or batch_prompts")
        elif self.batch_prompts % len(trained):
            lower = max(len(trained), self.batch_prompts - self.batch_prompts % len(trained))
            raise KeyProblem(
                "batch_prompts",
                f"{self.batch_prompts} cannot be split equally between {len(trained)} tasks. Use {lower}",
            )
        self._check_miniatures()
        return self

    def _check_miniatures(self) -> None:
        valid = [MINIATURE + name for name in ("base", "random", *self.tasks)]
        sources: dict[tuple[str, ...], str | None] = {("student", "model"): self.student.model}
        sources |= {("tasks", name, "teacher"): teacher.model for name, teacher in self.teachers.items()}
        for path, source in sources.items():
            if source and source.startswith(MINIATURE) and source not in valid:
                raise KeyProblem(path, f"there is no {source}. {nearest(source, valid)}")

    @property
    def teachers(self) -> dict[str, Teacher]:
        """The teacher of each trained task."""
        return {name: task.teacher for name, task in self.tasks.items() if task.train and task.teacher}

    @property
    def weights(self) -> dict[str, float]:
        return {name: task.weight or 1.0 for name, task in self.tasks.items() if task.train}

    @property
    def is_weighted(self) -> bool:
        return len(set(self.weights.values())) > 1

    @property
    def shares(self) -> dict[str, int]:
        """How many prompts of each trained task every batch holds."""
        return shares_of(self.batch_prompts, self.weights)

    @property
    def own_tasks(self) -> list[str]:
        return [name for name, task in self.tasks.items() if task.is_own]

    def is_scored(self, task: str) -> bool:
        """Whether its responses are right or wrong. If not, its quality is the reverse KL to its teacher."""
        return self.tasks[task].verifier_name != "none"

    @property
    def models(self) -> dict[str, tuple[str, str | None]]:
        """Source and revision of every model that the run loads, under the name that it has in reports."""
        served = {f"teacher-{task}": (t.model, t.revision) for task, t in self.teachers.items() if t.model}
        return {"base": (self.student.model, self.student.revision), **served}

    @property
    def checkpoints(self) -> list[int]:
        """The updates after which a checkpoint is saved and benchmarked. The last one always is."""
        return [*range(self.checkpoint_every, self.updates, self.checkpoint_every), self.updates]

    @property
    def is_miniature(self) -> bool:
        return self.student.model.startswith(MINIATURE)

    def generator(self, task: str) -> str:
        return self.tasks[task].generator or task


def is_folder(source: str) -> bool:
    return Path(source).is_absolute()
