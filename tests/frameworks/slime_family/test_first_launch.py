"""What a parser accepts, and a first launch on GPUs would still fail on or train wrongly with."""

import json
import sys
from types import SimpleNamespace as Record

import pytest

from opd.frameworks.registry import adapter_for
from opd.frameworks.slime_family.checkpoints import Checkpoints
from opd.frameworks.slime_family.hooks.engines import log_engines, syncs_seen
from opd.frameworks.slime_family.logs import read_endpoints
from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from support.fake_sglang import FakeSglang
from support.plans import launch_for, plan_for, process, run_process, spec_for
from support.servers import running
from support.slime_family import FRAMEWORKS, flags

both = pytest.mark.parametrize("framework", FRAMEWORKS)


@both
def test_the_ratio_is_to_the_sampler_unless_the_site_asks_for_a_truncated_one(framework):
    plan = plan_for(framework, "b200x2")
    assert {"--use-rollout-logprobs": True, "--eps-clip": 1, "--loss-type": "custom_loss"}.items() <= flags(
        plan
    ).items()
    assert "measured gradient error" in [each.key for each in plan.settings]
    plan = plan_for(framework, "b200x2", "mopd", f"site.runtimes.{framework}.settings.use_tis=true")
    assert not flags(plan)["--use-rollout-logprobs"]
    assert "measured gradient error" not in [each.key for each in plan.settings]
    assert any("--use-tis" in each.reason for each in plan.deviations if each.field == "loss")


def test_slime_sums_gradients_over_context_ranks_where_it_has_any():
    assert flags(plan_for("slime", "h100x3"))["--custom-megatron-init-path"].endswith(".sum_context_gradients")
    assert "--custom-megatron-init-path" not in flags(plan_for("slime", "b200x2"))


def test_miles_converts_the_multi_token_layer_and_trains_without_it():
    spec = spec_for("miles", "b200x2")
    given = flags(plan_for("miles", "b200x2"))
    assert (given["--mtp-num-layers"], given["--mtp-loss-scaling-factor"]) == (0, 0)
    assert "--mtp-num-layers 1" in " ".join(adapter_for("miles").convert(spec, launch_for(spec)).processes[0].argv)


def test_a_resumed_run_keeps_the_flags_that_shaped_its_checkpoint(tmp_path, monkeypatch):
    earlier = {"--mtp-num-layers": 1, "--use-precision-aware-optimizer": False}
    (tmp_path / "samples").mkdir()
    (tmp_path / "samples/10.jsonl").touch()
    (tmp_path / "check.json").write_text(json.dumps({"config": {"flags": earlier}}))
    monkeypatch.setattr(RunFolder, "attempts", lambda *_: [Record(path=tmp_path), Record(path=tmp_path / "failed")])
    given = flags(plan_for("miles", "b200x2", finished=10))
    assert (earlier | {"--mtp-loss-scaling-factor": 0}).items() <= given.items()


def test_a_checkpoint_that_megatron_cannot_load_is_refused_before_any_job(monkeypatch):
    monkeypatch.setattr(Checkpoints, "latest", lambda _: 10)
    monkeypatch.setattr(Checkpoints, "flags_of", lambda *_: {"--optimizer-cpu-offload": True})
    with pytest.raises(BadInput, match="without our optimizer hook"):
        plan_for("miles", "h100x3")
    assert plan_for("miles", "h100x3", "mopd", "updates=10").processes  # a finished run still opens
    ours = flags(plan_for("miles", "h100x3", "mopd", "updates=10"))
    monkeypatch.setattr(Checkpoints, "flags_of", lambda *_: ours)
    assert plan_for("miles", "h100x3", finished=10).processes


@both
@pytest.mark.parametrize("layout", ["b200x2", "h100x3"])
def test_memory_settings_and_expert_kernels_are_those_that_have_run(framework, layout):
    plan = plan_for(framework, layout)
    wanted = {
        "--use-precision-aware-optimizer": True,
        "--train-env-vars": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
        "--sglang-moe-runner-backend": "triton",
        "--sglang-ep-size": 2,
        "--sglang-mamba-radix-cache-strategy": "extra_buffer",
    }
    assert wanted.items() <= flags(plan).items()
    assert not any("PYTORCH_CUDA_ALLOC_CONF" in each.env for each in plan.processes)
    teacher = " ".join(process(plan, "teacher-caesar_cipher").argv)
    assert all(words in teacher for words in ("--mem-fraction-static 0.8 ", "--moe-runner-backend triton"))


@both
def test_versions_packages_and_parsers_are_checked_without_a_gpu(framework):
    plan = plan_for(framework, "h100x3")
    checks = {each.name: each for each in plan.processes if each.is_check}
    assert list(checks) == ["version", "version-megatron", "version-sglang", "needs", "check"]
    assert all(not each.gpus and checks.keys() >= set(each.after) for each in checks.values())
    assert "flash-linear-attention" in checks["needs"].argv[-1]
    teachers = json.loads(plan.files["check.json"])["config"]["teachers"]
    assert teachers == [each.argv[3:] for each in plan.processes if each.teaches]
    assert adapter_for(framework).export_gpus(spec_for(framework, "h100x3")) == 0


@pytest.mark.parametrize(
    ("versions", "counts"),
    [(["2", "3"], [2, 3]), ([Record(spans=[Record(version="2"), Record(version="3")])], [2, 3]), (["default"], [0])],
)
def test_weight_versions_are_read_in_both_shapes(versions, counts):
    assert syncs_seen(Record(weight_versions=versions, response_length=5)) == counts


@pytest.mark.parametrize("versions", [[{"version": "2"}], ["v2"], []])
def test_weight_versions_of_another_shape_end_the_run(versions):
    with pytest.raises(RuntimeError, match="cannot be checked"):
        syncs_seen(Record(weight_versions=versions, response_length=5))


def test_engines_that_are_not_logged_are_found_through_the_router(tmp_path, capsys):
    router, log = FakeSglang(), tmp_path / "trainer.log"
    with running(router) as url:
        log_engines(url)
        router.broken = True
        log_engines(url)
    log.write_text(capsys.readouterr().out)
    assert [(each.name, each.metrics_url) for each in read_endpoints(log)] == [("policy-0", f"{url}/metrics")]
    assert "does not list its engines" in log.read_text()


@pytest.mark.parametrize(
    ("error", "status"), [("libcuda.so.1: cannot open shared object file", 0), ("No module named 'sglang'", 1)]
)
def test_only_a_missing_driver_leaves_the_parsers_to_the_gpu_job(tmp_path, error, status):
    (tmp_path / "miles.py").write_text(f"raise ImportError({error!r})")
    plan = plan_for("miles", "b200x2", "mopd", f"site.runtimes.miles.source={tmp_path}", folder=tmp_path / "attempt")
    done = run_process(plan, "check", tmp_path / "attempt", sys.executable, CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, "left to the GPU job" in done.stdout) == (status, status == 0)
    assert error in done.stderr
