"""Starting engines for benchmarks, on this machine."""

import functools
import importlib.util
import re
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from opd.shared.engines.chat import IN_FLIGHT
from opd.shared.engines.client import EngineClient
from opd.shared.engines.launch import builtin_server, require_torch
from opd.shared.engines.servers import Serving, engine_server
from opd.shared.errors import BadInput
from opd.shared.plan import Plan, Process
from opd.shared.runtime.allocation import usable_cores
from opd.shared.runtime.attempts import Start, new_attempt
from opd.shared.runtime.local import HOST, launched
from opd.shared.runtime.lock import Lock
from opd.shared.runtime.on_demand import OnDemand
from opd.shared.runtime.ports import BLOCK, claimed_ports
from opd.shared.spec.spec import Spec
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.dispatch import allow_sockets
from opd.tools.evaluation.handover import Seat
from opd.tools.evaluation.meter import Hardware
from opd.tools.evaluation.prompt_ids import encoder, tokenizer_in
from opd.tools.evaluation.relay import Relay, Server
from opd.tools.evaluation.turns import Sampling, Scoring, Turn


def usd_per_hour(spec: Spec, gpus: int | None) -> float | None:
    price = spec.gpu.usd_per_hour if spec.gpu else None
    return price * gpus if price is not None and gpus else None


@dataclass(frozen=True)
class Fleet:
    """The engines that a site's `benchmark` section asks for."""

    engine: str
    gpus: int
    """Paid for. 0 leaves the engine whatever the machine has."""
    tensor_parallel: int

    @classmethod
    def of(cls, spec: Spec) -> Self:
        wanted, layout = spec.site.benchmark, spec.layout
        engine: str = wanted.engine
        has_node = layout.place.owns_nodes or (bool(layout.nodes) and layout.device != "cpu")
        if engine == "auto":
            asks_for_gpus = spec.framework == "benchmark" and (wanted.gpus or wanted.tensor_parallel)
            is_small = not (has_node or asks_for_gpus)
            engine = "builtin" if is_small or spec.recipe.is_miniature or spec.framework == "reference" else "vllm"
        usual = 1 if engine == "builtin" else layout.policy.tensor_parallel
        gpus = wanted.gpus or (layout.gpus_per_node if has_node else wanted.tensor_parallel or layout.total_gpus)
        size = 1 if engine == "builtin" else wanted.tensor_parallel or min(usual, gpus or 1)
        if gpus % size:
            raise BadInput(
                f"benchmark.tensor_parallel: engines of {size} GPUs do not fill {gpus}. "
                f"Ask for {size * max(1, gpus // size)} GPUs (--gpus), or change --tensor-parallel."
            )
        if gpus // size >= BLOCK:
            raise BadInput(f"benchmark.gpus: {gpus} GPUs are more than one machine has. Ask for those of one node.")
        return cls(engine, gpus, size)

    def for_model(self, name: str, spec: Spec) -> Self:
        """A teacher may be too large for the policy's engines, so it gets as many GPUs as it had in training."""
        task = name.removeprefix("teacher-")
        if self.engine == "builtin" or spec.site.benchmark.tensor_parallel or task == name:
            return self
        size = max(self.tensor_parallel, min(spec.layout.teacher_engine(task).tensor_parallel, self.gpus))
        return replace(self, tensor_parallel=size)

    @property
    def shares(self) -> list[tuple[int, ...] | None]:
        """The GPUs of each engine."""
        size = self.tensor_parallel
        return [tuple(range(first, first + size)) for first in range(0, self.gpus - size + 1, size)] or [None]


def _python(spec: Spec, engine: str) -> str:
    """With no runtime in the site, an engine that is installed beside opd-bench is used."""
    if engine not in spec.site.runtimes and importlib.util.find_spec(engine):
        return sys.executable
    return spec.site.runtime(engine).python


def engine_processes(
    fleet: Fleet, models: Mapping[str, str], spec: Spec, ports: range, first: int = 0
) -> list[Process]:
    """Numbered from `first`. Engines that begin at the same GPU, and so never run together, have the same port."""
    wanted, context, servers = spec.site.benchmark, spec.recipe.sampling.context_tokens, []
    scores = not all(map(spec.recipe.is_scored, spec.recipe.teachers))
    for number, gpus in enumerate(fleet.shares, first):
        name, port = f"engine-{number}", ports[gpus[0] // Fleet.of(spec).tensor_parallel if gpus else 0]
        if fleet.engine == "builtin":
            threads = 1 if spec.recipe.is_miniature else max(1, usable_cores() // len(fleet.shares))
            server = builtin_server(
                name,
                "benchmark",
                models,
                host=HOST,
                port=port,
                context=context,
                threads=threads,
                device=spec.layout.device,
                gpus=gpus,
            )
        else:
            ((model, folder),) = models.items()
            in_flight = wanted.in_flight or IN_FLIGHT
            real = Path(folder).resolve()  # in a container, a link to a snapshot would be a folder of broken links
            serving = Serving(model, real, context, fleet.tensor_parallel, wanted.memory_fraction, in_flight, scores)
            runtime = spec.site.runtime(fleet.engine).model_copy(update={"python": _python(spec, fleet.engine)})
            server = engine_server(fleet.engine, name, serving, runtime, host=HOST, port=port, gpus=gpus)
        servers.append(server.model_copy(update={"on_demand": True}))
    return servers


def _served_name(name: str) -> str:
    """A leading dash would be read as a flag, and to SGLang a colon names an adapter."""
    return re.sub(r"^-|[^\w./-]", "_", name)


def _engines(fleet: Fleet, folders: Mapping[str, str], spec: Spec, ports: range) -> dict[Seat, Process]:
    """Each model on each share of the GPUs. The built-in server changes models without starting again."""
    engines: dict[Seat, Process] = {}
    for names in [list(folders)] if fleet.engine == "builtin" else [[name] for name in folders]:
        served = {_served_name(name): folders[name] for name in names}
        for process in engine_processes(fleet.for_model(names[0], spec), served, spec, ports, first=len(engines)):
            engines |= {Seat(name, process.gpus or (0,)): process for name in names}
    return engines


def _turns(
    benchmarks: Sequence[Benchmark], folders: Mapping[str, str], spec: Spec, with_teachers: bool
) -> dict[str, Turn[Any]]:
    policy = spec.site.benchmark
    turns: dict[str, Turn[Any]] = {}
    owed: dict[str, list[Benchmark]] = {}
    for each in benchmarks:
        if each.needs_responses and each.name in folders:
            each.require_verifiers()
            encode = encoder(each.recipe, each.problems, functools.partial(tokenizer_in, Path(folders[each.name])))
            turns[each.name] = Sampling(each, encode, policy)
        for task in each.unscored_tasks if each.name in turns else each.awaiting_teachers():
            owed.setdefault(task, []).append(each)
    for task in owed if with_teachers else ():
        if (name := f"teacher-{task}") in folders:
            turns[name] = Scoring(task, owed[task], policy)
    return turns


def serve_and_run(
    benchmarks: Sequence[Benchmark], folders: Mapping[str, str], spec: Spec, lock: Lock, with_teachers: bool = True
) -> None:
    """The models share the GPUs, within one attempt. A teacher in `folders` may score the others' responses."""
    fleet, policy = Fleet.of(spec), spec.site.benchmark
    for each in benchmarks:
        if each.needs_responses and not each.missing():  # it was stopped just before its summary
            each.run([], policy)
    if not (turns := _turns(benchmarks, folders, spec, with_teachers)):
        return
    if fleet.engine == "builtin":
        require_torch()
    allow_sockets(len(fleet.shares) * (policy.in_flight or IN_FLIGHT))
    hardware, began = Hardware(fleet.engine, fleet.gpus or None, usd_per_hour(spec, fleet.gpus)), time.monotonic()
    with claimed_ports() as ports:
        engines, servers = _engines(fleet, {name: folders[name] for name in turns}, spec, ports), {}
        for seat, process in engines.items():
            client = EngineClient(f"http://{HOST}:{process.ports[0]}", _served_name(seat.model), policy.request_timeout)
            servers[seat] = Server(process.name, client, stays=fleet.engine == "builtin")
        plan = Plan(processes=list({process.name: process for process in engines.values()}.values()))
        attempt = new_attempt(lock.folder, Start(stage="benchmark", gpus=fleet.gpus))
        with launched(attempt, plan, spec.site, lock) as running:
            Relay(turns, servers, OnDemand(running), hardware, began).run()
