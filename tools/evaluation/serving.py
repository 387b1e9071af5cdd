"""Serving models for their benchmarks."""

from collections.abc import Mapping, Sequence

from opd.shared.attempts import Start, new_attempt
from opd.shared.engines.client import EngineClient, EngineError
from opd.shared.engines.launch import builtin_server, require_torch, usable_cores
from opd.shared.runtime.local import HOST, launched
from opd.shared.runtime.lock import Lock
from opd.shared.runtime.plan import Plan
from opd.shared.runtime.ports import claimed_ports
from opd.shared.spec.spec import Spec
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.report.terminal import progress


def serve_and_run(benchmarks: Sequence[Benchmark], folders: Mapping[str, str], spec: Spec, lock: Lock) -> None:
    """One built-in server, which loads each benchmark's model in turn."""
    require_torch()
    attempt = new_attempt(lock.folder, Start(stage="benchmark", gpus=spec.layout.total_gpus))
    with claimed_ports() as ports:
        server = builtin_server(
            "engine",
            "benchmark",
            {each.name: folders[each.name] for each in benchmarks},
            host=HOST,
            port=ports[0],
            context=spec.recipe.sampling.context_tokens,
            threads=1 if spec.recipe.is_miniature else usable_cores(),
            device=spec.layout.device,
        )
        with launched(attempt, Plan(processes=[server]), spec.site, lock) as running:
            with progress("Starting the engine", 1) as report:
                running.wait_until_ready()
                report(1, "")
            try:
                for each in benchmarks:
                    each.run(EngineClient(f"http://{HOST}:{ports[0]}", each.name))
            except EngineError:
                running.has_ended()  # the engine's own last words say more than a refused connection
                raise
