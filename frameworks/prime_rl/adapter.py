"""The adapter for Prime-RL."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from opd.frameworks.common.logs import by_step
from opd.frameworks.prime_rl import planning, reading
from opd.frameworks.prime_rl.places import ORCHESTRATOR_OUTPUT, TRAINER_OUTPUT, state_folder
from opd.shared.adapter import Adapter, Launch
from opd.shared.plan import Plan
from opd.shared.records import Metrics, Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec
from opd.shared.workings import Workings


def _saved_weights(run: RunFolder) -> dict[int, Path]:
    """The trainer marks its Hugging Face weights last, once they and the state to resume from are whole."""
    return by_step(marker.parent for marker in state_folder(run).glob("weights/step_*/STABLE"))


def _saves_weights_only(run: RunFolder) -> bool:
    return run.spec_path.exists() and not run.read_spec().layout.save_optimizer


class PrimeRL(Adapter):
    follows = frozenset(
        {"tasks.weight", "lora", "layout.teachers", "layout.speculative_tokens", "layout.save_optimizer"}
    )
    workings = Workings(rule="cancel_late", trainer="fsdp", engine="vllm", parks_adam=True)

    def plan(self, spec: Spec, launch: Launch) -> Plan:
        return planning.plan(spec, launch)

    def updates(self, attempt: Path) -> list[Update]:
        return reading.updates([attempt / each / "metrics.jsonl" for each in (TRAINER_OUTPUT, ORCHESTRATOR_OUTPUT)])

    def read_logs(self, files: Sequence[Path]) -> list[Update]:
        return reading.updates(files)

    def read_metrics(self, rows: Sequence[Metrics]) -> list[Update]:
        return reading.exported_updates(rows)

    def samples(self, attempt: Path) -> Iterator[Sample]:
        """The orchestrator records a batch when it sends it, which may be before a crash of the trainer."""
        return reading.samples(attempt / ORCHESTRATOR_OUTPUT, {update.update for update in self.updates(attempt)})

    def resume_point(self, run: RunFolder) -> int:
        states = by_step(each.parents[1] for each in state_folder(run).glob("checkpoints/*/trainer/.metadata"))
        weights = {*_saved_weights(run), *run.exported_updates()}
        if weights and not states and _saves_weights_only(run):  # `plan` refuses to go on from these, and says why
            return max(weights)
        return max(states.keys() & weights, default=0)

    def export(self, spec: Spec, launch: Launch, update: int, target: Path) -> Plan | Path:
        step = _saved_weights(launch.run).get(update)
        if step is None:
            return super().export(spec, launch, update, target)
        return planning.merge(spec, launch, step, target) if spec.recipe.lora else step

    def export_gpus(self, spec: Spec) -> int | None:
        return 0 if spec.recipe.lora else None
