"""The reference's plan: a trainer, a policy server and one server per teacher, each a process of its own."""

from collections.abc import Iterator
from pathlib import Path

from opd.frameworks.reference.config import TrainerConfig
from opd.shared.adapter import Adapter, Launch
from opd.shared.distill.journal import Journal
from opd.shared.engines.launch import builtin_server, require_torch, torch_env
from opd.shared.errors import BadInput
from opd.shared.records import Sample, Update
from opd.shared.runtime.plan import Deviation, Plan, Process, python_module
from opd.shared.spec.layout import Slot
from opd.shared.spec.spec import Spec

_CONFIG = "trainer.json"
_RUNTIME = "reference"


def _deviations(spec: Spec) -> Iterator[Deviation]:
    if spec.recipe.max_policy_lag > 1:
        yield Deviation(field="max_policy_lag", reason="The lag never exceeds 1, although the recipe would allow more.")
    if spec.recipe.sampling.temperature != 1:
        yield Deviation(
            field="sampling.temperature",
            reason="Responses are sampled at this temperature but scored at 1, which changes the objective.",
        )
    if not spec.layout.is_local:
        yield Deviation(
            field="layout", reason="Each role uses one GPU, without parallelism; the others idle and are paid for."
        )


def _in_runtime(process: Process, spec: Spec) -> Process:
    """With `runtimes.reference` in the site, torch need not be installed where `opd` is."""
    if _RUNTIME not in spec.site.runtimes:
        return process
    return process.model_copy(
        update={"runtime": _RUNTIME, "argv": [spec.site.runtime(_RUNTIME).python, *process.argv[1:]]}
    )


class Reference(Adapter):
    runs_on_cpu = True

    def check_installed(self, spec: Spec) -> None:
        if _RUNTIME not in spec.site.runtimes:
            require_torch()

    def plan(self, spec: Spec, launch: Launch) -> Plan:
        recipe, layout = spec.recipe, spec.layout
        slots: dict[tuple[str, str | None], Slot] = {}
        for slot in layout.slots(recipe):
            slots.setdefault((slot.role, slot.task), slot)
        trainer = slots.pop(("trainer", None))
        if len(slots) > len(launch.ports):
            raise BadInput(f"reference can serve {len(launch.ports) - 1} teachers. Give the others a url.")
        # A miniature is no faster on more threads, and on one its result is the same on any number of cores.
        threads = 1 if recipe.is_miniature else max(1, launch.cores // (1 + recipe.max_policy_lag))

        servers, urls = [], {}
        for slot, port in zip(slots.values(), launch.ports, strict=False):
            name = f"teacher-{slot.task}" if slot.task else "policy"
            urls[slot.task] = f"http://{launch.hosts[slot.node]}:{port}"
            server = builtin_server(
                name,
                slot.role,
                {name: launch.models[name if slot.task else "base"]},
                host=launch.hosts[slot.node],
                port=port,
                context=recipe.sampling.context_tokens + bool(slot.task),  # scoring L tokens takes a context of L + 1
                threads=threads,
                device=layout.device,
                node=slot.node,
                gpus=slot.gpus[:1] or None,
                accept_weights=slot.task is None,
            )
            servers.append(server.model_copy(update={"teaches": slot.task}))

        config = TrainerConfig(
            recipe=recipe,
            weights=str(launch.run.checkpoint(launch.finished)) if launch.finished else launch.models["base"],
            finished=launch.finished,
            data=launch.run.data.folder,
            output=launch.folder,
            checkpoints=launch.run.checkpoints,
            policy_url=urls[None],
            teacher_urls={task: teacher.url or urls[task] for task, teacher in recipe.teachers.items()},
            device=layout.device,
            token_budget=layout.trainer.tokens_per_gpu,
        )
        training = Process(
            name="trainer",
            role="trainer",
            node=trainer.node,
            gpus=trainer.gpus[:1] or None,
            argv=python_module("opd.frameworks.reference.trainer", launch.folder / _CONFIG),
            env=torch_env(threads),
            after=[server.name for server in servers],
        )
        files = {_CONFIG: config.model_dump_json(indent=2)}
        processes = [_in_runtime(process, spec) for process in (*servers, training)]
        return Plan(processes=processes, files=files, deviations=list(_deviations(spec)))

    def updates(self, attempt: Path) -> list[Update]:
        return Journal(attempt).updates()

    def samples(self, attempt: Path) -> Iterator[Sample]:
        return Journal(attempt).samples()
