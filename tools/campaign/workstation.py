"""This machine's GPUs as a layout of one node."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from opd.frameworks.registry import CLUSTER_FRAMEWORKS, adapter_for
from opd.shared.cost import gpu_named, is_gpu
from opd.shared.errors import BadInput
from opd.shared.runtime.devices import IN_BUS_ORDER, Device, visible_devices
from opd.shared.spec.layout import Layout, Node
from opd.shared.spec.site import Site
from opd.shared.spec.spec import Spec
from opd.tools.campaign.fitting import Fitting, Tell

_TOKENS_PER_GPU = 8192
_OF_THE_MACHINE = ("gpu", "gpus_per_node")
_SHARED_OUT = ("executor", "nodes", "colocate", "colocate_teachers")
_OF_THE_TEACHER = ("tensor_parallel", "memory_fraction")
_BUSY_MIB = 2048  # a desktop takes less


def needs_sharing_out(spec: Spec, begun: Layout | None) -> bool:
    """These frameworks give each role GPUs of its own. A run that has begun stays on what it began on."""
    layout = spec.layout
    if not layout.is_local or layout.hosted or layout.device == "cpu" or spec.framework not in CLUSTER_FRAMEWORKS:
        return False
    return begun.executor == "local" if begun else bool(visible_devices())


def _with(spec: Spec, **changes: object) -> Spec:
    return spec.model_copy(update={"layout": spec.layout.model_copy(update=changes)})


def with_gpu_defaults(spec: Spec, given: Collection[str]) -> Spec:
    """The `local` layout's micro-batch suits a CPU."""
    if "trainer.tokens_per_gpu" in given:
        return spec
    return _with(spec, trainer=spec.layout.trainer.model_copy(update={"tokens_per_gpu": _TOKENS_PER_GPU}))


def _with_gpu_site(spec: Spec) -> Spec:
    """The `local` site lets an update take any time, which suits a CPU too."""
    site = spec.site.model_copy(update={"env": IN_BUS_ORDER | spec.site.env})
    if site.name == "local" and site.update_timeout is None:
        site = site.model_copy(update={"update_timeout": Site.model_fields["update_timeout"].default})
    return spec.model_copy(update={"site": site})


def _used(spec: Spec) -> int:
    return 1 + max(gpu for slot in spec.layout.slots(spec.recipe) for gpu in slot.gpus)


def _ways(spec: Spec, count: int, given: Collection[str]) -> Iterator[Spec]:
    """Best first: roles apart, with up to two thirds of what the teachers leave for the trainer, and then in turns."""
    layout, recipe, follows = spec.layout, spec.recipe, adapter_for(spec.framework).follows
    served = [task for task, teacher in recipe.teachers.items() if teacher.model]
    teaching = sum(layout.teacher_engine(task).gpus for task in served)
    group, rest = layout.trainer.tensor_parallel * layout.trainer.context_parallel, count - teaching
    samples = recipe.batch_prompts * recipe.samples_per_prompt
    sizes = [size for size in range(count, 0, -1) if size % group == 0 and samples % (size // group) == 0]

    def way(trainer: int, engines: int = 0, **turns: bool) -> Spec:
        node = Node(trainer_gpus=trainer, teachers=len(served), policy_engines=engines)
        return _with(spec, executor="local", nodes=(node,), gpus_per_node=count, **turns)

    if not layout.colocate:
        for size in sizes:
            if size <= min(rest - layout.policy.gpus, max(group, rest * 2 // 3)):
                yield way(size, (rest - size) // layout.policy.gpus)
    if not layout.colocate and ("colocate" in given or "layout.colocate" not in follows):
        return
    pools = [size for size in sizes if size % layout.policy.tensor_parallel == 0]
    if layout.colocate_teachers or (layout.colocate_teachers is None and "layout.colocate_teachers" in follows):
        yield from (way(size - teaching, colocate=True, colocate_teachers=True) for size in pools if size >= teaching)
    if not layout.colocate_teachers:
        yield from (way(size, colocate=True, colocate_teachers=False) for size in pools if size <= rest)


def _too_few(spec: Spec, count: int, given: Collection[str]) -> BadInput:
    least = next((more for more in range(count + 1, 65) if any(_ways(spec, more, given))), None)
    mends = ["Use more (see CUDA_VISIBLE_DEVICES)"]
    if not spec.layout.colocate and any(_ways(spec, count, ())):
        mends.append("set layout.colocate=true")
    if len(spec.recipe.teachers) > 1 and least and least - len(spec.recipe.teachers) < count:
        mends.append("use a recipe with fewer teachers")
    if adapter_for(spec.framework).local_recipe:
        mends.append(f"keep {spec.framework} on the CPU with --set layout.device=cpu")
    return BadInput(
        f"{spec.framework} needs {least or 'over 64'} GPUs for recipe {spec.recipe.name}, and {count} "
        f"{'is' if count == 1 else 'are'} visible here.\n{', or '.join(mends)}. "
        "`reference` runs every role on one GPU."
    )


def _shared_out(spec: Spec, count: int, given: Collection[str], plan: Callable[[Spec], object]) -> Spec:
    """The first way that the framework takes. If it takes none, the best, for which it will say why."""
    ways = list(_ways(spec, count, given))
    if not ways:
        raise _too_few(spec, count, given)
    for way in ways:
        with contextlib.suppress(BadInput):
            plan(_with(way, gpus_per_node=_used(way)))
            return way
    return ways[0]


def _mixed(devices: Sequence[Device]) -> str | None:
    names = list(dict.fromkeys(each.name for each in devices))
    if len(names) < 2:
        return None
    most = max(([str(each.number) for each in devices if each.name == name] for name in names), key=len)
    return f"The GPUs here differ ({', '.join(names)}). Choose one kind: CUDA_VISIBLE_DEVICES={','.join(most)}"


def _named(spec: Spec, device: Device, given: Collection[str], tell: Tell) -> Spec:
    """A name that the user gave stays, and `findings` holds it against the machine."""
    if "gpu" in given:
        return spec
    name = gpu_named(device.name, spec.site.gpus)
    if name is None:
        tell(f"{device.name} is not in the hardware table, so MFU and cost are null. The site's `gpus` can add it.")
    elif spec.layout.gpu not in (None, name):
        tell(f"Layout {spec.layout.name} is for {spec.layout.gpu}, but this run has this machine's {name}.")
    return _with(spec, gpu=name)


def _with_room_for_teachers(spec: Spec, given: Collection[str], tell: Tell) -> Spec:
    workings, fitting = adapter_for(spec.framework).workings, Fitting(spec.layout, given, tell)
    if spec.gpu and not (workings and workings.teachers_are_workers):  # a worker has its GPU's whole memory
        fitting.to_teachers_weights(spec.recipe, spec.gpu.memory_gb)
    return spec.model_copy(update={"layout": fitting.layout})


def _as_begun(spec: Spec, given: Collection[str], begun: Layout) -> Spec:
    keys: tuple[str, ...] = _OF_THE_MACHINE
    if spec.layout.is_local:
        sizes = {key: getattr(begun.teacher, key) for key in _OF_THE_TEACHER if f"teacher.{key}" not in given}
        spec, keys = _with(spec, teacher=spec.layout.teacher.model_copy(update=sizes)), keys + _SHARED_OUT
    return _with(spec, **{key: getattr(begun, key) for key in keys if key not in given})


def _described(spec: Spec, devices: Sequence[Device]) -> str:
    counts = Counter(slot.role for slot in spec.layout.slots(spec.recipe) for _ in slot.gpus)
    roles = ", ".join(f"{role} {count}" for role, count in counts.items())
    used = ",".join(str(each.number) for each in devices[: spec.layout.gpus_per_node])
    return f"{spec.framework} takes GPUs {used} of this machine{', in turns' if spec.layout.colocate else ''}: {roles}."


def on_this_machine(
    spec: Spec, given: Collection[str], begun: Layout | None, plan: Callable[[Spec], object], tell: Tell
) -> Spec:
    """For a layout to share out, or one with `executor: local`. `plan` raises if the framework refuses a layout."""
    is_open = spec.layout.is_local
    spec = spec if spec.layout.device == "cpu" else _with_gpu_site(spec)
    if begun and begun.executor == "local":
        return _as_begun(spec, given, begun)
    if spec.layout.device == "cpu":
        return spec if "gpu" in given else _with(spec, gpu=None)
    devices = visible_devices()[: spec.layout.gpus_per_node if "gpus_per_node" in given else None]
    if is_open:
        if why := _mixed(devices):
            raise BadInput(why)
        spec = _with_room_for_teachers(_named(spec, devices[0], given, tell), given, tell)
        spec = _shared_out(spec, len(devices), given, plan)
    elif devices:
        spec = _named(spec, devices[0], given, tell)
    spec = _with(spec, gpus_per_node=spec.layout.gpus_per_node if "gpus_per_node" in given else _used(spec))
    if is_open:
        tell(_described(spec, devices))
    for busy in (each for each in devices[: spec.layout.gpus_per_node] if (each.used_mib or 0) > _BUSY_MIB):
        tell(f"Warning: {busy.used_mib:,} MiB of GPU {busy.number} are in use. CUDA_VISIBLE_DEVICES can leave it out.")
    return spec


def findings(spec: Spec) -> Iterator[str]:
    """Where the machine is not what a layout of one node says."""
    layout = spec.layout
    if layout.device == "cpu":
        return
    devices = visible_devices()[: layout.gpus_per_node]
    if len(devices) < layout.gpus_per_node:
        yield (
            f"Layout {layout.name} needs {layout.gpus_per_node} GPUs, but nvidia-smi and CUDA_VISIBLE_DEVICES give "
            f"{len(devices)} here. A new run on layout `local` takes those that there are."
        )
    if why := _mixed(devices):
        yield why
    elif devices and layout.gpu and not is_gpu(devices[0].name, layout.gpu):
        yield (
            f"layout.gpu is {layout.gpu}, but this machine has {devices[0].name}, so MFU and cost would be wrong. "
            "Leave layout.gpu out of a new run."
        )
