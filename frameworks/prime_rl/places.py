"""Where Prime-RL's parts listen, and where its files go."""

import itertools
from collections import Counter
from pathlib import Path

from opd.frameworks.common.staging import Server
from opd.shared.adapter import Launch
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec

TRAINER_OUTPUT = Path("output")
ORCHESTRATOR_OUTPUT = TRAINER_OUTPUT / "run_default"  # the trainer looks for `run_*` in its own folder
PROMPTS = Path("prompts")
"""These three are within an attempt."""


def state_folder(run: RunFolder) -> Path:
    """What outlives an attempt: the converted base, `checkpoints/step_N` and `weights/step_N`."""
    return run.path / "prime-rl"


class Network:
    """Everything but the engines and further trainer nodes is on the first trainer node."""

    def __init__(self, spec: Spec, launch: Launch) -> None:
        slots = spec.layout.slots(spec.recipe)
        self.trainers = [slot for slot in slots if slot.role == "trainer"]
        self.node = self.trainers[0].node
        self.host = launch.hosts[self.node]
        ports = itertools.count(launch.ports.start)
        self.rendezvous, self.broadcast, self.router, self.router_metrics = itertools.islice(ports, 4)
        self.transport = list(itertools.islice(ports, 3))
        self.task_ports = {task: next(ports) for task in spec.recipe.teachers}
        self.servers: list[Server] = []
        copies: Counter[str] = Counter()
        for slot in slots:
            if slot.role != "trainer":
                kind = f"teacher-{slot.task}" if slot.task else "policy"
                self.servers.append(Server(f"{kind}-{copies[kind]}", slot, launch.hosts[slot.node], next(ports)))
                copies[kind] += 1

    def serving(self, task: str | None) -> list[Server]:
        """A task's teachers, or for None the policy's engines."""
        return [server for server in self.servers if server.slot.task == task]
