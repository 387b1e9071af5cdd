import os
import sys

import pytest

from support import prime_stand_in
from support.cluster_runs import run_on_cluster
from support.commands import case_study
from support.stand_ins import stand_in_python


@pytest.mark.slow
def test_the_plan_reaches_a_case_study(cluster, tmp_path, random_model):
    script = prime_stand_in.__file__
    checks = dict.fromkeys(("hooks.needs", "hooks.engines", "hooks.check"))
    programs = dict.fromkeys(("-m prime_rl.", "hooks.trainer"), script)
    python = stand_in_python(tmp_path / "python", checks | programs, sys.executable)
    (tmp_path / "bin").mkdir()
    stand_in_python(tmp_path / "bin" / "vllm-router", {"--worker-urls": script})
    runtime = {"python": python, "env": {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}}
    run = run_on_cluster(cluster, tmp_path, random_model, "prime-rl", "h100x3", runtime)

    rows = case_study(run.path)["updates"]
    assert [(row["update"], row["samples"], row["filtered"], row["reverse_kl"]) for row in rows] == [
        (update, 8, 2, 0.25) for update in (1, 2, 3)
    ]
    assert (rows[-1]["response_p50"], rows[-1]["max_lag"]) == (3, 1)
    assert rows[-1]["train_score"] == {"caesar_cipher": 0, "simple_geometry": 0}
    assert rows[-1]["rollout_tok_s_gpu"] > 0
    assert run.exported_updates() == [3]
