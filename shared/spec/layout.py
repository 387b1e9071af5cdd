"""The layout: which GPUs of which nodes train, generate and teach."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from opd.shared.errors import BadInput, nearest
from opd.shared.spec.fields import Count, Fraction, Gpus, KeyProblem, Name, Strict, Tokens, sane
from opd.shared.spec.hosted import HostedLayout
from opd.shared.spec.recipe import Recipe

Role = Literal["trainer", "policy", "teacher"]
SHARED = "shared"
"""In place of a role, for a GPU that several have."""
UNUSED = "unused"
"""In place of a role, for a GPU that is paid for and has none."""
Few = Annotated[int, Field(ge=0, le=1024)]


class Node(Strict):
    """What one node holds. GPUs are handed out in this order: trainer, teachers, policy engines."""

    trainer_gpus: Few = 0
    teachers: Few = 0
    policy_engines: Few = 0


class Trainer(Strict):
    tensor_parallel: Gpus = 1
    sequence_parallel: bool = False
    expert_parallel: Gpus = 1
    context_parallel: Gpus = 1
    tokens_per_gpu: Tokens = 32_768
    cpu_optimizer: bool = False


class Engine(Strict):
    tensor_parallel: Gpus = 1
    replicas: Gpus = 1
    """Copies within one entry of `nodes`, as when a teacher is given a whole node."""
    memory_fraction: Fraction = 0.8

    @property
    def gpus(self) -> int:
        return self.tensor_parallel * self.replicas


class OwnEngine(Strict):
    """Where one teacher differs from `teacher`."""

    tensor_parallel: Gpus | None = None
    memory_fraction: Fraction | None = None


@dataclass(frozen=True)
class Slot:
    """One trainer node or one server. On a layout without nodes, every slot shares the machine and has no GPU list."""

    role: Role
    node: int
    gpus: tuple[int, ...]
    task: str | None = None


@dataclass(frozen=True)
class Place:
    """What follows from where a layout runs. Code outside the executors asks for these, and not for the place."""

    executor: str
    owns_nodes: bool = False
    """Whether the run has its machines to itself, with all their GPUs and ports."""
    has_queue: bool = False
    """Whether stages wait in a queue and outlive the command, so that a fault is worth finding before them."""
    has_slurm: bool = False
    shows_hardware: bool = True
    free_keys: frozenset[str] = frozenset({"keep_kernels"})
    """Of the layout: those that may change in a run that has begun."""


_HERE = Place("local")
_CLUSTER = Place("slurm", owns_nodes=True, has_queue=True, has_slurm=True)
_SERVICE = Place("hosted", shows_hardware=False, free_keys=frozenset({"in_flight"}))  # the mend for a rate limit


class Layout(Strict):
    name: str
    default_recipe: str = "mopd"
    gpu: str | None = None
    gpus_per_node: Annotated[int, Field(ge=1, le=1024)] = 8
    device: Literal["auto", "cpu", "cuda"] = "auto"
    nodes: tuple[Node, ...] = ()
    """Empty for a run whose roles share this machine."""
    executor: Literal["local", "slurm"] | None = None
    """`local` runs a layout of one node on this machine's GPUs. When not given, nodes are Slurm's."""
    trainer: Trainer = Trainer()
    policy: Engine = Engine()
    teacher: Engine = Engine(memory_fraction=0.5)
    teachers: dict[Name, OwnEngine] = Field(default_factory=dict)
    """By task."""
    colocate: bool = False
    """The trainer and the policy pool their GPUs on each node, and take turns on all of them."""
    colocate_teachers: bool | None = None
    """Whether the teachers join that pool. When not given, they do where the framework allows it."""
    speculative_tokens: Annotated[int, Field(ge=0, le=8)] = 0
    """How many tokens the student's MTP head drafts at each step of decoding."""
    save_optimizer: bool = True
    keep_kernels: bool = False
    """Compiled kernels are copied from the site's cache to each node before training, and back after it."""
    in_flight: Annotated[Count, sane(10**6)] = 256
    hosted: HostedLayout | None = None
    """Set for the layouts of a hosted service, which have no nodes."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.colocate_teachers and not self.colocate:
            raise KeyProblem("colocate_teachers", "teachers can take turns only with `colocate: true`")
        if self.executor and self.hosted:
            raise KeyProblem("executor", "a hosted service runs this layout. Leave the executor out")
        if self.executor == "slurm" and self.is_local:
            raise KeyProblem("executor", "Slurm needs a layout with nodes, such as h100x1")
        if self.executor == "local" and len(self.nodes) > 1:
            raise KeyProblem("executor", f"this machine is one node, not {len(self.nodes)}. Use h100x1 or `local`")
        if self.is_local:
            return self
        if self.gpu is None and self.executor != "local":
            raise KeyProblem("gpu", "a layout with nodes must name its GPU, such as H100")
        own = [each.tensor_parallel for each in self.teachers.values() if each.tensor_parallel]
        least = min([self.teacher.tensor_parallel, *own]) * self.teacher.replicas  # `slots` knows which is where
        for number, node in enumerate(self.nodes):
            used = node.trainer_gpus + node.teachers * least + node.policy_engines * self.policy.gpus
            if used > self.gpus_per_node:
                raise KeyProblem("nodes", f"node {number} needs {used} GPUs, but gpus_per_node is {self.gpus_per_node}")
        if not self.trainer_gpus:
            raise KeyProblem("nodes", "no node has trainer_gpus")
        if not self.colocate and not any(node.policy_engines for node in self.nodes):
            raise KeyProblem("nodes", "no node has policy_engines")
        return self

    @property
    def is_local(self) -> bool:
        return not self.nodes

    @property
    def place(self) -> Place:
        if self.hosted:
            return _SERVICE
        return _HERE if self.is_local or self.executor == "local" else _CLUSTER

    @property
    def default_site(self) -> str:
        """For a run that names no site anywhere."""
        return "example" if self.place.has_slurm else "local"

    @property
    def trainer_gpus(self) -> int:
        """With `colocate`, the whole pool. Only `role_gpus` knows the sizes of the teachers that differ in it."""
        return sum(self._trainer_gpus_on(node, node.teachers * self.teacher.gpus) for node in self.nodes)

    def _trainer_gpus_on(self, node: Node, teaching: int) -> int:
        if not self.colocate:
            return node.trainer_gpus
        return node.trainer_gpus + node.policy_engines * self.policy.gpus + (teaching if self.colocate_teachers else 0)

    def teacher_engine(self, task: str) -> Engine:
        """A teacher that has copies keeps its GPUs where its own size divides them."""
        own = self.teachers.get(task, OwnEngine())
        engine = self.teacher.model_copy(update=own.model_dump(exclude_none=True))
        if engine.replicas > 1 and self.teacher.gpus % engine.tensor_parallel == 0:
            return engine.model_copy(update={"replicas": self.teacher.gpus // engine.tensor_parallel})
        return engine

    @property
    def total_gpus(self) -> int:
        """Every GPU that is paid for, used or not."""
        return int(self.gpu is not None) if self.is_local else len(self.nodes) * self.gpus_per_node

    def role_gpus(self, role: Role, recipe: Recipe) -> int:
        """On one machine the roles share its one GPU, if it has one."""
        if self.is_local:
            return self.total_gpus
        return sum(len(slot.gpus) for slot in self.slots(recipe) if slot.role == role)

    def gpus_by_holder(self, recipe: Recipe) -> dict[str, int]:
        """Each GPU that is paid for, once: under its role, `shared` or `unused`."""
        if self.is_local:
            return {SHARED: self.total_gpus} if self.total_gpus else {}
        holders: dict[tuple[int, int], str] = {}
        for slot in self.slots(recipe):
            for gpu in slot.gpus:
                holders[slot.node, gpu] = SHARED if (slot.node, gpu) in holders else slot.role
        return dict(Counter(holders.values()) + Counter({UNUSED: self.total_gpus - len(holders)}))

    def slots(self, recipe: Recipe) -> list[Slot]:
        """Where each role runs. Spare room for teachers holds further copies of them."""
        served = [task for task, teacher in recipe.teachers.items() if teacher.model]
        for task in self.teachers:
            if task not in served:
                mend = nearest(task, served) if served else "Remove it."
                raise BadInput(f"{self.name}: teachers.{task}: recipe {recipe.name} serves no such teacher. {mend}")
        if self.is_local:
            return [Slot("trainer", 0, ()), Slot("policy", 0, ()), *(Slot("teacher", 0, (), task) for task in served)]
        room = sum(node.teachers for node in self.nodes)
        if room < len(served):
            raise BadInput(
                f"{self.name} has room for {room} teacher{'' if room == 1 else 's'}, but recipe {recipe.name} has "
                f"{len(served)} ({', '.join(served)}).\n{self._more_room(len(served))}"
            )
        slots, tasks = [], itertools.cycle(served)
        for number, node in enumerate(self.nodes):
            slots += self._slots_on(number, list(itertools.islice(tasks, node.teachers)))
        return slots

    def _more_room(self, teachers: int) -> str:
        more = "such as h100x3 or h100x4" if teachers <= 2 else "by `teachers` in layout.nodes"
        fewer = "qwen3-8b" if len(self.nodes) == 1 else "opd-caesar"  # one node does not hold the 35B student
        return f"Use a layout with more teachers, {more}, or a recipe with fewer, such as --recipe {fewer}."

    def _slots_on(self, number: int, tasks: list[str]) -> list[Slot]:
        node, split = self.nodes[number], self.policy.tensor_parallel
        pool = self._trainer_gpus_on(node, sum(self.teacher_engine(task).gpus for task in tasks))
        slots = [Slot("trainer", number, tuple(range(pool)))] if pool else []
        free = itertools.count(0 if self.colocate_teachers else pool)
        for task in tasks:
            own = self.teacher_engine(task)
            slots += [Slot("teacher", number, _take(free, own.tensor_parallel), task) for _ in range(own.replicas)]
        engines = node.policy_engines * self.policy.replicas
        if self.colocate:
            if pool % split:
                raise BadInput(
                    f"{self.name}: node {number} pools {pool} GPUs. Use a policy.tensor_parallel that divides that."
                )
            free, engines = itertools.count(), pool // split
        slots += [Slot("policy", number, _take(free, split)) for _ in range(engines)]
        needed = max((gpu + 1 for slot in slots for gpu in slot.gpus), default=0)
        if needed > self.gpus_per_node:
            raise BadInput(
                f"{self.name}: with each teacher's own tensor_parallel, node {number} needs {needed} GPUs, "
                f"but gpus_per_node is {self.gpus_per_node}. Give the node fewer policy engines."
            )
        return slots


def _take(free: Iterator[int], count: int) -> tuple[int, ...]:
    return tuple(itertools.islice(free, count))
