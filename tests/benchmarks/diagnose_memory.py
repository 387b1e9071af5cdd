"""Peak memory of `opd diagnose` on a 1 GB log whose cause is its last line, beside a log of that line alone."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

NOISE = (
    b"(WorkerDict pid=91) INFO 03-02 10:31:58 [loggers.py:1] Avg generation throughput: 912.4 tokens/s\n" * 999
    + b"WARNING 03-02 10:31:58 optional kernels skipped: No module named 'deep_ep'\n"
)


def measure(path):
    child = subprocess.Popen([sys.executable, "-m", "opd", "diagnose", path], stdout=subprocess.PIPE, text=True)
    verdict, usage = child.stdout.readline().strip(), os.wait4(child.pid, 0)[2]
    print(f"{path.stat().st_size / 1e6:7,.0f} MB: {verdict}, peak {usage.ru_maxrss >> 10} MB, {usage.ru_utime:.1f} s")
    return usage.ru_maxrss


with tempfile.TemporaryDirectory() as folder:
    peaks = []
    for size in (0, 10**9):
        log = Path(folder) / "big.log"
        with log.open("wb") as file:
            file.writelines(NOISE for _ in range(size // len(NOISE)))
            file.write(b"OSError: [Errno 28] No space left on device\n")
        peaks.append(measure(log))
    print(f"The large log takes {peaks[1] / peaks[0]:.2f} times the memory.")
