# mypy: disable-error-code="import-not-found"
"""Where Ray put verl's servers and trainer ranks. verl prints neither the teachers' ports nor anyone's GPUs."""

import os
import re
from collections.abc import Iterator

import ray

_SERVER = re.compile(r"[a-z]+_server_(teacher_)?(\d+)_0(?:_(.+))?")
_TRAINER = re.compile(r".*WorkerDict_\d+:\d+")
_PATIENCE_S = 60


def _place(_actor: object) -> dict[str, object]:
    """A trainer rank is given its GPU by Ray. A server has none from Ray, and sets the variable itself."""
    gpus = ray.get_gpu_ids() or os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    return {"host": ray.util.get_node_ip_address(), "gpus": [int(gpu) for gpu in gpus]}


def roles() -> Iterator[dict[str, object]]:
    """Call from within verl's job, whose actors these are."""
    for name in sorted(ray.util.list_named_actors()):
        server = _SERVER.fullmatch(name)
        if not server and not _TRAINER.fullmatch(name):
            continue
        actor = ray.get_actor(name)
        place = ray.get(actor.__ray_call__.remote(_place), timeout=_PATIENCE_S)
        if server:
            role = "teacher" if server[1] else "policy"
            _, port = ray.get(actor.get_server_address.remote(), timeout=_PATIENCE_S)
            yield {"name": "-".join(filter(None, (role, server[3], server[2]))), "role": role, "port": port, **place}
        else:
            yield {"name": name, "role": "trainer", "port": None, **place}
