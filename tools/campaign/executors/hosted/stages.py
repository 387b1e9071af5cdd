"""The stages that need the service: baseline, teachers, student and benchmarks. Each does only what is left."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from opd.hosted.calls import Stopped
from opd.hosted.checkpoints import STUDENT, Checkpoints
from opd.hosted.prices import model_id
from opd.hosted.prompts import Prompts
from opd.hosted.service import Sampler, Weights
from opd.hosted.session import Session
from opd.hosted.student import distil
from opd.hosted.teachers import Teacher
from opd.shared.distill.batches import Batches
from opd.shared.distill.journal import Journal
from opd.shared.distill.roles import Step
from opd.shared.engines.client import EngineError
from opd.shared.engines.responder import Reply, Responder, Scorer, Trace, plain
from opd.shared.errors import BadInput, OpdError, RunFailed
from opd.shared.files import append_log
from opd.shared.plan import Plan
from opd.shared.run_folder import checkpoint_name
from opd.shared.runtime.attempts import Attempt, Outcome
from opd.shared.tasks.judging import obstacle
from opd.shared.tasks.problems import Problem
from opd.tools.campaign.stages.stage import Campaign
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.run_benchmarks import set_aside, warn_of_weak_teachers
from opd.tools.evaluation.teacher_scores import TeacherId
from opd.tools.report.terminal import progress, say


class _Hosted(Responder):
    def __init__(self, session: Session, sampler: Sampler) -> None:
        self.session, self.sampler = session, sampler
        self.name, self.slots = session.context.spec.framework, session.context.spec.layout.in_flight

    def respond(self, problem: Problem, seed: int, count: int) -> Sequence[Reply]:
        completion = self.session.sample(self.sampler, self.session.prompts.of(problem), seed)
        return [Reply(completion.text, completion.status, len(completion.tokens))]

    def trace(self, problem: Problem, seed: int, count: int) -> Sequence[Reply]:
        """The student's log-probabilities are the sampler's, as in training: scoring them again would be billed."""
        prompt, sampling = self.session.prompts.of(problem), plain(self.session.context.spec.recipe.sampling)
        written = self.session.sample(self.sampler, prompt, seed, sampling)
        if not written.tokens:
            raise EngineError("The sampler wrote no token.")
        trace = Trace(prompt, written.tokens)
        return [Reply(written.text, written.status, len(written.tokens), trace, math.fsum(written.logprobs))]


@dataclass(frozen=True)
class Stages:
    campaign: Campaign
    plan: Plan

    @cached_property
    def teachers(self) -> list[Teacher]:
        spec = self.campaign.spec
        return [Teacher(spec, self.campaign.run, task) for task in spec.recipe.teachers]

    @cached_property
    def _batches(self) -> Batches:
        recipe, data = self.campaign.spec.recipe, self.campaign.run.data
        problems = {task: data.open(task, "train") for task in recipe.teachers}
        return Batches(problems, recipe.batch_prompts, recipe.seed, recipe.shares)

    @cached_property
    def _judged_on(self) -> dict[str, list[Problem]]:
        recipe = self.campaign.spec.recipe
        problems = {task: self.campaign.run.data.read(task, recipe.benchmark.split) for task in recipe.tasks}
        if empty := [task for task in problems if not problems[task] and recipe.benchmark.enabled]:
            raise BadInput(
                f"There is no {recipe.benchmark.split} problem of {empty[0]}. Use --set benchmark.split=dev."
            )
        return problems

    def _students(self) -> dict[int, Weights]:
        saved = Checkpoints(self.campaign.run.path).of(STUDENT)
        return {each.update: each.weights for each in saved if each.for_sampling}

    def _known_as(self, weights: Weights | None) -> str:
        spec = self.campaign.spec
        return f"{spec.framework}:{(weights.sampler or weights.state) if weights else model_id(spec)}"

    def _trained_teachers(self) -> dict[str, Weights]:
        return {each.task: weights for each in self.teachers if (weights := each.weights())}

    def _owed(self, name: str, weights: Weights | None) -> Benchmark | None:
        """The benchmark of a model, unless it is done."""
        spec, run = self.campaign.spec, self.campaign.run
        if not spec.recipe.benchmark.enabled:
            return None
        own = {task: each for task, each in self._judged_on.items() if name == f"teacher-{task}"}
        if not all(map(spec.recipe.is_scored, own)):  # a teacher's reverse KL to itself says nothing
            return None
        model, problems = self._known_as(weights), own or self._judged_on
        teachers = {task: TeacherId(self._known_as(each)) for task, each in self._trained_teachers().items()}
        benchmark = Benchmark(name, model, spec.recipe, problems, run.benchmarks / name, teachers=teachers)
        if benchmark.conflicts():
            set_aside(run, benchmark)
        return None if benchmark.is_done else benchmark

    def are_done(self) -> bool:
        students, teachers = self._students(), {each.name: each.weights() for each in self.teachers}
        if self.campaign.spec.recipe.updates not in students or None in teachers.values():
            return False
        models = {"base": None, **teachers, **{checkpoint_name(update): each for update, each in students.items()}}
        return not any(self._owed(name, weights) for name, weights in models.items())

    def check(self, prompts: Prompts) -> None:
        """Find now what would stop the run after money was spent."""
        recipe, saved = self.campaign.spec.recipe, Checkpoints(self.campaign.run.path)
        for problems in self._judged_on.values() if recipe.benchmark.enabled else ():
            for problem in problems:
                prompts.of(problem)
        passes = max(len(self._batches.problems[task]) // share for task, share in self._batches.shares.items()) + 1
        for update in range(1, min(recipe.updates, passes) + 1):
            for problem in self._batches.for_update(update):
                prompts.of(problem)
        for teacher in self.teachers:
            teacher.check_traces(prompts)
            if why := obstacle(self._batches.problems[teacher.task][0]):
                raise BadInput(f"tasks.{teacher.task}: {why}")
        for latest in (saved.latest(STUDENT), *(saved.latest(each.name, each.made_by) for each in self.teachers)):
            if latest:
                latest.check_alive()

    @contextlib.contextmanager
    def _attempt(self, session: Session, stage: str, account: str, resumed_after: int = 0) -> Iterator[Attempt]:
        attempt = self.campaign.new_attempt(stage, resumed_after)
        attempt.write_plan(self.plan)
        session.ledger.begin(account)
        try:
            yield attempt
        except BaseException as error:
            session.calls.stop = session.calls.stop or RunFailed("The run has stopped.")
            is_stop = isinstance(error, Stopped) or not isinstance(error, Exception)
            reason = str(error) if isinstance(error, OpdError) else None
            attempt.write_outcome(Outcome(status="stopped" if is_stop else "failed", reason=reason))
            raise
        attempt.write_outcome(Outcome(status="done"))

    def _benchmark(self, session: Session, account: str, name: str, weights: Weights | None) -> None:
        """Sample what is missing, and have it scored by those teachers that exist by now."""
        if benchmark := self._owed(name, weights):
            with self._attempt(session, "benchmark", account):
                if benchmark.needs_responses:
                    sampler = session.calls.run(lambda: session.service.sampler(weights))
                    with contextlib.closing(sampler):
                        benchmark.run([_Hosted(session, sampler)])
                for task in benchmark.awaiting_teachers():
                    scorer = session.calls.run(partial(session.service.scorer, self._trained_teachers()[task]))
                    with contextlib.closing(scorer):
                        slots = self.campaign.spec.layout.in_flight
                        benchmark.score_with(task, [Scorer(partial(session.score, scorer), slots)])

    def _teacher(self, session: Session, teacher: Teacher) -> Weights:
        if teacher.weights() is None:
            with (
                self._attempt(session, "teacher", teacher.name) as attempt,
                progress(f"Training {teacher.name}", teacher.most_updates) as report,
            ):
                too_long: list[float] = []

                def record(update: int, measured: dict[str, float]) -> None:
                    append_log(attempt.path / "teacher.jsonl", [{"task": teacher.task, "update": update, **measured}])
                    too_long.append(measured.pop("too_long", 0))
                    shown = "".join(f"{name} {value:.3f}, " for name, value in measured.items())
                    report(update, f"{shown}${session.ledger.spent_usd:,.2f} spent")

                teacher.train(session, record)
            if any(too_long):
                say(f"{sum(too_long):,.0f} traces were longer than sampling.context_tokens, and were left out.")
        weights = teacher.weights()
        assert weights
        self._benchmark(session, teacher.name, teacher.name, weights)
        return weights

    def _student(self, session: Session, teachers: dict[str, Weights]) -> None:
        campaign = self.campaign
        with (
            self._attempt(session, "train", STUDENT, campaign.adapter.resume_point(campaign.run)) as attempt,
            progress("Training", campaign.spec.recipe.updates) as report,
        ):

            def show(update: int, step: Step) -> None:
                spent = session.ledger.spent_usd
                report(update, f"reverse KL {step.reverse_kl:.3f}, gap {step.logprob_gap:.4f}, ${spent:,.2f} spent")

            distil(session, self._batches, teachers, Journal(attempt.path), show)

    def _try_checkpoints(self, session: Session) -> None:
        """A mistyped one must not show only after the other teachers' training."""
        for teacher in self.teachers:
            if checkpoint := self.campaign.spec.recipe.hosted.teacher(teacher.task).checkpoint:
                *prompt, last = session.prompts.of(self._batches.problems[teacher.task][0])
                say(f"Trying hosted.teachers.{teacher.task}.checkpoint.")
                scorer = session.calls.run(partial(session.service.scorer, Weights(sampler=checkpoint)))
                with contextlib.closing(scorer):
                    session.score(scorer, prompt, [last])

    def run(self, session: Session) -> None:
        if any(teacher.weights() is None for teacher in self.teachers):
            self._try_checkpoints(session)
        self._benchmark(session, "baseline", "base", None)
        teachers = {teacher.task: self._teacher(session, teacher) for teacher in self.teachers}
        if (base := self._owed("base", None)) and base.awaiting_teachers():
            self._benchmark(session, "baseline", "base", None)
        if self.campaign.spec.recipe.updates not in self._students():
            warn_of_weak_teachers(self.campaign.run, self.campaign.spec.recipe)
            self._student(session, teachers)
        for update, weights in sorted(self._students().items(), reverse=True):  # the last matters most, if money ends
            self._benchmark(session, "benchmarks", checkpoint_name(update), weights)
