"""In verl's environment: `judge.py FOLDER...` runs our check on each, and leaves its verdict there."""

import sys
from pathlib import Path

from opd_hooks.verl.hooks import check

for folder in map(Path, sys.argv[1:]):
    sys.argv[1:] = [str(folder / "check.json")]
    try:
        check.main(check.resolve)
        verdict = "accepted"
    except SystemExit as stop:
        verdict = str(stop)
    (folder / "verdict").write_text(verdict)
