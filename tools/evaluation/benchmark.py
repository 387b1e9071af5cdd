"""One model's benchmark, in one folder: its settings, every response, and the summary."""

import functools
import math
import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NotRequired, Self, TypedDict, cast

import orjson

from opd.shared.engines.responder import Reply, Responder, Scorer
from opd.shared.errors import BadInput
from opd.shared.files import append_log, digest, log_rows, read_json, stable_seed, write_json
from opd.shared.spec.engines import BenchmarkEngines
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Difference, differences
from opd.shared.stored import read_stored
from opd.shared.summaries import FORMAT_VERSION, KlSummary, Summary, TaskSummary, average
from opd.shared.tasks.judging import obstacle
from opd.shared.tasks.problems import Problem, is_own
from opd.tools.evaluation.dispatch import Results
from opd.tools.evaluation.meter import Hardware, Meter, add_speed_and_cost
from opd.tools.evaluation.schedule import Job, Schedule
from opd.tools.evaluation.scores import TaskScores
from opd.tools.evaluation.teacher_scores import TeacherId, TeacherScores, Written, forget, kl_summary
from opd.tools.evaluation.work import Work
from opd.tools.report.terminal import say

_ERROR_ROW = b'{"error":'


class _Answer(TypedDict):
    problem_id: str
    sample: int
    response: str
    status: str | None
    tokens: int | None
    prompt_ids: NotRequired[list[int]]
    token_ids: NotRequired[list[int]]
    logprob: NotRequired[float]


def _stored(reply: Reply) -> dict[str, object]:
    row: dict[str, object] = {"status": reply.status, "tokens": reply.tokens, "response": reply.text}
    if reply.trace:
        row |= {"logprob": reply.logprob, "prompt_ids": reply.trace.prompt, "token_ids": reply.trace.response}
    return row


def _is_traced(row: Mapping[str, object]) -> bool:
    ids = row.get("prompt_ids"), row.get("token_ids")
    return isinstance(row.get("logprob"), int | float) and all(each and isinstance(each, list) for each in ids)


def _drop_trailing_errors(path: Path) -> None:
    """Errors are written last, so cutting them off makes room for their second chance, and no sample has two rows."""
    if not path.exists():
        return
    keep = position = 0
    with path.open("rb") as file:
        for line in file:
            position += len(line)
            if line.strip() and not _ERROR_ROW.startswith(line[: len(_ERROR_ROW)]):
                keep = position
    os.truncate(path, keep)


@dataclass
class _Counted:
    errors: int = 0
    teacher: str | None = None
    teacher_weights: str | None = None


@dataclass
class _Counts:
    tasks: dict[str, _Counted]
    reverse_kl: dict[str, _Counted] = field(default_factory=dict)


def _counts(summary: Path) -> _Counts:
    mend = "Delete it: `opd benchmark`, given the run or the same options, scores the responses again."
    return read_stored(summary, _Counts, mend)


def has_errors(summary: Path) -> bool:
    counts = _counts(summary)
    return any(each.errors for each in (*counts.tasks.values(), *counts.reverse_kl.values()))


@dataclass(frozen=True)
class Benchmark:
    name: str
    model: str
    """What the model is known by. It holds no path of the run, so the folder may be moved."""
    recipe: Recipe
    problems: Mapping[str, Sequence[Problem]]
    folder: Path
    weights: str | None = None
    """A fingerprint, where the model's files are at hand."""
    teachers: Mapping[str, TeacherId] = field(default_factory=dict)
    """Of the tasks without a verifier, as far as they are known yet."""
    whole: Mapping[str, Sequence[Problem]] | None = None
    """Of which `problems` are the first few."""

    def limited(self, limit: int | None) -> Self:
        """To the first problems of each task. A limit that leaves nothing out is none."""
        if limit is None or all(len(problems) <= limit for problems in self.problems.values()):
            return self
        return replace(self, problems={task: own[:limit] for task, own in self.problems.items()}, whole=self.problems)

    @functools.cached_property
    def unscored_tasks(self) -> list[str]:
        """Those that are measured by the reverse KL to their teacher."""
        return [task for task in self.problems if task in self.recipe.tasks and not self.recipe.is_scored(task)]

    @functools.cached_property
    def settings(self) -> dict[str, object]:
        recipe, firsts = self.recipe, (problems[0] for problems in self.problems.values() if problems)
        verifiers = {each.task: each.metadata["verifier"] for each in firsts if is_own(each)}
        return {
            "format_version": FORMAT_VERSION,
            "model": self.model,
            "weights": self.weights,
            **recipe.benchmark.model_dump(exclude={"enabled"}),
            "sampling": recipe.sampling.model_dump(),
            "system_prompt": recipe.data.system_prompt,
            "problems": {task: digest(problems)[:16] for task, problems in (self.whole or self.problems).items()},
            **({"limit": max(map(len, self.problems.values()))} if self.whole else {}),
            **({"verifiers": verifiers} if verifiers else {}),
        }

    @functools.cached_property
    def _by_id(self) -> dict[str, Problem]:
        return {problem.problem_id: problem for problems in self.problems.values() for problem in problems}

    @property
    def responses(self) -> Path:
        return self.folder / "responses.jsonl"

    @property
    def teacher_scores(self) -> Path:
        return self.folder / "teacher-scores.jsonl"

    @property
    def summary(self) -> Path:
        return self.folder / "summary.json"

    def conflicts(self) -> list[Difference]:
        """How what is already in the folder was made differently. Deleting the weights outdates nothing."""
        path = self.folder / "settings.json"
        if not path.exists():
            strangers = [each.name for each in (self.responses, self.summary) if each.exists()]
            return [Difference("model", f"that of its {name}", self.model) for name in strangers[:1]]
        mend = "Restore it from a backup, or move its folder away: the responses are then asked for again."
        found = differences(read_stored(path, dict[str, object], mend, needs=("sampling", "problems")), self.settings)
        return [each for each in found if not (each.key == "weights" and None in (each.before, each.after))]

    @property
    def is_done(self) -> bool:
        """Nothing is left to ask for: a sample that was lost to a failure gets another chance."""
        return self.summary.exists() and not has_errors(self.summary) and not self.awaiting_teachers()

    @property
    def needs_responses(self) -> bool:
        """Whether `run` has work left. After it, the teachers may have."""
        if not self.summary.exists() or any(each.errors for each in _counts(self.summary).tasks.values()):
            return True
        return not self.is_done and self.missing() > 0

    def awaiting_teachers(self) -> list[str]:
        """The tasks for which `score_with` has work left."""
        if not self.unscored_tasks or not self.summary.exists():
            return []
        stored = _counts(self.summary).reverse_kl
        return [
            task
            for task in self.unscored_tasks
            if (teacher := self.teachers.get(task))
            and ((own := stored.get(task, _Counted())).errors or not teacher.matches(own.teacher, own.teacher_weights))
        ]

    def _answered(self) -> Iterator[_Answer]:
        seen = set()
        for row in log_rows(self.responses):
            if row.get("error"):
                continue
            if not (
                row.get("problem_id") in self._by_id
                and row.get("sample") in range(self.recipe.benchmark.samples)
                and isinstance(row.get("response"), str)
                and (self._by_id[row["problem_id"]].task not in self.unscored_tasks or _is_traced(row))
            ):
                start = orjson.dumps(row)[:100].decode(errors="ignore")
                raise BadInput(f"{self.responses} has a row that this benchmark did not write. Remove it: {start}")
            if (key := (row["problem_id"], row["sample"])) not in seen:
                seen.add(key)
                yield cast(_Answer, row)

    def _left(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """By problem: the samples that are missing, and the lengths of the others."""
        missing = {problem: list(range(self.recipe.benchmark.samples)) for problem in self._by_id}
        lengths = defaultdict(list)
        for row in self._answered():
            missing[row["problem_id"]].remove(row["sample"])
            lengths[row["problem_id"]].append(row.get("tokens") or len(row["response"]) // 4)
        return missing, lengths

    def require_verifiers(self) -> None:
        """Before a response is paid for."""
        for task, problems in self.problems.items():
            if problems and (why := obstacle(problems[0])):
                raise BadInput(f"{task} cannot be scored here. {why}")

    def missing(self) -> int:
        return sum(map(len, self._left()[0].values()))

    def _row(self, problem_id: str, sample: int) -> dict[str, object]:
        problem = self._by_id[problem_id]
        return {"task": problem.task, "problem_id": problem_id, "sample": sample, "answer": problem.answer}

    def _ask(self, responder: Responder, job: Job) -> Sequence[Reply]:
        seed = stable_seed(self.recipe.benchmark.seed, "benchmark", job.problem, job.samples[0])
        problem = self._by_id[job.problem]
        ask = responder.trace if problem.task in self.unscored_tasks else responder.respond
        return ask(problem, seed, len(job.samples))

    def run(
        self,
        responders: Sequence[Responder],
        policy: BenchmarkEngines = BenchmarkEngines(),  # noqa: B008 (frozen)
        hardware: Hardware = Hardware(),  # noqa: B008 (frozen)
        on_tick: Callable[[], object] = lambda: None,
    ) -> Summary:
        """Ask for the responses that are missing, then write the summary. The caller holds the folder's lock."""
        group = min((each.group for each in responders), default=1)
        return self.sampling(group, policy).carry_out(responders, hardware, on_tick)

    def sampling(self, group: int, policy: BenchmarkEngines) -> Work[Responder]:
        """Begin `run`, with at most `group` samples in a request."""
        self.require_verifiers()
        missing, lengths = self._left()
        write_json(self.folder / "settings.json", self.settings)
        self.summary.unlink(missing_ok=True)
        _drop_trailing_errors(self.responses)
        forget(self.teacher_scores, missing)
        jobs = [
            Job(problem, tuple(samples[at : at + group]))
            for problem, samples in missing.items()
            for at in range(0, len(samples), group)
        ]
        schedule = Schedule(jobs, [], lengths, policy.retries, policy.backoff_s)
        total = self.recipe.benchmark.samples * len(missing)
        conclude = functools.partial(self._conclude_sampling, schedule, policy.max_error_share)
        title, done = f"Benchmark {self.name}", total - schedule.waiting
        return Work(title, self.folder, total, done, schedule, self._ask, self._save_responses, conclude)

    def _save_responses(self, results: Results, meter: Meter) -> None:
        rows = [
            self._row(job.problem, sample) | _stored(each)
            for job, replies in results
            for sample, each in zip(job.samples, replies, strict=True)
        ]
        append_log(self.responses, rows)
        for job, replies in results:
            task = self._by_id[job.problem].task
            meter.tokens[task] = meter.tokens.get(task, 0) + sum(each.tokens or 0 for each in replies)

    def _conclude_sampling(self, schedule: Schedule, max_error_share: float) -> tuple[Summary, str]:
        errors = [
            {"error": str(error) or "failed", **self._row(job.problem, sample), "response": ""}
            for job, error in schedule.lost
            for sample in job.samples
        ]
        if errors:
            append_log(self.responses, errors)
            last = schedule.lost[-1][1]
            say(f"{self.name}: {len(errors)} samples were lost to failures, and are left out. The last: {last}")
        summary = self._write_summary(max_error_share)
        scores = (f"{task} {average(each)[1]:.3f}" for task, each in summary["tasks"].items() if each["scored"])
        return summary, "  ".join(scores)

    def _write_summary(self, max_error_share: float) -> Summary:
        k = self.recipe.benchmark.samples
        thinking = self.recipe.sampling.thinking
        tallies = {task: TaskScores(thinking) for task in self.problems if task not in self.unscored_tasks}
        for row in self._answered():
            problem = self._by_id[row["problem_id"]]
            if problem.task in tallies:
                tallies[problem.task].add(problem, row["response"], row.get("status"), row.get("tokens"))
        for task, tally in tallies.items():
            for problem in self.problems[task]:
                for _ in range(k - tally.responses_to(problem.problem_id)):
                    tally.add_error(problem.problem_id)
        return self._store(
            {task: tally.summary(k, max_error_share) for task, tally in tallies.items()}, max_error_share
        )

    def _store(self, tasks: dict[str, TaskSummary], max_error_share: float) -> Summary:
        kls = {task: self._reverse_kl(task, max_error_share) for task in self.unscored_tasks}
        every: dict[str, TaskSummary | KlSummary] = {**tasks, **kls}
        summary: Summary = {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "complete": all(each["complete"] for each in every.values()),
            "max_error_share": max_error_share,
            "settings": self.settings,
            **add_speed_and_cost(self.folder, every),
            "tasks": tasks,
        }
        if kls:
            summary["reverse_kl"] = kls
        write_json(self.summary, summary)
        return summary

    def _answered_on(self, task: str) -> Iterator[_Answer]:
        return (row for row in self._answered() if self._by_id[row["problem_id"]].task == task)

    def _reverse_kl(self, task: str, max_error_share: float) -> KlSummary:
        written = (
            Written((row["problem_id"], row["sample"]), len(row["token_ids"]), row["logprob"], row.get("status"))
            for row in self._answered_on(task)
        )
        scores = TeacherScores(self.teacher_scores, self.teachers[task]) if task in self.teachers else None
        return kl_summary(written, scores, self.recipe.benchmark.samples * len(self.problems[task]), max_error_share)

    def score_with(
        self,
        task: str,
        scorers: Sequence[Scorer],
        policy: BenchmarkEngines = BenchmarkEngines(),  # noqa: B008 (frozen)
        hardware: Hardware = Hardware(),  # noqa: B008 (frozen)
        on_tick: Callable[[], object] = lambda: None,
    ) -> Summary:
        """After `run`: have the task's teacher score the responses that it has not, and renew the summary."""
        return self.scoring(task, policy).carry_out(scorers, hardware, on_tick)

    def scoring(self, task: str, policy: BenchmarkEngines) -> Work[Scorer]:
        """Begin `score_with`."""
        scores = TeacherScores(self.teacher_scores, self.teachers[task])
        known = scores.read()
        left = {
            key: (array("i", row["prompt_ids"]), array("i", row["token_ids"]))
            for row in self._answered_on(task)
            if (key := (row["problem_id"], row["sample"])) not in known
        }
        jobs = [Job(problem, (sample,)) for problem, sample in left]
        schedule = Schedule(jobs, [], {}, policy.retries, policy.backoff_s)

        def ask(scorer: Scorer, job: Job) -> list[Reply]:
            prompt, response = map(list, left[job.problem, job.samples[0]])
            return [Reply("", None, len(response), logprob=math.fsum(scorer.logprobs(prompt, response)))]

        def save(results: Results, meter: Meter) -> None:
            scores.add({(job.problem, job.samples[0]): replies[0].logprob for job, replies in results})

        def conclude() -> tuple[Summary, str]:
            if lost := schedule.lost:
                last = lost[-1][1]
                say(f"{self.name}: the teacher failed on {len(lost)} samples, which are left out. The last: {last}")
            summary = self._store(read_json(self.summary)["tasks"], policy.max_error_share)
            mean = summary["reverse_kl"][task]["mean"]
            return summary, "" if mean is None else f"{task} reverse KL {mean:z.4f}"

        title = f"Teacher scores {self.name}"
        return Work(title, self.folder, len(jobs), 0, schedule, ask, save, conclude, is_teacher=True)
