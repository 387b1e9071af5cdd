"""On-policy distillation: the student samples, each task's teacher scores, the student takes one step."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from opd.shared.distill.batches import Batches
from opd.shared.distill.journal import Journal
from opd.shared.distill.roles import Learner, Policy, Rollout, Teacher
from opd.shared.distill.schedule import lr_factor
from opd.shared.files import stable_seed
from opd.shared.health import Health
from opd.shared.records import Sample, Update
from opd.shared.spec.recipe import Recipe
from opd.shared.tasks.problems import Problem


@dataclass(frozen=True)
class _Batch:
    version: int
    """How many updates the weights that write it have had."""
    sampled: Sequence[Future[Any]]
    scored: list[Future[list[Rollout]]]


@dataclass
class Distillation:
    """With a lag of 1 the next batch is sampled while this one trains. No sample is ever dropped or cut short."""

    recipe: Recipe
    batches: Batches
    encode: Callable[[Problem], list[int]]
    policy: Policy
    teachers: Mapping[str, Teacher]
    learner: Learner
    journal: Journal
    in_flight: int | None = None
    """When set, each response is a request of its own and is scored as soon as it ends, this many at a time."""
    cost_usd: Callable[[Sequence[Rollout]], float] | None = None
    """Called as each update ends."""
    health: Health | None = None
    """It ends a broken run before the update is on record, so that a resume cannot begin behind it."""

    def run(self, finished: int = 0) -> None:
        """Train from update `finished` + 1 to the recipe's last."""
        pool = ThreadPoolExecutor(self.in_flight or 2 * (1 + len(self.teachers)))  # two batches can be under way
        try:
            self.learner.publish(finished)
            ahead = None
            for update in range(finished + 1, self.recipe.updates + 1):
                ahead = self._update(pool, update, ahead)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _launch(self, pool: ThreadPoolExecutor, update: int, version: int) -> _Batch:
        problems = [each for each in self.batches.for_update(update) for _ in range(self.recipe.samples_per_prompt)]
        prompts = [self.encode(problem) for problem in problems]
        if self.in_flight:
            rollouts = [
                pool.submit(self._rollout, problem, prompt, stable_seed(self.recipe.seed, "sample", update, index))
                for index, (problem, prompt) in enumerate(zip(problems, prompts, strict=True))
            ]
            return _Batch(version, rollouts, rollouts)
        sampled = pool.submit(self.policy.sample, prompts, stable_seed(self.recipe.seed, "sample", update))

        def score(task: str) -> list[Rollout]:
            rows = [row for row in zip(problems, prompts, sampled.result(), strict=True) if row[0].task == task]
            scores = self.teachers[task].score([row[1] for row in rows], [row[2].tokens for row in rows])
            return [Rollout(*row, logprobs) for row, logprobs in zip(rows, scores, strict=True)]

        return _Batch(version, [sampled], [pool.submit(score, task) for task in self.teachers])

    def _rollout(self, problem: Problem, prompt: list[int], seed: int) -> list[Rollout]:
        [completion] = self.policy.sample([prompt], seed)
        [logprobs] = self.teachers[problem.task].score([prompt], [completion.tokens])
        return [Rollout(problem, prompt, completion, logprobs)]

    def _update(self, pool: ThreadPoolExecutor, update: int, batch: _Batch | None) -> _Batch | None:
        """Run one update, and return the next one's batch if that is already under way."""
        recipe, optimizer, began = self.recipe, self.recipe.optimizer, time.perf_counter()
        batch = batch or self._launch(pool, update, update - 1)
        for request in batch.sampled:
            request.result()
        ahead = (
            self._launch(pool, update + 1, update - 1) if recipe.max_policy_lag and update < recipe.updates else None
        )
        rollouts = [rollout for task in batch.scored for rollout in task.result()]
        ready = time.perf_counter()
        lr = optimizer.lr * lr_factor(update, recipe.updates, optimizer.warmup_updates, optimizer.schedule)
        step = self.learner.step(rollouts, lr)
        trained = time.perf_counter()
        if ahead:  # if it fails, the next update does: this one has been applied, and must be recorded
            wait(ahead.sampled)  # every token of a response comes from one version
        idle = time.perf_counter()
        self.learner.publish(update)
        published = time.perf_counter()

        record = Update(
            update=update,
            ended_at=time.time(),
            step_s=published - began,
            wait_s=(ready - began) + (idle - trained),
            train_s=trained - ready,
            logprob_s=0.0,
            sync_s=published - idle,
            samples=len(rollouts),
            train_tokens=sum(len(each.prompt) + len(each.completion.tokens) for each in rollouts),
            filtered=0,
            reverse_kl=step.reverse_kl,
            grad_norm=step.grad_norm,
            logprob_gap=step.logprob_gap,
            lr=lr,
            cost_usd=self.cost_usd(rollouts) if self.cost_usd else None,
        )
        samples = [_sample(update, batch.version, rollout) for rollout in rollouts]
        if self.health:
            self.health.check(record, samples)
        # The record comes first, so that no checkpoint is ever ahead of the records.
        self.journal.add(record, samples)
        if update in recipe.checkpoints:
            saving = time.perf_counter()
            self.learner.save(update)
            self.journal.add_save(update, time.perf_counter() - saving)
        return ahead


def _sample(update: int, version: int, rollout: Rollout) -> Sample:
    sampler, teacher = rollout.completion.logprobs, rollout.teacher_logprobs
    return Sample(
        update=update,
        task=rollout.problem.task,
        problem_id=rollout.problem.problem_id,
        prompt_tokens=len(rollout.prompt),
        response_tokens=len(rollout.completion.tokens),
        status=rollout.completion.status,
        policy_version=version,
        response=rollout.completion.text,
        reverse_kl=statistics.fmean(sampler) - statistics.fmean(teacher) if sampler and teacher else None,
    )
