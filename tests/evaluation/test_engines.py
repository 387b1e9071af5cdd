"""Benchmarks that start their own engines."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from opd.shared.engines.chat import ChatResponder
from opd.shared.engines.client import EngineClient
from opd.shared.engines.responder import Reply, Responder
from opd.shared.engines.servers import Serving, engine_server
from opd.shared.errors import BadInput, RunFailed
from opd.shared.models.loading import load_model
from opd.shared.models.tokens import load_tokenizer
from opd.shared.runtime.attempts import attempts_in
from opd.shared.spec.cluster import Runtime
from opd.shared.spec.loader import load_recipe, load_spec
from opd.shared.spec.recipe import Sampling
from opd.shared.tasks.problems import Problem
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.fingerprint import fingerprint
from opd.tools.evaluation.serving import Fleet
from support.commands import OPD, SAMPLES, background, needs_samples, opd, sets, tagged, wait_for
from support.exports import text_only_export
from support.servers import scripted

pytestmark = pytest.mark.slow
PROBLEM = Problem("simple_geometry", "one", "What is the angle?", "45")
ROOMY = ["--recipe=mini", "--tasks=caesar_cipher", *sets(sampling__context_tokens=512, data__dev_size=32)]


def text_of(reply):
    with scripted(lambda path, body: (200, reply)) as url:
        return ChatResponder(EngineClient(url, "model"), {}, Sampling(), None, None).respond(PROBLEM, 0, 1)[0].text


@needs_samples
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(("name", "text"), [("closed", "a</think>b"), ("unclosed", "aaaa")])
def test_recorded_replies_of_a_reasoning_parser(engine, name, text):
    assert (
        text_of(json.loads((SAMPLES / "engines" / f"{engine}_reasoning_{name}.json").read_text())["response"]) == text
    )


@pytest.mark.parametrize(
    ("message", "thinking_tokens", "text"),
    [
        ({"content": "a</think>b", "reasoning": None}, None, "a</think>b"),
        ({"content": "a <answer>", "reasoning_content": None}, 0, "a <answer>"),
        ({"content": "b", "reasoning": "a", "reasoning_content": "a"}, 1, "a</think>b"),
        ({"content": None, "reasoning": "a <answer>"}, 2, "a <answer>"),
        ({"content": "b", "reasoning": ""}, 0, "</think>b"),
        ({"content": "b", "reasoning_content": None}, 1, "</think>b"),
    ],
)
def test_thinking_is_recognised_with_or_without_a_parser(message, thinking_tokens, text):
    usage = {"completion_tokens_details": {"reasoning_tokens": thinking_tokens}}
    assert text_of({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}) == text


def test_a_sampler_that_stops_the_benchmark_keeps_what_was_paid_for(tmp_path):
    class Metered(Responder):
        slots, group, seeds, budget = 3, 2, [], 3

        def respond(self, problem, seed, count):
            self.seeds.append(seed)
            if self.seeds.index(seed) >= self.budget:
                raise RunFailed("over budget")
            return [Reply("</think><answer>45</answer>", "stop", 3)] * count

    benchmark, sampler = Benchmark("m", "m", load_recipe("mopd"), {PROBLEM.task: [PROBLEM]}, tmp_path), Metered()
    with pytest.raises(RunFailed, match="over budget"):
        benchmark.run([sampler])
    assert (benchmark.missing(), benchmark.is_done) == (2, False)
    sampler.budget = 9
    assert benchmark.run([sampler])["tasks"][PROBLEM.task]["per_problem"] == {"one": [8, 8]}
    assert len(sampler.seeds) == 5


@pytest.mark.parametrize(
    ("framework", "layout", "settings", "fleet"),
    [
        ("reference", "local", {}, ("builtin", 0, 1)),
        ("reference", "h100x3", {}, ("builtin", 8, 1)),
        ("verl", "h100x3", {}, ("vllm", 8, 2)),
        ("verl", "h100x3", {"gpus": 1}, ("vllm", 1, 1)),
        ("miles", "b200x2", {"engine": "SGLang", "gpus": 4, "tensor_parallel": 4}, ("sglang", 4, 4)),
        ("benchmark", "local", {}, ("builtin", 0, 1)),
        ("benchmark", "local", {"gpus": 4}, ("vllm", 4, 1)),
        ("benchmark", "local", {"tensor_parallel": 2}, ("vllm", 2, 2)),
    ],
)
def test_which_engines_are_started(framework, layout, settings, fleet):
    given = [f"site.benchmark.{key}={value}" for key, value in settings.items()]
    found = Fleet.of(load_spec(framework, layout, "mopd", None, given))
    assert found == Fleet(*fleet)
    assert [gpu for share in found.shares for gpu in share or ()] == list(range(found.gpus))


def test_the_sites_flags_win_over_ours_but_random_weights_are_refused(tmp_path):
    def command(**settings):
        serving, runtime = Serving("m", tmp_path, 32_768, 2, 0.8, 128), Runtime(settings=settings)
        return " ".join(engine_server("vllm", "e", serving, runtime, host="127.0.0.1", port=1, gpus=(0, 1)).argv)

    (tmp_path / "config.json").write_text('{"vision_config": {}}')
    assert all(part in command() for part in ("--language-model-only", "--tensor-parallel-size 2", "len 32768"))
    changed = command(max_num_seqs=9, language_model_only=False, **{"--hf-overrides": {"a": 1}})
    assert changed.endswith('--max-num-seqs 9 --generation-config vllm --hf-overrides {"a":1}')
    with pytest.raises(BadInput, match="random weights"):
        command(load_format="dummy")


def test_a_fingerprint_follows_the_weights_and_not_the_path(random_model, tmp_path):
    copy = Path(shutil.copytree(random_model, tmp_path / "copy"))
    assert fingerprint(copy) == fingerprint(random_model)
    weights = (copy / "model.safetensors").read_bytes()
    (copy / "model.safetensors").write_bytes(weights[:-1] + bytes([weights[-1] ^ 1]))
    assert fingerprint(copy) != fingerprint(random_model)


def test_a_text_only_export_of_a_vision_language_model_loads(random_model, tmp_path):
    whole, ids = text_only_export(tmp_path, load_tokenizer(random_model)), torch.tensor([[5, 6, 7, 8]])
    torch.testing.assert_close(load_model(tmp_path, torch.device("cpu"))(ids).logits, whole(ids).logits)


@pytest.fixture
def roomy_model(random_model, tmp_path):
    """Its context holds the miniature's prompts, which it reads letter by letter."""
    folder = Path(shutil.copytree(random_model, tmp_path / "model"))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 512}))
    return folder


def test_one_of_two_engines_is_killed_and_the_other_finishes(roomy_model, tmp_path):
    options = [*ROOMY, "--gpus=2", "--engine=builtin", *sets(site__benchmark__in_flight=16)]
    responses = tmp_path / "out" / "responses.jsonl"
    with background([*OPD, "benchmark", roomy_model, "--out", responses.parent, *options], tag=tmp_path) as process:
        wait_for(lambda: responses.exists() or process.poll() is not None, seconds=300)
        next(each for each in tagged(tmp_path) if "--max-model-len" in each.cmdline()).kill()
        assert not (responses.parent / "summary.json").exists()
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0, output
        assert not tagged(tmp_path)
    rows = [json.loads(line) for line in responses.read_text().splitlines()]
    assert len(rows) == 256
    assert not any("error" in row for row in rows)
    assert len({(row["problem_id"], row["sample"]) for row in rows}) == 256


def test_every_model_of_a_run_on_another_split(mini_run, tmp_path):
    options = ["--split=heldout", "--samples=1", "--tasks=caesar_cipher"]
    opd("benchmark", mini_run, *options).refused("--out")
    opd("benchmark", mini_run, *options, "--out", tmp_path).succeeded()
    found = {path.parent.name: json.loads(path.read_text()) for path in tmp_path.glob("*/summary.json")}
    assert found.keys() == {"base", "teacher-caesar_cipher", "update-200", "update-400", "update-600"}
    assert all(each["settings"]["split"] == "heldout" for each in found.values())
    assert "higher" in opd("benchmark", tmp_path / "update-600", "--against", tmp_path / "base").succeeded().out
    assert "6 of 6 are done" in opd("benchmark", mini_run).succeeded().out


def test_as_a_slurm_job(cluster, roomy_model, tmp_path):
    (tmp_path / "site.yaml").write_text("slurm: {partition: gpu}\nbenchmark: {gpus: 1}\n")
    options = [*ROOMY, "--samples=1", "--gpu-type=H100", "--out", tmp_path / "a b"]
    command = ["benchmark", roomy_model, "--slurm", "--site", tmp_path / "site.yaml", *options]
    assert cluster.opd(*command).succeeded().out.count("avg@1") == 1
    found = json.loads((tmp_path / "a b" / "summary.json").read_text())
    assert found["cost_usd"] == pytest.approx((found["startup_s"] + found["generating_s"]) / 3600 * 6.16)
    assert attempts_in(tmp_path / "a b")[0].start.job_id
    assert "Submitted" not in cluster.opd(*command).succeeded().out
