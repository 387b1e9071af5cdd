"""Engines, teachers and a trainer on one clock. A rule in `rules.py` drives them.

The engines share the running samples evenly, so all of those gain tokens at one pace. One count of tokens, `_gained`,
therefore says when each of them ends, and the clock jumps from one end to the next.
"""

import heapq
import itertools
import math
import random
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from opd.tools.advisor import assumed
from opd.tools.advisor.case import Case
from opd.tools.advisor.result import Activity
from opd.tools.advisor.speeds import Speeds

MOST_UPDATES = 24
_MOST_SAMPLES, _MOST_IN_FLIGHT, _MOST_IN_GROUP = 256, 1024, 8


@dataclass(eq=False, slots=True)
class Job:
    """A prompt with all its samples."""

    task: str
    version: int
    """How many updates the engines' weights had had when it was sent."""
    unfinished: int
    tokens: float = 0.0
    ready_at: float = 0.0
    is_dropped: bool = False


@dataclass
class Played:
    """One update. A save falls between two."""

    tokens: float = 0.0
    dropped: float = 0.0
    seconds: dict[Activity, float] = field(default_factory=dict)

    @property
    def step_s(self) -> float:
        return sum(self.seconds.values())


class World:
    def __init__(self, case: Case, speeds: Speeds, seed: int) -> None:
        recipe = case.recipe
        self.case, self.speeds, self.lag = case, speeds, recipe.max_policy_lag
        self.updates = min(recipe.updates, MOST_UPDATES)
        # In a large run, each sample that is played stands for `_weight` of them.
        self._group = min(recipe.samples_per_prompt, _MOST_IN_GROUP)
        in_flight = case.in_flight // recipe.samples_per_prompt
        thinned = max(1.0, self._group * max(recipe.batch_prompts / _MOST_SAMPLES, in_flight / _MOST_IN_FLIGHT))
        thinned = min(thinned, recipe.batch_prompts)
        self.shares = {task: max(1, round(share / thinned)) for task, share in recipe.shares.items()}
        self.batch = sum(self.shares.values())
        self._weight = case.batch / (self.batch * self._group)
        self.in_flight = min(_MOST_IN_FLIGHT, max(1, round(in_flight * self.batch / recipe.batch_prompts)))
        """In prompts, as `shares` and `batch` are."""
        self._room = max(1, round(speeds.concurrent / self._weight))
        self._spreads = {
            task: [case.lengths[task].after(update) for update in range(assumed.DRIFT_UPDATES + 1)]
            for task in self.shares
        }
        self._random, self._noise, self._order = random.Random(seed), random.Random(-1 - seed), itertools.count()

        self.now, self.version = 0.0, 0
        self.running: dict[str, dict[Job, None]] = {task: {} for task in self.shares}
        """Sent and not yet scored, oldest first."""
        self.ready: dict[str, list[Job]] = {task: [] for task in self.shares}
        self.on_ready: Callable[[], None] = lambda: None
        self._queued: deque[tuple[Job, float, float]] = deque()
        self._decoding: list[tuple[float, int, Job, float]] = []
        """A heap of the value of `_gained` at which a sample ends, with its job and its whole length."""
        self._scoring: list[tuple[float, int, Job]] = []
        self._teacher_free = dict.fromkeys(self.shares, 0.0)
        self._gained = self._context = self._prefill_s = 0.0
        self._step_s: dict[int, tuple[float, float]] = {}

        self.played, self._update = list[Played](), Played()
        self.stretches: list[tuple[Activity, float, float]] = []
        self.decoded: list[list[float]] = []
        """When the engines were at work."""
        self.scored_s = dict.fromkeys(self.shares, 0.0)

    @property
    def running_count(self) -> int:
        return sum(map(len, self.running.values()))

    @property
    def ready_count(self) -> int:
        return sum(map(len, self.ready.values()))

    def send(self, task: str) -> None:
        job = Job(task, self.version, self._group)
        self.running[task][job] = None
        spread, prompt = self._spreads[task][min(self.version, assumed.DRIFT_UPDATES)], self.case.lengths[task].prompt
        for _ in range(self._group):
            drawn = spread.median * math.exp(spread.sigma * self._random.gauss())
            self._queued.append((job, prompt, min(drawn, self.case.recipe.sampling.response_tokens)))
        self._admit()

    def take(self, jobs: list[Job]) -> list[Job]:
        taken = set(jobs)
        for ready in self.ready.values():
            ready[:] = [job for job in ready if job not in taken]
        return jobs

    def drop(self, jobs: Iterable[Job]) -> None:
        """Finished or not."""
        dropped = self.take(list(jobs))
        for job in dropped:
            job.is_dropped = True
            self.running[job.task].pop(job, None)
        self._update.dropped += len(dropped) * self._group * self._weight
        if any(job.unfinished for job in dropped):
            self._queued = deque(each for each in self._queued if not each[0].is_dropped)
            self._decoding = sorted(each for each in self._decoding if not each[2].is_dropped)
            self._context = sum(length - (end - self._gained) for end, _, _, length in self._decoding)
            self._admit()

    def wait(self, is_over: Callable[[], bool]) -> None:
        began = self.now
        while not is_over():
            if not (self._decoding or self._scoring):
                raise RuntimeError(f"Rule {self.case.workings.rule} waits for samples that it has not sent.")
            self._next_event(math.inf)
        if poll_s := self.case.workings.poll_s:
            self._pass(-(self.now - began) % poll_s)
        self._note("wait", began)

    def train(self, jobs: list[Job]) -> None:
        tokens = self._update.tokens = self._weight * sum(job.tokens for job in jobs)
        training, number = self.speeds.training, len(self.played)
        seconds = self.speeds.train_s(tokens) * self._noise.choice(training.ratios) + self.speeds.other_s
        seconds += training.warm_up_s[number] if number < len(training.warm_up_s) else 0
        if self.case.teachers_take_turns:
            self._occupy("wait", sum(job.tokens * self._weight * self.speeds.score_s[job.task] for job in jobs), True)
        if self.case.takes_turns:
            self._occupy("swap", self.speeds.swap_s, stops_engines=True)
            self._prefill_s += self._context * self._weight * self.speeds.prefill_s  # the cache is given up
        self._occupy("train", seconds, stops_engines=self.case.takes_turns)

    def sync(self) -> None:
        self._occupy("sync", self.speeds.sync_s, stops_engines=True)
        self.version += 1

    def end_update(self) -> None:
        self.played.append(self._update)
        self._update = Played()
        if len(self.played) % self.case.recipe.checkpoint_every == 0 and len(self.played) < self.updates:
            self._occupy("save", self.speeds.save_s, stops_engines=self.case.takes_turns)

    def _note(self, activity: Activity, began: float) -> None:
        if self.now > began:
            self.stretches.append((activity, began, self.now))
            if activity != "save":
                self._update.seconds[activity] = self._update.seconds.get(activity, 0) + self.now - began

    def _occupy(self, activity: Activity, seconds: float, stops_engines: bool) -> None:
        began, crowding = self.now, self.speeds.crowding
        if crowding > 1 and not stops_engines:  # both go slower for as long as both work
            until = began + seconds * crowding
            while self.now < until and (self._decoding or self._scoring):
                self._next_event(until, crowding)
            seconds -= (self.now - began) / crowding
        self._pass(seconds, math.inf if stops_engines else 1.0)
        self._note(activity, began)

    def _pass(self, seconds: float, slower: float = 1.0) -> None:
        until = self.now + seconds
        while self.now < until:
            self._next_event(until, slower)

    def _admit(self) -> None:
        while self._queued and len(self._decoding) < self._room:
            job, prompt, response = self._queued.popleft()
            heapq.heappush(self._decoding, (self._gained + response, next(self._order), job, prompt + response))
            self._context += prompt
            self._prefill_s += prompt * self._weight * self.speeds.prefill_s

    def _next_event(self, until: float, slower: float = 1.0) -> None:
        scored_at = self._scoring[0][0] if self._scoring else math.inf
        limit = min(until, scored_at)
        if self._decoding and slower < math.inf and self._decode(limit, slower):
            return
        self.now = limit
        if scored_at <= until:
            job = heapq.heappop(self._scoring)[2]
            job.unfinished -= 1
            if not job.unfinished and not job.is_dropped:
                job.ready_at = self.now
                del self.running[job.task][job]
                self.ready[job.task].append(job)
                self.on_ready()

    def _decode(self, limit: float, slower: float) -> bool:
        """Up to the limit or to the next end of a sample. Returns whether one ended."""
        count, began = len(self._decoding), self.now
        if count not in self._step_s:
            self._step_s[count] = self.speeds.policy.step_s(count * self._weight)
        fixed, per_token = self._step_s[count]
        first = fixed + per_token * self._weight * self._context
        growth = per_token * self._weight * count  # each step reads one more token of every sample
        tokens = self._decoding[0][0] - self._gained
        needed, given = self._prefill_s + tokens * (first + growth * tokens / 2), (limit - began) / slower
        has_ended = needed <= given
        if has_ended:
            self.now, self._prefill_s = began + needed * slower, 0.0
        else:
            left, self._prefill_s = max(0.0, given - self._prefill_s), max(0.0, self._prefill_s - given)
            self.now, tokens = limit, 2 * left / (first + math.sqrt(first**2 + 2 * growth * left))
        self._gained += tokens
        self._context += tokens * count
        if self.decoded and self.decoded[-1][1] == began:
            self.decoded[-1][1] = self.now
        else:
            self.decoded.append([began, self.now])
        if has_ended:
            self._score(slower)
        return has_ended

    def _score(self, slower: float) -> None:
        _, order, job, length = heapq.heappop(self._decoding)
        self._context -= length
        job.tokens += length
        seconds = 0 if self.case.teachers_take_turns else length * self._weight * self.speeds.score_s[job.task] * slower
        self.scored_s[job.task] += seconds
        self._teacher_free[job.task] = max(self.now, self._teacher_free[job.task]) + seconds
        heapq.heappush(self._scoring, (self._teacher_free[job.task], order, job))
        self._admit()
