import io
import json

import pytest

import opd
from opd.frameworks.registry import adapter_for
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.lock import locked
from opd.shared.weights import tensors_in
from opd.tools.campaign import record, run_sets
from opd.tools.campaign.stored_spec import is_done_as, store_spec
from support.evidence import TASKS, add_attempt, add_benchmark, cluster_run, new_run
from support.plans import spec_for
from support.released import SETTINGS, put_weights

pytestmark = pytest.mark.slow

SHAPES = {
    "verl": [
        "checkpoints/verl/global_step_20/actor/optim_world_size_8_rank_0.pt",
        "checkpoints/verl/global_step_20/x.pkl",
    ],
    "miles": [
        "megatron/base/release/__0_0.distcp",
        "megatron/training/iter_0000019/common.pt",
        "megatron/hf-19/a.json",
    ],
    "slime": ["megatron/training/iter_0000019/__0_0.distcp", "attempts/001-train/weights/model.safetensors"],
    "prime-rl": ["prime-rl/checkpoints/step_20/trainer/.metadata", "attempts/001-train/output/rollouts/step_1/r.bin"],
    "nemo-rl": ["nemo-rl/checkpoints/step_20/policy/weights/.metadata", "nemo-rl/converted/base/__0_0.distcp"],
}


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def finished(path, framework="verl"):
    run = RunFolder(path)
    run.write_spec(spec_for(framework, "h100x4"), [])
    add_attempt(run, "train", 0, 100)
    record.keep(run, has_finished=True)
    return run


@pytest.fixture
def whole(released):
    for update in (2, 4):
        put_weights(released.checkpoint(update))
        put_weights(released.checkpoint(update), "optimizer.pt")
    put_weights(released.path / "models" / "base")
    return released


def test_a_released_run_stays_finished_and_cannot_be_extended(whole, call):
    before, study, attempts = files(whole.path), opd.case_study(whole.path), whole.attempts()
    assert "Freed" in call("clean", whole.path, "--yes").succeeded().out
    gone = {name for name in before if "update-2/" in name and name.startswith("checkpoints")}
    assert before - files(whole.path) == gone | {"checkpoints/update-4/optimizer.pt"}
    assert whole.exported_updates() == [4]
    assert (opd.status(whole.path)[0].state, opd.case_study(whole.path).summary) == ("done", study.summary)
    assert "nothing to free" in call("clean", whole.path).succeeded().out

    again = ["run", "reference", "local", "--out", whole.path, *(f"--set={each}" for each in SETTINGS)]
    assert "only its report" in call(*again).succeeded().out
    call(*again, "--set=updates=6", "--allow-recipe-change").refused("cannot be trained further", "opd clean")
    assert (whole.attempts(), opd.status(whole.path)[0].state) == (attempts, "done")


@pytest.mark.parametrize("framework", SHAPES)
def test_each_frameworks_states_go(tmp_path, framework):
    run = finished(tmp_path / "run", framework)
    put_weights(run.checkpoint(20))
    put_weights(run.checkpoint(20) / "adapter", "adapter_model.safetensors")
    for name in ("nemo-rl/tokenizer.json", "attempts/001-train/samples/1.jsonl", "mine/probe.pt"):
        put_weights((run.path / name).parent, name.rpartition("/")[2]).write_text("")
    kept = files(run.path)
    for name in [*SHAPES[framework], "checkpoints/update-10/model.safetensors"]:
        size = put_weights((run.path / name).parent, name.rpartition("/")[2]).stat().st_size
    (cleaned,) = opd.clean(run.path, yes=True)
    assert (files(run.path) - {".lock"}, sum(cleaned.frees.values())) == (
        kept,
        3 * size if framework != "miles" else 4 * size,
    )
    spec, adapter = run.read_spec(), adapter_for(framework)
    store_spec(run, spec, adapter, allow_change=False)
    assert (is_done_as(spec, run), opd.status(run.path)[0].state) == (True, "done")
    with pytest.raises(opd.BadInput, match="cannot be trained further"):
        store_spec(run, spec_for(framework, "h100x4", "mopd", "updates=30"), adapter, allow_change=True)


@pytest.mark.parametrize("link", ["folder", "file", "hard"])
def test_an_export_that_points_into_a_checkpoint_survives_and_nothing_outside_is_touched(tmp_path, link):
    run, outside = finished(tmp_path / "run", "prime-rl"), put_weights(tmp_path / "scratch" / "training").parents[1]
    saved = put_weights(run.path / "prime-rl" / "weights" / "step_20")
    state = put_weights(saved.parent, "optimizer.pt")
    (latest := saved.parent.with_name("latest")).symlink_to("step_20")
    (run.checkpoints if link == "folder" else run.checkpoint(20)).mkdir(parents=True)
    if link == "folder":
        run.checkpoint(20).symlink_to(latest)
    elif link == "file":
        (run.checkpoint(20) / saved.name).symlink_to(latest / saved.name)
    else:
        (run.checkpoint(20) / saved.name).hardlink_to(saved)
    for name in ("megatron", "nemo-rl", "checkpoints/update-10", "attempts/001-train/output"):
        (run.path / name).symlink_to(outside)
    put_weights(outside / "checkpoints")
    before, size = files(outside), state.stat().st_size
    (cleaned,) = opd.clean(run.path, yes=True)
    assert (list(tensors_in(run.checkpoint(20))), state.exists(), files(outside)) == (["weight"], False, before)
    assert size <= sum(cleaned.frees.values()) < 2 * size
    assert {"megatron", "checkpoints/update-10"} <= set(cleaned.elsewhere)


@pytest.mark.parametrize(("half", "left"), [(0.9, [10, 20]), (0.6, [20])])
def test_the_checkpoint_that_the_report_says_to_take_stays(tmp_path, call, half, left):
    run = cluster_run(tmp_path / "run", final=0.7)
    add_benchmark(run, "update-10", dict.fromkeys(TASKS, half))
    for update in (10, 20):
        put_weights(run.checkpoint(update))
        put_weights(run.checkpoint(update), "optimizer.pt")
    record.keep(run, has_finished=True)
    out = call("clean", run.path, "--yes").succeeded().out
    assert (run.exported_updates(), "update-10 stays too" in out) == (left, 10 in left)
    assert not list(run.path.rglob("optimizer.pt"))


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_nothing_goes_without_a_yes(whole, call, monkeypatch):
    before = files(whole.path)
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert "checkpoints/update-2" in call("clean", whole.path).refused("Nothing was deleted", "--yes").out
    assert json.loads(call("clean", whole.path, "--json").succeeded().out)[0]["deleted"] is False
    monkeypatch.setattr("sys.stdin", Terminal("\n"))
    assert "Nothing was deleted" in call("clean", whole.path).succeeded().out
    assert files(whole.path) == before
    monkeypatch.setattr("sys.stdin", Terminal("y\n"))
    call("clean", whole.path).succeeded()
    assert whole.exported_updates() == [4]


def test_a_run_that_needs_its_checkpoints_is_refused(whole, call):
    unfinished = new_run(whole.path.with_name("unfinished"))
    put_weights(unfinished.checkpoint(10))
    call("clean", unfinished.path, "--yes").refused("has work left")
    with locked(whole.path):
        call("clean", whole.path, "--yes").refused("is running")
    (whole.checkpoint(4) / "model.safetensors").unlink()
    call("clean", whole.path, "--yes").refused("holds no weights")
    assert whole.exported_updates() == [2, 4]

    put_weights(whole.checkpoint(4))
    run_sets.write_set(whole.path.parent, [whole, unfinished])
    assert "has work left" in call("clean", whole.path.parent, "--yes").succeeded().out
    assert (whole.exported_updates(), unfinished.exported_updates()) == ([4], [10])
