import json
import os
import tempfile

import pytest

from opd.frameworks.nemo_rl.adapter import NemoRL
from opd.shared.plan import Placement
from opd.shared.runtime.attempts import write_plan
from support.commands import background
from support.plans import plan_for, process

PYTHON = os.environ.get("OPD_TEST_NEMO_RL_RAY_PYTHON")
ON_RAY = """
import json, sys, time, ray
from opd_hooks.nemo_rl.hooks.roles import roles
ray.init("local", num_cpus=0, num_gpus=8, include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1],
         object_store_memory=100_000_000)
ray.util.placement_group([{"GPU": 1}] * 8, "PACK", name="teacher_a_agent-node0")
while not roles():
    time.sleep(0.2)
ray.util.placement_group([{"GPU": 1}] * 8, "PACK", name="grpo_train_cluster-node0")  # it stays pending
print("ROLES", json.dumps(list(roles().values())))
"""


def test_a_nodes_role_covers_all_its_gpus(tmp_path):
    write_plan(tmp_path, plan_for("nemo-rl", "h100x4"))
    assert NemoRL().placements(tmp_path) == []
    (tmp_path / "roles.json").write_text(json.dumps({"format_version": 1, "roles": {"10.0.0.2": "trainer"}}))
    assert NemoRL().placements(tmp_path) == [Placement(role="trainer", host="10.0.0.2", gpus=range(8))]


@pytest.mark.slow
@pytest.mark.skipif(not PYTHON, reason="OPD_TEST_NEMO_RL_RAY_PYTHON does not name a Python with Ray")
def test_the_hook_reads_the_placement_groups_of_a_real_ray(cluster, tmp_path):
    """In the cluster's network namespace, where Ray can reach loopback alone."""
    plan = plan_for("nemo-rl", "h100x4", folder=tmp_path)
    write_plan(tmp_path, plan)
    env = process(plan, "check").env | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        tempfile.TemporaryDirectory(prefix="") as scratch,  # short, for Ray's sockets
        background(cluster.command(PYTHON, "-c", ON_RAY, scratch), tmp_path, SPT_NOENV="1", **env) as running,
    ):
        assert 'ROLES ["teacher"]' in running.stdout.read()
