import json
from collections import Counter
from pathlib import Path

import pytest

from opd.frameworks.verl.adapter import Verl
from support.cluster_runs import TASKS, run_on_cluster
from support.commands import case_study
from support.plans import verl_python
from support.stand_ins import REAL_RAY, stand_in_python

LAYOUT = {
    "extends": "h100x3",
    "nodes": [{"trainer_gpus": 2}, {"teachers": 1, "policy_engines": 1}, {"teachers": 1, "policy_engines": 1}],
    "trainer": {"tensor_parallel": 1, "sequence_parallel": False, "expert_parallel": 1},
    "in_flight": 12,
}


def train(cluster, folder, model, *options):
    """Three nodes of real Ray. Every GPU in use costs a process, so the layout leaves most idle."""
    scripts = {"verl.trainer.main_ppo": Path(__file__).parent / "inside" / "without_gpus.py", **REAL_RAY}
    runtime = {
        "python": stand_in_python(folder / "python", scripts, verl_python()),
        "settings": {"transfer_queue.backend.SimpleStorage.num_data_storage_units": 1},
    }
    (folder / "layout.yaml").write_text(json.dumps(LAYOUT))
    return run_on_cluster(cluster, folder, model, "verl", folder / "layout.yaml", runtime, *options)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_verl_without_its_gpu_workers_runs_on_ray_to_a_case_study(cluster, tmp_path, random_model):
    run = train(cluster, tmp_path, random_model)
    (attempt,) = run.attempts("train")
    assert "Ray has 3 of 3 nodes and 10 of 10 GPUs" in attempt.log("ray-ready").read_text()
    assert json.loads((attempt.path / "resolved.json").read_text())["mismatches"] == []
    assert (run.checkpoint(3) / "config.json").exists()

    samples = list(Verl().samples(attempt.path))
    assert Counter((each.update, each.task) for each in samples) == {(n, task): 4 for n in (1, 2, 3) for task in TASKS}
    assert len({each.problem_id for each in samples}) == 24
    assert all(each.lag in (0, 1) and "ABC" in each.response and each.status == "stop" for each in samples)

    held = Counter()
    for placement in Verl().placements(attempt.path):
        held[placement.role] += len(placement.gpus)
    assert held == {"trainer": 2, "teacher": 4, "policy": 4}
    names = {each.name for each in Verl().endpoints(attempt.path)}
    assert names == {"policy-0", "policy-1", "teacher-caesar_cipher-0", "teacher-simple_geometry-0"}

    rows = case_study(run.path)["updates"]
    assert [row["reverse_kl"] for row in rows] == [1, 1 / 2, 1 / 3]
    assert all(row["cost_usd"] > 0 and row["train_score"].keys() == set(TASKS) for row in rows)
    assert rows[-1]["rollout_tok_s_gpu"] > 0
    tokens = [sum(s.prompt_tokens + s.response_tokens for s in samples if s.update == n) for n in (1, 2, 3)]
    assert [row["train_tokens"] for row in rows] == tokens
    assert [each.train_tokens for each in Verl().read_logs([attempt.log("driver")])] == tokens
