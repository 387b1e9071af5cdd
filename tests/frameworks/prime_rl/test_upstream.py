"""Prime-RL's own code as the judge. docs/frameworks/prime-rl.md says how to run these."""

import contextlib
import json
import os
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from opd.frameworks.common.prompts import training_prompts
from opd.frameworks.prime_rl.adapter import PrimeRL
from opd.shared.files import read_log
from opd.shared.runtime.ports import claimed_ports
from opd.shared.tasks.problems import messages
from support.chats import STUDENTS, chat, frozen_run, own_recipe
from support.checkouts import checkout
from support.commands import background, wait_for
from support.plans import launch_for, prepared_run, process, run_process, spec_for

pytestmark = pytest.mark.slow

ABSENT = """fla grpc jaxtyping modelexpress prime_cli prometheus_client pynvml ring_flash_attn torch torchao torchtitan
triton vllm wandb wandb_gql wandb_workspaces"""
PAIRS = [("b200x2", "mopd"), ("b200x2", "opd-caesar"), ("h100x3", "mopd"), ("h100x3", "opd-caesar")]
PAIRS += [("h100x2", "opd-caesar"), ("b200x3", "opd-caesar"), ("b200x4", "mopd"), ("h100x4", "mopd")]
SITE = "site.runtimes.prime-rl.settings"
MARKERS = """<|im_start|> <|im_end|> <|endoftext|> <think> </think> <tool_call> </tool_call> <tool_response>
</tool_response> <|vision_start|> <|vision_end|> <|image_pad|> <|video_pad|>"""
TEMPLATE = """{% if messages[-1].role == 'system' %}{{ raise_exception('No user query found in messages.') }}{% endif %}
{%- for each in messages %}<|im_start|>{{ each.role }}:{{ each.content }}<|im_end|>{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant:{% endif %}"""
"""Like Qwen3.5's, it raises on a system message alone."""
ORCHESTRATOR = """
import json, sys, types, transformers
from prime_rl.entrypoints.orchestrator import main
from vllm.entrypoints.scale_out.token_in_token_out.protocol import GenerateResponse
GenerateResponse.model_validate_json = lambda text: types.SimpleNamespace(**json.loads(text))
main()
"""


@pytest.fixture
def prime(tmp_path):
    return checkout("OPD_TEST_PRIME_RL", tmp_path / "absent", ABSENT.split(), "src", "packages/prime-rl-configs/src")


def check(prime, run, layout, recipe, *settings):
    spec = spec_for("prime-rl", layout, recipe, *settings)
    launch = launch_for(spec, run)
    done = prime.run(PrimeRL().plan(spec, launch), "check", launch.folder)
    return done, launch.folder / "resolved.json"


@pytest.mark.parametrize(("layout", "recipe"), PAIRS)
def test_the_parser_resolves_the_recipe(prime, tmp_path, layout, recipe):
    done, stored = check(prime, tmp_path, layout, recipe)
    assert done.returncode == 0, done.stdout + done.stderr
    trainer = json.loads(stored.read_text())["resolved"]["trainer"]
    assert (trainer["optim"]["max_norm"], trainer["model"]["optimization_dtype"]) == (1, "float32")


@pytest.mark.parametrize(
    "arguments",
    [
        ("b200x1", "qwen3-8b"),
        *(("h100x1", "qwen3-8b", f"student.model={student}") for student in STUDENTS),
        ("h100x1", "qwen3-8b", "lora={rank: 24}", "layout.save_optimizer=false", "layout.executor=local"),
        ("h100x3", "mopd", "layout.speculative_tokens=2", "layout.teachers={simple_geometry: {tensor_parallel: 1}}"),
        ("h100x3", None),
        ("b200x2", None),
    ],
    ids=str,
)
def test_the_parser_resolves_a_users_own_experiment(prime, tmp_path, arguments):
    layout, recipe, *settings = arguments
    done, _ = check(prime, tmp_path, layout, recipe or own_recipe(tmp_path), *settings)
    assert done.returncode == 0, done.stdout + done.stderr


def test_another_model_and_recipe(prime, tmp_path):
    changes = ("student.model=Qwen/Qwen3-30B-A3B", "optimizer.warmup_updates=4", "samples_per_prompt=4")
    done, _ = check(prime, tmp_path / "a b é", "h100x3", "mopd", "sampling.thinking=false", *changes)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("trainer.optim.weight_decy: 0", "weight.decy"),
        ("teacher.model.enforce_eagre: true", "enforce.eagre"),
        ("orchestrator.train.source.1.env.taskset.pth: x", "pth"),
        ("trainer.model.ep_comm_backend: deepep", "trainer.optim.max_norm should be 1.0, but is None"),
    ],
)
def test_a_misspelt_key_and_lost_clipping_are_caught(prime, tmp_path, setting, words):
    done, _ = check(prime, tmp_path, "h100x3", "mopd", f"{SITE}={{{setting}}}")
    assert done.returncode == 1
    assert any(words.replace(".", each, 1) in done.stdout + done.stderr for each in "._-")


def write_tokenizer(folder):
    """A token for each byte, and Qwen's markers."""
    tokenizer = Tokenizer(models.BPE({each: id_ for id_, each in enumerate(pre_tokenizers.ByteLevel.alphabet())}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(MARKERS.split())
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def orchestrate(prime, plan, folder):
    """The real task servers and the real orchestrator, as the plan starts them."""
    assert run_process(plan, "data", folder).returncode == 0
    orchestrator = process(plan, "orchestrator")
    env = {**orchestrator.env, **prime.env(orchestrator), "HF_HUB_OFFLINE": "1"}
    commands = [each.argv[1:] for each in plan.processes if each.role == "tasks"]
    with contextlib.ExitStack() as stack:
        for number, arguments in enumerate([*commands, [Path(__file__).with_name("peers.py"), folder]]):
            logged = ["sh", "-c", 'exec "$@" >"$0" 2>&1', folder / f"{number}.log", prime.python, *arguments]
            stack.enter_context(background(logged, folder, **env))
        argv = [prime.python, "-c", ORCHESTRATOR, *orchestrator.argv[-2:]]
        done = subprocess.run(argv, env=os.environ | env, capture_output=True, text=True, check=False, timeout=400)
        assert done.returncode == 0, done.stdout + done.stderr
        wait_for(lambda: [each for each in PrimeRL().updates(folder) if each.update == 8])


@pytest.mark.parametrize("finished", [0, 2, 7])
def test_the_real_orchestrator_distils_our_prompts_and_we_read_its_records(prime, tmp_path, finished):
    spec = spec_for("prime-rl", "b200x2", "mopd", "updates=8", "batch_prompts=8", "layout.in_flight=6")
    run, adapter = prepared_run(spec, tmp_path / "run"), PrimeRL()
    write_tokenizer(tmp_path / "base")
    with claimed_ports() as ports:
        launch = launch_for(spec, run.path, hosts=["127.0.0.1"] * 2, ports=ports, finished=finished)
        launch.models["base"] = str(tmp_path / "base")
        orchestrate(prime, adapter.plan(spec, launch), launch.folder)

    asked = json.loads((launch.folder / "sampling.json").read_text())
    assert [asked[key] for key in ("max_tokens", "temperature", "top_p", "top_k")] == [30_720, 1, 1, -1]
    assert (launch.folder / "timeout.txt").read_text() == "none"
    received = list(read_log(launch.folder / "batches.jsonl"))
    assert {(task, score) for _, task, score, _ in received} == {("caesar_cipher", -1), ("simple_geometry", -2)}

    samples, updates = list(adapter.samples(launch.folder)), adapter.updates(launch.folder)
    ours = Counter((each.update, each.task, each.prompt_tokens + each.response_tokens) for each in samples)
    assert ours == Counter((step, task, tokens) for step, task, _, tokens in received)
    assert [(each.update, each.samples) for each in updates] == [(number, 8) for number in range(finished + 1, 9)]
    assert sum(each.train_tokens for each in updates) == sum(row[-1] for row in received)
    if len(updates) > 1:  # with one update left there is no weight sync for a response to go stale in
        assert sum(each.filtered for each in updates) >= 1
    assert {(each.status, each.response, each.response_tokens) for each in samples} == {
        ("stop", "hm</think><answer>A</answer>", 22),
        ("length", "still thinking", 14),
    }
    assert all(each.policy_version >= finished and 0 <= each.lag <= 3 for each in samples)
    early = {each.problem.problem_id for each in training_prompts(run, range(finished + 1, finished + 5))}
    assert {each.problem_id for each in samples if each.update == finished + 1} <= early


def orchestrate_chats(prime, folder, *settings, finished=0):
    spec = spec_for(
        "prime-rl", "b200x2", own_recipe(folder), "updates=8", "batch_prompts=8", "layout.in_flight=6", *settings
    )
    run = frozen_run(spec, folder / "run")
    write_tokenizer(folder / "base")
    with claimed_ports() as ports:
        launch = launch_for(spec, run.path, hosts=["127.0.0.1"] * 2, ports=ports, finished=finished)
        launch.models["base"] = str(folder / "base")
        orchestrate(prime, PrimeRL().plan(spec, launch), launch.folder)
    return run, launch.folder


def test_the_real_orchestrator_trains_on_the_last_reply_alone_of_weighted_chats(prime, tmp_path):
    run, attempt = orchestrate_chats(prime, tmp_path)
    assert {(task, score) for _, task, score, _ in read_log(attempt / "batches.jsonl")} == {
        ("support", -1),
        ("sums", -2),
    }

    def rendered(turns):
        return (
            "".join(f"<|im_start|>{each['role']}:{each['content']}<|im_end|>" for each in turns)
            + "<|im_start|>assistant:"
        )

    prompts = {
        "support": {rendered(chat(number)) for number in range(200)},
        "sums": {rendered(messages(each, None)) for each in run.data.read("sums", "train")},
    }
    trained = list(read_log(attempt / "trained.jsonl"))
    assert all(prompt in prompts[task] for task, prompt, _ in trained)
    assert {reply for *_, reply in trained} == {"still thinking", "hm</think><answer>A</answer><|im_end|>"}
    samples, find = list(PrimeRL().samples(attempt)), run.data.finder(["support", "sums"])
    assert Counter(find(each.problem_id).task for each in samples) == Counter(task for task, *_ in trained)
    assert len(samples) == 64
    assert 40 < sum(each.task == "support" for each in samples) < 58  # 48 on average, from its own seed


def test_the_real_orchestrator_resumes_with_the_saved_lora_and_loads_each_new_one(prime, tmp_path):
    saved = tmp_path / "run" / "prime-rl" / "weights" / "step_4" / "lora_adapters"
    saved.mkdir(parents=True)
    (saved / "adapter_config.json").write_text("{}")
    _, attempt = orchestrate_chats(prime, tmp_path, "lora={rank: 8}", finished=4)
    loaded = [Path(each["lora_path"]) for each in read_log(attempt / "adapters.jsonl")]
    assert (loaded[0].name, (loaded[0] / "adapter_config.json").exists()) == ("step_4", True)
    assert {each.name for each in loaded} > {"step_4"}
    assert {model for model, _ in read_log(attempt / "prompts.jsonl")} == {"student"}
