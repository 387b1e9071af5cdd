"""Lets a script in this folder stand for an `opd` command, whichever Python started it."""

import os
import sys
from pathlib import Path


def run(command: str) -> None:
    """Prefer the checkout's own environment, which `reproduce.sh` makes."""
    own = Path(__file__).resolve().parent.parent / ".venv" / "bin" / "python"
    python = str(own) if own.exists() else sys.executable
    os.execv(python, [python, "-P", "-m", "opd", command, *sys.argv[1:]])
