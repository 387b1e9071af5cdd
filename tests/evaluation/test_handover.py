"""Several models on one machine's GPUs."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.shared.engines.client import EngineError
from opd.shared.errors import RunFailed
from opd.shared.runtime.attempts import attempts_in
from opd.shared.runtime.lock import locked
from opd.shared.spec.loader import load_spec
from opd.shared.tasks.problems import Source
from opd.shared.tasks.store import splits_of
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.handover import Handover, Seat
from opd.tools.evaluation.meter import Hardware, Meter, Paid, add_speed_and_cost
from opd.tools.evaluation.relay import Relay
from opd.tools.evaluation.run_benchmarks import teacher_ids
from opd.tools.evaluation.schedule import Job, Schedule
from opd.tools.evaluation.serving import Fleet, serve_and_run
from support.commands import tagged
from support.own_tasks import direct_kl, perturbed, write_recipe
from support.simulated_engines import Speed, models_of_a_run, set_bound, side_by_side

# In the place of vLLM's Python: the built-in server, started for one model as vLLM is. It notes who has which GPUs.
AS_VLLM = """#!/bin/bash
name=$6 port=${{10}}
for gpu in ${{CUDA_VISIBLE_DEVICES//,/ }}; do
    exec {{held}}>"{folder}/gpu-$gpu"
    flock -n $held || {{ echo "$name $gpu" >>"{folder}/clashes"; }}
done
echo "$name $CUDA_VISIBLE_DEVICES" >>"{folder}/starts"
[ -e "{folder}/breaks-$name" ] && {{ echo "no room for $name"; exit 1; }}
while [ -e "{folder}/holds-$name" ] && ! grep -q "$name 1" "{folder}/starts"; do sleep 0.1; done
setsid sleep 600 &
exec "{python}" -P -m opd.shared.engines.builtin --model "$name" "$4" --port "$port" --device cpu
"""


def shares(width, gpus=8):
    return Fleet("vllm", gpus, width).shares


def test_models_run_side_by_side_and_a_drained_engine_goes_to_the_longest_queue():
    handover = Handover({"a": shares(1, 3), "b": shares(1, 3)})
    assert [seat.model for seat in handover.fill({"a": 100, "b": 300})] == ["b", "a", "b"]
    assert handover.drained({"a": 0, "b": 9}, lambda seat: True) == []
    assert handover.drained({"a": 0, "b": 0}, lambda seat: False) == []
    (seat,) = handover.drained({"a": 0, "b": 9}, lambda seat: False)
    assert not list(handover.fill({"a": 0, "b": 9}))
    handover.leave(seat)
    assert list(handover.fill({"a": 0, "b": 9})) == [Seat("b", seat.gpus)]


@given(st.lists(st.sampled_from([1, 2, 3, 4, 8]), min_size=1, max_size=6), st.randoms(use_true_random=False))
def test_no_gpu_has_two_engines_and_every_model_ends_as_served_or_hopeless(widths, rng):
    handover = Handover({str(at): shares(width) for at, width in enumerate(widths)})
    waiting = {str(at): rng.randint(1, 9) for at in range(len(widths))}
    while any(count and not handover.is_hopeless(model) for model, count in waiting.items()):
        list(handover.fill(waiting))
        used = [gpu for seat in handover.taken for gpu in seat.gpus]
        assert used
        assert len(used) == len(set(used))
        seat = rng.choice(handover.taken)
        if rng.random() < 0.3:
            handover.failed(seat)
            handover.leave(seat)
        else:
            waiting[seat.model] = max(0, waiting[seat.model] - 1)
        for seat in handover.drained(waiting, lambda seat: False):
            handover.leave(seat)


def test_samples_outlast_their_last_engine():
    schedule = Schedule([Job("p", (0, 1)), Job("q", (0,))], [1], {})
    ((index, job),) = schedule.start(0)
    schedule.withdraw(index)
    schedule.failed(index, job, EngineError("gone"), 0)
    assert (schedule.waiting, schedule.lost, list(schedule.start(99))) == (3, [], [])
    added = schedule.add_engine(2)
    assert [index for index, _ in schedule.start(99)] == [added, added]


def test_two_teachers_at_one_benchmark_are_both_paid_for(tmp_path):
    meters = [Meter(tmp_path, Hardware(usd_per_hour=3600), True, Paid(1, seconds)) for seconds in (10, 20)]
    for meter in reversed(meters):
        meter.save()
    assert add_speed_and_cost(tmp_path, {})["cost_usd"] == pytest.approx(32)


@pytest.mark.slow
def test_a_runs_models_end_within_15_percent_of_the_lower_bound():
    models, speed = models_of_a_run(seed=0), Speed(slots=128)
    assert 1 <= side_by_side(models, 8, speed, 190)[0] / set_bound(models, 8, speed, 190) <= 1.15


@pytest.mark.slow
def test_real_engines_change_hands_through_a_failure_and_ctrl_c(random_model, tmp_path, monkeypatch):
    python = tmp_path / "env" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(AS_VLLM.format(folder=tmp_path, python=sys.executable))
    python.chmod(0o755)
    shutil.copy(python, python.with_name("python3"))
    teacher = perturbed(random_model, tmp_path / "teacher")
    folders = {"base": str(random_model), "update-1": str(teacher), "teacher-chat": str(teacher)}
    recipe = write_recipe(tmp_path, {"chat": {"teacher": str(teacher)}})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("OPD_TEST_TAG", str(tmp_path))
    monkeypatch.setattr(
        Fleet, "for_model", lambda own, name, spec: Fleet(own.engine, own.gpus, own.gpus if "teacher" in name else 1)
    )

    def measure(out, engine, gpus):
        site = {"benchmark": {"engine": engine, "gpus": gpus, "in_flight": 2}}
        site["runtimes"] = {"vllm": {"environment": str(python.parents[1]), "env": {"OMP_NUM_THREADS": "1"}}}
        (tmp_path / "site.yaml").write_text(json.dumps(site))
        spec = load_spec("benchmark", "local", str(recipe), str(tmp_path / "site.yaml"), ["benchmark.samples=8"])
        problems = {"chat": splits_of(Source.of(spec.recipe, "chat"))["dev"]}
        teachers = teacher_ids(spec.recipe, ["chat"], folders)
        benchmarks = [
            Benchmark(name, name, spec.recipe, problems, out / name, teachers=teachers).limited(limit)
            for name, limit in (("base", None), ("update-1", 1))
        ]
        with locked(out) as lock:
            serve_and_run(benchmarks, folders, spec, lock)

    def rows(folder):
        found = map(json.loads, (folder / "responses.jsonl").read_text().splitlines())
        return sorted((row["problem_id"], row["sample"], row["token_ids"]) for row in found)

    def starts():
        found = (tmp_path / "starts").read_text().splitlines()
        (tmp_path / "starts").unlink()
        return found

    out, note = tmp_path / "out", Relay._note

    def interrupt(relay):
        if (out / "base" / "responses.jsonl").exists():
            os.kill(os.getpid(), signal.SIGINT)
        return note(relay)

    (tmp_path / "holds-base").touch()  # until it has been given a second engine
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Relay, "_note", interrupt)
        measure(out, "vllm", 2)
    assert sorted(starts()) == ["base 0", "base 1", "update-1 1"]
    assert len(rows(out / "update-1")) == 8
    assert 0 < len(rows(out / "base")) < 64
    (tmp_path / "holds-base").unlink()

    (tmp_path / "breaks-teacher-chat").touch()
    with pytest.raises(RunFailed, match="no room for teacher-chat"):
        measure(out, "vllm", 2)
    assert starts()[-1] == "teacher-chat 0,1"
    (tmp_path / "breaks-teacher-chat").unlink()
    measure(out, "vllm", 2)
    assert starts() == ["teacher-chat 0,1"]
    assert [each.outcome.status for each in attempts_in(out)] == ["stopped", "failed", "stopped"]
    assert not (tmp_path / "clashes").exists()
    assert not tagged(tmp_path)

    measure(tmp_path / "alone", "builtin", 1)
    summaries = [json.loads((out / name / "summary.json").read_text()) for name in ("base", "update-1")]
    assert all(rows(out / each["name"]) == rows(tmp_path / "alone" / each["name"]) for each in summaries)
    expected = [direct_kl(out / "base", random_model, Path(teacher))[0], 0]
    assert [each["reverse_kl"]["chat"]["mean"] for each in summaries] == pytest.approx(expected, abs=1e-4)
    charged = sum(each["startup_s"] + each["generating_s"] + each["teacher_s"] for each in summaries)
    assert 0 < charged <= sum(each.outcome.ended_at - each.start.started_at for each in attempts_in(out))
