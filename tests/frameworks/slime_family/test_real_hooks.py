"""Our hooks under each framework's own driver, rollout manager, data loader and samples. Skipped without a checkout."""

import contextlib
import json
import re
from collections import Counter

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from opd.frameworks.registry import adapter_for
from opd.frameworks.slime_family.logs import read_endpoints
from opd.shared.tasks.store import FROZEN, sources, splits_of
from support.fake_sglang import FakeSglang, teacher_logprob
from support.plans import process, run_process
from support.servers import running
from support.slime_family import INSIDE

pytestmark = pytest.mark.slow
MARKS = {"caesar_cipher": 1, "simple_geometry": 2}
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ '<think>' if enable_thinking }}"


class Engine(FakeSglang):
    """Notes what it is asked, in order."""

    def __init__(self):
        super().__init__()
        self.events = []

    def answer(self, path, body):
        self.events.append(path)
        reply = super().answer(path, body)
        if path == "/generate":
            self.events.append("answered")
        return reply


class Cluster:
    def __init__(self, checkout, run, stack):
        self.checkout, self.run, self.adapter = checkout, run, adapter_for(checkout.name)
        self.engine, self.teachers = Engine(), {task: FakeSglang(mark=mark) for task, mark in MARKS.items()}
        self.url = stack.enter_context(running(self.engine))
        urls = {task: stack.enter_context(running(server)) for task, server in self.teachers.items()}
        self.settings = [f"tasks.{task}.teacher={{url: '{url}', model: null}}" for task, url in urls.items()]
        letters = sorted(pre_tokenizers.ByteLevel.alphabet())
        tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(letters)}, []))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        self.tokenizer = PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=TEMPLATE)
        self.tokenizer.save_pretrained(run / "base")

    def train(self, *settings, finished=0, recipe="mopd"):
        settings = [*self.settings, "updates=6", "batch_prompts=8", "layout.in_flight=12", *settings]
        self.folder, self.engine.syncs = self.run / f"after-{finished}", 0
        spec, launch, plan = self.checkout.prepare(
            self.run, "b200x2", recipe, "checkpoint_every=3", *settings, finished=finished, folder=self.folder
        )
        launch.run.write_spec(spec, [])
        if recipe != "mopd":
            for source in sources(spec.recipe):
                launch.run.data.write(source, splits_of(source))
        elif not launch.run.data.folder.exists():
            launch.run.data.folder.symlink_to(FROZEN)
        assert run_process(plan, "data", self.folder).returncode == 0
        driver = process(plan, "trainer")
        env = driver.env | {"ENGINE_URL": self.url}
        return self.checkout.python([INSIDE / "drive.py", *driver.argv[1:]], self.folder, env)

    def samples(self):
        return list(self.adapter.samples(self.folder))


@pytest.fixture
def pretend(checkout, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Cluster(checkout, tmp_path, stack)


def true_version(sample, finished=0):
    return finished + int(sample.response.split()[0].removeprefix("sync")) - 1


@pytest.mark.parametrize(("lag", "size"), [(1, 1), (0, 1), (2, 2)])
def test_the_trainer_gets_balanced_fresh_batches_scored_by_the_right_teacher(pretend, lag, size):
    pretend.train(f"max_policy_lag={lag}", f"samples_per_prompt={size}").succeeded()
    samples, trained = pretend.samples(), json.loads((pretend.folder / "trained.json").read_text())
    assert Counter((each.update, each.task) for each in samples) == {
        (n, t): 4 * size for n in range(1, 7) for t in MARKS
    }
    assert set(Counter(each.problem_id for each in samples).values()) == {size}
    # By the engine's own account. A bound tested against the version at collection would let lag + 1 through.
    assert max(each.update - 1 - true_version(each) for each in samples) == lag
    assert all(each.policy_version <= true_version(each) and each.lag <= lag for each in samples)
    assert lag > 1 or all(each.policy_version == true_version(each) for each in samples)
    for update, batch in trained.items():
        found = []
        for tokens, length, scores in zip(*(batch[key] for key in list(batch)[:3]), strict=True):
            mark = int(-scores[0])
            assert scores == [teacher_logprob(token, mark) for token in tokens[-length:]]
            found.append((mark, len(tokens) - length, length))
        recorded = [each for each in samples if each.update == int(update)]
        assert sorted(found) == sorted(
            (MARKS[each.task], each.prompt_tokens, each.response_tokens) for each in recorded
        )
        assert set(batch["rewards"]) == {0}
        assert batch["rollout_log_probs"] == [[-0.5] * length for length in batch["response_lengths"]]
        assert len(set(batch["sample_indices"])) == 8 * size
    logged = pretend.adapter.read_logs([pretend.folder / "output.log"])
    assert [each.update for each in logged] == [1, 2, 3, 4, 5, 6]
    assert lag != 1 or [each.filtered for each in logged] == [0, 4, 4, 4, 4, 4]


def test_engines_that_take_turns_are_idle_from_their_sleep_until_they_have_new_weights(pretend):
    pretend.train("layout.colocate=true", "layout.nodes=[{trainer_gpus: 8}]").succeeded()
    samples = pretend.samples()
    assert Counter((each.update, each.task) for each in samples) == {(n, t): 4 for n in range(1, 7) for t in MARKS}
    assert all(true_version(each) == each.policy_version == each.update - 1 for each in samples)
    turns = ["/onload_weights", "/sync", "/onload_kv"]
    busy, seen = 0, []
    for event in pretend.engine.events:
        busy += (event == "/generate") - (event == "answered")
        if event in (*turns, "/offload"):
            assert busy == 0
        if event in (*turns, "/offload", "/generate"):
            seen.append(event)
    assert seen == turns + (["/generate"] * 8 + ["/offload", *turns]) * 6
    assert [each.filtered for each in pretend.adapter.read_logs([pretend.folder / "output.log"])] == [0] * 6


def test_weighted_chats_from_a_file_keep_their_shares_and_turns_through_a_resume(pretend):
    tasks = {}
    for task, weight in zip(MARKS, (3, 1), strict=True):
        earlier = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
        rows = ({"chat": [*earlier, {"role": "user", "content": f"{task} {n}"}]} for n in range(200))
        (pretend.run / f"{task}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        tasks[task] = {"file": f"{task}.jsonl", "prompt_field": "chat", "weight": weight, "teacher": "a/b"}
    recipe = pretend.run / "own.yaml"
    recipe.write_text(json.dumps({"student": {"model": "Qwen/Qwen3.6-35B-A3B"}, "tasks": tasks}))
    pretend.train(recipe=str(recipe)).succeeded()
    before = [each for each in pretend.samples() if each.update <= 3]
    (pretend.run / "megatron/training/latest_checkpointed_iteration.txt").write_text("2")
    pretend.train(finished=3, recipe=str(recipe)).succeeded()

    samples, shares = before + pretend.samples(), dict(zip(MARKS, (6, 2), strict=True))
    wanted = {(n, task): share for n in range(1, 7) for task, share in shares.items()}
    assert Counter((each.update, each.task) for each in samples) == wanted
    assert len({each.problem_id for each in samples}) == 48
    batch = json.loads((pretend.folder / "trained.json").read_text())["6"]
    for tokens, length, scores in zip(*(batch[key] for key in list(batch)[:3]), strict=True):
        task = next(task for task, mark in MARKS.items() if mark == int(-scores[0]))
        prompt = pretend.tokenizer.decode(tokens[:-length])
        assert re.fullmatch(rf"user: Hello\nassistant: Hi\nuser: {task} \d+\n<think>", prompt)
    _, launch, plan = pretend.checkout.prepare(pretend.run / "parsed", "h100x3", str(recipe))
    pretend.checkout.check(launch, plan).succeeded()


def test_a_resumed_run_trains_no_prompt_twice(pretend):
    pretend.train().succeeded()
    before = [each for each in pretend.samples() if each.update <= 3]
    (pretend.run / "megatron/training/latest_checkpointed_iteration.txt").write_text("2")
    pretend.train(finished=3).succeeded()
    after = pretend.samples()
    assert {each.update for each in after} == {4, 5, 6}
    assert len({each.problem_id for each in before + after}) == 48
    assert all(each.policy_version == true_version(each, finished=3) for each in after)


@pytest.mark.parametrize("planned", [1, 3])
def test_a_run_resumes_from_its_first_update_whose_id_is_0(pretend, planned):
    pretend.train(f"updates={planned}", "checkpoint_every=1").succeeded()
    before = [each for each in pretend.samples() if each.update == 1]
    (pretend.run / "megatron/training/latest_checkpointed_iteration.txt").write_text("0")
    pretend.train("updates=3", "checkpoint_every=1", finished=1).succeeded()
    after = pretend.samples()
    assert Counter(each.update for each in after) == {2: 8, 3: 8}
    assert len({each.problem_id for each in before + after}) == 24
    assert [each.metrics_url for each in read_endpoints(pretend.folder / "output.log")] == [f"{pretend.url}/metrics"]


def test_a_failed_teacher_ends_the_run_instead_of_leaving_one_task(pretend):
    pretend.teachers["simple_geometry"].broken = True
    result = pretend.train()
    assert result.status == 1
    assert "The teacher of simple_geometry" in result.out
    assert pretend.samples() == []


def test_a_weight_sync_that_does_not_arrive_ends_the_run(pretend):
    pretend.engine.deaf_to_syncs = True
    assert "A weight sync failed: an engine has update 0, and not update 1" in pretend.train().out


def test_prompts_that_the_loader_drops_as_too_long_end_the_run(pretend):
    assert "prompts were left out as too long" in pretend.train("sampling.response_tokens=32200").out
