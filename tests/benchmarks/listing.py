"""`opd list` on 200 runs, Python's imports included, beside `opd status` of one of them.

PYTHONPATH=tests python tests/benchmarks/listing.py
"""

import json
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

from opd.tools.campaign import record
from support.commands import opd
from support.evidence import add_attempt, add_update, cluster_run, new_run
from support.released import released_run

COPIES = {"finished": 120, "released": 40, "stopped": 20, "imported": 20}
TARGET_S = 2


def make_runs(folder):
    record.keep(cluster_run(folder / "finished"), has_finished=True)
    released_run(folder / "released")
    attempt = add_attempt(new_run(folder / "stopped"), "train", 0, 2000, "stopped")
    for update in range(1, 16):
        add_update(attempt, update, 100 * update)
    (folder / "table.csv").write_text("update,window_s\n" + "".join(f"{update},100\n" for update in range(1, 21)))
    opd("import", "table", folder / "table.csv", "--layout=h100x3", "--out", folder / "imported").succeeded()
    for kind, count in COPIES.items():
        for number in range(count):
            shutil.copytree(folder / kind, folder / "runs" / f"{kind}-{number}")


def timed(*args):
    """The least wall and CPU seconds of three."""
    tries = []
    for _ in range(3):
        began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        opd(*args).succeeded()
        tries.append((time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used))
    return map(min, zip(*tries, strict=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        make_runs(folder := Path(name))
        states = [each["state"] for each in json.loads(opd("list", folder / "runs", "--json").succeeded().out)]
        assert sorted(states) == ["done"] * 160 + ["imported"] * 20 + ["stopped"] * 20
        (wall, cpu), (_, one) = timed("list", folder / "runs"), timed("status", folder / "finished")
    print(f"200 runs: {wall:.2f} s, {cpu:.2f} s of CPU, which is {cpu / one:.1f} times the status of one run.")
    sys.exit(min(wall, cpu) > TARGET_S)
