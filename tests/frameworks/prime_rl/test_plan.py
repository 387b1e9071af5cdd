import itertools
import json
import sys
from pathlib import Path

import pytest

from opd.frameworks.prime_rl.adapter import PrimeRL
from opd.shared.errors import BadInput, RunFailed
from support.plans import assert_golden, launch_for, plan_for, process, run_process, spec_for

PAIRS = [("b200x2", "mopd"), ("b200x2", "opd-caesar"), ("h100x3", "mopd"), ("h100x3", "opd-caesar")]
PAIRS += [("h100x2", "opd-caesar")]
SITE = "site.runtimes.prime-rl.settings"


def config(plan, name):
    return json.loads(plan.files[f"configs/{name}.json"])


@pytest.mark.parametrize(("layout", "recipe"), PAIRS)
def test_golden(layout, recipe):
    assert_golden(plan_for("prime-rl", layout, recipe), Path(__file__).parent / "golden" / f"{layout}-{recipe}.txt")


def test_cpu_offload_keeps_clipping_fp32_master_weights_and_ulysses():
    trainer = config(plan_for("prime-rl", "h100x3"), "trainer")
    model = trainer["model"]
    assert (model["fsdp_cpu_offload"], model["optim_cpu_offload"]) == (True, False)
    assert (trainer["optim"]["max_norm"], trainer["optim"]["weight_decay"]) == (1, 0)
    assert (model["optimization_dtype"], model.get("vlm")) == ("float32", None)
    assert (model["cp"], model["cp_style"], model["seq_len"]) == (2, "ulysses", 32_768)


@pytest.mark.parametrize("layout", ["b200x2", "h100x3", "b200x4", "h100x4"])
def test_the_separate_files_agree_with_each_other_and_with_the_processes(layout):
    plan = plan_for("prime-rl", layout)
    trainer, orchestrator = config(plan, "trainer"), config(plan, "orchestrator")
    for section in ("weight_broadcast", "rollout_transport", "max_steps"):
        assert trainer[section] == orchestrator[section]
    assert Path(orchestrator["output_dir"]).parent == Path(trainer["output_dir"])

    def urls(processes):
        return ["http://{host}:{port}/v1".format(**config(plan, each.name)["server"]) for each in processes]

    policy = [each for each in plan.processes if each.role == "policy"]
    assert trainer["weight_broadcast"]["inference_world_size"] == sum(len(each.gpus) for each in policy)
    assert orchestrator["model"]["client"]["admin_base_url"] == urls(policy)
    assert [f"{url}/v1" for url in process(plan, "router").argv[-len(policy) :]] == urls(policy)
    for index, source in enumerate(orchestrator["train"]["source"]):
        teachers = [each for each in plan.processes if each.teaches == source["name"]]
        assert source["algo"]["teacher"] == {"name": f"/models/teacher-{source['name']}", "base_url": urls(teachers)}
        for each in teachers:
            assert config(plan, each.name)["model"] == {
                "name": source["algo"]["teacher"]["name"],
                "max_model_len": 32_769,
                "enforce_eager": True,
            }
        server = config(plan, f"tasks-{source['name']}")
        assert server["env"] == source["env"]
        assert server["serve"]["address"] == f"tcp://127.0.0.1:{orchestrator['env_server_base_port'] + index}"


def test_the_trainer_is_compiled_only_without_context_parallelism():
    assert config(plan_for("prime-rl", "h100x3"), "trainer")["model"]["compile"] is None
    assert "compile" not in config(plan_for("prime-rl", "b200x2"), "trainer")["model"]


@pytest.mark.parametrize("layout", ["b200x2", "h100x3"])
def test_the_trainer_starts_through_our_hook_and_only_the_policy_has_cuda_graphs(layout):
    plan = plan_for("prime-rl", layout)
    assert process(plan, "trainer").argv[-3] == "opd_hooks.prime_rl.hooks.trainer"
    assert "hooks/opd_hooks/prime_rl/hooks/trainer.py" in plan.files
    engines = [each for each in plan.processes if each.role in ("policy", "teacher")]
    eager = {(each.role, config(plan, each.name)["model"].get("enforce_eager", False)) for each in engines}
    assert eager == {("policy", False), ("teacher", True)}


def test_the_router_waits_for_a_whole_response_at_one_token_a_second():
    options = dict(itertools.pairwise(process(plan_for("prime-rl", "h100x3"), "router").argv))
    assert int(options["--request-timeout-secs"]) > 30_720


def test_a_cpu_job_can_run_every_check_and_each_engine_is_shown_to_vllm():
    plan = plan_for("prime-rl", "h100x3")
    checks = {each.name for each in plan.processes if each.is_check}
    assert checks == {"version", "needs", "check-router", "check-engines", "check"}
    assert {name for each in checks for name in process(plan, each).after} == checks - {"version", "check"}
    shown = {Path(word).stem for word in process(plan, "check-engines").argv[3:]}
    assert shown == {each.name for each in plan.processes if each.role in ("policy", "teacher")}


def test_a_runtime_without_the_framework_is_told_what_it_lacks(tmp_path):
    spec = spec_for("prime-rl", "h100x3")
    launch = launch_for(spec, tmp_path, models=dict.fromkeys(spec.recipe.models, str(tmp_path)))
    (tmp_path / "config.json").write_text('{"layer_types": ["linear_attention"]}')
    done = run_process(PrimeRL().plan(spec, launch), "needs", launch.folder, sys.executable)
    assert done.returncode == 1
    assert "flash-linear-attention is not installed; tilelang is not installed, for the student's" in done.stderr


def test_a_trainer_on_two_nodes_shares_one_rendezvous():
    nodes = "[{trainer_gpus: 8}, {trainer_gpus: 8}, {teachers: 2, policy_engines: 3}]"
    plan = plan_for("prime-rl", "b200x2", "mopd", f"layout.nodes={nodes}")
    first, second = (set(process(plan, name).argv) for name in ("trainer", "trainer-1"))
    assert first ^ second == {"--node-rank=0", "--node-rank=1"}
    assert "--nnodes=2" in first


@pytest.mark.parametrize(
    ("layout", "setting", "words"),
    [
        ("local", "seed=0", "Use layout b200x2"),
        ("h100x3", "optimizer.eps=1e-6", "optimizer.eps"),
        ("h100x3", "optimizer.schedule=hold_then_decay", "Use constant"),
        ("h100x3", "sampling.top_p=0.9", "sampling.top_p"),
        ("h100x3", "sampling.top_k=20", "sampling.top_k"),
        ("h100x3", "sampling.temperature=3", "Use 1"),
        ("h100x3", "max_policy_lag=0", "one batch ahead"),
        ("h100x3", "samples_per_prompt=200", "layout.in_flight"),
        ("h100x3", "layout.trainer.context_parallel=1", "would be cut"),
        ("h100x3", "layout.trainer.expert_parallel=3", "must divide"),
        ("h100x3", "tasks.caesar_cipher.teacher={model: null, url: 'http://127.0.0.1:1'}", "not a url"),
        ("h100x3", f"{SITE}={{traner.optim.lr: 1}}", "Did you mean trainer"),
        ("h100x3", f"{SITE}={{orchestrator.train.source: [1]}}", "orchestrator.train.source.0"),
        ("h100x3", f"{SITE}={{orchestrator.train.source.2.ratio: 1}}", "from 0 to 1"),
        ("h100x3", f"{SITE}={{trainer.optim: null}}", "cannot both be set"),
        ("h100x3", f"{SITE}={{trainer.optim.lr.peak: 1}}", "cannot both be set"),
    ],
)
def test_what_it_cannot_express_is_refused(layout, setting, words):
    with pytest.raises(BadInput, match=words):
        plan_for("prime-rl", layout, "mopd", setting)


def test_a_site_setting_reaches_every_server_of_its_kind_and_no_other():
    plan = plan_for("prime-rl", "h100x3", "mopd", f"{SITE}={{policy: {{model: {{dtype: bfloat16}}}}}}")
    reached = {each.name for each in plan.processes if "bfloat16" in plan.files.get(f"configs/{each.name}.json", "")}
    assert reached == {f"policy-{number}" for number in range(6)}


def test_the_site_may_fill_a_section_that_we_turn_off():
    plan = plan_for("prime-rl", "h100x3", "mopd", f"{SITE}={{trainer.model.compile.fullgraph: false}}")
    assert config(plan, "trainer")["model"]["compile"] == {"fullgraph": False}
    assert "trainer.model.compile" not in json.loads(plan.files["check.json"])["expected"]


def test_only_a_whole_checkpoint_is_resumed_or_exported(tmp_path):
    spec = spec_for("prime-rl", "h100x3")
    launch, adapter, state = launch_for(spec, tmp_path), PrimeRL(), tmp_path / "prime-rl"
    whole = ["checkpoints/step_10/trainer/.metadata", "weights/step_10/STABLE"]
    for name in [*whole, "checkpoints/step_20/trainer/.metadata", "weights/step_20/model-00001.safetensors"]:
        (state / name).parent.mkdir(parents=True)
        (state / name).touch()
    assert adapter.resume_point(launch.run) == 10
    assert adapter.export(spec, launch, 10, tmp_path / "out") == state / "weights" / "step_10"
    assert adapter.export_gpus(spec) is None  # no job is needed
    with pytest.raises(RunFailed, match="update 20"):
        adapter.export(spec, launch, 20, tmp_path / "out")
    plan = plan_for("prime-rl", "h100x3", finished=10)
    assert [config(plan, name)["ckpt"]["resume_step"] for name in ("trainer", "orchestrator")] == [10, 10]
    assert process(plan, "data").argv[-1] == "10"
