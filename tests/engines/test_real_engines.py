"""Against vLLM and SGLang themselves, on the CPU. docs/benchmark.md says how to install them.

OPD_TEST_VLLM and OPD_TEST_SGLANG each name a virtual environment. An engine without one is skipped.
"""

import json
import os
import time
from collections import defaultdict
from pathlib import Path

import pytest
import torch

from opd.shared.engines import metric_names
from opd.shared.engines.client import EngineClient
from opd.shared.engines.probe import probe
from opd.shared.engines.servers import Serving, engine_server
from opd.shared.miniature.build import Miniature
from opd.shared.miniature.targets import target
from opd.shared.models.loading import load_model
from opd.shared.models.scoring import response_logprobs
from opd.shared.models.tokens import chat_prompt, load_tokenizer
from opd.shared.plan import Plan
from opd.shared.runtime.attempts import Start, attempts_in, new_attempt
from opd.shared.runtime.local import HOST, launched
from opd.shared.runtime.lock import locked
from opd.shared.runtime.ports import claimed_ports
from opd.shared.spec.loader import load_recipe, load_site
from opd.shared.tasks.problems import messages
from opd.shared.tasks.store import Store, sources, splits_of
from opd.shared.telemetry.windows import Servers
from support.commands import opd, sets, wait_for
from support.own_tasks import direct_kl, perturbed, write_recipe
from support.servers import builtin

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

ON_A_CPU = {
    "vllm": {
        "env": {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "VLLM_HOST_IP": HOST},
        "settings": {"dtype": "float32", "enforce-eager": True, "gpu-memory-utilization": 0.1},
    },
    "sglang": {
        "env": {"SGLANG_USE_CPU_ENGINE": "1"},
        "settings": {
            "device": "cpu",
            "dtype": "float32",
            "attention-backend": "torch_native",
            "sampling-backend": "pytorch",
            "grammar-backend": "none",
            "disable-overlap-schedule": True,
            "max-total-tokens": 8192,
        },
    },
}

# SGLang imports its CUDA kernels whatever the device. Here every name of them imports, and a call raises.
# Seeded sampling takes its random numbers from one more, which numpy stands in for.
NO_KERNELS = """
import importlib.abc, importlib.machinery, sys
import numpy, torch

__path__ = []

def random_bits(seeds, positions, columns):
    rows = [numpy.random.default_rng(key) for key in zip(seeds.tolist(), positions.tolist())]
    return torch.from_numpy(numpy.array([row.integers(2**32, size=len(columns)) for row in rows]))

library = torch.library.Library("sgl_kernel", "FRAGMENT")
library.define("murmur_hash32_cpu(Tensor seeds, Tensor positions, Tensor columns) -> Tensor")
library.impl("murmur_hash32_cpu", random_bits, "CPU")

def __getattr__(name):
    if name.startswith("__") or name == "scalar_type":
        raise AttributeError(name)
    def missing(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel.{name} needs a GPU")
    return missing

class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        if name.startswith("sgl_kernel.") and name != "sgl_kernel.scalar_type":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module):
        module.__getattr__ = __getattr__

sys.meta_path.append(Finder())
"""


@pytest.fixture(scope="module", params=ON_A_CPU)
def engine(request):
    if not os.environ.get(f"OPD_TEST_{request.param.upper()}"):
        pytest.skip(f"OPD_TEST_{request.param.upper()} is not set")
    return request.param


@pytest.fixture(scope="module")
def site(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp(f"{engine}-site")
    if engine == "sglang":
        (folder / "sgl_kernel.py").write_text(NO_KERNELS)
    env = {"PYTHONPATH": str(folder), "TORCHDYNAMO_DISABLE": "1", "GLOO_SOCKET_IFNAME": "lo", "DO_NOT_TRACK": "1"}
    runtime = {
        "environment": str(Path(os.environ[f"OPD_TEST_{engine.upper()}"]).absolute()),
        "env": env | ON_A_CPU[engine]["env"],
        "settings": ON_A_CPU[engine]["settings"],
    }
    own = {
        "scrape_interval_s": 0.5,
        "runtimes": {engine: runtime},
        "benchmark": {"engine": engine, "in_flight": 32},
    }
    (folder / "site.yaml").write_text(json.dumps(own))
    return folder / "site.yaml"


@pytest.fixture(scope="module")
def miniature(engine, tmp_path_factory):
    """The base, which is right about one time in five, with a top-k of 1 planted for a server to pick up."""
    recipe, folder = load_recipe("mini"), tmp_path_factory.mktemp("miniature")
    store = Store(folder / "data")
    for source in sources(recipe):
        store.write(source, splits_of(source))
    base = Miniature(recipe, store, folder).get("base")
    config = json.loads((base / "generation_config.json").read_text())
    (base / "generation_config.json").write_text(json.dumps(config | {"do_sample": True, "top_k": 1}))
    return base, store


@pytest.fixture(scope="module")
def server(engine, site, miniature, tmp_path_factory):
    """As a user might have started it: with a reasoning parser, and with the model's own sampling defaults."""
    the_site = load_site(str(site))
    usual = {"generation-config": "auto"} if engine == "vllm" else {"sampling-defaults": "model"}
    runtime = the_site.runtime(engine)
    runtime = runtime.model_copy(update={"settings": runtime.settings | usual | {"reasoning-parser": "qwen3"}})
    with locked(tmp_path_factory.mktemp("server")) as lock, claimed_ports() as ports:
        serving = Serving("base", miniature[0], 160, 1, 0.5, 32)
        process = engine_server(engine, "engine", serving, runtime, host=HOST, port=ports[0], gpus=None)
        attempt = new_attempt(lock.folder, Start(stage="test"))
        with launched(attempt, Plan(processes=[process]), the_site, lock) as running:
            wait_for(lambda: running.has_ended() or (attempt.captures / "engine.jsonl").exists(), seconds=1500)
            yield f"http://{HOST}:{ports[0]}", attempt


def summary(out):
    return json.loads((out / "summary.json").read_text())


def test_a_running_server_scores_like_the_built_in_one_and_its_metrics_agree(engine, server, miniature, tmp_path):
    url, attempt = server
    options = ["--recipe=mini", "--tasks=simple_geometry", "--samples=4"]
    with builtin({"base": miniature[0]}) as ours:
        opd("benchmark", "--url", ours, "--out", tmp_path / "ours", *options).succeeded()
    began, out = time.time(), tmp_path / "theirs"
    print(opd("benchmark", "--url", url, "--out", out, "--against", tmp_path / "ours", *options).succeeded().out)
    ended = time.time() + 2

    found = summary(out)["tasks"]["simple_geometry"]
    assert (found["scored"], found["errors"], summary(out)["engines"]) == (512, 0, [engine])
    assert found["avg@4"] > 0.08
    assert found["finished_thinking"] > 0.95
    assert abs(json.loads((out / "comparison.json").read_text())["tasks"]["simple_geometry"]["difference"]) < 0.08
    texts = defaultdict(set)
    for row in map(json.loads, (out / "responses.jsonl").read_text().splitlines()):
        texts[row["problem_id"]].add(row["response"])
    assert sum(map(len, texts.values())) > 2 * len(texts)

    def captured():
        return Servers(attempt.captures, attempt.start.started_at).window("benchmark", began, ended)

    generated, window = wait_for(lambda: captured().increase(metric_names.GENERATED_TOKENS)), captured()
    first_tokens = 512 * (engine == "sglang")  # which it counts as prefill
    print(f"/metrics counts {generated:.0f} tokens, and the responses hold {found['generated_tokens']}")
    assert generated == pytest.approx(found["generated_tokens"] - first_tokens, rel=0.01)
    assert window.increase(metric_names.FINISHED_REQUESTS) == pytest.approx(512, abs=1)
    assert window.increase(metric_names.COMPUTED_PROMPT_TOKENS) >= 512
    assert 0 < window.latency_quantiles(0.5)[0] < ended - began


def test_teacher_scores_match_transformers(server, miniature):
    folder, store = miniature
    tokenizer, model = load_tokenizer(folder), load_model(folder, torch.device("cpu"))
    problems = [*store.read("caesar_cipher", "dev")[:8], *store.read("simple_geometry", "dev")[:8]]
    prompts = [chat_prompt(tokenizer, messages(each, None)) for each in problems]
    responses = [tokenizer.encode(f"<think>7</think><answer>{each.answer}</answer>") for each in problems]
    expected = response_logprobs(model, prompts, responses).tolist()
    for _ in range(2):  # the second time, the server has the prompts in its cache
        scores = [score for row in EngineClient(server[0]).score(prompts, responses) for score in row]
        print(
            f"Largest gap over {len(scores)} tokens: {max(abs(a - b) for a, b in zip(scores, expected, strict=True))}"
        )
        assert scores == pytest.approx(expected, abs=1e-3)


def test_the_probe_passes_a_real_teacher(server, miniature):
    folder, store = miniature
    tokenizer, problem = load_tokenizer(folder), store.read("simple_geometry", "dev")[0]
    text = chat_prompt(tokenizer, messages(problem, None)), tokenizer.encode(target(problem))
    expected = response_logprobs(load_model(folder, torch.device("cpu")), [text[0]], [text[1]]).mean().item()
    assert probe(EngineClient(server[0]), "teacher", [text], len(tokenizer)) == pytest.approx(expected, abs=1e-3)


def test_the_command_starts_the_engine(engine, site, miniature, tmp_path):
    options = ["--recipe=mini", "--samples=1", *sets(data__dev_size=8), "--site", site]
    opd("benchmark", miniature[0], "--out", tmp_path / "out", *options).succeeded()
    found = summary(tmp_path / "out")
    assert (found["engines"], [each["scored"] for each in found["tasks"].values()]) == ([engine], [8, 8])
    assert (attempts_in(tmp_path / "out")[0].captures / "engine-0.jsonl").exists()


def test_the_held_out_kl_is_that_of_transformers(engine, site, random_model, tmp_path):
    teacher, out = perturbed(random_model, tmp_path / "teacher"), tmp_path / "out"
    recipe = write_recipe(tmp_path, {"chat": {"teacher": str(teacher)}})
    opd("benchmark", random_model, "--out", out, "--recipe", recipe, "--site", site, "--samples=8").succeeded()
    found, (expected, _) = summary(out)["reverse_kl"]["chat"], direct_kl(out, random_model, teacher)
    print(f"{engine} gives {found['mean']}, and transformers {expected}")
    assert (summary(out)["engines"], found["scored"]) == ([engine], 64)
    assert found["mean"] == pytest.approx(expected, abs=1e-4)
    rows = map(json.loads, (out / "responses.jsonl").read_text().splitlines())
    endings = {row["token_ids"][-1] for row in rows if row["status"] == "stop"}
    assert endings == {load_tokenizer(random_model).eos_token_id}
