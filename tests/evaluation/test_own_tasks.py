"""Benchmarks of a user's own tasks: unscored responses, and the reverse KL where there is no verifier."""

import json

import pytest

from opd.shared.engines.chat import ChatResponder
from opd.shared.engines.client import EngineClient, EngineError
from opd.shared.engines.responder import Reply, Responder, Scorer, Trace
from opd.shared.engines.servers import Serving, engine_server
from opd.shared.files import log_rows
from opd.shared.spec.cluster import Runtime
from opd.shared.spec.engines import BenchmarkEngines
from opd.shared.spec.loader import load_recipe, load_spec
from opd.shared.spec.recipe import Sampling
from opd.shared.tasks.problems import Problem, Source
from opd.shared.tasks.store import splits_of
from opd.tools.campaign.smoke import for_queue
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.serving import Fleet
from opd.tools.evaluation.teacher_scores import TeacherId
from support.own_tasks import direct_kl, perturbed, write_recipe
from support.servers import builtin, scripted

CHECK = "def check(answer, truth):\n    return 1 / int(answer) > 0 and answer == truth\n"


class Writer(Responder):
    """Of a problem's two samples, one is a token long and one three, each at -1 nat a token."""

    group = 2

    def respond(self, problem, seed, count):
        pytest.fail("A task without a verifier needs token ids.")

    def trace(self, problem, seed, count):
        return [Reply("", "stop", n, Trace([1, 2], [3] * n), -1.0 * n) for n in (1, 3)][:count]


def teacher_at(last):
    return [Scorer(lambda prompt, response: [-1.0] * (len(response) - 1) + [last], 2)]


def benchmark_of(folder, teacher="one"):
    recipe = load_recipe(str(write_recipe(folder, {"chat": {"teacher": "a/teacher"}})))
    problems = {"chat": splits_of(Source.of(recipe, "chat"))["dev"]}
    return Benchmark("m", "m", recipe, problems, folder, teachers={"chat": TeacherId(teacher)})


def test_each_token_weighs_the_same_and_another_teacher_needs_no_new_responses(tmp_path):
    benchmark = benchmark_of(tmp_path)
    summary = benchmark.run([Writer()])
    assert (summary["tasks"], summary["reverse_kl"]["chat"]["mean"], summary["complete"]) == ({}, None, False)
    assert (benchmark.needs_responses, benchmark.awaiting_teachers(), benchmark.is_done) == (False, ["chat"], False)
    found = benchmark.score_with("chat", teacher_at(-3.0))["reverse_kl"]["chat"]
    assert (found["mean"], found["scored"], found["errors"], benchmark.is_done) == (1.0, 16, 0, True)

    other = benchmark_of(tmp_path, "two")
    assert (other.conflicts(), other.needs_responses, other.is_done) == ([], False, False)
    assert other.score_with("chat", teacher_at(-2.0))["reverse_kl"]["chat"]["mean"] == 0.5


def test_what_the_teacher_failed_on_is_left_out_and_asked_for_again(tmp_path):
    def only_short(prompt, response):
        if len(response) > 1:
            raise EngineError("too long", 400)
        return [-3.0]

    benchmark = benchmark_of(tmp_path)
    benchmark.run([Writer()])
    found = benchmark.score_with("chat", [Scorer(only_short)], BenchmarkEngines(retries=0))["reverse_kl"]["chat"]
    assert (found["mean"], found["errors"], found["complete"], benchmark.is_done) == (2.0, 8, False, False)
    assert benchmark.score_with("chat", teacher_at(-3.0))["reverse_kl"]["chat"]["mean"] == 1.0
    assert len(list(log_rows(benchmark.teacher_scores))) == 16


def test_a_response_that_is_drawn_again_is_scored_again(tmp_path):
    benchmark = benchmark_of(tmp_path)
    benchmark.run([Writer()])
    benchmark.score_with("chat", teacher_at(-3.0))
    benchmark.responses.unlink()
    assert benchmark.run([Writer()])["reverse_kl"]["chat"]["scored"] == 0


@pytest.mark.parametrize(("engine", "flag"), [("vllm", "max-num-batched-tokens"), ("sglang", "chunked-prefill-size")])
def test_engines_that_score_share_one_precision_and_leave_room_for_the_logits(tmp_path, engine, flag):
    (tmp_path / "config.json").write_text("{}")
    serving = Serving("m", tmp_path, 32_768, 1, 0.85, 128, scores=True)
    command = " ".join(engine_server(engine, "e", serving, Runtime(), host="127.0.0.1", port=1, gpus=None).argv)
    assert f"--dtype bfloat16 --{flag} 2048" in command


def test_a_server_without_token_ids_is_named():
    def answer(path, body):
        return 200, {"data": [{"id": "m"}], "choices": [{"index": 0, "text": "a", "finish_reason": "stop"}]}

    with scripted(answer) as url, pytest.raises(EngineError, match="did not give the token ids"):
        EngineClient(url).write_tokens([1], Sampling(), 0, 1)


@pytest.mark.parametrize("named", [5, 0], ids=["any token", "the last of the vocabulary"])
def test_sglang_writes_and_scores_token_ids_within_its_context(named):
    asked = []

    def answer(path, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": "m", "owned_by": "sglang"}]}
        asked.append(body)
        written, read = [[-9.0, 5, None], [-9.0, 0, None]], [[None, 2, None], [-1.0, named, None], [-0.5, 0, None]]
        meta = {"finish_reason": {"type": "stop"}, "output_token_logprobs": written, "input_token_logprobs": read}
        return 200, {"text": "five", "meta_info": meta}

    sampling = Sampling(temperature=0.6, top_k=20, context_tokens=32, response_tokens=30)
    with scripted(answer) as url:
        responder = ChatResponder(EngineClient(url), {}, sampling, None, None, lambda problem: [1, 2])
        assert responder.trace(Problem("chat", "1", "?", None), 0, 1) == [
            Reply("five", "stop", 2, Trace([1, 2], [5, 0]), -1.5)
        ]
    drawn = asked[0]["sampling_params"]
    assert (drawn["temperature"], drawn["top_k"], drawn["max_new_tokens"]) == (1, -1, 22)
    assert asked[1]["input_ids"] == [1, 2, 5, 0]


def saved(call, tmp_path, rows, verifier):
    tasks = {"sums": {"teacher": "a/b", "answer_field": "answer", "verifier": verifier}, "chat": {"teacher": "a/b"}}
    (tmp_path / "saved.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return call("benchmark", "--responses=saved.jsonl", "--recipe", write_recipe(tmp_path, tasks), "--out=out")


@pytest.mark.slow
def test_a_response_that_the_verifier_fails_on_is_no_zero(call, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    (tmp_path / "checks.py").write_text(CHECK)
    rows = [{"task": "sums", "problem_id": 1, "answer": 7, "response": text} for text in ("7", "8", "0", "seven")]
    shown = saved(call, tmp_path, [*rows, rows[0] | {"task": "chat"}], "checks.py:check").succeeded().out
    found = json.loads((tmp_path / "out" / "summary.json").read_text())["tasks"]["sums"]
    assert (found["avg@4"], found["scored"], found["unscored"], found["errors"]) == (0.5, 2, 2, 0)
    assert "2 of 4" in shown
    assert "chat has no verifier" in shown


@pytest.mark.slow
def test_saved_responses_to_a_task_without_a_verifier_are_refused(call, tmp_path):
    saved(call, tmp_path, [{"task": "chat", "problem_id": 1, "response": "hi"}], "number").refused("needs the model")


@pytest.fixture(scope="module")
def teacher(random_model, tmp_path_factory):
    return perturbed(random_model, tmp_path_factory.mktemp("teacher") / "model")


@pytest.mark.slow
def test_the_kl_is_that_of_transformers_whatever_the_temperature_and_0_to_itself(call, tmp_path, random_model, teacher):
    def measured(url, teacher_url, out, *options):
        recipe = write_recipe(tmp_path, {"chat": {"teacher": teacher_url}}, student=random_model)
        shown = call("benchmark", "--url", url, "--recipe", recipe, "--out", out, "--samples=16", *options)
        assert "avg@" not in shown.succeeded().out
        return json.loads((tmp_path / out / "summary.json").read_text())["reverse_kl"]["chat"]

    with builtin({"student": random_model}) as student, builtin({"teacher": teacher}) as served:
        found, itself = measured(student, served, "a"), measured(student, student, "b")
        cold = measured(student, served, "c", "--set=sampling.temperature=0.1", "--set=sampling.top_k=1")
    sampled, whole = direct_kl(tmp_path / "a", random_model, teacher)
    assert found["mean"] == pytest.approx(sampled, abs=1e-5)
    assert 0 < found["ci95"][0] < whole < found["ci95"][1]
    assert 0 < found["truncated"] < 1
    assert cold["mean"] == pytest.approx(found["mean"], abs=1e-5)
    assert [itself["mean"], *itself["ci95"]] == pytest.approx([0, 0, 0], abs=1e-5)
    call("benchmark", "a", "--against", "b").refused("teachers differ")
    assert "not distinguishable" in call("benchmark", "a", "--against", "c").succeeded().out


@pytest.mark.slow
def test_the_command_serves_the_teacher_and_notices_other_data_or_verifier(call, tmp_path, random_model, teacher):
    def benchmark(verifier="exact", rows=40):
        own = {"teacher": str(teacher)}
        tasks = {"chat": own, "sums": own | {"answer_field": "answer", "verifier": verifier}}
        return call("benchmark", random_model, "--recipe", write_recipe(tmp_path, tasks, rows=rows), "--out=out")

    shown = benchmark().succeeded().out
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (list(summary["tasks"]), summary["complete"], "Lower is better" in shown) == (["sums"], True, True)
    expected, _ = direct_kl(tmp_path / "out", random_model, teacher)
    assert summary["reverse_kl"]["chat"]["mean"] == pytest.approx(expected, abs=1e-5)
    benchmark().succeeded()
    assert len(list((tmp_path / "out" / "attempts").iterdir())) == 1
    benchmark("number").refused("verifiers.sums")
    benchmark(rows=20).refused("problems.chat")


def test_a_larger_teacher_is_served_on_as_many_gpus_as_in_training():
    spec = load_spec("verl", "h100x1")
    sizes = [Fleet.of(spec).for_model(name, spec).tensor_parallel for name in ("base", "teacher-caesar_cipher")]
    assert sizes == [1, 2]
    assert for_queue(spec).benchmark.gpus == 2  # a smoke run's job
