import itertools
import json
import math
import sys

import pytest

from opd.shared.engines.probe import probe
from opd.shared.errors import RunFailed
from opd.shared.run_folder import RunFolder
from opd.shared.runtime import slurm
from opd.shared.runtime.attempts import Outcome, Start, new_attempt
from opd.shared.runtime.containers import container_for
from opd.shared.runtime.slurm import Request
from opd.shared.spec.cluster import Slurm
from opd.shared.spec.loader import builtin_names, load_spec
from opd.shared.spec.site import Site
from opd.tools.campaign import assets, resolve, run_sets
from opd.tools.campaign.checks import preflight
from opd.tools.campaign.executors import resources


def findings(*settings, layout="h100x3", recipe="opd-caesar"):
    return list(preflight.recipe_findings(load_spec("verl", layout, recipe, settings=settings), None))


@pytest.mark.parametrize("layout", [name for name in builtin_names("layout") if name[0] in "bh"])
def test_the_built_in_layouts_pass(layout):
    assert findings(layout=layout, recipe="qwen3-8b" if layout.endswith("x1") else "opd-caesar") == []


@pytest.mark.parametrize(
    ("raw", "word"),
    [
        ("{use-dynamic-batch-size: true, qkv-format: bshd}", "bshd"),
        ("{trainer: {model: {cp_style: ring}}}", "linear attention"),
        ("{use-rollout-routing-replay: true, sglang-enable-hierarchical-cache: true}", "Router replay"),
        ("{actor_rollout_ref.actor.fsdp_config.model_dtype: bf16}", "master weights"),
        ("{use-dynamic-batch-size: false, qkv-format: bshd}", None),
    ],
)
def test_bad_pairs(raw, word):
    found = findings(f"site.runtimes.verl.settings={raw}")
    assert [word in each for each in found] == [True] * bool(word)


def test_a_cap_needs_a_price():
    assert "without a price" in findings("site.max_usd=100", layout="b200x2")[0]


def test_paths_that_slurm_would_misread_and_a_disk_that_is_too_small(call, tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text("{}")
    (tmp_path / "model" / "model.safetensors").write_bytes(b"\x02\0\0\0\0\0\0\0{}")
    monkeypatch.setattr(preflight, "_free_bytes", lambda path: 1)
    monkeypatch.setattr("opd.shared.runtime.slurm.refusal", lambda *args: None)
    options = ["--recipe", "mini", "--site", "example", "--set", "student.model=./model", "--out", "100%j"]
    call("run", "reference", "h100x3", *options).refused("misread '%'", "for 3 checkpoints")


@pytest.mark.slow
def test_a_prompt_without_room_is_refused_before_any_job(call, random_model, monkeypatch):
    monkeypatch.setattr("opd.shared.runtime.slurm.refusal", lambda *args: None)
    monkeypatch.setattr("opd.shared.runtime.slurm.submit", lambda *args: pytest.fail("a job was submitted"))
    settings = [f"student.model={random_model}", "sampling.context_tokens=40", "sampling.response_tokens=38"]
    options = ["--recipe", "mini", "--site", "example", *(f"--set={each}" for each in settings)]
    options += [f"--set=tasks.{task}.teacher={random_model}" for task in ("caesar_cipher", "simple_geometry")]
    call("run", "reference", "h100x3", *options, "--set=check_teachers=false").refused("The prompt of", "leaves 2")


def test_what_goes_to_one_disk_adds_up(tmp_path, monkeypatch):
    monkeypatch.setattr(preflight, "_free_bytes", lambda path: 100 * 10**9)
    (finding,) = preflight._disk_findings([(name, tmp_path / name, 60 * 10**9) for name in ("models", "checkpoints")])
    assert "needs about 120 GB" in finding


def test_an_environment_without_the_framework_is_refused(call, monkeypatch):
    monkeypatch.setattr("opd.shared.runtime.slurm.refusal", lambda *args: None)
    monkeypatch.setattr(preflight, "_glimpse", lambda *args: None)
    places = [f"--set=site.runtimes.{name}.environment={sys.prefix}" for name in ("verl", "vllm")]
    call("run", "verl", "h100x3", "--site", "example", *places).refused("has no verl", "has no vllm")


def test_a_site_must_say_where_the_framework_and_the_benchmarks_engine_are(call, monkeypatch):
    monkeypatch.setattr("opd.shared.runtime.slurm.refusal", lambda *args: None)
    monkeypatch.setattr(preflight, "_glimpse", lambda *args: None)
    call("run", "verl", "h100x3", "--site", "example").refused("runtimes.verl", "runtimes.vllm")


def test_a_submission_outlasts_a_controller_that_is_restarting(tmp_path, monkeypatch):
    """With a stand-in for sbatch that fails once."""
    script = f'[ -e "{tmp_path}/asked" ] && echo Submitted batch job 7 && exit\n: >"{tmp_path}/asked"\n'
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}echo Socket timed out on send/recv >&2; exit 1\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert slurm.submit(Request("report", 60), Slurm(), tmp_path / "jobs", print) == "7"


def test_a_home_that_does_not_exist_is_bad_input(call):
    call("status", "~nobody-here/run").refused("not a run folder")


def test_slurms_time_limit_backs_the_cap_after_failed_attempts(tmp_path):
    spec, run = load_spec("reference", "h100x3", settings=["site.max_usd=221.76"]), RunFolder(tmp_path)
    training = Request("train", 4 * 3600, nodes=3, gpus=8)
    for left in (1800, None):
        new_attempt(tmp_path, Start(stage="train", started_at=0, gpus=24)).write_outcome(
            Outcome(status="failed", ended_at=3600)
        )
        request = resources.within_budget(training, spec, run)
        assert (request and round(request.seconds)) == left


class Teacher:
    """Scores a token by its id, with a fault."""

    def __init__(self, fault):
        self.fault, self.calls = fault, itertools.count()

    def score(self, prompts, responses):
        tokens = (
            (prompts[0] + responses[0])[-len(responses[0]) - 1 : -1] if self.fault == "misaligned" else responses[0]
        )
        offset = {"random": math.log(1000), "repeatable": next(self.calls)}.get(self.fault, 0)
        return [[-token / 10 - offset for token in tokens]]


def test_the_probe_passes_a_sound_teacher():
    assert probe(Teacher(None), "It", [([1], [90, 80]), ([1], [2, 3, 4])], 1000) == pytest.approx(-0.3)


@pytest.mark.parametrize("fault", ["random", "repeatable", "misaligned"])
def test_the_probe_names_a_fault(fault):
    with pytest.raises(RunFailed, match=fault):
        probe(Teacher(fault), "It", [([1], [2, 3, 4])], 1000)


@pytest.mark.parametrize(("recipe", "is_shared"), [("mopd", True), ("mini", False)])
def test_seeds_share_the_benchmarks_of_base_and_teachers_unless_they_train_their_own(tmp_path, recipe, is_shared):
    members = resolve.members_of([load_spec("reference", "h100x3", recipe)], 2, tmp_path)
    assert [(spec.recipe.seed, run.path.name) for spec, run in members] == [
        (0, "reference-seed0"),
        (1, "reference-seed1"),
    ]
    for spec, run in members:
        run.write_spec(spec, [])
    run_sets.write_set(tmp_path, [run for _, run in members])
    for name in ("base", "update-20"):
        (members[0][1].benchmarks / name).mkdir(parents=True)
        (members[0][1].benchmarks / name / "summary.json").write_text(json.dumps({}))
    run_sets.borrow_benchmarks(members[1][1], members[1][0])
    assert [path.name for path in members[1][1].benchmarks.glob("*")] == ["base"] * is_shared


def test_an_image_is_imported_once_and_a_failed_import_leaves_nothing(tmp_path, monkeypatch):
    """With a stand-in for Enroot."""
    container = container_for(Site(name="test", cache_dir=tmp_path, scratch_dir=tmp_path), "docker://a")
    enroot, image = tmp_path / "enroot", container.file
    enroot.write_text('#!/bin/sh\necho "$IMPORT" >"$3"\n[ "$IMPORT" = good ]\n')
    enroot.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def import_as(how):
        monkeypatch.setenv("IMPORT", how)
        assets._import_image(container)

    with pytest.raises(RunFailed):
        import_as("bad")
    assert not list(image.parent.rglob("*.sqsh"))
    import_as("good")
    import_as("bad")
    assert image.read_text() == "good\n"
