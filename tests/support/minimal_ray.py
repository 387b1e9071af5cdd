"""The real `ray start`, as it behaves without the dashboard's packages.

A raylet gives its agents a fixed 15 s to name their ports, which importing Ray can outlast on a busy machine. So here
an agent names them as its Python starts. And the rehearsal's nodes share a disk, so two that start together would pick
the same name for their sockets: each gets its own.
"""

import os
import sys
from pathlib import Path

EARLY = """
import pathlib, sys
options = dict(word.partition("=")[::2] for word in sys.orig_argv)
if "--session-dir" in options and "--node-id" in options:
    ports = dict.fromkeys(("metrics_agent", "metrics_export", "dashboard_agent_listen"), "-1")
    if "--runtime-env-agent-port" in options:
        ports = {"runtime_env_agent": options["--runtime-env-agent-port"]}
    for name, port in ports.items():
        path = pathlib.Path(options["--session-dir"], f"{name}_port_{options['--node-id']}")
        path.with_suffix(".new").write_text(port)  # the raylet reads the file as soon as it exists
        path.with_suffix(".new").replace(path)
"""

START = """
import os, runpy, sys
from ray._private.node import Node
pick = Node._prepare_socket_file
Node._prepare_socket_file = lambda node, path, default_prefix: pick(node, path, f"{default_prefix[0]}{os.getpid()}")
del sys.argv[:2]
runpy.run_module(sys.argv[0], run_name="__main__")
"""

extra = Path.cwd() / f"minimal-ray-{os.getpid()}"
extra.mkdir()
(extra / "aiohttp.py").write_text("raise ModuleNotFoundError('aiohttp')\n")
(extra / "sitecustomize.py").write_text(EARLY)
os.environ["PYTHONPATH"] += f":{extra}"
os.environ |= {"RAY_worker_register_timeout_seconds": "600", "RAY_health_check_failure_threshold": "100"}
os.execv(sys.executable, [sys.executable, "-c", START, *sys.argv[1:]])
