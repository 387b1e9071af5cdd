"""Running `opd` as a user does, and looking at what it leaves."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT.parent / "shared" / "samples"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the reference samples are not beside this checkout")

OPD = [sys.executable, "-P", "-m", "opd"]
TAG = "OPD_TEST_TAG"


@dataclass
class Result:
    status: int
    out: str
    err: str

    def succeeded(self):
        assert self.status == 0, self.out + self.err
        return self

    def refused(self, *words):
        assert self.status == 2, self.out + self.err
        assert "Traceback" not in self.err
        for word in words:
            assert word in self.err
        return self


def opd(*args, **options):
    done = subprocess.run([*OPD, *map(str, args)], capture_output=True, text=True, check=False, **options)
    return Result(done.returncode, done.stdout, done.stderr)


def sets(**settings):
    return [f"--set={key.replace('__', '.')}={value}" for key, value in settings.items()]


def case_study(run):
    return json.loads((run / "case-study.json").read_text())


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def tagged(tag):
    """The live processes that descend from a `background(..., tag)`."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(TAG) == str(tag):
                found.append(process)
    return found


@contextlib.contextmanager
def background(argv, tag, **env):
    """A command in a process group of its own, as a shell would start it."""
    process = subprocess.Popen(
        list(map(str, argv)),
        env={**os.environ, TAG: str(tag), **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a test run in the background ignores it
    )
    try:
        yield process
    finally:
        for left in tagged(tag):
            with contextlib.suppress(psutil.Error):
                left.kill()
        process.communicate()


def assert_whole(folder):
    """No temporary file is left, and every JSON and JSON Lines file parses."""
    assert not list(folder.rglob("*.opd-partial"))
    for path in folder.rglob("*.json"):
        json.loads(path.read_text())
    for path in folder.rglob("*.jsonl"):
        for line in path.read_bytes().splitlines():
            json.loads(line)
