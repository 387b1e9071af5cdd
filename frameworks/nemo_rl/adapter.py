"""The adapter for NeMo-RL."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from opd.frameworks.common.logs import by_step
from opd.frameworks.nemo_rl import planning, reading
from opd.frameworks.nemo_rl.places import CONFIG, OUTPUT, ROLES, checkpoints, tokenizer_copy
from opd.shared.adapter import Adapter, Launch
from opd.shared.files import read_json, read_text
from opd.shared.plan import Placement, Plan
from opd.shared.records import Metrics, Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec
from opd.shared.workings import Workings


def _saved(run: RunFolder) -> dict[int, Path]:
    """A checkpoint is `tmp_step_N` until it is whole."""
    return by_step(checkpoints(run).glob("*"))


def _config(attempt: Path) -> Any:
    return yaml.safe_load(read_text(attempt / CONFIG))


class NemoRL(Adapter):
    follows = frozenset({"tasks.weight", "lora", "layout.teachers", "layout.save_optimizer"})
    workings = Workings(rule="whole_batches", trainer="megatron", engine="vllm", teachers_are_workers=True)

    def plan(self, spec: Spec, launch: Launch) -> Plan:
        return planning.plan(spec, launch)

    def updates(self, attempt: Path) -> list[Update]:
        return reading.updates(sorted((attempt / OUTPUT).glob("exp_*/tensorboard/events.out.tfevents.*")))

    def read_logs(self, files: Sequence[Path]) -> list[Update]:
        return reading.updates(files)

    def read_metrics(self, rows: Sequence[Metrics]) -> list[Update]:
        return reading.exported_updates(rows)

    def samples(self, attempt: Path) -> Iterator[Sample]:
        finished = {update.update for update in self.updates(attempt)}
        if finished:
            policy = _config(attempt)["policy"]
            limits = policy["generation"]["max_new_tokens"], policy["max_total_sequence_length"]
            decode = reading.decoder(tokenizer_copy(RunFolder(attempt.parents[1])))
            yield from reading.samples(attempt / OUTPUT, finished, limits, decode)

    def placements(self, attempt: Path) -> list[Placement]:
        if not (attempt / ROLES).exists():
            return []
        gpus = tuple(range(_config(attempt)["cluster"]["gpus_per_node"]))
        return [
            Placement(role=role, host=host, gpus=gpus) for host, role in read_json(attempt / ROLES)["roles"].items()
        ]

    def resume_point(self, run: RunFolder) -> int:
        return max(_saved(run), default=0)

    def export(self, spec: Spec, launch: Launch, update: int, target: Path) -> Plan | Path:
        step = _saved(launch.run).get(update)
        return planning.export(spec, launch, step, target) if step else super().export(spec, launch, update, target)

    def export_gpus(self, spec: Spec) -> int | None:
        return planning.EXPORT_GPUS
