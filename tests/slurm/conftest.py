import json
import os

import psutil
import pytest

from opd.shared.run_folder import RunFolder
from support.commands import ROOT, TAG, assert_whole, tagged, wait_for
from support.toy_inputs import write_models_and_recipe


class ToyCampaign:
    """`opd` on the cluster, with the toy framework."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.run = cluster, folder, RunFolder(folder / "my run é")
        write_models_and_recipe(folder, updates=4)
        (folder / "site.yaml").write_text(
            f"time_limit: 10m\nscratch_dir: {json.dumps(str(folder))}\n"
            "slurm: {partition: gpu, options: {exclude: n4}}\nruntimes: {toy: {}}\n"
        )
        (folder / "toy.sqsh").touch()
        path = os.pathsep.join(filter(None, [str(ROOT / "tests" / "support" / "toy"), os.environ.get("PYTHONPATH")]))
        self.env = {"PYTHONPATH": path, TAG: str(folder)}
        self.files = ["--recipe", folder / "recipe.yaml", "--site", folder / "site.yaml", "--out", self.run.path]

    def opd(self, *args):
        return self.cluster.opd(*args, env=self.env)

    def start(self, *args, framework="toy"):
        return self.opd("run", framework, "h100x3", *self.files, *args)

    def start_and_hold(self, *args):
        """Returns the training attempt once two updates are done and the third is kept waiting."""
        self.opd("plan", "toy", "h100x3", *self.files).succeeded()
        (self.run.path / "hold").touch()
        self.start("--detach", *args).succeeded()
        wait_for(lambda: (self.run.path / "saved.2").exists() or self.chain["state"] != "running", seconds=240)
        assert self.chain["state"] == "running", self.chain
        return self.run.attempts("train")[0]

    def release(self):
        (self.run.path / "hold").unlink()

    def process(self, *words):
        return next(
            each for each in tagged(self.folder) if "python" in each.name() and set(words) <= set(each.cmdline())
        )

    def on_node(self, name):
        return [each for each in tagged(self.folder) if each.environ().get("SLURMD_NODENAME") == name]

    @property
    def chain(self):
        return json.loads((self.run.path / "jobs" / "chain.json").read_text())

    def ended(self):
        """The state in which the run ended, once nothing of it is left."""
        wait_for(lambda: self.chain["state"] != "running" and not self.cluster.jobs(), seconds=400)
        wait_for(lambda: not tagged(self.folder), seconds=30)
        assert_whole(self.run.path)
        return self.chain["state"]

    def diagnosis(self):
        return json.loads(self.opd("diagnose", self.run.path, "--json").succeeded().out)


@pytest.fixture
def toy(cluster, tmp_path):
    yield ToyCampaign(cluster, tmp_path)
    if left := cluster.jobs():
        cluster.run("scancel", *left)
    for process in tagged(tmp_path):
        if psutil.pid_exists(process.pid):
            process.kill()
