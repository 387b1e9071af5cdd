"""verl itself is the judge here: its parser, its config classes and its replay buffer."""

import json
import os
import random
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from opd.frameworks.verl.adapter import PIN
from opd.shared.parity import flattened
from opd.shared.runtime.attempts import write_plan
from opd.shared.spec.shares import shares_of, turns
from support.plans import plan_for, process, run_process, verl_python

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("verl")]

ODD = Path("/runs/it's é, [a]=b \\")
TEACHER = "distillation.teacher_models.task_caesar_cipher"
SITE = "site.runtimes.verl.settings"
LORA, COLOCATE = "lora.rank=32", "layout.colocate=true"
FILE = "tasks.caesar_cipher={file: /data/prompts.csv, verifier: exact}"
ACCEPTED = {
    **{f"{layout}-mopd": (layout, "mopd") for layout in ("b200x2", "b200x4", "h100x3", "h100x4")},
    **{layout: (layout, "opd-caesar") for layout in ("b200x2", "b200x3", "b200x4", "h100x2", "h100x3", "h100x4")},
    "h100x1": ("h100x1", "qwen3-8b"),
    "h100x1-colocated": ("h100x1", "qwen3-8b", COLOCATE),
    "h100x1-lora": ("h100x1", "qwen3-8b", LORA),
    "b200x1": ("b200x1", "qwen3-8b"),
    "b200x1-colocated-lora": ("b200x1", "qwen3-8b", COLOCATE, LORA),
    "file": ("h100x3", "opd-caesar", FILE),
    "levers": (
        *("h100x3", "mopd", "layout.speculative_tokens=2", "layout.save_optimizer=false", LORA),
        *("tasks.caesar_cipher.weight=3", "layout.teachers.caesar_cipher.memory_fraction=0.7"),
    ),
    "changed": (
        *("h100x3", "mopd", "max_policy_lag=0", "samples_per_prompt=4", "optimizer.eps=1e-15", "sampling.top_k=20"),
        *("sampling.thinking=false", f"{SITE}.actor_rollout_ref.rollout.engine_kwargs.vllm.block_size=32"),
    ),
}
CAUGHT = {
    "weight_decy": f"{SITE}.actor_rollout_ref.actor.optim.weight_decy=0",
    "load_fromat": f"{SITE}.{TEACHER}.inference.load_fromat=auto",
    "save_frq": f"{SITE}.trainer={{+save_frq: 5}}",
}


def inside(script, plan, folder, *arguments):
    write_plan(folder, plan)
    env = os.environ | process(plan, "check").env | {"PYTHONPATH": str(folder / "hooks")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # else all of torch is compiled at every import
    argv = [verl_python(), "-P", Path(__file__).parent / "inside" / script, *arguments]
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """One process checks them all, since importing verl takes far longer than a check."""
    folder = tmp_path_factory.mktemp("judged")
    plans = {
        name: plan_for("verl", *case, **({"run": ODD} if name == "changed" else {})) for name, case in ACCEPTED.items()
    }
    plans |= {name: plan_for("verl", "h100x3", "mopd", setting) for name, setting in CAUGHT.items()}
    plans |= {"gone": plan_for("verl", "h100x3", finished=10), "defaults": plan_for("verl", "h100x3")}
    for name, plan in plans.items():
        write_plan(folder / name, plan)
    given = json.loads((folder / "defaults" / "check.json").read_text())
    left_out = ("load_format", "disable_log_stats", "weight_decay", "max_off_policy")
    given["config"] = [each for each in given["config"] if not any(word in each for word in left_out)]
    (folder / "defaults" / "check.json").write_text(json.dumps(given))
    inside("judge.py", plans["defaults"], folder, *(folder / name for name in plans))
    return lambda name, file="verdict": (folder / name / file).read_text()


@pytest.mark.parametrize("name", ACCEPTED)
def test_the_parser_resolves_the_plan_as_meant(judged, name):
    assert judged(name) == "accepted"


def test_the_resolved_values_are_the_recipes(judged):
    values = flattened(json.loads(judged("h100x3-mopd", "resolved.json"))["resolved"])
    actor = {key.removeprefix("actor_rollout_ref.actor."): value for key, value in values.items()}
    assert [actor[f"optim.{key}"] for key in ("lr", "betas", "weight_decay", "clip_grad")] == [1e-6, [0.9, 0.999], 0, 1]
    engine = [actor[f"engine.{key}"] for key in ("strategy", "model_dtype", "ulysses_sequence_parallel_size")]
    assert engine == ["fsdp2", "fp32", 2]
    assert (values["data.train_batch_size"], values["trainer.total_training_steps"]) == (128, 20)
    assert values[f"{TEACHER}.inference.max_model_len"] == 32_769


@pytest.mark.parametrize("key", CAUGHT)
def test_a_misspelt_key_is_caught(judged, key):
    assert "rejects" in judged(key)
    assert key in judged(key)


def test_a_checkpoint_that_is_gone_is_caught(judged):
    assert "global_step_10" in judged("gone")


def test_upstreams_defaults_would_be_caught(judged):
    for mismatch in (
        f"{TEACHER}.inference.load_format should be 'auto', but is 'dummy'",
        f"{TEACHER}.inference.disable_log_stats should be False, but is True",
        "rollout.disable_log_stats should be False, but is True",
        "weight_decay should be 0.0, but is 0.01",
        "max_off_policy_threshold should be 2, but is 8",
    ):
        assert mismatch in judged("defaults")


def test_start_up_crashes_at_the_stock_logging_level_and_not_at_ours(judged):
    assert "flush" in judged("b200x2-mopd", "logging-stock")
    assert judged("b200x2-mopd", "logging-ours") == "started"


def test_the_installed_version_is_the_pin(tmp_path):
    plan = plan_for("verl", "h100x3", folder=tmp_path)
    assert run_process(plan, "version", tmp_path, verl_python()).stdout.strip() == PIN


def schedule(seed, lag, in_flight, tasks=2, weights=None, **changes):
    """The sampler's settings as the adapter renders them, for batches of 12."""
    settings = ("batch_prompts=12", f"max_policy_lag={lag}", f"layout.in_flight={in_flight}")
    values = {
        each.key.rpartition(".")[2]: each.value for each in plan_for("verl", "h100x3", "mopd", *settings).settings
    }
    rendered = {
        "threshold": "max_off_policy_threshold",
        "strategy": "max_off_policy_strategy",
        "warmup": "num_warmup_batches",
    }
    shares = shares_of(12, dict(zip("abc", weights or [1] * tasks, strict=False)))
    sampler = {"tasks": list(shares)} | ({"shares": list(shares.values())} if weights else {})
    case = {"seed": seed, "lag": lag, "batch": 12, "order": turns(shares), "sampler": sampler}
    return case | {name: values[key] for name, key in rendered.items()} | changes


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("schedules"), random.Random(0)
    cases = {seed: schedule(seed, draw.randint(0, 3), draw.randint(8, 60), draw.randint(1, 3)) for seed in range(40)}
    for seed in range(40, 80):
        weights = [draw.randint(1, 5) for _ in range(draw.randint(2, 3))]
        cases[seed] = schedule(seed, draw.randint(0, 3), draw.randint(8, 60), weights=weights)
    cases |= {
        "ours": schedule(0, 1, 24),
        "stock": schedule(0, 1, 24, stock=True),
        "ours, one task": schedule(0, 1, 15, tasks=1),
        "stock, one task": schedule(0, 1, 15, tasks=1, stock=True),
        "threshold of 3": schedule(0, 1, 24, tasks=1, stock=True, threshold=3),
        "two batches ahead": schedule(0, 1, 24, stock=True, warmup=2),
        "stock at lag 3": schedule(0, 3, 48, stock=True),
        "dropping": schedule(0, 1, 24, strategy="drop"),
        "failure": schedule(0, 1, 24, fails="13"),
    }
    (folder / "cases.json").write_text(json.dumps(list(cases.values())))
    inside("schedules.py", plan_for("verl", "h100x3"), folder, folder)
    results = json.loads((folder / "trained.json").read_text())
    return {name: (case, batches) for (name, case), batches in zip(cases.items(), results, strict=True)}


def worst_lag(batches):
    return max(lag for batch in batches for *_, lag in batch)


def test_any_schedule_keeps_the_lag_and_the_shares_and_loses_nothing(trained):
    for case, batches in (trained[seed] for seed in range(80)):
        assert worst_lag(batches) <= case["lag"]
        for batch in batches:
            assert Counter(task for _, task, _ in batch) == Counter(case["order"])
        keys = [key for batch in batches for key, *_ in batch]
        assert len(set(keys)) == len(keys) == 8 * 12
        due = (8 - case["lag"]) * 12 + int(case["warmup"] * 12)
        assert {f"{number}_0_0" for number in range(due)} <= set(keys)


def test_the_lag_needs_both_the_threshold_and_the_limit_on_prompts_ahead(trained):
    assert [worst_lag(trained[name][1]) for name in ("ours", "threshold of 3", "two batches ahead")] == [1, 2, 2]
    assert worst_lag(trained["stock at lag 3"][1]) > 3


def test_the_stock_buffer_favours_the_quick_task_and_with_one_task_equals_ours(trained):
    assert Counter(task for _, task, _ in trained["stock"][1][0])["a"] > 6
    ours, stock = (
        [Counter(lag for *_, lag in batch) for batch in trained[f"{who}, one task"][1]] for who in ("ours", "stock")
    )
    assert ours == stock


def test_dropping_cannot_stall_the_buffer_and_a_failed_sample_ends_the_run(trained):
    assert [len(batch) for batch in trained["dropping"][1]] == [12] * 8
    assert "could not be generated or scored" in trained["failure"][1]
