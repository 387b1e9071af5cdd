"""Fits a layout to the recipe's models, where there is one right answer. What the user wrote is refused instead."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from opd.frameworks.common.model_facts import experts_in
from opd.shared.errors import BadInput, RunFailed
from opd.shared.hub import fetch_config
from opd.shared.model_configs import model_config
from opd.shared.models.shape import Config, footprint, language_model
from opd.shared.parity import flattened, nested
from opd.shared.spec.layout import Layout
from opd.shared.spec.recipe import MINIATURE, Recipe, is_folder

Tell = Callable[[str], None]

_WEIGHTS_SHARE = 0.8  # of an engine's memory; the rest is its cache
_LARGE_TEACHER_FRACTION = 0.7  # as on the layouts of one node


def fetch_configs(recipe: Recipe, tell: Tell) -> None:
    """A login node may be offline, and a framework may need no config.json before it has the weights."""
    for source, revision in dict.fromkeys(recipe.models.values()):
        if is_folder(source) or source.startswith(MINIATURE) or model_config(source, revision):
            continue
        try:
            fetch_config(source, revision)
        except (BadInput, RunFailed) as error:
            tell(f"Warning: {error} Until then, nothing is fitted to its shape.")
            if isinstance(error, RunFailed):  # the others would wait as long
                return


def _splits(config: Config | None, gpus: int) -> bool:
    """Query heads are shared out. Key-value heads are too, or are copied where there are fewer than GPUs."""
    text = language_model(config or {})
    heads = text.get("num_attention_heads")
    groups = text.get("num_key_value_heads") or heads
    if not (isinstance(heads, int) and isinstance(groups, int) and heads):
        return True
    return heads % gpus == 0 and (groups % gpus == 0 or gpus % groups == 0)


def _largest_split(configs: Collection[Config | None], most: int) -> int:
    sizes = (size for size in range(1, most + 1) if most % size == 0)
    return max(size for size in sizes if all(_splits(config, size) for config in configs))


@dataclass
class Fitting:
    layout: Layout
    given: Collection[str]
    """The dotted keys that the user set."""
    tell: Tell

    def change(self, why: str, values: Mapping[str, object]) -> None:
        now = flattened(self.layout.model_dump())
        changed = {key: value for key, value in values.items() if now[key] != value}
        if not changed:
            return
        listing = " and ".join(f"layout.{key}={str(value).lower()}" for key, value in changed.items())
        if any(key in self.given for key in changed):
            raise BadInput(f"Layout {self.layout.name}: {why}. Set {listing}.")
        self.tell(f"Layout {self.layout.name}: {why}, so this run has {listing}.")
        self.layout = Layout.model_validate(nested(now | changed))

    def to_context(self, recipe: Recipe) -> None:
        """What the user set is left to the checks, which refuse it among their other findings."""
        trainer, context = self.layout.trainer, recipe.sampling.context_tokens
        least = math.ceil(context / trainer.context_parallel)
        if trainer.tokens_per_gpu < least and "trainer.tokens_per_gpu" not in self.given:
            self.change(f"a sample may have {context:,} tokens", {"trainer.tokens_per_gpu": least})

    def to_models(self, recipe: Recipe, folders: Mapping[str, str]) -> None:
        configs = {name: model_config(*model, folders.get(name)) for name, model in recipe.models.items()}
        student, name, trainer = configs.pop("base"), recipe.student.model, self.layout.trainer
        is_uneven = self.layout.trainer_gpus % trainer.expert_parallel  # the checks name that with their other findings
        if experts_in(student) == 0 and not (is_uneven and "trainer.expert_parallel" in self.given):
            self.change(f"{name} has no experts", {"trainer.expert_parallel": 1})
        if (size := _largest_split([student], trainer.tensor_parallel)) != trainer.tensor_parallel:
            values = {
                "trainer.tensor_parallel": size,
                "trainer.sequence_parallel": trainer.sequence_parallel and size > 1,
            }
            self.change(f"{trainer.tensor_parallel} GPUs cannot share the heads of {name}", values)
        self._engines("policy", [student], name)
        own = {task: each.tensor_parallel for task, each in self.layout.teachers.items() if each.tensor_parallel}
        for task, asked in own.items():
            config = configs.pop(f"teacher-{task}", None)
            why = f"{asked} GPUs cannot share the heads of the {task} teacher"
            self.change(why, {f"teachers.{task}.tensor_parallel": _largest_split([config], asked)})
        self._engines("teacher", configs.values(), "every teacher", with_copies=not own)

    def to_teachers_weights(self, recipe: Recipe, gpu_gib: float) -> None:
        """For a layout whose GPUs are still to be shared out. A size that the user gave is the estimate's to judge."""
        teacher, own = self.layout.teacher, self.layout.teachers
        models = [model for name, model in recipe.models.items() if name != "base"]
        configs = [model_config(*model) for model in models]
        known = filter(None, (footprint(config or {}) for config in configs))
        gib = max((each.parameters * (each.weight_bytes or 0) / 2**30 for each in known), default=0)
        needed = gib / _WEIGHTS_SHARE / gpu_gib
        if own or "teacher.tensor_parallel" in self.given or needed <= teacher.memory_fraction:
            return
        fraction = teacher.memory_fraction if "teacher.memory_fraction" in self.given else _LARGE_TEACHER_FRACTION
        for size in (1, 2, 4, 8):
            if needed <= size * fraction and all(_splits(config, size) for config in configs):
                values = {"teacher.tensor_parallel": size, "teacher.memory_fraction": fraction}
                self.change(f"a teacher's weights take {gib:.0f} GiB", values)
                return

    def _engines(self, role: str, configs: Collection[Config | None], whose: str, with_copies: bool = True) -> None:
        """Smaller engines, and more of them on the same GPUs."""
        engine = getattr(self.layout, role)
        size = _largest_split(configs, engine.tensor_parallel)
        copies = {f"{role}.replicas": engine.gpus // size} if with_copies else {}
        why = f"{engine.tensor_parallel} GPUs cannot share the heads of {whose}"
        self.change(why, {f"{role}.tensor_parallel": size, **copies})


def is_split_alike(one: Layout, other: Layout) -> bool:
    """In all that `Fitting.to_models` may change."""
    sizes = {"tensor_parallel", "expert_parallel"}
    keys = {"trainer": sizes, "policy": sizes, "teacher": sizes}
    return one.model_dump(include=keys) == other.model_dump(include=keys)
