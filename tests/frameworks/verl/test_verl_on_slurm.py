import json
from collections import Counter

import pytest

from opd.frameworks.verl.adapter import Verl
from support.cluster_runs import TASKS, run_on_cluster
from support.commands import case_study, sets
from support.plans import verl_python
from support.stand_ins import REAL_RAY, stand_in_python

LAYOUT = {
    "extends": "h100x3",
    "nodes": [{"trainer_gpus": 2}, {"teachers": 1, "policy_engines": 1}, {"teachers": 1, "policy_engines": 1}],
    "device": "cpu",
    "trainer": {"tensor_parallel": 1, "sequence_parallel": False, "expert_parallel": 1}
    | {"context_parallel": 1, "cpu_optimizer": False},
    "teacher": {"tensor_parallel": 1},
    "in_flight": 12,
}


def train(cluster, folder, model, *options):
    """Three nodes of real Ray. Every GPU in use costs a process, so the layout leaves most idle."""
    runtime = {"python": stand_in_python(folder / "python", REAL_RAY, verl_python())}
    (folder / "layout.yaml").write_text(json.dumps(LAYOUT))
    return run_on_cluster(cluster, folder, model, "verl", folder / "layout.yaml", runtime, *options)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_verl_trains_on_two_ranks_across_three_nodes_to_a_case_study(cluster, tmp_path, random_model):
    run = train(cluster, tmp_path, random_model, *sets(sampling__context_tokens=1024, sampling__response_tokens=8))
    (attempt,) = run.attempts("train")
    assert "Ray has 3 of 3 nodes and 8 of 8 GPUs" in attempt.log("ray-ready").read_text()
    assert json.loads((attempt.path / "resolved.json").read_text())["mismatches"] == []
    assert (run.checkpoint(3) / "config.json").exists()

    samples = list(Verl().samples(attempt.path))
    assert Counter((each.update, each.task) for each in samples) == {(n, task): 4 for n in (1, 2, 3) for task in TASKS}
    assert len({each.problem_id for each in samples}) == 24
    assert all(each.lag in (0, 1) and each.status in ("stop", "length") for each in samples)
    assert any(each.lag for each in samples)
    assert any(each.response for each in samples)

    held = Counter()
    for placement in Verl().placements(attempt.path):
        held[placement.role] += len(placement.gpus)
    assert held == {"trainer": 2, "teacher": 2, "policy": 4}
    names = {each.name for each in Verl().endpoints(attempt.path)}
    assert names == {"policy-0", "policy-1", "teacher-caesar_cipher-0", "teacher-simple_geometry-0"}

    rows = case_study(run.path)["updates"]
    logged = Verl().read_logs([attempt.log("driver")])
    assert rows[0]["reverse_kl"] == pytest.approx(logged[0].reverse_kl, rel=1e-3)  # on-policy, it is verl's own loss
    assert all(row["reverse_kl"] > 0 and row["grad_norm"] > 0 for row in rows)
    assert all(row["cost_usd"] > 0 and row["train_score"].keys() == set(TASKS) for row in rows)
    assert any(row["rollout_tok_s_gpu"] for row in rows)
    tokens = [sum(s.prompt_tokens + s.response_tokens for s in samples if s.update == n) for n in (1, 2, 3)]
    assert [row["train_tokens"] for row in rows] == tokens
    assert [each.train_tokens for each in logged] == tokens
