"""What was asked of `opd benchmark`, and the spec that it amounts to."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from opd.shared.errors import BadInput, choose, known_name, same_name
from opd.shared.spec.engines import BenchmarkEngines
from opd.shared.spec.loader import given_recipe_keys, load_site, load_spec, validated
from opd.shared.spec.recipe import Benchmark, Recipe, Task
from opd.shared.spec.spec import Spec

_DEFAULT_RECIPE = "mopd"
_OF_RECIPE = ("split", "samples", "seed")
_OF_SITE = ("engine", "gpus", "tensor_parallel")
_FLAGS = {"urls": "--url", "settings": "--set"}


def flag(field: str) -> str:
    return _FLAGS.get(field) or f"--{field.replace('_', '-')}"


@dataclass(frozen=True)
class Request:
    model: str | None = None
    urls: tuple[str, ...] = ()
    responses: Path | None = None
    out: Path | None = None
    against: Path | None = None
    tasks: tuple[str, ...] = ()
    split: str | None = None
    samples: int | None = None
    seed: int | None = None
    engine: str | None = None
    gpus: int | None = None
    tensor_parallel: int | None = None
    gpu_type: str | None = None
    slurm: bool = False
    recipe: str | None = None
    site: str | None = None
    settings: tuple[str, ...] = ()
    limit: int | None = None

    def __post_init__(self) -> None:
        if self.limit is not None and not (isinstance(self.limit, int) and self.limit > 0):
            raise BadInput(f"--limit: {self.limit} is no number of problems. Give 1 or more.")

    def _given(self, *fields: str) -> dict[str, object]:
        values = {field: getattr(self, field) for field in fields}
        return {field: value for field, value in values.items() if value not in (None, ()) and value is not False}

    def refuse(self, why: str, *fields: str) -> None:
        """An option that would have no effect is a mistake."""
        for field in self._given(*fields):
            raise BadInput(f"{flag(field)} does not apply {why}.")

    def folder(self) -> Path:
        if self.out is None:
            raise BadInput("Say where the responses and summary.json go: --out DIR.")
        return self.out

    def chosen_tasks(self, recipe: Recipe) -> list[str]:
        chosen = {choose("task", task, recipe.tasks) for task in self.tasks}
        return [task for task in recipe.tasks if task in chosen or not chosen]

    def _with_named_tasks(self, recipe: Recipe) -> dict[str, Task]:
        """Any task of reasoning-gym may be named, and comes with its default options."""
        tasks = dict(recipe.tasks)
        for name in (name for name in self.tasks if not (self.responses or same_name(name, tasks))):
            from reasoning_gym.factory import DATASETS

            complaint = f"--tasks: neither the recipe ({', '.join(recipe.tasks)}) nor reasoning_gym has {name!r}."
            tasks[known_name(name, [*DATASETS, *recipe.tasks], complaint)] = Task(train=False)
        return tasks

    def given_keys(self) -> set[str]:
        """Of the recipe, by the user."""
        return given_recipe_keys(self.recipe or _DEFAULT_RECIPE, self.settings)

    def spec(self, stored: Spec | None = None) -> Spec:
        """A run's own spec, or else the recipe and the site, with the options laid over it."""
        spec = stored or load_spec("benchmark", "local", self.recipe or _DEFAULT_RECIPE, self.site, self.settings)
        site = load_site(self.site) if stored and self.site else spec.site
        engines = validated(BenchmarkEngines, site.benchmark.model_dump() | self._given(*_OF_SITE), "Options")
        benchmark = validated(Benchmark, spec.recipe.benchmark.model_dump() | self._given(*_OF_RECIPE), "Options")
        gpu = choose("GPU", self.gpu_type, site.gpus) if self.gpu_type else spec.layout.gpu
        return Spec(
            framework=spec.framework,
            recipe=spec.recipe.model_copy(
                update={"benchmark": benchmark, "tasks": self._with_named_tasks(spec.recipe)}
            ),
            layout=spec.layout.model_copy(update={"gpu": gpu if gpu in site.gpus else None}),
            site=site.model_copy(update={"benchmark": engines}),
        )

    def argv(self) -> list[str]:
        """The arguments of `opd` that ask for the same."""
        words = []
        for field, value in self._given(*(each.name for each in dataclasses.fields(self))).items():
            if field not in ("model", "slurm"):
                words += [f"{flag(field)}={each}" for each in (value if isinstance(value, tuple) else [value])]
        return ["benchmark", str(self.model), *words]
