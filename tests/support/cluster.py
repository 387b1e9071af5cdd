"""The rehearsal cluster (tools/rehearsal.sh) for tests."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.commands import OPD, ROOT, Result, wait_for

SCRIPT = ROOT / "tools" / "rehearsal.sh"


class Cluster:
    def __init__(self, folder):
        self.folder = folder

    def command(self, *argv):
        """`argv` as it must be started to run on the login node."""
        return [str(SCRIPT), "enter", str(self.folder), *map(str, argv)]

    def run(self, *argv, env=None, timeout=540, **options):
        """`env` adds to this process's environment, and reaches the jobs."""
        done = subprocess.run(
            self.command(*argv),
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
            **options,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def opd(self, *args, **options):
        return self.run(*OPD, *args, **options)

    def jobs(self):
        """The ids of the jobs that are queued or running."""
        return self.run("squeue", "--noheader", "--format=%i").succeeded().out.split()


@contextlib.contextmanager
def started_cluster():
    search = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    if os.geteuid() != 0 or not all(
        shutil.which(name, path=search) for name in ("slurmctld", "slurmd", "sbatch", "munged", "ip")
    ):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this needs root, Slurm, munge and iproute2")
    with tempfile.TemporaryDirectory(prefix="opd-slurm-") as name:  # short, for the sockets in it
        folder = Path(name)
        folder.chmod(0o755)
        with (folder / "serve.log").open("w") as log:
            server = subprocess.Popen(["setpriv", "--pdeathsig=KILL", SCRIPT, "serve", folder], stdout=log, stderr=log)
        try:
            wait_for(lambda: (folder / "ready").exists() or server.poll() is not None, seconds=120)
            assert server.poll() is None, (folder / "serve.log").read_text()
            yield Cluster(folder)
        finally:
            server.kill()
            server.wait()
