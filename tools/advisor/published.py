"""Files of published runs: each one's settings, and what was measured where that is known."""

import functools
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import orjson
from pydantic import BaseModel, ConfigDict, Field, model_validator

from opd.frameworks.registry import CLUSTER_FRAMEWORKS
from opd.shared.errors import BadInput, choose, same_name
from opd.shared.files import read_text
from opd.shared.model_configs import SHIPPED
from opd.shared.models.shape import footprint
from opd.shared.spec.fields import Fraction, Gpus, Tokens
from opd.shared.spec.loader import CONFIG, builtin_names, load_recipe, load_site, validated
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.site import Gpu
from opd.shared.workings import Backend, EngineKind, Rule, Workings
from opd.tools.advisor import assumed
from opd.tools.advisor.calibration import Offload
from opd.tools.advisor.case import Case, Served, Sharding, device_of
from opd.tools.advisor.lengths import Lengths, Spread, assumed_lengths

FILE = CONFIG.parent / "data" / "published" / "runs.json"
RECIPE = "mopd"
"""Whose student and response limit the file's figures are of."""
_LARGEST, _MOST_RUNS = 20 * 2**20, 1000
Amount = Annotated[float, Field(gt=0, le=1e9)]


class _Open(BaseModel):
    """A file may say more than is read here."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, given: Any) -> Any:
        """Null is as good as absent, and a name may be in any letter case."""
        if not isinstance(given, dict):
            return given
        given = {key: value for key, value in given.items() if value is not None}
        for key, field in cls.model_fields.items():
            kinds = (field.annotation, *get_args(field.annotation))
            names = [name for kind in kinds if get_origin(kind) is Literal for name in get_args(kind)]
            if isinstance(given.get(key), str):
                given[key] = same_name(given[key], names) or given[key]
        return given


class _Placement(_Open):
    paid_gpus: Gpus
    trainer_gpus: Gpus
    policy_engines: Gpus
    teacher_gpus: Gpus | None = None


class _Trainer(_Open):
    backend: Backend
    tensor_parallel: Gpus = 1
    expert_parallel: Gpus = 1
    context_parallel: Gpus = 1
    tokens_per_gpu: Tokens | None = None
    offload: Offload = "none"
    master_weights: Literal["fp32", "bf16"] = "fp32"
    logprob_pass: bool = False


class _Engine(_Open):
    engine: EngineKind = "vllm"
    tensor_parallel: Gpus = 1
    memory_fraction: Fraction = assumed.SAFE_TEACHER_FRACTION


class _Outcome(_Open):
    status: str | None = None
    role: str | None = None


class _Peaks(_Open):
    trainer: Amount | None = None
    policy: Amount | None = None


class Run(_Open):
    id: str | int
    framework: str
    gpu: str
    recipe: str
    placement: _Placement
    trainer: _Trainer
    in_flight: Annotated[int, Field(ge=1, le=10**6)] | None = None
    concurrent: Annotated[int, Field(ge=1, le=10**6)] | None = None
    max_policy_lag: Annotated[int, Field(ge=0, le=1000)] = 1
    lag_rule: Rule | None = None
    surplus: Literal["kept", "evicted"] = "kept"
    policy: _Engine
    teacher: _Engine = _Engine()

    outcome: _Outcome = _Outcome()
    startup_s: float | None = None
    save_s: float | None = None
    sync_s: float | None = None
    median_update_s: Amount | None = None
    cost_usd: Amount | None = None
    peak_memory_gib: _Peaks = _Peaks()
    updates: dict[str, list[float | None]] | int = {}
    """By column, from update 1. Only a fit reads them."""


class _Responses(_Open):
    p50: Amount | None = None
    mean: Amount


class _Task(_Open):
    prompt: Amount
    base: _Responses
    teacher: _Responses


class Published(_Open):
    credit: str = ""
    benchmark_response_tokens: dict[str, _Task | list[str]] = {}
    runs: Annotated[list[Run], Field(min_length=1, max_length=_MOST_RUNS)]

    def lengths(self) -> dict[str, Lengths]:
        limit = recipe_named(RECIPE).sampling.response_tokens
        tasks = {name: task for name, task in self.benchmark_response_tokens.items() if isinstance(task, _Task)}
        return {
            name: Lengths(
                task.prompt,
                Spread.of(task.base.p50, task.base.mean, limit),
                Spread.of(task.teacher.p50, task.teacher.mean, limit),
                "the published benchmarks",
            )
            for name, task in tasks.items()
        }


def read(path: Path) -> Published:
    try:
        given = orjson.loads(read_text(path, _LARGEST))
    except orjson.JSONDecodeError as error:
        raise BadInput(f"{path} is not JSON: {error}. Give a file shaped like {FILE.resolve()}.") from None
    if not isinstance(given, dict):
        raise BadInput(f"{path} has no `runs`. Give a file shaped like {FILE.resolve()}.")
    published = validated(Published, given, path)
    name, count = Counter(str(run.id) for run in published.runs).most_common(1)[0]
    if count > 1:
        raise BadInput(f"{path}: {count} runs have the id {name!r}. Give each its own.")
    return published


@functools.cache
def recipe_named(name: str) -> Recipe:
    return load_recipe(choose("recipe", name, builtin_names("recipe")))


@functools.cache
def _gpus() -> dict[str, Gpu]:
    return load_site("local").gpus


def case_for(run: Run, lengths: dict[str, Lengths]) -> Case:
    """From its settings alone. Those that are not published get stand-ins, on which no figure may rest."""
    recipe = recipe_named(run.recipe).model_copy(update={"max_policy_lag": run.max_policy_lag})
    name, trainer, teacher = choose("GPU", run.gpu, _gpus()), run.trainer, run.teacher
    gpu, source = _gpus()[name], recipe.student.model
    model = footprint(SHIPPED.get(source, {}))
    copies = max(1, (run.placement.teacher_gpus or 0) // (teacher.tensor_parallel * len(recipe.teachers)))
    return Case(
        framework=same_name(run.framework, CLUSTER_FRAMEWORKS) or run.framework,
        workings=Workings(run.lag_rule or "whole_batches", trainer.backend, run.policy.engine),
        recipe=recipe,
        device=device_of(name, gpu),
        usd_per_hour=None if gpu.usd_per_hour is None else gpu.usd_per_hour * run.placement.paid_gpus,
        trainer=Sharding(
            gpus=run.placement.trainer_gpus,
            tokens_per_gpu=trainer.tokens_per_gpu or 1,
            is_bf16=trainer.master_weights == "bf16",
            **trainer.model_dump(exclude={"backend", "master_weights", "tokens_per_gpu"}),
        ),
        policy=Served(
            source, model, run.placement.policy_engines, run.policy.tensor_parallel, run.policy.memory_fraction
        ),
        teachers=dict.fromkeys(
            recipe.teachers, Served(source, model, copies, teacher.tensor_parallel, teacher.memory_fraction)
        ),
        lengths={task: lengths.get(task) or assumed_lengths(recipe.sampling) for task in recipe.tasks},
        in_flight=run.in_flight or 1,
        concurrent=run.concurrent,
        evicts_surplus=run.surplus == "evicted",
    )
