"""The real `ray start`, as it behaves without the dashboard's packages.

Ray gives its agents a fixed 15 s to start, which the full ones can miss on a busy machine.
"""

import os
import sys
from pathlib import Path

hidden = Path.cwd() / f"hidden-{os.getpid()}"
hidden.mkdir()
(hidden / "aiohttp.py").write_text("raise ModuleNotFoundError('aiohttp')\n")
os.environ["PYTHONPATH"] += f":{hidden}"
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
