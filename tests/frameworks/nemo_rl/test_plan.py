import re
from pathlib import Path

import pytest
import yaml

from opd.frameworks.nemo_rl.adapter import NemoRL
from opd.shared.errors import BadInput, RunFailed
from support.commands import SAMPLES, needs_samples
from support.plans import assert_golden, launch_for, plan_for, process, spec_for

PAIRS = [("b200x3", "opd-caesar"), ("b200x4", "mopd"), ("b200x4", "opd-caesar")]
PAIRS += [("h100x4", "mopd"), ("h100x4", "opd-caesar")]


def config(*arguments):
    return yaml.safe_load(plan_for("nemo-rl", *arguments).files["config.yaml"])


def is_fatal(line):
    return any(re.search(each, line) for each in process(plan_for("nemo-rl", "b200x4"), "driver").fatal_patterns)


@pytest.mark.parametrize(("layout", "recipe"), PAIRS)
def test_golden(layout, recipe):
    assert_golden(plan_for("nemo-rl", layout, recipe), Path(__file__).parent / "golden" / f"{layout}-{recipe}.txt")


def test_the_router_trains_from_the_first_update_on_a_pinned_moe_backend():
    policy = config("b200x4")["policy"]
    megatron = policy["megatron_cfg"]
    assert megatron["freeze_moe_router"] is False
    assert (megatron["scheduler"]["lr_warmup_iters"], megatron["scheduler"]["lr_warmup_init"]) == (0, 1e-6)
    assert (megatron["optimizer"]["min_lr"], megatron["optimizer"]["weight_decay"]) == (1e-6, 0)
    assert policy["generation"]["vllm_kwargs"] == {"moe_backend": "triton"}


@pytest.mark.parametrize(("layout", "recipe"), PAIRS)
def test_one_node_is_left_for_the_trainer(layout, recipe):
    """NeMo-RL gives the trainer whatever the others leave."""
    ours = config(layout, recipe)
    teachers = ours["on_policy_distillation"]
    each = teachers["non_colocated_teachers"]["default_teacher_cfg"]["num_nodes"]
    policy = ours["policy"]["generation"]["colocated"]["resources"]["num_nodes"]
    assert ours["cluster"]["num_nodes"] - policy - each * len(teachers["teacher_model_by_agent_name"]) == 1


@pytest.mark.parametrize("layout", ["b200x4", "h100x4"])
def test_gradients_are_summed_in_fp32_and_the_loss_is_no_deviation(layout):
    assert config(layout)["policy"]["megatron_cfg"]["distributed_data_parallel_config"] == {"grad_reduce_in_fp32": True}
    assert "loss" not in {each.field for each in plan_for("nemo-rl", layout).deviations}


@pytest.mark.parametrize("image", ["/nemo.sqsh", "null"])
def test_a_cpu_job_can_run_every_check_and_an_images_workers_are_checked_in_their_own_python(image):
    plan = plan_for("nemo-rl", "h100x4", "mopd", f"site.runtimes.nemo-rl.image={image}")
    checks = {each.name: each.argv[0] for each in plan.processes if each.is_check}
    workers = {"needs-megatron": "python-MegatronPolicyWorker", "check-engines": "python-VllmAsyncGenerationWorker"}
    driver = dict.fromkeys(("version", "needs", "check"), process(plan, "driver").argv[0])
    assert checks == (driver if image == "null" else driver | workers)
    assert {name for each in checks for name in process(plan, each).after} == checks.keys() - {"version", "check"}


def test_a_later_attempt_has_the_same_checkpoints_and_prompts_to_resume_from():
    first = plan_for("nemo-rl", "h100x4")
    later = plan_for("nemo-rl", "h100x4", finished=10, folder=Path("/runs/r/attempts/002-train"))
    assert later.model_dump_json().replace("002-train", "001-train") == first.model_dump_json()
    assert config("h100x4")["checkpointing"]["checkpoint_dir"] == "/runs/r/nemo-rl/checkpoints"


def test_a_failed_weight_sync_is_fatal_and_a_good_one_is_not():
    assert is_fatal("(Worker pid=1) Error: Worker failed to update weights. Results: [False]")
    assert is_fatal("❌ Policy generation refit failed: boom")
    assert not is_fatal("✅ Policy generation refit completed successfully")


@needs_samples
def test_the_sample_of_a_failed_first_sync_ends_at_its_first_error():
    lines = (SAMPLES / "failures" / "08-first-refit.log").read_text().splitlines()
    assert "shard_dim=0" in next(filter(is_fatal, lines))


@pytest.mark.parametrize(
    ("layout", "setting", "words"),
    [
        ("b200x2", "seed=0", "whole nodes.*\nUse layout b200x4"),
        ("h100x3", "seed=0", "whole nodes.*\nUse layout h100x4"),
        ("b200x4", "batch_prompts=100", "data-parallel"),
        ("h100x4", "layout.trainer.expert_parallel=3", "must divide"),
        ("h100x4", "layout.trainer.context_parallel=1", "tokens_per_gpu"),
        ("h100x4", "site.runtimes.nemo-rl.settings={grpo: 1}", "cannot both be set"),
        ("h100x4", "max_policy_lag=0", "max_policy_lag"),
        ("h100x4", "optimizer.schedule=hold_then_decay", "Use constant"),
        ("h100x4", "sampling.top_k=20", "sampling.top_k"),
        ("h100x4", "sampling.top_p=0.9", "sampling.top_p"),
        ("h100x4", "tasks.caesar_cipher.teacher={model: null, url: 'http://127.0.0.1:1'}", "not a url"),
    ],
)
def test_what_it_cannot_express_is_refused(layout, setting, words):
    with pytest.raises(BadInput, match=words):
        plan_for("nemo-rl", layout, "mopd", setting)


def test_no_checkpoint_that_the_recipe_asks_for_is_deleted():
    assert config("h100x4", "mopd", "checkpoint_every=3")["checkpointing"]["keep_top_k"] == 7


def test_only_a_whole_checkpoint_is_resumed_or_exported(tmp_path):
    spec = spec_for("nemo-rl", "h100x4")
    launch, adapter, saved = launch_for(spec, tmp_path), NemoRL(), tmp_path / "nemo-rl" / "checkpoints"
    for name in ("step_10", "tmp_step_20"):
        (saved / name).mkdir(parents=True)
    assert adapter.resume_point(launch.run) == 10
    (converter,) = adapter.export(spec, launch, 10, tmp_path / "out").processes
    assert {str(saved / "step_10/policy/weights/iter_0000000"), str(tmp_path / "out")} < set(converter.argv)
    assert (converter.gpus, adapter.export_gpus(spec)) == ((0,), 1)  # it reads a GPU's random state
    with pytest.raises(RunFailed, match="update 20"):
        adapter.export(spec, launch, 20, tmp_path / "out")
