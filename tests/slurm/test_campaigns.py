import json
import sys

import pytest

from opd.shared.run_folder import RunFolder
from support.commands import TAG, assert_whole, case_study, sets, tagged, wait_for

pytestmark = pytest.mark.slow


def test_the_reference_runs_across_three_nodes_to_a_case_study(cluster, tmp_path):
    (tmp_path / "site.yaml").write_text(
        "time_limit: 0:20:00\nscrape_interval_s: 1\nbenchmark: {gpus: 1}\nslurm: {options: {exclude: n4}}\n"
    )
    run = RunFolder(tmp_path / "a run")
    options = [
        "--recipe",
        "mini",
        "--site",
        tmp_path / "site.yaml",
        "--out",
        run.path,
        *sets(updates=30, benchmark__samples=2),
    ]
    out = cluster.opd("run", "reference", "h100x3", *options, env={TAG: str(tmp_path)}).succeeded().out
    assert "teacher-simple_geometry" in out

    (training,) = run.attempts("train")
    assert [node.name for node in training.allocation.nodes] == ["n2", "n3", "n1"]  # 127.0.0.9, .20 and .30
    urls = json.loads((training.path / "trainer.json").read_text())["teacher_urls"]
    assert [url.split(":")[1] for url in urls.values()] == ["//127.0.0.20", "//127.0.0.30"]
    assert "repeatable and aligned" in training.log("probe").read_text()
    jobs = json.loads((run.path / "jobs" / "chain.json").read_text())["jobs"]
    assert [(job["stage"], job["gpus"]) for job in jobs] == [
        ("assets", 0),
        ("train", 24),
        ("benchmark", 1),
        ("report", 0),
    ]

    study = case_study(run.path)
    assert len(study["updates"]) == 30
    assert study["summary"]["cost_usd"] == pytest.approx(
        sum(row["window_s"] for row in study["updates"]) * 147.84 / 3600
    )
    assert study["summary"]["benchmarks"]["final"]["caesar_cipher"]["avg@2"] > 0
    wait_for(lambda: not cluster.jobs() and not tagged(tmp_path))
    assert_whole(run.path)


def test_a_run_under_pyxis_checks_converts_trains_and_exports(toy):
    toy.start(
        *sets(updates=2),
        *sets(site__runtimes__toy__image=toy.folder / "toy.sqsh", site__runtimes__toy__settings__convert="true"),
    ).succeeded()
    assert toy.ended() == "done"
    assert [(job["stage"], job["gpus"]) for job in toy.chain["jobs"]] == [
        ("check", 0),
        ("convert", 2),
        ("train", 24),
        ("export", 0),
        ("report", 0),
    ]
    assert (toy.run.checkpoint(2) / "model.safetensors").exists()
    (training,) = toy.run.attempts("train")
    assert (
        len({path.read_text() for path in training.path.glob("scripts/*.step")}) == 6
    )  # three unpacked, and three ran
    assert "version 1.1" in toy.run.read_plan().deviations[-1].reason
    assert "update 2/2" in toy.opd("status", toy.run.path).succeeded().out
    assert "still generating" in toy.opd("logs", toy.run.path, "trainer").succeeded().out


def test_a_set_goes_on_past_a_failed_member_without_the_command(toy):
    toy.start("--detach", framework="broken-toy,toy").succeeded()
    wait_for(lambda: (toy.run.path / "report.html").exists(), seconds=400)
    found = json.loads(toy.opd("status", toy.run.path, "--json").succeeded().out)
    assert [(each["name"], each["state"]) for each in found] == [("broken-toy-seed0", "failed"), ("toy-seed0", "done")]
    assert "Cause: gpu_oom" in found[0]["note"]


def test_every_finding_is_reported_at_once_and_nothing_is_queued(toy):
    wrong = sets(
        site__slurm__partition="nowhere",
        site__runtimes__toy__image="/no/such.sqsh",
        layout__trainer__expert_parallel=3,
        layout__trainer__context_parallel=1,
        layout__trainer__tokens_per_gpu=16384,  # one that the user has not set is fitted to the context
        tasks__simple_geometry__teacher=toy.folder / "student",
    )
    toy.start(*wrong).refused("nvalid partition", "/no/such.sqsh", "expert_parallel", "would not fit", "is the student")
    assert not toy.cluster.jobs()
    assert not toy.run.path.exists()


def test_one_command_as_a_job(toy):
    script = (
        "import sys; from pathlib import Path; from opd.shared.spec.loader import load_site\n"
        "from opd.tools.evaluation.one_job import run_as_job\n"
        "run_as_job(['data', '--recipe', sys.argv[1]], site=load_site('example'), folder=Path(sys.argv[2]), gpus=1)"
    )
    assert (
        "heldout"
        in toy.cluster.run(sys.executable, "-c", script, toy.folder / "recipe.yaml", toy.folder).succeeded().out
    )
