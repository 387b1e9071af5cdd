# mypy: disable-error-code="import-not-found"
"""`NODES GPUS SECONDS`: waits until the Ray cluster is whole. With too few GPUs a framework would wait for ever."""

import sys
import time

import ray


def main(nodes: int, gpus: int, seconds: int) -> None:
    deadline = time.monotonic() + seconds
    ray.init(log_to_driver=False)
    while True:
        alive = [node for node in ray.nodes() if node["Alive"]]
        found = int(sum(node["Resources"].get("GPU", 0) for node in alive))
        state = f"Ray has {len(alive)} of {nodes} nodes and {found} of {gpus} GPUs"
        if (len(alive), found) == (nodes, gpus):
            print(f"{state}.")
            return
        if time.monotonic() > deadline or found > gpus:
            sys.exit(f"{state}. See the logs of the ray-* processes.")
        time.sleep(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
