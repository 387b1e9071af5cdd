"""The student: the shared distillation loop, with a service in each of its roles."""

import contextlib
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from opd.hosted import prices
from opd.hosted.checkpoints import STUDENT
from opd.hosted.service import Row, Scorer, Weights
from opd.hosted.session import Session
from opd.hosted.trainee import Trainee, training
from opd.shared.cost import cost_usd
from opd.shared.distill.batches import Batches
from opd.shared.distill.journal import Journal
from opd.shared.distill.loop import Distillation
from opd.shared.distill.roles import Rollout, Step
from opd.shared.errors import OpdError, RunFailed
from opd.shared.health import Health
from opd.shared.models.completion import Completion
from opd.shared.run_folder import RunFolder
from opd.shared.spec.lora import hosted_lora
from opd.shared.spec.recipe import Lora
from opd.shared.spec.spec import Spec

_PROBE_TOKENS = 256


def lora_identity(spec: Spec) -> str:
    """What a saved state only fits."""
    lora = hosted_lora(spec.recipe)
    alpha = "" if lora == Lora(rank=lora.rank) else f" and alpha {lora.alpha:g}"
    return f"a LoRA of rank {lora.rank}{alpha} on {prices.model_id(spec)}"


@dataclass(frozen=True)
class _Teacher:
    session: Session
    scorer: Scorer

    def score(self, prompts: Sequence[list[int]], responses: Sequence[list[int]]) -> list[list[float]]:
        return [self.session.score(self.scorer, *pair) for pair in zip(prompts, responses, strict=True)]


@dataclass
class _Student:
    """The loop's policy and its learner."""

    trainee: Trainee
    paid_until: float
    on_step: Callable[[int, Step], None]

    def sample(self, prompts: Sequence[list[int]], seed: int) -> list[Completion]:
        self.trainee.session.calls.check()
        assert self.trainee.sampler
        return [self.trainee.session.sample(self.trainee.sampler, prompt, seed) for prompt in prompts]

    def step(self, rollouts: Sequence[Rollout], lr: float) -> Step:
        rows = [_row(each) for each in rollouts if each.completion.tokens]
        if not rows:
            raise RunFailed("Every response of a batch is empty.")
        stepped = self.trainee.step(rows, lr)
        pairs = (
            zip(row.sampler_logprobs or [], own, strict=True) for row, own in zip(rows, stepped.logprobs, strict=True)
        )
        step = Step(
            reverse_kl=-statistics.fmean(advantage for row in rows for advantage in row.weights),
            grad_norm=stepped.grad_norm,
            logprob_gap=statistics.fmean(abs(sampler - trainer) for pair in pairs for sampler, trainer in pair),
        )
        self.on_step(self.trainee.updates, step)
        return step

    def publish(self, version: int) -> None:
        """If it fails or is stopped, so is the next sample. Before that, the update is recorded and can be saved."""
        with contextlib.suppress(OpdError):
            self.trainee.publish()

    def save(self, update: int) -> None:
        self.trainee.save(for_sampling=True)

    def cost_usd(self, rollouts: Sequence[Rollout]) -> float:
        """The batch's own tokens, and the GPU time since the update before."""
        context, now = self.trainee.session.context, time.time()
        used = sum((prices.distilling(len(r.prompt), len(r.completion.tokens)) for r in rollouts), prices.Usage())
        seconds, self.paid_until = now - self.paid_until, now
        return context.rates.usd(used) + (cost_usd(seconds, prices.usd_per_hour(context.spec, context.rates)) or 0.0)


def _row(rollout: Rollout) -> Row:
    sampled = rollout.completion
    advantages = [teacher - own for teacher, own in zip(rollout.teacher_logprobs, sampled.logprobs, strict=True)]
    return Row(rollout.prompt, sampled.tokens, advantages, sampled.logprobs)


def _check_teachers(trainee: Trainee, teachers: Mapping[str, _Teacher], batches: Batches) -> None:
    """Replicas that disagree with each other can drown what a teacher has to teach."""
    session, sampler = trainee.session, trainee.publish()
    recipe = session.context.spec.recipe
    short = recipe.sampling.model_copy(update={"response_tokens": min(_PROBE_TOKENS, recipe.sampling.response_tokens)})
    for task, teacher in teachers.items():
        prompt = session.prompts.of(batches.problems[task][0])
        response = session.sample(sampler, prompt, recipe.seed, short).tokens
        first, second = teacher.score([prompt] * 2, [response] * 2)
        noise = sum(abs(one - other) for one, other in zip(first, second, strict=True)) / max(1, len(response))
        session.calls.say(f"Two scorings by the {task} teacher differ by {noise:.4f} nats a token.")
        if noise > recipe.hosted.max_teacher_noise:
            raise RunFailed(
                f"The {task} teacher disagrees with itself by more than hosted.max_teacher_noise "
                f"({recipe.hosted.max_teacher_noise:g}). Try again later, or raise that with --allow-recipe-change."
            )


def distil(
    session: Session,
    batches: Batches,
    teachers: Mapping[str, Weights],
    journal: Journal,
    on_step: Callable[[int, Step], None],
) -> None:
    spec, began = session.context.spec, time.time()

    def teacher(weights: Weights) -> _Teacher:
        scorer = session.calls.run(lambda: session.service.scorer(weights))
        stack.callback(scorer.close)
        return _Teacher(session, scorer)

    def is_recorded(update: int) -> bool:
        return any(each.update == update for each in journal.updates())

    with contextlib.ExitStack() as stack:
        scorers = {task: teacher(weights) for task, weights in teachers.items()}
        trainee = stack.enter_context(training(session, STUDENT, lora_identity(spec), is_recorded))
        if trainee.updates < spec.recipe.updates:
            if spec.recipe.check_teachers:
                _check_teachers(trainee, scorers, batches)
            student = _Student(trainee, began, on_step)
            Distillation(
                recipe=spec.recipe,
                batches=batches,
                encode=session.prompts.of,
                policy=student,
                teachers=scorers,
                learner=student,
                journal=journal,
                in_flight=spec.layout.in_flight,
                cost_usd=student.cost_usd,
                health=Health.of(
                    RunFolder(session.context.run), spec, lambda text: session.calls.say(f"Warning: {text}")
                ),
            ).run(trainee.updates)
        else:  # it was stopped while it saved its last update
            trainee.save(for_sampling=True)
