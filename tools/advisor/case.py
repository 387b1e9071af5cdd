"""The settings that decide a run's memory and time, whether they come from a spec or from a published run."""

import functools
from collections import Counter
from dataclasses import dataclass

from opd.frameworks.registry import adapter_for
from opd.shared.model_configs import model_config
from opd.shared.models.shape import Footprint, footprint
from opd.shared.spec.layout import Engine
from opd.shared.spec.recipe import MINIATURE, Recipe
from opd.shared.spec.site import Gpu
from opd.shared.spec.spec import Spec
from opd.shared.workings import Workings
from opd.tools.advisor import assumed
from opd.tools.advisor.calibration import Calibration, Device, Offload
from opd.tools.advisor.lengths import Lengths, assumed_lengths

CPU = Device("CPU", None, assumed.CPU_FLOPS, assumed.CPU_BANDWIDTH)
_MINIATURE = {
    "model_type": "qwen3",
    "vocab_size": 53,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "head_dim": 32,
}


@dataclass(frozen=True)
class Served:
    """The engines of one model."""

    source: str
    model: Footprint | None
    engines: int = 1
    tensor_parallel: int = 1
    fraction: float = 0.8


@dataclass(frozen=True)
class Sharding:
    gpus: int
    tokens_per_gpu: int
    tensor_parallel: int = 1
    expert_parallel: int = 1
    context_parallel: int = 1
    offload: Offload = "none"
    nodes: int = 1
    is_bf16: bool = False
    """Its master weights and Adam."""
    logprob_pass: bool = False


@dataclass(frozen=True)
class Case:
    framework: str
    workings: Workings
    recipe: Recipe
    device: Device
    usd_per_hour: float | None
    trainer: Sharding
    policy: Served
    teachers: dict[str, Served]
    """By task. A teacher at a URL is not among them."""
    lengths: dict[str, Lengths]
    in_flight: int
    concurrent: int | None = None
    """The most samples that are decoded at once, where the framework has a cap of its own."""
    evicts_surplus: bool = False
    takes_turns: bool = False
    teachers_take_turns: bool = False
    shares_device: bool = False
    """All roles work at once on one CPU or GPU."""
    save_optimizer: bool = True

    @property
    def batch(self) -> int:
        return self.recipe.batch_prompts * self.recipe.samples_per_prompt

    @property
    def lora_rank(self) -> int | None:
        return self.recipe.lora.rank if self.recipe.lora else None

    @property
    def has_measured_lengths(self) -> bool:
        return all(self.lengths[task].source for task in self.recipe.shares)

    @functools.cached_property
    def sample_tokens(self) -> float:
        """The mean of a trained sample, prompt and response, when none is dropped."""
        limit, shares = self.recipe.sampling.response_tokens, self.recipe.shares
        means = {task: each.prompt + each.teacher.mean(limit) for task, each in self.lengths.items()}
        return sum(share * means[task] for task, share in shares.items()) / self.recipe.batch_prompts


def device_of(name: str, gpu: Gpu) -> Device:
    listed = assumed.BANDWIDTH_TB_S.get(name)
    bandwidth = listed * 1e12 if listed else gpu.peak_flops * assumed.BYTES_PER_FLOP
    return Device(name, gpu.memory_gb * assumed.VISIBLE_GIB_PER_GB, gpu.peak_flops, bandwidth)


def model_of(source: str, revision: str | None, calibration: Calibration) -> Footprint | None:
    if calibration.like and source in calibration.like.models:
        return calibration.like.models[source]
    return footprint(_MINIATURE if source.startswith(MINIATURE) else model_config(source, revision) or {})


def lengths_of(recipe: Recipe, task: str, calibration: Calibration) -> Lengths:
    like, own = calibration.like, recipe.tasks[task]
    if like and not like.obstacle(recipe, task):
        return like.lengths[task]
    is_stock = not (own.file or own.dataset or own.options) and recipe.sampling.thinking
    if is_stock and recipe.student.model == calibration.student and recipe.generator(task) in calibration.lengths:
        return calibration.lengths[recipe.generator(task)]
    return assumed_lengths(recipe.sampling)


@functools.cache
def workings_of(framework: str) -> Workings | None:
    return adapter_for(framework).workings


def _sharding(spec: Spec, workings: Workings) -> Sharding:
    layout, trainer = spec.layout, spec.layout.trainer
    if workings.trainer == "torch":
        return Sharding(1, trainer.tokens_per_gpu)
    offload: Offload = "adam_between_steps" if workings.parks_adam else "none"
    if trainer.cpu_optimizer:
        offload = "all" if workings.trainer == "fsdp" else "adam"
    return Sharding(
        gpus=layout.trainer_gpus or 1,
        tokens_per_gpu=trainer.tokens_per_gpu,
        tensor_parallel=trainer.tensor_parallel,
        expert_parallel=trainer.expert_parallel,
        context_parallel=trainer.context_parallel,
        offload=offload,
        nodes=sum(slot.role == "trainer" for slot in layout.slots(spec.recipe)),
    )


def case_of(spec: Spec, workings: Workings, calibration: Calibration) -> Case:
    recipe, layout = spec.recipe, spec.layout
    engines = Counter((slot.role, slot.task) for slot in layout.slots(recipe))
    is_cpu = layout.device == "cpu" or layout.gpu is None

    most = workings.fraction_in_turns if layout.colocate else 1.0
    policy = layout.policy.model_copy(update={"memory_fraction": min(most, layout.policy.memory_fraction)})

    def served(name: str, engine: Engine, count: int) -> Served:
        source, revision = recipe.models[name]
        model = model_of(source, revision, calibration)
        if workings.engine == "builtin":  # one process for each model
            return Served(source, model)
        return Served(source, model, count, engine.tensor_parallel, engine.memory_fraction)

    return Case(
        framework=spec.framework,
        workings=workings,
        recipe=recipe,
        device=device_of(layout.gpu, spec.gpu) if layout.gpu and spec.gpu and not is_cpu else CPU,
        usd_per_hour=spec.usd_per_hour,
        trainer=_sharding(spec, workings),
        policy=served("base", policy, engines["policy", None]),
        teachers={
            task: served(f"teacher-{task}", layout.teacher_engine(task), engines["teacher", task])
            for task, teacher in recipe.teachers.items()
            if teacher.model
        },
        lengths={task: lengths_of(recipe, task, calibration) for task in recipe.tasks},
        in_flight=layout.in_flight,
        takes_turns=layout.colocate,
        teachers_take_turns=bool(layout.colocate_teachers),
        shares_device=layout.is_local or is_cpu,
        save_optimizer=layout.save_optimizer,
    )
