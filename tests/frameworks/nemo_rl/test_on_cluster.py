import os

import pytest

from opd.shared.run_folder import RunFolder
from support import nemo_stand_in
from support.cluster_runs import run_on_cluster
from support.commands import case_study
from support.stand_ins import NO_RAY, stand_in_python

pytestmark = pytest.mark.slow


def runtime(folder, **env):
    script = nemo_stand_in.__file__
    (folder / "bin").mkdir()
    stand_in_python(folder / "bin" / "uv", {"convert_megatron_to_hf.py": script})
    scripts = dict.fromkeys(("hooks.needs", "hooks.check", "hooks.roles")) | {"run_grpo_nemo_gym.py": script, **NO_RAY}
    env["PATH"] = f"{folder / 'bin'}:{os.environ['PATH']}"
    return {"python": stand_in_python(folder / "python", scripts), "env": env}


def test_the_plan_reaches_a_case_study_with_null_for_what_it_cannot_supply(cluster, tmp_path, random_model):
    run = run_on_cluster(cluster, tmp_path, random_model, "nemo-rl", "h100x4", runtime(tmp_path))
    rows = case_study(run.path)["updates"]
    assert [(row["update"], row["samples"], row["reverse_kl"]) for row in rows] == [(n, 8, 0.25) for n in (1, 2, 3)]
    assert (rows[-1]["response_p50"], rows[-1]["train_score"]) == (3, {"caesar_cipher": 0, "simple_geometry": 0})
    assert rows[-1]["cost_usd"] > 0
    for column in ("filtered", "max_lag", "rollout_tok_s_gpu", "rollout_requests", "teacher_p50_s", "teacher_mfu"):
        assert rows[-1][column] is None
    assert run.exported_updates() == [3]


def test_a_failed_weight_sync_ends_the_job_although_the_driver_lives_on(cluster, tmp_path, random_model):
    line = "Error: Worker failed to update weights. Results: [False]"
    with pytest.raises(AssertionError, match="failed to update weights"):
        run_on_cluster(cluster, tmp_path, random_model, "nemo-rl", "h100x4", runtime(tmp_path, STAND_IN_FAILURE=line))
    (attempt,) = RunFolder(tmp_path / "a run é").attempts("train")
    assert (attempt.outcome.status, attempt.outcome.process) == ("failed", "driver")
