"""Starting engines for benchmarks, on this machine."""

import contextlib
import importlib.util
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from opd.shared.engines.chat import IN_FLIGHT, ChatResponder, model_card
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
        if engine == "auto":
            asks_for_gpus = spec.framework == "benchmark" and (wanted.gpus or wanted.tensor_parallel)
            is_small = not (layout.place.owns_nodes or asks_for_gpus)
            engine = "builtin" if is_small or spec.recipe.is_miniature or spec.framework == "reference" else "vllm"
        usual = 1 if engine == "builtin" else layout.policy.tensor_parallel
        gpus = wanted.gpus or (
            layout.gpus_per_node if layout.place.owns_nodes else wanted.tensor_parallel or layout.total_gpus
        )
        size = 1 if engine == "builtin" else wanted.tensor_parallel or min(usual, gpus or 1)
        if gpus % size:
            raise BadInput(
                f"benchmark.tensor_parallel: engines of {size} GPUs do not fill {gpus}. "
                f"Ask for {size * max(1, gpus // size)} GPUs (--gpus), or change --tensor-parallel."
            )
        if gpus // size >= BLOCK:
            raise BadInput(f"benchmark.gpus: {gpus} GPUs are more than one machine has. Ask for those of one node.")
        return cls(engine, gpus, size)

    @property
    def shares(self) -> list[tuple[int, ...] | None]:
        """The GPUs of each engine."""
        size = self.tensor_parallel
        return [tuple(range(first, first + size)) for first in range(0, self.gpus, size)] or [None]


def _python(spec: Spec, engine: str) -> str:
    """With no runtime in the site, an engine that is installed beside opd-bench is used."""
    if engine not in spec.site.runtimes and importlib.util.find_spec(engine):
        return sys.executable
    return spec.site.runtime(engine).python


def engine_processes(fleet: Fleet, models: Mapping[str, str], spec: Spec, ports: range) -> list[Process]:
    wanted, context, servers = spec.site.benchmark, spec.recipe.sampling.context_tokens, []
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
            serving = Serving(model, real, context, fleet.tensor_parallel, wanted.memory_fraction, in_flight)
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


def _served_name(benchmark: Benchmark) -> str:
    """A leading dash would be read as a flag, and to SGLang a colon names an adapter."""
    return re.sub(r"^-|[^\w./-]", "_", benchmark.name)


def _serve(fleet: Fleet, benchmarks: Sequence[Benchmark], folders: Mapping[str, str], spec: Spec, lock: Lock) -> None:
    policy, recipe, began = spec.site.benchmark, spec.recipe, time.monotonic()
    system = system_prompt(recipe.data)
    with contextlib.ExitStack() as stack:
        ports = stack.enter_context(claimed_ports())
        models = {_served_name(each): folders[each.name] for each in benchmarks}
        plan = Plan(processes=engine_processes(fleet, models, spec, ports))
        attempt = new_attempt(lock.folder, Start(stage="benchmark", gpus=fleet.gpus))
        running = stack.enter_context(launched(attempt, plan, spec.site, lock))
        urls = [f"http://{HOST}:{process.ports[0]}" for process in plan.processes]
        first = _first_ready(urls, f"Starting {fleet.engine}", running.has_ended)
        for each in benchmarks:
            card = model_card(EngineClient(first, _served_name(each)))
            clients = [EngineClient(url, _served_name(each), policy.request_timeout) for url in urls]
            responders = [ChatResponder(client, card, recipe.sampling, system, policy.in_flight) for client in clients]
            price = usd_per_hour(spec, fleet.gpus)
            hardware = Hardware(fleet.engine, fleet.gpus or None, price, time.monotonic() - began)
            each.run(responders, policy, hardware, running.has_ended)  # the last engine's death ends it with its log
            began = time.monotonic()


def serve_and_run(benchmarks: Sequence[Benchmark], folders: Mapping[str, str], spec: Spec, lock: Lock) -> None:
    """All the GPUs serve one model at a time. The built-in server changes models without starting again."""
    fleet = Fleet.of(spec)
    for each in benchmarks:
        if not each.missing():  # it was stopped just before its summary
            each.run([], spec.site.benchmark)
    left = [each for each in benchmarks if not each.is_done]
    if left and fleet.engine == "builtin":
        require_torch()
        _serve(fleet, left, folders, spec, lock)
    else:
        for each in left:
            _serve(fleet, [each], folders, spec, lock)
