"""Teachers that are trained on the service, by SFT or by RL on the verifier."""

import itertools
import math
import random
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

from jinja2 import TemplateError

from opd.hosted.checkpoints import Checkpoints
from opd.hosted.prompts import Prompts
from opd.hosted.service import Row, Weights
from opd.hosted.session import Session
from opd.hosted.student import lora_identity
from opd.hosted.traces import Trace, read_traces, to_row
from opd.hosted.trainee import Trainee, training
from opd.shared.distill.batches import Batches
from opd.shared.errors import BadInput, RunFailed
from opd.shared.files import digest, stable_seed
from opd.shared.run_folder import RunFolder
from opd.shared.spec.hosted import Rl, Sft
from opd.shared.spec.spec import Spec
from opd.shared.tasks.judging import judge
from opd.shared.tasks.problems import Problem, system_prompt

Record = Callable[[int, dict[str, float]], None]
"""Takes the number of an update, and what was measured in it."""


def advantages(rewards: Sequence[int | None]) -> list[float]:
    """Each response's reward, against the others to the same prompt. An unscored one has none, and sways no other."""
    scored = [reward for reward in rewards if reward is not None]
    return [0.0 if reward is None else reward - statistics.fmean(scored) for reward in rewards]


def reached(scores: Sequence[float], rl: Rl) -> bool:
    """Batches are scored before they are trained on, so no benchmark problem has a say."""
    return len(scores) >= rl.window and statistics.fmean(scores[-rl.window :]) >= rl.target


@dataclass(frozen=True)
class Teacher:
    spec: Spec
    run: RunFolder
    task: str

    @property
    def name(self) -> str:
        return f"teacher-{self.task}"

    @cached_property
    def traces(self) -> list[Trace]:
        settings = self.spec.recipe.hosted.teacher(self.task)
        if settings.checkpoint or not settings.sft:
            return []
        recipe = self.spec.recipe
        has_none = recipe.tasks[self.task].is_own and recipe.data.system_prompt == "default"  # that is reasoning_gym's
        return read_traces(settings.sft.traces, None if has_none else system_prompt(recipe.data))

    @cached_property
    def made_by(self) -> str:
        """A teacher that is made another way starts anew. RL may go on towards another target."""
        recipe = self.spec.recipe
        settings = recipe.hosted.teacher(self.task)
        if settings.sft:
            how = [settings.sft.model_dump(exclude={"traces"}), [digest(each) for each in self.traces]]
        else:
            how = [settings.rl.model_dump(exclude={"target", "window", "max_updates"})]
        return f"{lora_identity(self.spec)}, settings {digest([recipe.seed, how])[:12]}"

    @property
    def traces_changed(self) -> bool:
        """A file can change while the recipe that names it does not."""
        saved = Checkpoints(self.run.path).of(self.name)
        return bool(self.traces and saved) and self.made_by not in {each.made_by for each in saved}

    @property
    def most_updates(self) -> int:
        settings = self.spec.recipe.hosted.teacher(self.task)
        if settings.sft:
            return settings.sft.epochs * math.ceil(len(self.traces) / settings.sft.batch)
        return settings.rl.max_updates

    def check_traces(self, prompts: Prompts) -> None:
        """A chat template refuses some roles, and some orders of them."""
        kinds = {tuple(turn["role"] for turn in each.chat): at for at, each in reversed(list(enumerate(self.traces)))}
        for at in sorted(kinds.values()):
            try:
                prompts.of_messages(self.traces[at].chat)
            except TemplateError as error:
                key = f"hosted.teachers.{self.task}.sft.traces"
                raise BadInput(f"{key}: the student's chat template refuses trace {at + 1}: {error}") from None

    def weights(self) -> Weights | None:
        """None until it is trained."""
        settings = self.spec.recipe.hosted.teacher(self.task)
        if settings.checkpoint:
            return Weights(sampler=settings.checkpoint)
        latest = Checkpoints(self.run.path).latest(self.name, self.made_by)
        if latest and latest.for_sampling and (settings.sft or reached(latest.scores, settings.rl)):
            return latest.weights
        return None

    def train(self, session: Session, record: Record) -> None:
        settings, every = self.spec.recipe.hosted.teacher(self.task), self.spec.recipe.checkpoint_every
        with training(session, self.name, self.made_by) as trainee:

            def after_update(measured: dict[str, float]) -> None:
                record(trainee.updates, measured)
                if trainee.updates % every == 0:
                    trainee.save(for_sampling=False)

            if settings.sft:
                self._sft(trainee, settings.sft, after_update)
            else:
                self._rl(trainee, settings.rl, after_update)
            trainee.save(for_sampling=True)

    def _sft(self, trainee: Trainee, sft: Sft, after_update: Callable[[dict[str, float]], None]) -> None:
        total = self.most_updates
        for done in range(trainee.updates, total):
            epoch, index = divmod(done, total // sft.epochs)
            order = list(self.traces)
            random.Random(stable_seed(self.spec.recipe.seed, self.name, epoch)).shuffle(order)
            batch = order[index * sft.batch : (index + 1) * sft.batch]
            rows = [row for trace in batch if (row := to_row(trace, trainee.session.prompts))]
            if not rows and len(batch) == min(sft.batch, len(order)):
                raise BadInput(f"{sft.traces}: no trace of a whole batch fits sampling.context_tokens. Raise it.")
            trainee.session.calls.check()
            logprobs = list(itertools.chain(*trainee.step(rows, sft.lr * (1 - done / total)).logprobs))
            loss = {"loss": -statistics.fmean(logprobs)} if logprobs else {}
            after_update({**loss, "too_long": len(batch) - len(rows)})

    def _rl(self, trainee: Trainee, rl: Rl, after_update: Callable[[dict[str, float]], None]) -> None:
        seed = stable_seed(self.spec.recipe.seed, self.name)
        batches = Batches({self.task: self.run.data.open(self.task, "train")}, rl.batch_prompts, seed)
        while not reached(trainee.scores, rl):
            if trainee.updates >= rl.max_updates:
                key = f"hosted.teachers.{self.task}.rl"
                raise RunFailed(
                    f"After {trainee.updates} updates {self.name} scores {statistics.fmean(trainee.scores):.3f}, short "
                    f"of {rl.target:g}. Raise {key}.max_updates or lower {key}.target, with --allow-recipe-change."
                )
            update = trainee.updates + 1
            rows, mean = self._attempts(trainee, batches.for_update(update), rl, stable_seed(seed, update))
            trainee.step(rows, rl.lr)
            trainee.scores = [*trainee.scores, mean][-rl.window :]
            after_update({"score": mean})

    def _attempts(self, trainee: Trainee, problems: list[Problem], rl: Rl, seed: int) -> tuple[list[Row], float]:
        """The rows worth training on, and the mean reward. A group whose rewards are all equal has no gradient."""
        session, sampler, size = trainee.session, trainee.publish(), rl.samples_per_prompt
        prompts = [session.prompts.of(problem) for problem in problems]
        thinking = self.spec.recipe.sampling.thinking
        pool = ThreadPoolExecutor(self.spec.layout.in_flight)
        try:
            groups = [
                [pool.submit(session.sample, sampler, prompt, stable_seed(seed, index, each)) for each in range(size)]
                for index, prompt in enumerate(prompts)
            ]
            rows, scored = [], list[int]()
            for problem, prompt, group in zip(problems, prompts, groups, strict=True):
                sampled = [each.result() for each in group]
                verdicts = (judge(problem, each.text, thinking, each.status) for each in sampled)
                rewards = [each.strict if each else None for each in verdicts]
                scored += [reward for reward in rewards if reward is not None]
                rows += [
                    Row(prompt, each.tokens, [advantage] * len(each.tokens), each.logprobs)
                    for each, advantage in zip(sampled, advantages(rewards), strict=True)
                    if advantage and each.tokens
                ]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if not scored:
            raise RunFailed(
                f"No response in a batch of {self.name} has a score, so RL cannot go on. "
                f"Mend tasks.{self.task}.verifier, or give its prompts answers."
            )
        return rows, statistics.fmean(scored)
