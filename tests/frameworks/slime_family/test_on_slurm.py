"""Each plan through the rehearsal cluster, with stand-ins for the GPU programs. Miles's starts a real Ray cluster."""

import sys
from collections import Counter

import pytest

from opd.frameworks.registry import adapter_for
from support.cluster_runs import TASKS, run_on_cluster
from support.commands import case_study, sets
from support.plans import verl_python
from support.slime_family import INSIDE
from support.stand_ins import NO_RAY, REAL_RAY, stand_in_python

PROGRAMS = ("sglang.launch_server", "convert_hf_to_torch_dist.py", "convert_torch_dist_to_hf.py", "train_async.py")


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("framework", "real_ray"), [("miles", True), ("slime", False)])
def test_a_campaign_converts_trains_exports_and_reports(cluster, tmp_path, random_model, framework, real_ray):
    scripts = dict.fromkeys(PROGRAMS, INSIDE / "stand_in.py") | {"hooks.check": None, "hooks.needs": None}
    scripts |= REAL_RAY if real_ray else NO_RAY
    python = stand_in_python(tmp_path / "python", scripts, verl_python() if real_ray else sys.executable)
    options = sets(layout__trainer__expert_parallel=1, layout__in_flight=12)
    run = run_on_cluster(cluster, tmp_path, random_model, framework, "h100x3", {"python": python}, *options)

    adapter, (attempt,) = adapter_for(framework), run.attempts("train")
    samples, rows = list(adapter.samples(attempt.path)), case_study(run.path)["updates"]
    assert Counter((each.update, each.task) for each in samples) == {(n, task): 4 for n in (1, 2, 3) for task in TASKS}
    assert [(row["reverse_kl"], row["filtered"]) for row in rows] == [(1, 0), (1 / 2, 4), (1 / 3, 4)]
    tokens = [sum(s.prompt_tokens + s.response_tokens for s in samples if s.update == n) for n in (1, 2, 3)]
    assert [row["train_tokens"] for row in rows] == tokens
    assert all(0 < row["window_s"] < 1800 and row["cost_usd"] > 0 for row in rows)
    assert all(row["train_score"].keys() == set(TASKS) for row in rows)
    assert [each.name for each in adapter.endpoints(attempt.path)] == ["policy-0"]
    assert list(run.checkpoint(3).glob("*.safetensors"))
    if real_ray:
        placed = [(each.role, each.gpus) for each in adapter.placements(attempt.path)]
        assert placed == [("trainer", tuple(range(8))), *[("policy", tuple(range(2, 8)))] * 2]
