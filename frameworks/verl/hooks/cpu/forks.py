"""Ray's workers as forks of one process that has imported torch. Each would else take as long as many updates to start.

With no argument this is that process. With a worker's command line, as Ray's `py_executable`, it asks for a fork that
runs it, and lives as long as that does. OPD_FORKS names the socket between the two.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
import time
from pathlib import Path

SOCKET = "OPD_FORKS"
_COSTLY = (  # not Ray or verl, which read a worker's variables as they are imported
    "torch._dynamo",
    "torch.distributed.fsdp",
    "torch.distributed.checkpoint.state_dict",
    "transformers.models.qwen3.modeling_qwen3",
    "peft",
    "tensordict",
    "datasets",
    "torchdata.stateful_dataloader",
    "fastapi",
    "uvicorn",
    "hydra",
)
_STREAMS = [0, 1, 2]


def _forked_for_a_caller(path: Path) -> socket.socket:
    """It returns in each fork, and never in the server."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as server:
        hidden = path.with_suffix(".new")
        server.bind(str(hidden))
        hidden.chmod(0o600)  # whoever can connect runs a program as this user
        server.listen(64)
        hidden.replace(path)
        while True:
            caller = server.accept()[0]
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return caller
            caller.close()


def _end_with(caller: socket.socket) -> None:
    caller.recv(1)
    os._exit(1)


def serve(path: Path) -> None:
    for name in _COSTLY:
        importlib.import_module(name)
    gc.freeze()  # or the collector would copy every page in every fork
    caller = _forked_for_a_caller(path)
    for stream, given in zip(_STREAMS, socket.recv_fds(caller, 1, len(_STREAMS))[1], strict=True):
        os.dup2(given, stream)
    sys.argv, env = json.loads(caller.makefile().readline())
    os.environ.clear()
    os.environ.update(env)
    threading.Thread(target=_end_with, args=[caller], daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")


def ask(path: Path, argv: list[str]) -> None:
    while not path.exists():
        time.sleep(0.1)
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(str(path))
        socket.send_fds(server, [b"."], _STREAMS)
        server.sendall(json.dumps([argv, dict(os.environ)]).encode() + b"\n")
        server.recv(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        ask(Path(os.environ[SOCKET]), [word for word in sys.argv[1:] if word != "-u"])
    else:
        serve(Path(os.environ[SOCKET]))
