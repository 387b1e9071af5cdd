"""A runtime whose GPU programs are stand-ins.

A plan starts every program of a framework as `PYTHON arguments...`. `stand_in_python` writes a PYTHON for the site's
`runtimes.NAME.python` that runs a script of the test's in place of some of them, and a real Python for the rest.
Run as a script, this file stands in for `ray start`.
"""

import shlex
import socket
import sys
from pathlib import Path

NO_RAY = {"ray.scripts.scripts": Path(__file__), "hooks.ray_wait": None}
"""For tests that can do without a real Ray cluster."""
REAL_RAY = {"ray.scripts.scripts": Path(__file__).with_name("minimal_ray.py")}
"""For a Python that has Ray."""


def stand_in_python(path, scripts, python=sys.executable):
    """`scripts` maps text in the command line to a script, which gets the same arguments, or to None, which exits."""
    real = shlex.quote(str(python))
    lines = ["#!/bin/sh", "unset PYTHONDONTWRITEBYTECODE", 'case "$*" in']
    for text, script in scripts.items():
        action = f'exec {real} -P {shlex.quote(str(script))} "$@"' if script else "exit 0"
        lines.append(f"*{shlex.quote(text)}*) {action} ;;")
    path.write_text("\n".join([*lines, "esac", f'exec {real} "$@"', ""]))
    path.chmod(0o755)
    return path


if __name__ == "__main__":
    options = dict(word.partition("=")[::2] for word in sys.argv)
    with socket.create_server((options["--node-ip-address"], int(options["--node-manager-port"]))) as server:
        while True:
            server.accept()[0].close()
