"""What the adapters of the hosted services share. Their plans have no process: the command itself is the client."""

import importlib
from abc import abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path

from opd.hosted.checkpoints import STUDENT, Checkpoints
from opd.hosted.layout import hosted_layout
from opd.hosted.prices import model_id
from opd.hosted.service import Context, Service
from opd.shared.adapter import Adapter, Launch
from opd.shared.distill.accounting import note_loop
from opd.shared.distill.journal import Journal
from opd.shared.errors import BadInput, nearest
from opd.shared.parity import FIELDS, FRAMEWORK, Ledger
from opd.shared.plan import Deviation, Plan
from opd.shared.records import Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.spec.hosted import HostedTeacher
from opd.shared.spec.lora import hosted_lora
from opd.shared.spec.spec import Spec


def _origin(teacher: HostedTeacher) -> str:
    if teacher.checkpoint:
        return f"the checkpoint {teacher.checkpoint}"
    if teacher.sft:
        return f"a LoRA trained there by SFT on {teacher.sft.traces.name}"
    return f"a LoRA trained there by RL to a score of {teacher.rl.target:g}"


def _map_recipe(ledger: Ledger) -> None:
    spec = ledger.spec
    recipe, adam, sampling = spec.recipe, spec.recipe.optimizer, spec.recipe.sampling
    note_loop(ledger)
    ledger.note("student.model", "base_model", model_id(spec))
    ledger.note("lora" if recipe.lora else FRAMEWORK, "rank", hosted_lora(recipe).rank)
    ledger.note("loss", "loss_fn", "importance_sampling")  # the service computes it, so it has not been measured
    ledger.note("optimizer.lr", "AdamParams.learning_rate", adam.lr)
    ledger.note("optimizer.betas", "AdamParams.beta1, beta2", list(adam.betas))
    ledger.note("optimizer.eps", "AdamParams.eps", adam.eps)
    ledger.note("optimizer.weight_decay", "AdamParams.weight_decay", adam.weight_decay)
    ledger.note("optimizer.clip_grad_norm", "AdamParams.grad_clip_norm", adam.clip_grad_norm)
    ledger.deviate("optimizer.master_weights", "The service chooses the precision.")
    ledger.deviate("tasks", "The shares and the routing are the recipe's, but the teachers are on the service.")
    if sampling.temperature != 1:
        reason = "the service may score its samples at this temperature, but scores a teacher at 1. Use 1."
        ledger.refuse("sampling.temperature", reason)
    ledger.note("sampling.temperature", "SamplingParams.temperature", sampling.temperature)
    ledger.note("sampling.top_p", "SamplingParams.top_p", sampling.top_p)
    ledger.note("sampling.top_k", "SamplingParams.top_k", sampling.top_k or -1)
    ledger.note("sampling.response_tokens", "SamplingParams.max_tokens", sampling.response_tokens)
    ledger.note("layout.in_flight", "requests at once", spec.layout.in_flight)
    for field in FIELDS:
        if field.startswith(("layout.nodes", "layout.trainer.", "layout.policy.", "layout.teacher.")):
            ledger.unused(field, "The service places and splits the models.")


class HostedAdapter(Adapter):
    trains_lora = True
    follows = frozenset({"lora", "tasks.weight"})
    sdk_module: str

    def map_alpha(self, ledger: Ledger, alpha: float) -> None:
        """For a recipe that gives `lora`."""
        ledger.deviate("lora", "The service chooses alpha.")

    @abstractmethod
    def check(self, spec: Spec) -> None:
        """Raise `BadInput` for what this service cannot do."""

    @abstractmethod
    def service(self, spec: Spec) -> Callable[[Context], Service]:
        """Imports the SDK."""

    def check_installed(self, spec: Spec) -> None:
        try:
            importlib.import_module(self.sdk_module)
        except ImportError:
            raise BadInput(
                f"This needs the {spec.framework.capitalize()} SDK. "
                f"In the opd-bench checkout, run: pip install '.[{spec.framework}]'"
            ) from None

    def deviations(self, spec: Spec) -> Iterator[Deviation]:
        recipe = spec.recipe
        if recipe.lora:
            yield Deviation(field="student", reason="The service chooses the revision and the hardware.")
            yield Deviation(field="lora", reason="The output head has a LoRA too.")
        else:
            yield Deviation(
                field="student",
                reason=f"A LoRA of rank {recipe.hosted.lora_rank} is trained, not all the weights. The service chooses "
                "the revision and the hardware.",
            )
            yield Deviation(
                field="optimizer.lr",
                reason=f"{recipe.optimizer.lr:g} is a LoRA's rate. It takes about ten times that of full fine-tuning, "
                "so the two do not compare.",
            )
        for task, teacher in recipe.teachers.items():
            own = _origin(recipe.hosted.teacher(task))
            yield Deviation(
                field=f"tasks.{task}.teacher", reason=f"The teacher is {own}, not {teacher.model or teacher.url}."
            )
        if recipe.max_policy_lag:
            capped = "The lag never exceeds 1. " if recipe.max_policy_lag > 1 else ""
            yield Deviation(
                field="max_policy_lag",
                reason=f"{capped}The advantage takes the student's log-probability from the weights that sampled, "
                "which are an update older than those that train.",
            )
        for name, neutral in (("top_p", 1), ("top_k", None)):
            if getattr(recipe.sampling, name) != neutral:
                yield Deviation(
                    field=f"sampling.{name}",
                    reason="The service may report a sample's log-probabilities after truncation, "
                    "while teacher and trainer use none, which changes the objective.",
                )

    def plan(self, spec: Spec, launch: Launch) -> Plan:
        hosted_layout(spec)  # refuses any other
        # A recipe that removes a task still inherits its teacher, so only a likely misspelling is refused.
        for name in spec.recipe.hosted.teachers.keys() - spec.recipe.tasks.keys():
            if (hint := nearest(name, spec.recipe.tasks)).startswith("Did"):
                raise BadInput(f"hosted.teachers.{name}: the recipe has no such task. {hint}")
        for task in spec.recipe.teachers:
            teacher = spec.recipe.hosted.teacher(task)
            if teacher.sft and not teacher.checkpoint and not teacher.sft.traces.is_file():
                raise BadInput(f"hosted.teachers.{task}.sft.traces: there is no file {teacher.sft.traces}.")
            if not (teacher.checkpoint or teacher.sft or spec.recipe.is_scored(task)):
                raise BadInput(
                    f"hosted.teachers.{task}: the teacher would be trained by RL, but {task} has no verifier. Give "
                    "`checkpoint:`, such as a larger model of the service's catalogue, or `sft: {traces: FILE}`."
                )
        self.check(spec)
        ledger = Ledger(spec)
        _map_recipe(ledger)
        if spec.recipe.lora:
            self.map_alpha(ledger, spec.recipe.lora.alpha)
        return Plan(processes=[], settings=ledger.settings, deviations=[*self.deviations(spec), *ledger.deviations])

    def updates(self, attempt: Path) -> list[Update]:
        return Journal(attempt).updates()

    def samples(self, attempt: Path) -> Iterator[Sample]:
        return Journal(attempt).samples()

    def resume_point(self, run: RunFolder) -> int:
        latest = Checkpoints(run.path).latest(STUDENT)
        return latest.update if latest else 0
