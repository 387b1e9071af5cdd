import threading
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.shared.distill.batches import Batches
from opd.shared.distill.journal import Journal
from opd.shared.distill.loop import Distillation
from opd.shared.distill.roles import Step
from opd.shared.distill.schedule import lr_factor
from opd.shared.errors import RunFailed
from opd.shared.health import Health
from opd.shared.models.completion import Completion
from opd.shared.spec.loader import load_recipe
from opd.shared.tasks.problems import Problem


def problems(task, count):
    return [Problem(task, f"{task}-{index}", "?", "!") for index in range(count)]


@given(st.lists(st.integers(1, 20), min_size=1, max_size=3), st.integers(1, 7), st.integers(0, 99))
def test_batches_are_balanced_and_use_every_problem_before_repeating_one(sizes, share, seed):
    pool = {f"task{index}": problems(f"task{index}", size) for index, size in enumerate(sizes)}
    batches = Batches(pool, share * len(pool), seed)
    drawn = [batches.for_update(update) for update in range(1, 12)]
    assert all(Counter(each.task for each in batch) == dict.fromkeys(pool, share) for batch in drawn)
    for own in pool.values():
        uses = Counter(each.problem_id for batch in drawn for each in batch)
        assert max(uses[each.problem_id] for each in own) - min(uses[each.problem_id] for each in own) <= 1
    assert Batches(pool, share * len(pool), seed).for_update(9) == drawn[8]  # as after a resume


def test_the_schedule():
    assert [lr_factor(update, 8, 2, "hold_then_decay") for update in range(1, 9)] == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]
    assert lr_factor(1, 8, 0, "constant") == lr_factor(8, 8, 0, "constant") == 1


class World:
    """A policy that writes its own version as its token, and a learner that notes what it is given."""

    def __init__(self):
        self.version, self.sampling, self.trained, self.saved = None, threading.Lock(), [], []

    def sample(self, prompts, seed):
        with self.sampling:
            threading.Event().wait(0.002)
            return [Completion([self.version], [-1.0], "stop", str(self.version)) for _ in prompts]

    def publish(self, version):
        assert not self.sampling.locked()
        self.version = version

    def step(self, rollouts, lr):
        self.trained += rollouts
        return Step(0.5, 1.0, 0.0)

    def save(self, update):
        self.saved.append(update)


class Marking:
    def __init__(self, mark):
        self.mark = mark

    def score(self, prompts, responses):
        return [[1 / self.mark] for _ in responses]


def distil(folder, lag, finished=0, geometry_mark=2, world=None, teacher=Marking, **options):
    recipe = load_recipe(
        "mini", ["updates=7", "checkpoint_every=3", "batch_prompts=4", "samples_per_prompt=2", f"max_policy_lag={lag}"]
    )
    world, journal = world or World(), Journal(folder)
    batches = Batches({task: problems(task, 5) for task in recipe.tasks}, 4, 0)
    teachers = {"caesar_cipher": teacher(1), "simple_geometry": teacher(geometry_mark)}
    Distillation(recipe, batches, lambda problem: [1, 2], world, teachers, world, journal, **options).run(finished)
    return world, journal


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("finished", [0, 3])
@pytest.mark.parametrize("in_flight", [None, 3])
def test_each_sample_is_recorded_with_the_version_that_wrote_it(tmp_path, lag, finished, in_flight):
    world, journal = distil(tmp_path, lag, finished, in_flight=in_flight)
    samples = list(journal.samples())
    assert len(samples) == len(world.trained) == (7 - finished) * 8
    assert all(sample.response == str(sample.policy_version) for sample in samples)
    assert [sample.lag for sample in samples[::8]] == [0] + [lag] * (6 - finished)
    assert [each.update for each in journal.updates() if each.save_s is not None] == world.saved
    assert world.saved == [update for update in (3, 6, 7) if update > finished]
    for update in journal.updates():
        assert update.step_s == pytest.approx(update.wait_s + update.train_s + update.sync_s)
        assert (update.samples, update.train_tokens) == (8, 24)


@pytest.mark.parametrize("in_flight", [None, 3])
def test_each_task_is_scored_by_its_own_teacher(tmp_path, in_flight):
    world, _ = distil(tmp_path, lag=1, in_flight=in_flight)
    marks = {(each.problem.task, *each.teacher_logprobs) for each in world.trained}
    assert marks == {("caesar_cipher", 1), ("simple_geometry", 0.5)}


def test_a_failing_teacher_ends_the_run_rather_than_dropping_its_task(tmp_path):
    with pytest.raises(ZeroDivisionError):
        distil(tmp_path, lag=1, geometry_mark=0)
    assert Journal(tmp_path).updates() == []


def test_a_response_is_scored_while_a_longer_one_is_still_being_written(tmp_path):
    scored, first, seeds = threading.Event(), threading.Lock(), []

    class OneIsSlow(World):
        def sample(self, prompts, seed):
            seeds.append(seed)
            assert not first.acquire(blocking=False) or scored.wait(60)
            return super().sample(prompts, seed)

    class Telling(Marking):
        def score(self, prompts, responses):
            scored.set()
            return super().score(prompts, responses)

    _, journal = distil(tmp_path, lag=0, world=OneIsSlow(), teacher=Telling, in_flight=2, cost_usd=len)
    assert len(set(seeds)) == 7 * 8
    assert [update.cost_usd for update in journal.updates()] == [8] * 7


@pytest.mark.parametrize("in_flight", [None, 3])
def test_an_applied_update_is_recorded_although_the_batch_after_it_fails(tmp_path, in_flight):
    class RunsDry(World):
        def sample(self, prompts, seed):
            if self.version == 2:
                raise MemoryError
            return super().sample(prompts, seed)

    with pytest.raises(MemoryError):
        distil(tmp_path, lag=1, world=(world := RunsDry()), in_flight=in_flight)
    assert len(world.trained) == 8 * len(Journal(tmp_path).updates()) == 8 * 3


def test_a_teacher_that_is_the_student_ends_the_run_before_anything_is_recorded(tmp_path):
    world, health = World(), Health(load_recipe("mini", ["sampling.top_k=5"]))
    with pytest.raises(RunFailed, match="simple_geometry teacher is 0 nats"):
        distil(tmp_path, lag=1, geometry_mark=-1, world=world, health=health)
    assert (Journal(tmp_path).updates(), world.saved) == ([], [])
    _, journal = distil(tmp_path, lag=1, geometry_mark=-0.5, health=Health(health.recipe))
    assert {(each.task, each.reverse_kl) for each in journal.samples()} == {
        ("caesar_cipher", -2),
        ("simple_geometry", 1),
    }
