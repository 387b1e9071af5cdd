"""What is finished and what was spent come from records. The runs are made up, and Slurm is a table."""

import dataclasses
import json
import os
import random
import shutil
import stat

import pytest

from opd.hosted.ledger import Account, Books
from opd.hosted.resources import Resource, Resources
from opd.shared.files import new_folder, write_json
from opd.shared.run_folder import RunFolder
from opd.shared.runtime import slurm
from opd.shared.runtime.attempts import Outcome, Start, new_attempt
from opd.shared.runtime.lock import holder, locked
from opd.tools import results, running
from opd.tools.campaign import record, resolve
from opd.tools.campaign.chain import Chain, StageJob
from opd.tools.campaign.executors.slurm import advance
from opd.tools.campaign.stages import STAGES
from opd.tools.campaign.stages.stage import Campaign
from opd.tools.evaluation import standalone
from support.commands import sets
from support.evidence import add_attempt, add_benchmark, add_update, cluster_run, node_readings

pytestmark = pytest.mark.slow

PLACES = {
    "local": ("reference", "local", {"layout__gpu": "H100"}),
    "slurm": ("reference", "h100x3", {}),
    "hosted": (
        "tinker",
        "serverless",
        {"site__max_usd": 100, "hosted__models": "{tinker: base}", "hosted__lora_rank": 32}
        | {f"site__hosted__prices__{meter}": 1 for meter in ("prefill", "sample", "train")},
    ),
}
SMALL = {"updates": 4, "checkpoint_every": 2, "site__gpus__H100__usd_per_hour": 6, "site__time_limit": "1h"}


class Made:
    """A run whose first launch was killed after update 3, and whose second finished training."""

    def __init__(self, call, place, path):
        framework, layout, own = PLACES[place]
        self.call, self.run, options = call, RunFolder(path), sets(**SMALL, **own)
        self.argv = ["run", framework, layout, "--recipe", "mini", "--detach", *options]
        spec = resolve.resolve(framework, layout, "mini", None, [each[6:] for each in options], needs_site=False)
        self.run.write_spec(spec, [])
        killed = add_attempt(self.run, "train", 1000)
        resumed = add_attempt(self.run, "train", 2000, 2400, resumed_after=2)
        for attempt, number, moment in [(killed, 1, 1100), (killed, 2, 1200), (killed, 3, 1300)]:
            add_update(attempt, number, moment)
        for number in (3, 4):
            add_update(resumed, number, 1900 + 100 * number)
        node_readings(killed.captures, 0, [1010, 1350], ["trainer"])
        killed.log("trainer").parent.mkdir()
        killed.log("trainer").write_text("step 3\n")
        for update in (2, 4):
            write_json(self.run.checkpoint(update) / "config.json", {})
        add_attempt(self.run, "benchmark", 2500, 2800, "stopped", gpus=8)
        if place == "hosted":
            Books(stages={"student": Account(token_usd=7.5)}).write(path)

    def finish(self, place):
        tasks = dict.fromkeys(self.run.read_spec().recipe.teachers, 0.5)
        for model in ("base", "update-2", "update-4", *(f"teacher-{task}" for task in tasks)):
            add_benchmark(self.run, model, tasks)
        if place == "slurm":
            Chain(state="done", jobs=[StageJob(id="7", stage="report", gpus=0, is_settled=True)]).save(self.run)
        return self

    def again(self, path=None, *more):
        return self.call(*self.argv, "--out", path or self.run.path, *more)


@pytest.fixture
def asked(monkeypatch):
    """The stage of each job and attempt that is started, and each job that is cancelled."""
    found = []

    def submit(request, *args):
        found.append(request.stage)
        return str(100 + len(found))

    def refuse(self, stage, *args):
        raise AssertionError(f"{stage} was started")

    stand_ins = {"submit": submit, "job": lambda job: None, "refusal": lambda *args: None, "cancel": found.extend}
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(slurm, name, stand_in)
    monkeypatch.setattr(Campaign, "new_attempt", refuse)
    monkeypatch.setattr("opd.tools.report.dashboard.write_dashboard", lambda study, path: path.touch())
    monkeypatch.setattr("opd.tools.report.comparison.write_report", lambda members, out: None)
    monkeypatch.setattr("opd.tools.campaign.stages.fetching.data", lambda campaign: None)
    monkeypatch.setattr("opd.tools.campaign.snapshot.distributions", list)
    monkeypatch.setattr("opd.tools.campaign.snapshot._sources", dict)
    monkeypatch.setattr(resolve, "default_site", lambda: "local")
    monkeypatch.setenv("TINKER_API_KEY", "tml-made-up")
    return found


@pytest.fixture
def made(call, tmp_path, asked):
    return lambda place="local": Made(call, place, tmp_path / "run")


def status(path):
    (found,) = running.status(path)
    return found


def spend(path):
    return status(path).spent_usd, pytest.approx(results.case_study(path).summary.total.usd)


def redate(folder, draws):
    for path in folder.rglob("*"):
        os.utime(path, (moment := draws.uniform(0, 4e9), moment))


@pytest.mark.parametrize("place", PLACES)
def test_a_finished_run_is_never_trained_again_and_its_spend_never_changes(made, asked, tmp_path, place):
    finished = made(place).finish(place)
    record.keep(finished.run)
    usd = 7.5 if place == "hosted" else (24 * 350 + 24 * 400 + 8 * 300) * 6 / 3600
    for seed in range(6):
        draws, copy = random.Random(seed), tmp_path / f"copy {seed}"
        shutil.copytree(finished.run.path, copy, copy_function=shutil.copyfile)
        paths = sorted(path for path in copy.rglob("*") if path.name not in ("spec.json", "record.json"))
        whole = [path for path in paths if path.parent == copy]
        for path in whole if seed == 0 else [copy / "checkpoints", *draws.sample(paths, draws.randint(1, 12))]:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        redate(copy, draws)
        assert (status(copy).state, status(copy).update, *spend(copy)) == ("done", 4, pytest.approx(usd), usd), seed
        assert "is done" in finished.again(copy).succeeded().out
        assert spend(copy) == (pytest.approx(usd), usd), seed
    assert set(asked) <= {"report", "next"}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("lost", ["jobs/chain.json", "attempts/002-train/updates.jsonl", "benchmarks"])
def test_a_folder_with_no_record_is_known_as_trained_from_its_attempts(made, asked, place, lost):
    finished = made(place).finish(place)
    (finished.run.path / "report.json").write_text("{}")
    before, path = spend(finished.run.path), finished.run.path / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    shutil.rmtree(finished.run.checkpoints)
    assert (status(finished.run.path).state, status(finished.run.path).update) == ("done", 4)
    finished.again().succeeded()
    assert spend(finished.run.path)[0] == before[0]
    assert set(asked) <= {"report", "next"}


@pytest.mark.parametrize(
    "more", [[], ["--set=updates=6", "--allow-recipe-change"], ["--set=benchmark.samples=1", "--allow-recipe-change"]]
)
def test_work_that_needs_deleted_weights_is_refused(made, more):
    begun = made().finish("local") if more else made()
    shutil.rmtree(begun.run.checkpoints)
    before = begun.run.spec_path.read_bytes()
    begun.again(None, *more).refused("update 4", "put it back")
    assert begun.run.spec_path.read_bytes() == before


def test_a_later_benchmarks_cost_and_the_full_case_study_outlive_the_attempts(made, monkeypatch):
    run = made().finish("local").run
    record.keep(run)
    before = results.case_study(run.path, write=True)
    monkeypatch.setattr(standalone, "check_engines", lambda *args: None)
    monkeypatch.setattr(standalone, "benchmarks_of", lambda *args: [])
    monkeypatch.setattr(standalone, "run_all", lambda *args: add_attempt(run, "benchmark", 5000, 5600, gpus=1))
    results.benchmark(run.path)
    shutil.rmtree(run.path / "attempts")
    after = results.case_study(run.path, write=True)
    assert after.summary.total.usd == pytest.approx(before.summary.total.usd + 1)
    assert len(json.loads((run.path / "superseded/case-study-of-4-updates.json").read_text())["updates"]) == 4


def test_a_plot_finishes_nothing_and_a_copy_of_a_killed_run_costs_the_same(made, call, tmp_path):
    run = made().run
    before = spend(run.path)
    call("plot", run.path).succeeded()
    call("case-study", run.path).succeeded()
    redate(run.path, random.Random(0))
    assert (status(run.path).state, spend(run.path)[0]) == ("stopped", before[0])
    assert before[0] == before[1]


@pytest.mark.parametrize("names_its_home", [True, False])
def test_a_copy_leaves_the_originals_jobs_alone(made, asked, call, tmp_path, monkeypatch, names_its_home):
    run = made("slurm").run
    jobs = [StageJob(id="7", stage="train", gpus=24)]
    Chain(state="running", jobs=jobs, steering_job="8", home=str(run.path) if names_its_home else None).save(run)
    script = slurm.batch_script(slurm.Request("train", 60), run.read_spec().site.slurm, run.path / "jobs")
    (run.path / "jobs" / "7_submission.sh").write_text("" if names_its_home else script)
    monkeypatch.setattr(slurm, "job", lambda job: slurm.Job("CANCELLED" if job in asked else "RUNNING", "", 0, 0))
    copy = shutil.copytree(run.path, tmp_path / "copy")
    assert "copy of" in call("cancel", copy).succeeded().out
    assert (asked, status(copy).state, status(run.path).state) == ([], "stopped", "running")
    assert advance.cancel([RunFolder(run.path.rename(tmp_path / "moved"))]) == asked == ["8", "7"]


def test_a_copy_neither_releases_nor_goes_on_paying_for_the_originals_gpus(made, tmp_path):
    run = made("hosted").run
    Resources(run.path).add([Resource(kind="trainer", name="t", url="u", gpus=4, usd_per_hour=24, billing_since=0)])
    copy = shutil.copytree(run.path, tmp_path / "copy")
    assert (len(Resources(run.path).live()), Resources(copy).live()) == (1, [])
    assert status(copy).spent_usd == status(copy).spent_usd < status(run.path).spent_usd


def test_a_copy_of_hard_links_has_a_lock_of_its_own(made, tmp_path):
    run = made().run
    with locked(run.path):
        copy = shutil.copytree(run.path, tmp_path / "copy", copy_function=os.link)
        assert holder(copy) is None
        with locked(copy, wait_s=0):
            assert holder(run.path).pid == os.getpid()


@pytest.mark.parametrize("text", ["", '{"format_version": 1, "sta', "[]", "null", '{"format_version":1}'])
@pytest.mark.parametrize(
    ("place", "name"),
    [
        ("local", "attempts/002-train/attempt.json"),
        ("local", "attempts/002-train/outcome.json"),
        ("local", "spec.json"),
        ("local", "record.json"),
        ("local", "models.json"),
        ("slurm", "jobs/chain.json"),
        ("hosted", "ledger.json"),
        ("hosted", "hosted/checkpoints.json"),
        ("hosted", "hosted/resources.json"),
    ],
)
def test_a_damaged_record_is_named_with_its_mend(made, place, name, text):
    begun = made(place)
    (begun.run.path / name).parent.mkdir(exist_ok=True)
    (begun.run.path / name).write_text(text)
    said = begun.again().refused(name).err.lower()
    assert "delete" in said or "restore" in said


@pytest.mark.parametrize("row", ['{"update": []}', '{"update": 5, "step_s": "long"}'])
def test_a_damaged_update_is_named_with_its_line(made, call, row):
    run = made().run
    with (run.attempts("train")[-1].path / "updates.jsonl").open("a") as log:
        print(row, file=log)
    call("status", run.path).refused("updates.jsonl, line 3", "remove that line")


def test_the_mend_of_a_damaged_attempt_loses_nothing(made):
    finished = made().finish("local")
    finished.again().succeeded()
    before, path = spend(finished.run.path), finished.run.attempts()[1].path / "attempt.json"
    path.write_text("")
    finished.again().refused("Delete it: record.json holds a copy")
    path.unlink()
    finished.again().succeeded()
    assert spend(finished.run.path)[0] == before[0]


def test_results_can_be_written_outside_the_run(made, call, tmp_path):
    run = made().run
    before = sorted(run.path.rglob("*"))
    for command, out in [("case-study", "out"), ("plot", "out"), ("case-study", "out/a.json"), ("plot", "out/a.png")]:
        call(command, run.path, "--out", out).succeeded()
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"case-study.json", "case-study.csv", "dashboard.png", "a.json", "a.csv", "a.png"}
    assert json.loads((tmp_path / "out" / "a.json").read_text())["summary"]["updates"] == 4
    assert sorted(run.path.rglob("*")) == before
    call("case-study", run.path, "--out", "out/a.csv/b").refused("Cannot write", "--out")


def test_two_runs_of_one_seed_are_not_two_seeds(tmp_path):
    runs = [cluster_run(tmp_path / name, step_s=step_s).path for name, step_s in (("a", 100), ("b", 101))]
    report = results.compare([*runs, cluster_run(tmp_path / "c", seed=1).path]).report
    assert [len(entry.runs) for entry in report.entries] == [2, 1]
    assert any("repeat a seed" in each.text for each in report.warnings)


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_a_new_folder_follows_the_umask(tmp_path, umask):
    (tmp_path / "private").mkdir(mode=0o700)
    (tmp_path / "private" / "model.safetensors").touch(mode=0o600)
    usual = os.umask(umask)
    try:
        with new_folder(tmp_path / "made") as folder:
            shutil.copytree(tmp_path / "private", folder, dirs_exist_ok=True)
    finally:
        os.umask(usual)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "made", tmp_path / "made" / "model.safetensors")]
    assert modes == [0o777 & ~umask, 0o666 & ~umask]


def causes(call, run):
    """What `opd status` and `opd diagnose` say."""
    found = json.loads(call("diagnose", run.path, "--json").succeeded().out)["cause"]
    assert f"Cause: {found}" in call("status", run.path).succeeded().out
    return status(run.path).cause, found


@pytest.mark.parametrize("is_steered", [True, False])
@pytest.mark.parametrize(
    ("stage", "log", "cause"),
    [
        ("train", "srun: error: n1: task 0: Killed\n", "killed"),
        ("train", "", "unknown"),
        ("report", "OSError: [Errno 28] No space left on device\n", "disk_full"),
    ],
)
def test_a_job_that_failed_is_never_found_healthy(made, call, monkeypatch, stage, log, cause, is_steered):
    run = made("slurm").run
    if stage == "train":
        new_attempt(run.path, Start(stage="train", job_id="7")).write_outcome(Outcome(status="stopped"))
    Chain(state="running", jobs=[StageJob(id="7", stage=stage, gpus=0)]).save(run)
    slurm.log_of(run.path / "jobs", "7").write_text(log)
    monkeypatch.setattr(slurm, "job", lambda job: slurm.Job("FAILED", "", None, None))
    if is_steered:
        advance.advance(str(run.path))
    assert causes(call, run) == (cause, cause)


def test_a_spent_budget_is_named(made, call, monkeypatch):
    begun = made("slurm")
    monkeypatch.setitem(STAGES, "benchmark", dataclasses.replace(STAGES["benchmark"], has_work=lambda *_: True))
    for name in ("assets", "check", "export"):
        monkeypatch.setitem(STAGES, name, dataclasses.replace(STAGES[name], has_work=lambda *_: False))
    result = begun.again(None, "--budget", "1")
    assert (result.status, "Cause: budget" in result.err) == (1, True), result.err
    assert causes(call, begun.run) == ("budget", "budget")


def test_a_full_disk_in_the_report_is_named(made, call, monkeypatch):
    def full(study, path):
        raise OSError(28, "No space left on device", str(path))

    begun = made()
    monkeypatch.setattr("opd.tools.campaign.executors.local.stages_ahead", lambda run: {"report": STAGES["report"]})
    monkeypatch.setattr("opd.tools.report.dashboard.write_dashboard", full)
    result = begun.again()
    assert (result.status, "Cause: disk_full" in result.err) == (1, True)
    assert (status(begun.run.path).state, *causes(call, begun.run)) == ("failed", "disk_full", "disk_full")


def test_a_launch_that_exits_cleanly_with_nan_gradients_has_failed(made, call):
    run = made().run
    attempt = add_attempt(run, "train", 3000, 3100)
    for number in range(1, 5):
        add_update(attempt, number, 3000 + number, grad_norm=float("nan"))
    with (attempt.path / "updates.jsonl").open("a") as log:
        print(json.dumps({"update": 5, "grad_norm": float("nan")}), file=log)
    assert causes(call, run) == ("diverged", "diverged")
    assert "not finite" in record.judge_training(run.read_spec(), run)
    assert status(run.path).state == "failed"


def remove(run, *names):
    for path in (run.path / name for name in names):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "lost",
    [
        ["attempts"],
        ["attempts", "benchmarks"],
        ["attempts/002-train", "report.json"],
        ["attempts/002-train/outcome.json", "attempts/003-benchmark", "benchmarks"],
    ],
)
def test_results_show_a_run_as_trained_once_its_record_and_attempts_are_gone(made, asked, place, lost):
    run = (finished := made(place).finish(place)).run
    report = results.compare([run.path]).report
    write_json(run.path / "report.json", report.model_dump(mode="json"))
    remove(run, "checkpoints", "jobs", *lost)
    finished.again(None, "--set=optimizer.lr=0.5").refused("other settings")
    assert (status(run.path).state, status(run.path).update) == ("done", 4)
    assert "is done" in finished.again().succeeded().out
    assert set(asked) <= {"report", "next"}


@pytest.mark.parametrize("lost", ["attempts", "attempts/001-train"])
def test_a_spend_that_has_no_record_is_unknown(made, lost):
    run = made().finish("local").run
    remove(run, lost)
    assert status(run.path).spent_usd is None
    if lost != "attempts":
        assert any("attempt 1," in line for line in results.case_study(run.path).meta.missing)


def test_a_benchmark_by_hand_does_not_finish_a_training_that_failed_in_its_last_save(made):
    run = made().run
    run.attempts("train")[-1].write_outcome(Outcome(status="failed", ended_at=2400))
    remove(run, "checkpoints/update-4")
    record.keep(run)
    assert not record.is_trained(run.read_spec(), run)
    record.refuse_lost_weights(run.read_spec(), run)


def test_cancelling_a_finished_run_that_has_lost_its_chain_leaves_it_finished(made, call):
    run = made("slurm").finish("slurm").run
    (run.path / "report.json").write_text("{}")
    remove(run, "jobs/chain.json")
    call("cancel", run.path).succeeded()
    assert status(run.path).state == "done"


def test_a_plan_leaves_the_spec_of_a_run_whose_attempts_are_gone(made, call):
    run = made().finish("local").run
    remove(run, "attempts")
    before = run.spec_path.read_bytes()
    call("plan", "reference", "local", "--out", run.path).succeeded()
    assert run.spec_path.read_bytes() == before
