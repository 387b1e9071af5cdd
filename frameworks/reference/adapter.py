"""The reference's plan: a trainer, a policy server and one server per teacher, each a process of its own."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from opd.frameworks.common import staging
from opd.frameworks.reference.config import TrainerConfig
from opd.frameworks.reference.settings import map_layout, map_recipe
from opd.shared.adapter import Adapter, Launch
from opd.shared.distill.journal import Journal
from opd.shared.engines.launch import builtin_server, require_torch, torch_env
from opd.shared.errors import BadInput
from opd.shared.parity import Ledger
from opd.shared.plan import Plan, Process, python_module
from opd.shared.records import Sample, Update
from opd.shared.spec.layout import Slot
from opd.shared.spec.spec import Spec
from opd.shared.workings import Workings

_CONFIG = "trainer.json"
_RUNTIME = "reference"
_NEEDS = ["torch", "transformers", "opd:opd-bench"]


def _in_own_runtime(processes: list[Process], spec: Spec, launch: Launch) -> list[Process]:
    """With `runtimes.reference` in the site, torch need not be installed where `opd` is."""
    modules = [*_NEEDS, "peft"] if spec.recipe.lora else _NEEDS
    needs, python = staging.needs_process(spec, launch, {}, modules), spec.site.runtime(_RUNTIME).python
    moved = (
        each.model_copy(
            update={"runtime": _RUNTIME, "argv": [python, *each.argv[1:]], "after": [needs.name, *each.after]}
        )
        for each in processes
    )
    return [needs, *moved]


class Reference(Adapter):
    runs_on_cpu = True
    follows = frozenset({"lora", "tasks.weight"})
    workings = Workings(rule="whole_batches", trainer="torch", engine="builtin")

    def check_installed(self, spec: Spec) -> None:
        if _RUNTIME not in spec.site.runtimes:
            require_torch()
            if spec.recipe.lora and find_spec("peft") is None:
                raise BadInput("A LoRA needs peft. In the opd-bench checkout, run: pip install '.[reference]'")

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
            base=launch.models["base"],
            finished=launch.finished,
            data=launch.run.data.folder,
            output=launch.folder,
            checkpoints=launch.run.checkpoints,
            policy_url=urls[None],
            teacher_urls={task: teacher.url or urls[task] for task, teacher in recipe.teachers.items()},
            device=layout.device,
            token_budget=layout.trainer.tokens_per_gpu,
            skip_checks=spec.site.skip_checks,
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
        processes, ledger = [*servers, training], Ledger(spec)
        map_recipe(ledger)
        map_layout(ledger, roles=len(processes))
        if _RUNTIME in spec.site.runtimes:
            processes = _in_own_runtime(processes, spec, launch)
            files |= staging.hook_files()
        return ledger.plan(processes, files)

    def updates(self, attempt: Path) -> list[Update]:
        return Journal(attempt).updates()

    def samples(self, attempt: Path) -> Iterator[Sample]:
        return Journal(attempt).samples()
