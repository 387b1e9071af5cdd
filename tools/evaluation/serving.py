"""Starting engines for benchmarks, on this machine."""

import contextlib
import functools
import importlib.util
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from opd.shared.engines.chat import IN_FLIGHT, ChatResponder, model_card, scorer_of
from opd.shared.engines.client import EngineClient
from opd.shared.engines.launch import builtin_server, require_torch
from opd.shared.engines.servers import Serving, engine_server
from opd.shared.errors import BadInput
from opd.shared.plan import Plan, Process
from opd.shared.runtime.allocation import usable_cores
from opd.shared.runtime.attempts import Start, new_attempt
from opd.shared.runtime.local import HOST, launched
from opd.shared.runtime.lock import Lock
from opd.shared.runtime.ports import BLOCK, claimed_ports
from opd.shared.runtime.supervisor import is_ready
from opd.shared.spec.spec import Spec
from opd.shared.tasks.problems import system_prompt
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.meter import Hardware
from opd.tools.evaluation.prompt_ids import Encode, encoder, tokenizer_in
from opd.tools.report.terminal import progress

_STRAGGLER_S = 30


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


def engine_processes(fleet: Fleet, models: Mapping[str, str], spec: Spec, ports: range) -> list[Process]:
    wanted, context, servers = spec.site.benchmark, spec.recipe.sampling.context_tokens, []
    scores = not all(map(spec.recipe.is_scored, spec.recipe.teachers))
    for number, (gpus, port) in enumerate(zip(fleet.shares, ports, strict=False)):
        name = f"engine-{number}"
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
        servers.append(server.model_copy(update={"optional": len(fleet.shares) > 1}))
    return servers


def _first_ready(urls: list[str], title: str, check: Callable[[], object]) -> str:
    """Wait for all the engines, but not for one that has died. One that is only late joins the work when it is up."""
    began, deadline = time.monotonic(), float("inf")
    ready: list[str] = []
    with progress(title, len(urls)) as report:
        while len(ready) < len(urls) and time.monotonic() < deadline:
            check()
            time.sleep(0.1)
            ready += [url for url in urls if url not in ready and is_ready(f"{url}/health")]
            if ready:
                deadline = min(deadline, time.monotonic() + _STRAGGLER_S + (time.monotonic() - began) / 10)
            report(len(ready), "")
    return ready[0]


def _served_name(name: str) -> str:
    """A leading dash would be read as a flag, and to SGLang a colon names an adapter."""
    return re.sub(r"^-|[^\w./-]", "_", name)


@dataclass
class _Engines:
    fleet: Fleet
    spec: Spec
    urls: list[str]
    first: str
    """One that is known to be up."""
    check: Callable[[], object]
    """The last engine's death ends the work, with its log."""
    paid_until: float

    def _clients(self, name: str) -> list[EngineClient]:
        return [EngineClient(url, _served_name(name), self.spec.site.benchmark.request_timeout) for url in self.urls]

    def _hardware(self) -> Hardware:
        price = usd_per_hour(self.spec, self.fleet.gpus)
        return Hardware(self.fleet.engine, self.fleet.gpus or None, price, time.monotonic() - self.paid_until)

    def sample(self, benchmark: Benchmark, encode: Encode | None) -> None:
        policy, recipe = self.spec.site.benchmark, self.spec.recipe
        card, system = model_card(EngineClient(self.first, _served_name(benchmark.name))), system_prompt(recipe.data)
        responders = [
            ChatResponder(client, card, recipe.sampling, system, policy.in_flight, encode)
            for client in self._clients(benchmark.name)
        ]
        benchmark.run(responders, policy, self._hardware(), self.check)
        self.paid_until = time.monotonic()

    def score(self, teacher: str, task: str, benchmarks: Sequence[Benchmark]) -> None:
        policy = self.spec.site.benchmark
        scorers = [scorer_of(client, policy.in_flight) for client in self._clients(teacher)]
        for each in benchmarks:
            if task in each.awaiting_teachers():
                each.score_with(task, scorers, policy, self._hardware(), self.check)
                self.paid_until = time.monotonic()


@contextlib.contextmanager
def _started(fleet: Fleet, folders: Mapping[str, str], spec: Spec, lock: Lock) -> Iterator[_Engines]:
    began = time.monotonic()
    with claimed_ports() as ports:
        models = {_served_name(name): folder for name, folder in folders.items()}
        plan = Plan(processes=engine_processes(fleet, models, spec, ports))
        attempt = new_attempt(lock.folder, Start(stage="benchmark", gpus=fleet.gpus))
        with launched(attempt, plan, spec.site, lock) as running:
            urls = [f"http://{HOST}:{process.ports[0]}" for process in plan.processes]
            first = _first_ready(urls, f"Starting {fleet.engine}", running.has_ended)
            yield _Engines(fleet, spec, urls, first, running.has_ended, began)


def serve_and_run(
    benchmarks: Sequence[Benchmark], folders: Mapping[str, str], spec: Spec, lock: Lock, with_teachers: bool = True
) -> None:
    """All the GPUs serve one model at a time. The built-in server changes models without starting again.

    A teacher in `folders` that scores the others' responses comes after them, so that it is loaded once.
    """
    fleet = Fleet.of(spec)
    for each in benchmarks:
        if each.needs_responses and not each.missing():  # it was stopped just before its summary
            each.run([], spec.site.benchmark)
    work: dict[str, Callable[[_Engines], None]] = {}
    owed: list[str] = []
    for each in benchmarks:
        if each.needs_responses and each.name in folders:
            each.require_verifiers()
            encode = encoder(each.recipe, each.problems, functools.partial(tokenizer_in, Path(folders[each.name])))
            work[each.name] = functools.partial(_Engines.sample, benchmark=each, encode=encode)
        owed += each.unscored_tasks if each.name in work else each.awaiting_teachers()
    for task in owed if with_teachers else ():
        if (name := f"teacher-{task}") in folders:
            work[name] = functools.partial(_Engines.score, teacher=name, task=task, benchmarks=benchmarks)
    sittings = [[name] for name in work]
    if work and fleet.engine == "builtin":
        require_torch()
        sittings = [list(work)]
    for names in sittings:
        with _started(fleet.for_model(names[0], spec), {name: folders[name] for name in names}, spec, lock) as engines:
            for name in names:
                work[name](engines)
