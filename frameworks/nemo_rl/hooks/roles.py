# mypy: disable-error-code="import-not-found"
"""`FILE`: keeps in it the role that Ray has given each node. NeMo-RL leaves that to Ray, and does not log it."""

import json
import sys
import time
from pathlib import Path

import ray

ROLES = {"grpo_train_cluster": "trainer", "grpo_inference_cluster": "policy", "teacher_": "teacher"}
"""By how the name of a placement group begins."""


def roles() -> dict[str, str]:
    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
    return {
        addresses[node]: role
        for group in ray.util.placement_group_table().values()
        for start, role in ROLES.items()
        if group["name"].startswith(start)
        for node in group["bundles_to_node_id"].values()
        if node in addresses
    }


def main(path: Path) -> None:
    ray.init(log_to_driver=False)
    nodes, known = len(ray.nodes()), dict[str, str]()
    while len(known) < nodes:
        if (found := known | roles()) != known:
            known, partial = found, path.with_name(f".{path.name}.opd-partial")
            partial.write_text(json.dumps({"format_version": 1, "roles": known}) + "\n")
            partial.replace(path)
        time.sleep(1)
    ray.shutdown()
    while True:  # it is a service, so that the launch never waits for it
        time.sleep(3600)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
