import json
import math
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.frameworks.verl.adapter import Verl
from opd.frameworks.verl.checkpoints import saved_folder, saves_folder
from opd.frameworks.verl.data import write_prompts
from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from support.plans import assert_golden, launch_for, plan_for, prepared_run, process, run_process, spec_for


def passed(plan):
    return dict(each.lstrip("+").split("=", 1) for each in process(plan, "driver").argv[3:])


def with_site_settings(settings):
    spec = spec_for("verl", "h100x3")
    site = spec.site.model_validate({"name": "mine", "runtimes": {"verl": {"settings": settings}}})
    return Verl().plan(spec.model_copy(update={"site": site}), launch_for(spec))


@pytest.mark.parametrize(
    ("layout", "recipe"),
    [(layout, "mopd") for layout in ("b200x2", "b200x4", "h100x3", "h100x4")]
    + [(layout, "opd-caesar") for layout in ("b200x2", "b200x3", "b200x4", "h100x2", "h100x3", "h100x4")],
)
def test_golden(layout, recipe):
    assert_golden(plan_for("verl", layout, recipe), Path(__file__).parent / "golden" / f"{layout}-{recipe}.txt")


def test_teachers_load_their_weights_and_every_server_keeps_statistics():
    values = passed(plan_for("verl", "h100x3"))
    for task in ("caesar_cipher", "simple_geometry"):
        assert values[f"distillation.teacher_models.task_{task}.inference.load_format"] == "'auto'"
    assert [value for key, value in values.items() if key.endswith(".disable_log_stats")] == ["false"] * 3


def test_every_node_logs_at_warn_and_each_attempt_has_a_metrics_file_of_its_own():
    first, second = (plan_for("verl", "h100x3", folder=Path(f"/runs/r/attempts/{name}")) for name in "12")
    for name in ("ray-0", "ray-1", "ray-2", "driver"):  # the task runner is an actor, on any node
        assert process(first, name).env["VERL_LOGGING_LEVEL"] == "WARN"
        assert process(first, name).env["VERL_FILE_LOGGER_PATH"] == "/runs/r/attempts/1/metrics.jsonl"
        assert process(second, name).env["VERL_FILE_LOGGER_PATH"] == "/runs/r/attempts/2/metrics.jsonl"


_ONE_RANK = "layout.nodes=[{trainer_gpus: 2, teachers: 1, policy_engines: 1}]"  # so that it can take any batch
_SPEC = spec_for("verl", "h100x2", "opd-caesar", _ONE_RANK)


@given(batch=st.integers(1, 300), lag=st.integers(0, 3), in_flight=st.integers(1, 1000), group=st.integers(1, 4))
def test_prompts_sent_ahead_fit_the_lag_and_the_cap(batch, lag, in_flight, group):
    recipe = _SPEC.recipe.model_copy(
        update={"batch_prompts": batch, "max_policy_lag": lag, "samples_per_prompt": group}
    )
    spec = _SPEC.model_copy(
        update={"recipe": recipe, "layout": _SPEC.layout.model_copy(update={"in_flight": in_flight})}
    )
    plan = Verl().plan(spec, launch_for(spec))
    values = passed(plan)
    ahead = math.floor(float(values["trainer.v1.separate_async.num_warmup_batches"]) * batch)
    assert int(values["trainer.v1.sampler.max_off_policy_threshold"]) == lag + 1
    assert ahead <= lag * batch
    assert ahead == 0 or (batch + ahead) * group <= in_flight
    assert (batch + ahead) * group == in_flight or "layout.in_flight" in {each.field for each in plan.deviations}
    assert int(process(plan, "data").argv[-1]) * batch >= recipe.updates * batch + ahead


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("optimizer.schedule=hold_then_decay", "Use constant"),
        ("tasks.caesar_cipher.teacher={model: null, revision: null, url: 'http://127.0.0.1:9'}", "Give a model"),
        ("layout.trainer.tokens_per_gpu=8192", "first long sample.*\nUse layout h100x3"),
        ("layout.trainer.context_parallel=3", "must divide"),
        ("layout.nodes=[{trainer_gpus: 8}, {teachers: 2, policy_engines: 2}, {policy_engines: 4}]", "same number"),
    ],
)
def test_what_verl_cannot_do_is_refused(setting, words):
    with pytest.raises(BadInput, match=words):
        plan_for("verl", "h100x3", "mopd", setting)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"actor_rollout_ref.model.use_fused_kernels": True}, "never summed"),
        ({"algorithm.rollout_correction": {"bypass_mode": False, "rollout_is": "token"}}, "crashes"),
        ({"actor_rollout_ref.rollout.calculate_log_probs": False}, "need the sampler's"),
    ],
)
def test_a_raw_setting_that_crashes_or_breaks_the_gradient_is_refused(settings, words):
    with pytest.raises(BadInput, match=words):
        with_site_settings(settings)


def test_on_h100_the_plan_is_that_of_the_fast_published_run():
    plan = plan_for("verl", "h100x3")
    values = {key.rpartition(".")[2]: value for key, value in passed(plan).items()}
    wanted = {"ppo_max_token_len_per_gpu": "32768", "num_warmup_batches": "1.0", "gpu_memory_utilization": "0.8"}
    assert values.items() >= (wanted | {"bypass_mode": "true", "use_fused_kernels": "false"}).items()
    assert values["disable_custom_all_reduce"] == "true"
    for name in ("ray-0", "ray-1", "ray-2"):  # Ray may put the trainer on any
        assert process(plan, name).env["PYTORCH_CUDA_ALLOC_CONF"] == "expandable_segments:True"
    assert "flash-linear-attention" in json.loads(process(plan, "needs").argv[-1])["linear_attention"][0]


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("OPD_TEST_VLLM"), reason="OPD_TEST_VLLM is not set")
def test_vllms_parser_takes_the_engines_settings_and_catches_a_misspelt_one(tmp_path):
    python, raw = Path(os.environ["OPD_TEST_VLLM"], "bin", "python"), "actor_rollout_ref.rollout.engine_kwargs.vllm"
    runtime = f"site.runtimes.verl={{settings: {{{raw}.blok_size: 32}}, other_flags: blok_size}}"
    plan = plan_for("verl", "h100x3", "mopd", runtime, folder=tmp_path)
    policy, teachers = (run_process(plan, f"vllm-flags-{number}", tmp_path, python) for number in (0, 1))
    assert "vllm accepts verl's flags" in teachers.stdout, teachers.stderr
    assert "Mend runtimes.verl.settings" in policy.stderr


def test_the_ratio_is_to_the_models_own_probabilities_when_sampling_cuts_the_tail():
    values = passed(plan_for("verl", "h100x3", "mopd", "sampling.top_p=0.9"))
    assert values["actor_rollout_ref.rollout.logprobs_mode"] == "'raw_logprobs'"


def test_with_no_gpu_no_setting_of_the_recipe_changes():
    on_cpu, on_gpus = (plan_for("verl", layout, "mini-short") for layout in ("local", "b200x2"))
    theirs, ours = (
        [each for each in plan.settings if not each.field.startswith(("layout", "framework"))]
        for plan in (on_gpus, on_cpu)
    )
    assert ours == theirs
    assert [each.field for each in on_cpu.deviations] == ["framework"]


@pytest.mark.parametrize("setting", ["layout.device=cuda", "layout.gpu=H100", "layout.trainer.cpu_optimizer=true"])
def test_on_this_machine_what_needs_a_gpu_is_refused(setting):
    with pytest.raises(BadInput, match="CPU"):
        plan_for("verl", "local", "mini-short", setting)


def test_a_run_on_this_machine_says_how_to_install_verl(call):
    call("run", "verl", "local").refused("tools/install_verl.sh")


def test_a_run_folder_that_cannot_be_on_the_path_is_refused():
    with pytest.raises(BadInput, match="colon"):
        plan_for("verl", "h100x3", run=Path("/runs/10:30"))


def test_site_settings_are_passed_and_one_that_changes_the_recipe_is_a_deviation():
    plan = with_site_settings(
        {
            "actor_rollout_ref": {"rollout": {"enforce_eager": True, "engine_kwargs.vllm.block_size": 32}},
            "actor_rollout_ref.actor.optim.lr": 2e-6,
            "+trainer.note": "it's",
        }
    )
    assert {
        "actor_rollout_ref.rollout.enforce_eager=true",
        "++actor_rollout_ref.rollout.engine_kwargs.vllm.block_size=32",
        "actor_rollout_ref.actor.optim.lr=2e-06",
        r"++trainer.note='it\'s'",
    } <= set(process(plan, "driver").argv)
    assert "optimizer.lr" in {each.field for each in plan.deviations}
    with pytest.raises(BadInput, match=r"runtimes\.verl\.settings: '--eager'"):
        with_site_settings({"--eager": True})


def test_only_a_whole_checkpoint_is_resumed_and_only_when_asked(tmp_path):
    run = RunFolder(tmp_path)
    for update in (10, 20):
        saved_folder(run, update).mkdir(parents=True)
    assert Verl().resume_point(run) == 0
    for text, update in (("10", 10), ("", 20)):
        (saves_folder(run) / "latest_checkpointed_iteration.txt").write_text(text)
        assert Verl().resume_point(run) == update
    assert passed(plan_for("verl", "h100x3"))["trainer.resume_mode"] == "'disable'"
    resumed = passed(plan_for("verl", "h100x3", finished=10))
    assert resumed["trainer.resume_from_path"] == "'/runs/r/checkpoints/verl/global_step_10'"


@pytest.mark.slow
def test_rows_name_their_teacher_and_their_problem(tmp_path):
    write_prompts(prepared_run(spec_for("verl", "h100x3"), tmp_path), tmp_path / "rows", batches=2)
    rows = [json.loads(line) for line in (tmp_path / "rows").read_text().splitlines()]
    assert [row["data_source"] for row in rows] == ["caesar_cipher", "simple_geometry"] * 128
    assert all(row["extra_info"]["problem_id"].startswith(row["data_source"]) for row in rows)
