"""This machine's GPUs, without Slurm."""

import json
import os
import re
import shlex
import shutil
import signal
import sys
from collections import defaultdict
from unittest import mock

import pytest

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput
from opd.shared.plan import Placement, Plan
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.allocation import Node
from opd.shared.runtime.attempts import Start, new_attempt
from opd.shared.runtime.devices import visible_devices
from opd.shared.spec.loader import load_spec
from opd.tools.campaign import workstation
from opd.tools.campaign.preview import preview
from opd.tools.campaign.resolve import resolve_all
from opd.tools.campaign.stored_spec import changes
from opd.tools.campaign.supervising import TrainingWatch
from support.commands import OPD, ROOT, TAG, assert_whole, background, case_study, opd, sets, tagged, wait_for
from support.gpus import H100, pretend_gpus
from support.image import built_image
from support.toy_inputs import write_models_and_recipe

TURNS = frozenset({"layout.colocate", "layout.colocate_teachers"})
ONE_TEACHER, TWO_TEACHERS = "qwen3-8b", "mini-short"
ON_ONE_GPU = "layout.teacher.tensor_parallel=1"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda count, name=H100, **more: pretend_gpus(monkeypatch, tmp_path, [name] * count, **more)


def resolved(*settings, framework="verl", layout="local", recipe=ONE_TEACHER):
    return resolve_all(framework, layout, recipe, None, settings, True, False, False)[0]


def counts(spec):
    return tuple(spec.role_gpus(role) for role in ("trainer", "policy", "teacher"))


@pytest.mark.parametrize(
    ("gpus", "recipe", "shares"),
    [
        (3, ONE_TEACHER, (1, 1, 1)),
        (4, ONE_TEACHER, (2, 1, 1)),
        (8, ONE_TEACHER, (4, 3, 1)),
        (4, TWO_TEACHERS, (1, 1, 2)),
        (8, TWO_TEACHERS, (4, 2, 2)),
    ],
)
def test_local_shares_the_gpus_out(machine, gpus, recipe, shares):
    machine(gpus)
    spec = resolved(ON_ONE_GPU, recipe=recipe)
    layout = spec.layout
    assert (counts(spec), layout.gpu, layout.total_gpus, layout.colocate) == (shares, "H100", gpus, False)
    assert (layout.place.executor, layout.place.owns_nodes, spec.site.update_timeout) == ("local", False, 1800)
    ray = next(each for each in preview(spec, RunFolder(ROOT / "run")).processes if each.name == "ray-0")
    assert (ray.gpus, "--node-ip-address=127.0.0.1" in ray.argv) == (tuple(range(gpus)), True)
    assert ray.env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"


@pytest.mark.parametrize(
    ("follows", "gpus", "recipe", "shares"),
    [
        (TURNS, 1, ONE_TEACHER, (1, 1, 1)),
        (TURNS, 2, TWO_TEACHERS, (2, 2, 2)),
        ({"layout.colocate"}, 2, ONE_TEACHER, (1, 1, 1)),
        ({"layout.colocate"}, 3, TWO_TEACHERS, (1, 1, 2)),
    ],
)
def test_roles_take_turns_on_too_few_gpus(machine, monkeypatch, follows, gpus, recipe, shares):
    machine(gpus)
    monkeypatch.setattr(type(adapter_for("verl")), "follows", follows)
    spec = resolved(ON_ONE_GPU, recipe=recipe)
    assert (counts(spec), spec.layout.total_gpus, spec.layout.colocate) == (shares, gpus, True)


@pytest.mark.parametrize(
    ("follows", "gpus", "settings", "words"),
    [
        (set(), 3, [], "needs 4 GPUs .* 3 are visible"),
        ({"layout.colocate"}, 1, [], "needs 3 GPUs .* 1 is visible here.\n.*layout.device=cpu"),
        (TURNS, 3, ["layout.colocate=false"], "needs 4 GPUs.*\n.*set layout.colocate=true"),
    ],
)
def test_too_few_gpus_are_refused_with_what_would_work(machine, monkeypatch, follows, gpus, settings, words):
    machine(gpus)
    monkeypatch.setattr(type(adapter_for("verl")), "follows", follows)
    with pytest.raises(BadInput, match=words):
        resolved(*settings, recipe=TWO_TEACHERS)


@pytest.mark.parametrize(
    ("visible", "numbers"), [("3, 1", [3, 1]), ("GPU-2a,0", [2, 0]), ("", []), ("-1", []), ("1,9,2", [1])]
)
def test_visible_devices_are_read_as_cuda_reads_them(machine, monkeypatch, visible, numbers):
    machine(4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [each.number for each in visible_devices()] == numbers


def test_a_frameworks_own_placement_is_read_in_the_machines_numbers(machine, monkeypatch, tmp_path):
    machine(8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,2,1")
    run = RunFolder(tmp_path / "run")
    run.write_spec(resolved(ON_ONE_GPU), [])
    supervisor = mock.Mock(node=0, own=[], attempt=new_attempt(run.path, Start(stage="train")), plan=Plan(processes=[]))
    supervisor.allocation.nodes = [Node(name="desk", address="127.0.0.1", cores=1)]
    watch = TrainingWatch(supervisor)
    watch()
    places = {"trainer": 1, "policy": 7, "teacher": 2}
    watch.placements = [Placement(role=role, host="127.0.0.1", gpus=(gpu,)) for role, gpu in places.items()]
    _, gpu_roles = supervisor.capture.watch_node.call_args.args
    assert gpu_roles() == {0: "policy", 1: "teacher", 2: "trainer"}


@pytest.mark.parametrize(
    ("framework", "name", "teacher", "engine"),
    [
        ("verl", H100, "Qwen/Qwen3-32B", (2, 0.7)),
        ("verl", "NVIDIA H200", "Qwen/Qwen3-32B", (1, 0.7)),
        ("verl", "NVIDIA L40S", "Qwen/Qwen3-32B", (4, 0.7)),
        ("verl", H100, "Qwen/Qwen2.5-7B", (1, 0.5)),
        ("nemo-rl", H100, "Qwen/Qwen3-32B", (1, 0.5)),
    ],
)
def test_a_teacher_gets_the_gpus_that_its_weights_need(machine, framework, name, teacher, engine):
    machine(8, name)
    spec = resolved(f"tasks.caesar_cipher.teacher.model={teacher}", framework=framework)
    assert (spec.layout.teacher.tensor_parallel, spec.layout.teacher.memory_fraction) == engine
    assert spec.role_gpus("teacher") == engine[0]


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["verl", "miles", "prime-rl", "nemo-rl"])
def test_the_mend_for_a_large_recipe_on_four_gpus_works_on_them(machine, call, framework):
    machine(4)
    command = ("plan", framework, "local", "--recipe", ONE_TEACHER)
    mend = re.search(r"It fits with (--set .*)", call(*command).refused("does not fit").err)[1]
    call(*command, *shlex.split(mend)).succeeded()


def test_megatron_is_offered_real_models_in_place_of_the_miniature(machine):
    machine(4)
    with pytest.raises(BadInput, match="--recipe smol"):
        preview(resolved(framework="miles", recipe=None), RunFolder(ROOT / "run"))


def test_the_cpu_and_the_reference_stay_as_they_are(machine):
    machine(4)
    assert resolved("layout.device=cpu").layout.is_local
    assert resolved("layout.executor=local", framework="reference").layout == load_spec("reference", "local").layout


def test_colocate_reaches_an_adapter_on_the_cpu(monkeypatch):
    monkeypatch.setattr(type(adapter_for("verl")), "follows", frozenset({"layout.colocate"}))
    layout = resolved("layout.colocate=true").layout
    assert (layout.is_local, layout.colocate, layout.colocate_teachers) == (True, True, False)


def test_gpus_that_are_unknown_busy_or_of_two_kinds_are_named(machine, monkeypatch, tmp_path, capsys):
    machine(4, "NVIDIA GeForce RTX 4090", used_mib=9000)
    spec, said = resolved(), capsys.readouterr().out
    assert (spec.layout.gpu, spec.usd_per_hour) == (None, None)
    assert "RTX 4090 is not in the hardware table" in said
    assert "9,000 MiB of GPU 3 are in use" in said
    pretend_gpus(monkeypatch, tmp_path, ["NVIDIA T400", H100, H100, H100])
    with pytest.raises(BadInput, match="CUDA_VISIBLE_DEVICES=1,2,3"):
        resolved()


def test_a_layout_of_one_node_takes_the_machines_gpu_unless_the_user_named_one(machine):
    machine(8, "NVIDIA A100-SXM4-80GB")
    here = "layout.executor=local"
    spec = resolved(here, layout="h100x1")
    assert (spec.layout.gpu, counts(spec), list(workstation.findings(spec))) == ("A100", (4, 2, 2), [])
    (finding,) = workstation.findings(resolved(here, "layout.gpu=H100", layout="h100x1"))
    assert "this machine has NVIDIA A100-SXM4-80GB" in finding
    machine(4)
    (finding,) = workstation.findings(resolved(here, layout="h100x1"))
    assert "needs 8 GPUs" in finding


@pytest.mark.parametrize(("before", "after"), [(0, 1), (0, 4), (4, 8), (4, 0)])
def test_a_run_that_has_begun_keeps_its_layout_on_other_gpus(machine, tmp_path, before, after):
    machine(before)
    began, run = resolved(), RunFolder(tmp_path / "runs" / "verl-local-qwen3-8b")
    run.write_spec(began, [])
    new_attempt(run.path, Start(stage="train"))
    machine(after)
    assert changes(began, resolved()) == []


@pytest.mark.slow
def test_the_executor_is_an_option_of_plan(machine, call, tmp_path):
    machine(0)
    call("plan", "verl", "h100x1", "--executor", "Local", "--out", "here").succeeded()
    assert not list((tmp_path / "here").rglob("*.sbatch"))
    call("plan", "verl", "h100x3", "--executor", "local").refused("one node, not 3")
    call("plan", "verl", "h100x1", "--executor", "cloud").refused("executor", "slurm")


@pytest.fixture
def toy(machine, monkeypatch, tmp_path):
    """The command that runs the toy framework on four of six GPUs."""
    machine(6)
    write_models_and_recipe(tmp_path, updates=4)
    (tmp_path / "desk.yaml").write_text("gpu: H100\nnodes: [{trainer_gpus: 2, teachers: 1, policy_engines: 1}]\n")
    site = {"scratch_dir": "scratch", "cache_dir": "cache", "runtimes": {"toy": {"settings": {"convert": True}}}}
    (tmp_path / "site.yaml").write_text(json.dumps(site))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests" / "support" / "toy"), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-4abc,2,3,1")
    monkeypatch.setenv(TAG, str(tmp_path))
    return ["run", "toy", "desk.yaml", "--executor", "local", "--recipe", "recipe.yaml", "--site", "site.yaml"]


def left_behind(tag):
    return [each for each in tagged(tag) if each.pid != os.getpid()]


def captured_roles(attempt):
    last = json.loads((attempt.captures / "nodes" / "0.jsonl").read_text().splitlines()[-1])
    return {round(gpu["use"] * 100): gpu["role"] for gpu in last["gpus"]}


@pytest.mark.slow
def test_a_whole_run_takes_the_visible_gpus_and_keeps_its_kernels(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_COMPILES", "1")
    toy += ["--set", "layout.keep_kernels=true"]
    opd(*toy, "--out", "apart").succeeded()
    run = RunFolder(tmp_path / "apart")
    (attempt,) = run.attempts("train")
    for name, devices in {"trainer": "5,4", "teacher": "2", "policy": "3"}.items():
        assert f"export CUDA_VISIBLE_DEVICES={devices}\n" in (attempt.path / "scripts" / f"{name}.sh").read_text()
    assert captured_roles(attempt) == {5: "trainer", 4: "trainer", 2: "teacher", 3: "policy", 1: None}
    total = case_study(run.path)["summary"]["total"]
    assert total["usd"] == pytest.approx(total["seconds"] * 4 * 6.16 / 3600)
    assert (run.exported_updates(), (run.path / "converted").exists()) == ([4], True)
    assert "kernel compiled" in attempt.log("trainer").read_text()
    assert_whole(run.path)

    shutil.rmtree(tmp_path / "scratch")
    opd(*toy, "--out", "turns", "--set", "layout.colocate=true", "--set", "batch_prompts=6").succeeded()
    (attempt,) = RunFolder(tmp_path / "turns").attempts("train")
    assert captured_roles(attempt) == {5: "shared", 4: "shared", 2: "shared", 3: "teacher", 1: None}
    assert "kernel found" in attempt.log("trainer").read_text()
    assert not left_behind(tmp_path)


@pytest.mark.slow
def test_a_hang_is_ended_and_a_stopped_run_resumes(toy, tmp_path):
    toy, run = [*toy, "--out", "run"], RunFolder(tmp_path / "run")
    opd("plan", *toy[1:]).succeeded()
    (run.path / "hold").touch()
    hung = opd(*toy, "--set", "site.update_timeout=2s")
    assert (hung.status, "No update finished after update 2" in hung.err) == (1, True)
    assert not left_behind(tmp_path)
    with background([*OPD, *toy], tmp_path / "second") as command:
        wait_for(lambda: any(each.log("trainer").exists() for each in run.attempts("train")[1:]))
        command.send_signal(signal.SIGINT)
        command.wait()
        assert not tagged(tmp_path / "second")
    (run.path / "hold").unlink()
    opd(*toy).succeeded()
    assert [each.start.resumed_after for each in run.attempts("train")] == [0, 2, 2]
    assert not (tmp_path / "cache" / "kernels").exists()


@pytest.mark.slow
def test_benchmarks_take_the_runs_gpus_and_a_teacher_keeps_its_width(toy, tmp_path):
    (tmp_path / "desk.yaml").write_text(
        "gpu: H100\nnodes: [{trainer_gpus: 1, teachers: 1, policy_engines: 1}]\nteacher: {tensor_parallel: 2}\n"
    )
    engine = (
        f"site.runtimes.vllm={{env: {{PYTHONPATH: {ROOT / 'tests/support/toy/engine'}}}, python: {sys.executable}}}"
    )
    opd(*toy, "--out", "run", "--set", "benchmark.enabled=true", "--set", engine).succeeded()
    logs = "".join(path.read_text() for path in (tmp_path / "run").rglob("engine-*.log"))
    served = defaultdict(set)
    for name, width, gpus in re.findall(r"Serving (\S+) at TP(\d) on (\S+)", logs):
        served[name].add((int(width), gpus))
    # Models run side by side, and each gets the engines that drain.
    assert served.pop("teacher-simple_geometry") <= {(2, "5,4"), (2, "2,3")}
    assert served.keys() == {"base", "update-4"}
    assert served["base"] | served["update-4"] <= {(1, gpu) for gpu in "5423"}
    for attempt in RunFolder(tmp_path / "run").attempts("benchmark"):
        scripts = "".join(path.read_text() for path in attempt.path.glob("scripts/engine-*.sh"))
        assert set(",".join(re.findall(r"CUDA_VISIBLE_DEVICES=(\S+)", scripts)).split(",")) == set("5423")
    assert "avg@8" in case_study(tmp_path / "run")["summary"]["benchmarks"]["final"]["simple_geometry"]
    assert not left_behind(tmp_path)


@pytest.mark.slow
def test_a_run_inside_apptainer_keeps_to_its_gpus(toy, tmp_path, shared_tmp):
    opd(
        *toy, "--out", "run", *sets(site__container="apptainer", site__runtimes__toy__image=built_image(shared_tmp))
    ).succeeded()
    run = RunFolder(tmp_path / "run")
    (attempt,) = run.attempts("train")
    assert "Python is /bin/python3" in attempt.log("trainer").read_text()
    assert "export CUDA_VISIBLE_DEVICES=5,4\n" in (attempt.path / "scripts" / "trainer.sh").read_text()
    assert run.exported_updates() == [4]
    assert not left_behind(tmp_path)
