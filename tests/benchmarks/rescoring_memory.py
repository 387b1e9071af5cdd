"""Peak memory of `opd benchmark --responses` on 20,000 responses of 40 kB, in each form of file.

.venv/bin/python tests/benchmarks/rescoring_memory.py
"""

import functools
import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

RESPONSES, THOUGHT = 20_000, "Let me try a shift of 7: é.\n" * 1_380


def rows():
    for index in range(RESPONSES):
        response = f"{index} {THOUGHT}</think><answer>{index % 4}</answer>"
        row = {"task": "simple_geometry", "problem_id": index // 8, "answer": 0, "response": response}
        yield json.dumps(row, ensure_ascii=False)


def measure(name, opener, start, between, end):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "responses"
        with opener(path, "wt", encoding="utf-8") as file:
            for index, row in enumerate(rows()):
                file.write((between if index else start) + row)
            file.write(end)
        command = [sys.executable, "-P", "-m", "opd", "benchmark", "--responses", path, "--out", Path(folder) / "out"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        scores = json.loads((Path(folder) / "out" / "summary.json").read_text())["tasks"]["simple_geometry"]
        assert (scores["avg@8"], scores["scored"]) == (0.25, RESPONSES)
        size, cpu = path.stat().st_size / 1e6, usage.ru_utime + usage.ru_stime
        print(f"{name:<24} file {size:4.0f} MB  peak {usage.ru_maxrss * 1024 / 1e6:4.0f} MB  CPU {cpu:.1f} s")


if __name__ == "__main__":
    measure("JSON Lines", open, "", "\n", "\n")
    measure("one-line array, gzipped", functools.partial(gzip.open, compresslevel=1), "[", ",", "]")
