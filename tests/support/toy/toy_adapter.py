"""A framework from another package, which starts in a moment and fails on demand. Its programs are toy_program.py."""

import sys
from pathlib import Path

from opd.frameworks.common import staging
from opd.shared.adapter import Adapter
from opd.shared.distill.journal import Journal
from opd.shared.plan import Plan, Process

PROGRAM = Path(__file__).with_name("toy_program.py")


def _servers(spec):
    if len(spec.layout.nodes) > 1:
        return [("policy", 1, (0, 1)), ("teacher", 2, (0, 1))]
    slots = {slot.role: slot for slot in spec.layout.slots(spec.recipe)}
    return [(role, 0, slots[role].gpus) for role in ("policy", "teacher")]


class Toy(Adapter):
    follows = frozenset({"layout.colocate"})
    trainer = "train"

    def plan(self, spec, launch):
        runtime, files = spec.site.runtime("toy"), {PROGRAM.name: PROGRAM.read_text()}
        python = runtime.python if spec.site.container == "apptainer" else sys.executable  # Pyxis is only pretended
        program = [python, "-S", str(launch.folder / PROGRAM.name)]
        servers = [
            Process(
                name=name,
                role=name,
                node=node,
                gpus=gpus,
                argv=[*program, "serve", name, launch.hosts[node], str(port)],
                ports=[port],
                service=True,
                ready_url=f"http://{launch.hosts[node]}:{port}/",
                runtime="toy",
            )
            for (name, node, gpus), port in zip(_servers(spec), launch.ports, strict=False)
        ]
        version = Process(name="version", role="setup", argv=["echo", "1.1"], pinned_version="1.0")
        checks = [version.model_copy(update={"is_check": bool(runtime.image)})]  # without an image, no check job
        if needs := runtime.settings.get("needs"):
            checks.append(staging.needs_process(spec, launch, staging.hook_env(launch), needs))
            files |= staging.hook_files()
        numbers = [str(launch.finished), str(spec.recipe.updates)]
        argv = [*program, self.trainer, *numbers, str(launch.run.path), *(each.ready_url for each in servers)]
        gpus = spec.layout.slots(spec.recipe)[0].gpus if len(spec.layout.nodes) == 1 else None
        trainer = Process(
            name="trainer", role="trainer", gpus=gpus, argv=argv, after=["version", "policy", "teacher"], runtime="toy"
        )
        return Plan(processes=[*checks, *servers, trainer], files=files)

    def convert(self, spec, launch):
        target = launch.run.path / "converted"
        step = Process(name="convert", role="trainer", gpus=(0, 1), argv=["touch", str(target)])
        return (
            Plan(processes=[step]) if spec.site.runtime("toy").settings.get("convert") and not target.exists() else None
        )

    def resume_point(self, run):
        return max((int(path.suffix[1:]) for path in run.path.glob("saved.*")), default=0)

    def export(self, spec, launch, update, target):
        argv = ["cp", "-rL", launch.models["base"], str(target)]
        return Plan(processes=[Process(name="export", role="trainer", argv=argv, runtime="toy")])

    def updates(self, attempt):
        return Journal(attempt).updates()

    def samples(self, attempt):
        return iter(())


class BrokenToy(Toy):
    trainer = "run-out-of-memory"
