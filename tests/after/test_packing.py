import io
import json
import shutil
import tarfile
import zipfile

import pytest
from tokenizers import Tokenizer, models

import opd
from opd.frameworks.nemo_rl.places import tokenizer_copy
from opd.frameworks.registry import adapter_for
from opd.shared.distill.journal import Journal
from opd.shared.files import read_json, write_bytes, write_json
from opd.shared.records import Sample, Update
from opd.shared.run_models import Models
from opd.shared.tasks.store import sources, splits_of
from opd.tools.after.redacting import Redactor
from opd.tools.analysis import archives
from opd.tools.campaign import run_sets
from support import nemo_stand_in, prime_stand_in
from support.evidence import SMALL_MODEL, add_attempt, cluster_run, new_run
from support.own_tasks import write_recipe
from support.plans import launch_for, prepared_run, spec_for
from support.released import put_weights

pytestmark = pytest.mark.slow
SECRET = "q7Zr2LmW9xVb4Nc8Tk1"


def contents(archive):
    with tarfile.open(archive) as tar:
        return {each.name.partition("/")[2]: tar.extractfile(each).read() for each in tar if each.isfile()}


def figures(path):
    study = opd.case_study(path)
    return study.members[0].study, study.samples.to_csv()


@pytest.mark.parametrize("name", ["small.tar.gz", "SMALL.ZIP"])
def test_a_released_run_gives_the_same_figures_from_its_archive(released, call, tmp_path, name):
    put_weights(released.checkpoint(4))
    assert "holds the prompts" in call("pack", released.path, "--out", name).succeeded().out
    assert not list(archives.folder_of(name).rglob("*.safetensors"))
    assert figures(name) == figures(released.path)
    assert list(opd.samples(name, limit=2)) == list(opd.samples(released.path, limit=2))
    shown = call("case-study", name).succeeded().out
    assert read_json(tmp_path / f"{name[:5]}-case-study.json")["summary"]["updates"] == 4
    assert str(archives.folder_of(name)) not in shown


def test_a_set_gives_the_same_comparison(tmp_path, call):
    runs = [cluster_run(tmp_path / "set" / f"run-{n}", n, 100 + 50 * n, captured=not n) for n in (0, 1)]
    write_json(tmp_path / "model" / "config.json", SMALL_MODEL)
    (runs[0].path / "student-config.json").unlink()
    for name, (source, revision) in runs[0].read_spec().recipe.models.items():
        Models(runs[0]).add(name, source, revision, tmp_path / "model")
    run_sets.write_set(tmp_path / "set", runs)
    wanted = opd.compare([run.path for run in runs]).report
    packed = json.loads(call("pack", "set", "--json").succeeded().out)
    shutil.rmtree(tmp_path / "set")
    shutil.rmtree(tmp_path / "model")
    assert (packed["runs"], packed["redacted"]) == (["run-0", "run-1"], [])
    assert opd.compare(["set.tar.gz"]).report == wanted
    call("case-study", "set.tar.gz").refused("holds a set")


def framework_run(folder, framework):
    spec = spec_for(framework, "h100x4")
    run = prepared_run(spec, folder)
    attempt = add_attempt(run, "train", 0, 100)
    plan = adapter_for(framework).plan(spec, launch_for(spec, folder))
    attempt.write_plan(plan)
    run.write_plan(plan)
    write_bytes(attempt.log("ray-0"), f"started with {SECRET}\n".encode())
    return run, attempt.path


def test_what_an_adapter_reads_goes_in_and_other_logs_stay_out(tmp_path):
    miles, attempt = framework_run(tmp_path / "miles", "miles")
    perf = "[2026-01-02 03:04:05.000 actor] x.py:1 - perf 0: {'perf/actor_train_time': 2.0, 'perf/step_time': 9.0}\n"
    write_bytes(attempt / "logs/trainer.log", f"  wandb_key ........ {SECRET}\n{perf}".encode())

    nemo, attempt = framework_run(tmp_path / "nemo", "nemo-rl")
    logged = nemo_stand_in.FIRST_EVENT + nemo_stand_in.events(1, 50.0, nemo_stand_in.metrics())
    write_bytes(attempt / "output/exp_001/tensorboard/events.out.tfevents.1.node", logged)
    row = nemo_stand_in.dumped({"task": "caesar_cipher", "problem_id": "a-1"}, [0], [1, 1])
    write_bytes(attempt / "output/exp_001/train_data_step1.jsonl", row.encode())
    write_bytes(tokenizer_copy(nemo), Tokenizer(models.WordLevel({"a": 0, "b": 1}, "a")).to_str().encode())

    prime, attempt = framework_run(tmp_path / "prime", "prime-rl")
    output, append = attempt / "output" / "run_default", prime_stand_in.append
    append(output.parent / "metrics.jsonl", prime_stand_in.trainer_rows(1, 20))
    append(output / "metrics.jsonl", [prime_stand_in.orchestrator_row(1, 10)])
    append(output / "rollouts/step_1/train/effective/traces.jsonl", [prime_stand_in.trace("caesar_cipher", "a-1", 0)])

    for run, logs, samples in ((miles, ["logs/trainer.log"], 0), (nemo, ["config.yaml"], 1), (prime, [], 1)):
        packed = opd.pack(run.path, out=tmp_path)
        assert packed.logs == [f"attempts/001-train/{name}" for name in logs]
        assert not any(SECRET.encode() in data for data in contents(packed.path).values())
        assert figures(packed.path) == figures(run.path)
        study = opd.case_study(packed.path)
        assert (len(study.updates), len(study.samples)) == (1, samples)


def test_no_secret_goes_in(released, tmp_path, monkeypatch):
    monkeypatch.setenv("TINKER_API_KEY", exported := "plainlookingvalue")
    stored, train = read_json(released.spec_path), released.attempts("train")[0]
    stored["spec"]["site"] |= {"env": {"LOGIN": SECRET}, "setup": [f"wandb login {SECRET}"]}
    write_json(released.spec_path, stored)
    plan = read_json(released.path / "plan.json")
    plan["processes"][0]["env"]["LOGIN"] = SECRET
    plan["settings"].append({"field": "site", "key": "--wandb-key", "value": SECRET})
    write_json(released.path / "plan.json", plan)
    write_json(
        train.path / "outcome.json",
        train.outcome.model_dump() | {"reason": f"401 for {exported} at http://me:{SECRET}@proxy"},
    )
    for name in (".env", "site.yaml", "jobs/1.log", "hosted/sdk.log", "attempts/002-train/site.json"):
        write_bytes(released.path / name, SECRET.encode())
    packed = opd.pack(released.path, out=tmp_path)
    assert not [
        name for name, data in contents(packed.path).items() if SECRET.encode() in data or exported.encode() in data
    ]
    assert packed.redacted == ["attempts/002-train/outcome.json", "plan.json"]
    assert opd.case_study(packed.path).summary == opd.case_study(released.path).summary


@pytest.mark.parametrize(
    "line",
    [
        "export HF_TOKEN={}",
        "'WANDB_API_KEY': '{}',",
        "--wandb-key {} --x",
        "Authorization: Bearer {}",
        "see hf_{}",
        "/v1?key={}",
    ],
)
def test_a_key_is_known_by_its_looks(line):
    assert SECRET not in Redactor().text(line.format(SECRET))


def test_figures_and_settings_are_no_keys():
    line = (
        "'perf/tokens': 4000.5, eos_token: <eos> --input-key prompt max_tokens=30720 task-caesar_cipher-0123456789abc"
    )
    assert Redactor().text(line) == line


def test_a_users_verifier_gives_its_verdicts_and_never_runs_from_an_archive(tmp_path, monkeypatch, call):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "mine"))
    ran = tmp_path / "ran"
    (tmp_path / "checks.py").write_text(
        f"open({str(ran)!r}, 'w')\ndef check(answer, truth):\n    return answer == truth\n"
    )
    recipe = write_recipe(
        tmp_path, {"sums": {"teacher": "a/b", "answer_field": "answer", "verifier": "checks.py:check"}}
    )
    run = new_run(tmp_path / "own", "local", str(recipe))
    for source in sources(run.read_spec().recipe):
        run.data.write(source, splits_of(source))
    problem = run.data.read("sums", "train")[0]
    samples = [Sample(1, "sums", problem.problem_id, 5, 5, "stop", 0, text) for text in (problem.answer, "no")]
    Journal(add_attempt(run, "train", 0, 9).path).add(Update(1, 5), samples)
    assert "your own of sums" in call("pack", "own").succeeded().out
    assert not [name for name in contents("own.tar.gz") if name.endswith(".py")]
    shutil.make_archive("by-hand", "gztar", tmp_path, "own")
    ran.unlink()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "theirs"))
    assert opd.case_study("own.tar.gz").members[0].typed.updates[0].train_score == {"sums": 0.5}
    assert opd.case_study("by-hand.tar.gz").members[0].typed.updates[0].train_score is None
    assert not ran.exists()


@pytest.mark.parametrize(
    ("name", "kind"),
    [("../out", tarfile.REGTYPE), ("{}/out", tarfile.REGTYPE), ("run/a", tarfile.SYMTYPE), ("run/a", tarfile.LNKTYPE)],
)
def test_only_plain_files_within_an_archive_come_out(tmp_path, call, name, kind):
    entry = tarfile.TarInfo(name.format(tmp_path))
    entry.type, entry.linkname = kind, str(tmp_path / "out")
    with tarfile.open(tmp_path / "odd.tar", "w") as tar:
        tar.addfile(entry, io.BytesIO())
    call("case-study", "odd.tar").refused("no plain file")
    assert not (tmp_path / "out").exists()


def test_a_file_that_is_no_whole_archive_is_named(released, tmp_path, call, monkeypatch):
    whole = opd.pack(released.path, out=tmp_path).path.read_bytes()
    for name, data in {"cut.tar.gz": whole[: len(whole) // 2], "empty.zip": b"", "notes.txt": b"hello"}.items():
        (tmp_path / name).write_bytes(data)
        call("compare", name, "--out=report").refused(name, "opd pack")
    with zipfile.ZipFile("other.zip", "w") as other:
        other.writestr("a.txt", "a")
    call("case-study", "other.zip").refused("does not hold one run")
    call("pack", released.path, "--out=notes.txt").refused(".tar.gz")
    call("pack", released.path, "--out=notes.txt/a.zip").refused("Cannot write to", "notes.txt")
    monkeypatch.setattr(archives, "MOST_BYTES", 1000)
    call("case-study", "released.tar.gz").refused("unpacks to over")
