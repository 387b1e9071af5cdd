"""The toy's server and trainer. TOY_FAULT makes them fail, and the run's file `hold` keeps update 3 waiting."""

import json
import os
import socket
import sys
import time
from pathlib import Path

FAULT = os.environ.get("TOY_FAULT")


def serve(name, host, port):
    if FAULT == "bad start" and name == "teacher":
        sys.exit("ModuleNotFoundError: No module named 'flash_attn'")
    with socket.create_server((host, int(port))) as server:
        while True:
            with server.accept()[0] as client:
                if client.recv(65536):
                    client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")


def wait_for_samples(urls):
    for url in urls:
        host, port = url.split("/")[2].split(":")
        socket.create_connection((host, int(port))).close()
    print("still generating")
    time.sleep(0.1)


def train(finished, updates, run, *urls):
    print(f"Python is {sys.executable}")
    if os.environ.get("TOY_COMPILES"):
        kernel = Path(os.environ["TRITON_CACHE_DIR"], "kernel.so")
        print("kernel found" if kernel.exists() else "kernel compiled")
        kernel.parent.mkdir(parents=True, exist_ok=True)
        kernel.touch()
    for update in range(int(finished) + 1, int(updates) + 1):
        wait_for_samples(urls)
        while update == 3 and Path(run, "hold").exists():
            wait_for_samples(urls)
        while FAULT == "slow second update" and (update, finished) == (2, "0"):
            wait_for_samples(urls)
        with Path("updates.jsonl").open("a") as log:
            print(json.dumps({"update": update, "ended_at": time.time(), "step_s": 0.1, "train_tokens": 100}), file=log)
        Path(run, f"saved.{update}").touch()


if sys.argv[1] == "run-out-of-memory":
    sys.exit("torch.OutOfMemoryError: CUDA out of memory.")
{"serve": serve, "train": train}[sys.argv[1]](*sys.argv[2:])
