"""The frameworks' own parsers and functions judge the plans. Skipped without a checkout."""

import json
import random

import pytest

from opd.frameworks.registry import adapter_for
from opd.frameworks.slime_family.logs import read_endpoints, read_placements
from opd.shared.distill.schedule import lr_factor
from support.fake_sglang import FakeSglang
from support.plans import process
from support.servers import running
from support.slime_family import (
    CASES,
    LLAMA_3B,
    LLAMA_8B,
    QWEN_2_5_7B,
    QWEN_2_5_SMALL,
    QWEN_3_5_4B,
    QWEN_8B,
    QWEN_30B,
    QWEN_35B,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("layout", "recipe"), [*CASES, ("b200x3", "opd-caesar"), ("b200x4", "mopd"), ("h100x4", "mopd")]
)
def test_the_parser_resolves_the_recipe(checkout, tmp_path, layout, recipe):
    spec, launch, plan = checkout.prepare(tmp_path, layout, recipe)
    checkout.check(launch, plan).succeeded()
    stored = json.loads((launch.folder / "resolved.json").read_text())
    wanted = {
        "lr": 1e-6,
        "lr_decay_style": "constant",
        "weight_decay": 0,
        "adam_beta2": 0.999,
        "attention_dropout": 0,
        "hidden_dropout": 0,
        "calculate_per_token_loss": True,
        "global_batch_size": 128,
        "rollout_max_response_len": 30_720,
        "rollout_num_gpus": spec.role_gpus("policy"),
        "context_parallel_size": spec.layout.trainer.context_parallel,
        "start_rollout_id": 0,
    }
    assert {key: stored["resolved"][key] for key in wanted} == wanted


def test_the_parser_resolves_a_recipe_with_everything_changed(checkout, tmp_path):
    changes = "seed=7 updates=6 batch_prompts=32 samples_per_prompt=4 max_policy_lag=0 checkpoint_every=3"
    changes += " optimizer.lr=3e-5 optimizer.eps=1e-15 optimizer.weight_decay=0.1 optimizer.warmup_updates=2"
    changes += " sampling.thinking=false sampling.top_p=0.9 sampling.top_k=20"
    site = f"site.runtimes.{checkout.name}.settings="
    site += "{use_tis: true, balance-data: false, sglang-watchdog-timeout: 900, train-env-vars: {A: b}}"
    _, launch, plan = checkout.prepare(tmp_path / "a {run} é", "h100x3", "mopd", *changes.split(), site)
    checkout.check(launch, plan).succeeded()
    resolved = json.loads((launch.folder / "resolved.json").read_text())["resolved"]
    variables = {"A": "b", "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    assert [resolved[key] for key in ("use_tis", "balance_data", "train_env_vars")] == [True, False, variables]


@pytest.mark.parametrize("flag", ["weight-decy", "sglang-mem-fraction-statik", "clip-gra"])
def test_a_misspelt_or_shortened_flag_is_caught(checkout, tmp_path, flag):
    runtime = f"site.runtimes.{checkout.name}={{settings: {{{flag}: 1}}, other_flags: mem-fraction-statik}}"
    _, launch, plan = checkout.prepare(tmp_path, "b200x2", "mopd", runtime)
    result = checkout.check(launch, plan)
    assert result.status == 1
    assert f"--{flag} should be 1, but is unknown" in result.out or f"unrecognized arguments: --{flag}" in result.out


def test_a_resume_that_would_silently_start_again_is_caught(checkout, tmp_path):
    _, launch, plan = checkout.prepare(tmp_path, "b200x2", "mopd", finished=10)
    assert "--load should be" in checkout.check(launch, plan).out
    (tmp_path / "megatron/training").mkdir(parents=True)
    (tmp_path / "megatron/training/latest_checkpointed_iteration.txt").write_text("9")
    checkout.check(launch, plan).succeeded()


def test_weight_decay_dropout_and_lr_decay_are_on_unless_set(checkout, tmp_path):
    _, launch, plan = checkout.prepare(tmp_path, "b200x2", "mopd")
    left_out = ["--weight-decay", "--attention-dropout", "--hidden-dropout", "--lr-decay-style"]
    assert checkout.ask("defaults", launch, plan, *left_out) == [0.01, 0.1, 0.1, "linear"]


def test_on_h100x3_each_engine_gets_its_own_nodes_address_and_at_8_gpus_a_node_would_not(checkout, tmp_path):
    spec, launch, plan = checkout.prepare(tmp_path, "h100x3", "mopd")
    hosts = [launch.hosts[slot.node] for slot in spec.layout.slots(spec.recipe) if slot.role == "policy"]
    assert checkout.ask("engine_hosts", launch, plan, ",".join(hosts)) == hosts
    found = read_endpoints(launch.folder / "output.log")
    assert [each.metrics_url.split(":")[1] for each in found] == [f"//{host}" for host in hosts]
    assert checkout.ask("engine_hosts", launch, plan, ",".join(hosts), 8) != hosts


def test_roles_follow_the_order_of_addresses_and_land_where_the_layout_has_them(checkout, tmp_path):
    _, launch, plan = checkout.prepare(tmp_path, "h100x3", "mopd", hosts=["127.0.0.9", "127.0.0.10", "127.0.1.2"])
    nodes = [each for each in plan.processes if each.gpus and each.name.startswith("ray-")]
    gpus = [[launch.hosts[each.node], str(gpu)] for each in nodes for gpu in each.gpus]
    random.Random(0).shuffle(gpus)
    checkout.ask("roles", launch, plan, json.dumps(gpus))
    assert [(each.role, each.host, each.gpus) for each in read_placements(launch.folder / "output.log", 8)] == [
        ("trainer", "127.0.0.9", tuple(range(8))),
        ("policy", "127.0.0.10", tuple(range(2, 8))),
        ("policy", "127.0.1.2", tuple(range(2, 8))),
    ]


@pytest.mark.parametrize(("schedule", "warmup"), [("constant", 0), ("constant", 4), ("hold_then_decay", 3)])
def test_megatrons_scheduler_gives_the_recipes_rates(checkout, tmp_path, schedule, warmup):
    changes = [f"optimizer.schedule={schedule}", f"optimizer.warmup_updates={warmup}"]
    _, launch, plan = checkout.prepare(tmp_path, "b200x2", "mopd", *changes)
    wanted = [1e-6 * lr_factor(update, 20, warmup, schedule) for update in range(1, 21)]
    assert checkout.ask("learning_rates", launch, plan) == pytest.approx(wanted, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("script", "config"),
    [
        ("qwen3.5-35B-A3B", QWEN_35B),
        ("qwen3-30B-A3B", QWEN_30B),
        ("qwen3-8B", QWEN_8B),
        ("qwen3.5-4B", QWEN_3_5_4B),
        ("qwen2.5-7B", QWEN_2_5_7B),
        ("qwen2.5-0.5B", QWEN_2_5_SMALL),
        ("llama3.1-8B-Instruct", LLAMA_8B),
        ("llama3.2-3B-Instruct", LLAMA_3B),
    ],
)
def test_model_flags_from_a_config_parse_as_upstreams_own_do(checkout, tmp_path, script, config):
    _, launch, plan = checkout.prepare(tmp_path, "b200x2", "mopd", "layout.trainer.expert_parallel=1", config=config)
    checkout.check(launch, plan).succeeded()
    not_shape = ("--hf-checkpoint", "--custom-megatron-init-path")
    ours = [each.key for each in plan.settings if each.field == "student.model" and each.key not in not_shape]
    differences = checkout.ask("model_differences", launch, plan, script, *ours)
    differences.pop("use_rotary_position_embeddings", None)  # an older spelling of --position-embedding-type rope
    if config["model_type"] == "llama":
        differences.pop("max_position_embeddings", None)  # RoPE has no table of positions
        differences.pop("rotary_scaling_factor")  # upstream's scripts give the factor to YaRN, which is not in use
        assert differences.pop("rope_scaling_factor", None) == (["32.0", "8.0"] if config is LLAMA_3B else None)
    has_mtp = checkout.name == "miles" and config is QWEN_35B
    assert differences == ({"mtp_num_layers": ["0", "1"]} if has_mtp else {})


@pytest.mark.parametrize("config", [LLAMA_8B, LLAMA_3B])
def test_megatrons_rope_is_llamas_once_our_hook_has_run(checkout, tmp_path, config):
    _, launch, plan = checkout.prepare(tmp_path, "h100x1", "qwen3-8b", config=config)
    stock, hooked, wanted = checkout.ask("rope_frequencies", launch, plan)
    assert hooked == pytest.approx(wanted, rel=1e-5, abs=0)
    assert (stock == hooked) == (config is LLAMA_8B)


@pytest.mark.parametrize(
    ("layout", "config", "changes"),
    [
        ("h100x1", QWEN_8B, ""),
        ("h100x1", QWEN_8B, "layout.colocate=true layout.save_optimizer=false"),
        ("b200x1", QWEN_8B, ""),
        ("b200x1", QWEN_8B, "layout.colocate=true"),
        ("h100x1", LLAMA_3B | {"torch_dtype": "float32"}, "layout.colocate=true"),
        ("b200x1", QWEN_30B, "layout.trainer.expert_parallel=4 layout.trainer.cpu_optimizer=true"),
        ("h100x1", QWEN_3_5_4B, "layout.speculative_tokens=3 layout.colocate=true"),
        ("b200x2", QWEN_35B, "layout.speculative_tokens=2 layout.trainer.tokens_per_gpu=16384"),
    ],
)
def test_the_parsers_resolve_other_students_and_one_node(checkout, tmp_path, layout, config, changes):
    spec, launch, plan = checkout.prepare(tmp_path, layout, "qwen3-8b", *changes.split(), config=config)
    checkout.check(launch, plan).succeeded()
    resolved = json.loads((launch.folder / "resolved.json").read_text())["resolved"]
    assert resolved["offload_train"] == resolved["offload_rollout"] == spec.layout.colocate
    assert resolved["rollout_num_gpus"] == len(
        [gpu for slot in spec.layout.slots(spec.recipe) if slot.role == "policy" for gpu in slot.gpus]
    )
    argv = adapter_for(checkout.name).convert(spec, launch).processes[0].argv
    words = argv[argv.index(f"{checkout.source}/tools/convert_hf_to_torch_dist.py") :]
    ranks = argv[argv.index("--nproc-per-node") + 1]
    assert checkout.ask("conversion", launch, plan, json.dumps(words), ranks)[1] == launch.models["base"]


@pytest.mark.parametrize(("colocate", "policy"), [("false", [6, 7]), ("true", [0, 1, 2, 3, 4, 5])])
def test_on_one_node_the_engines_land_where_the_layout_has_them(checkout, tmp_path, colocate, policy):
    _, launch, plan = checkout.prepare(tmp_path, "h100x1", "qwen3-8b", f"layout.colocate={colocate}", config=QWEN_8B)
    gpus = [[launch.hosts[0], str(gpu)] for gpu in reversed(process(plan, "ray-0").gpus)]
    assert list(map(int, checkout.ask("roles", launch, plan, json.dumps(gpus), "rollout"))) == policy


def test_the_stock_reward_function_crashes_at_one_sample_a_prompt(checkout, tmp_path):
    _, launch, plan = checkout.prepare(tmp_path, "b200x2", "mopd")
    with running(FakeSglang()) as url:
        assert "__round__" in checkout.ask("stock_reward", launch, plan, url)


def test_sglangs_parser_takes_a_teachers_command(checkout, tmp_path):
    _, launch, plan = checkout.prepare(tmp_path, "h100x3", "mopd")
    args = checkout.ask("teacher", launch, plan, json.dumps(process(plan, "teacher-caesar_cipher").argv[3:]))
    assert (args["context_length"], args["mem_fraction_static"], args["enable_metrics"]) == (32_776, 0.8, True)
    assert args.get("tp_size", args.get("tensor_parallel_size")) == 2


def test_the_check_hands_the_teachers_flags_to_sglang(checkout, tmp_path):
    _, launch, plan = checkout.prepare(tmp_path, "h100x3", "mopd")
    path = launch.folder / "check.json"
    path.write_text(path.read_text().replace('"--chunked-prefill-size"', '"--chunked-prefil"'))
    result = checkout.check(launch, plan)
    assert result.status == 1
    assert "unrecognized arguments: --chunked-prefil" in result.out


def test_the_converters_parser_takes_its_command(checkout, tmp_path):
    spec, launch, plan = checkout.prepare(tmp_path, "h100x3", "mopd")
    argv = adapter_for(checkout.name).convert(spec, launch).processes[0].argv
    words = argv[argv.index(f"{checkout.source}/tools/convert_hf_to_torch_dist.py") :]
    found = checkout.ask("conversion", launch, plan, json.dumps(words))
    assert found == [str(tmp_path / "megatron/base"), launch.models["base"], 256]
