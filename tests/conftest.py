import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from opd.tools import cli
from support.cluster import started_cluster
from support.commands import Result, opd
from support.gpus import pretend_gpus
from support.hub import filled_cache, use_hub

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """The daily subset does not even import a file that is slow throughout, since most of those import torch."""
    if config.option.markexpr == "not slow" and collection_path.match("test_*.py"):
        return bool(re.search(r"^pytestmark = .*mark\.slow", collection_path.read_text(), re.MULTILINE)) or None
    return None


@pytest.fixture(scope="session")
def shared_tmp(tmp_path_factory):
    """One folder for all the workers of a test run."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def _own_environment(shared_tmp, tmp_path_factory):
    """The developer's site and miniatures stay out of the tests. Downloaded models are shared.

    OPD_TEST_CACHE names a folder in which the tests' own miniature is kept from one test run to the next.
    """
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME") or str(usual / "huggingface"))
        patch.setenv("XDG_CACHE_HOME", os.environ.get("OPD_TEST_CACHE") or str(shared_tmp / "cache"))
        patch.setenv("XDG_DATA_HOME", str(shared_tmp / "data-home"))
        if shutil.which("nvidia-smi"):  # `local` would share out the developer's GPUs
            pretend_gpus(patch, tmp_path_factory.mktemp("no-gpus"), [])
        patch.setenv("OPD_SITE", "local")
        patch.setenv("OMP_NUM_THREADS", "1")
        use_hub(patch, filled_cache(tmp_path_factory.mktemp("hub")), is_offline=True)
        yield


@pytest.fixture(autouse=True)
def _real_hub_if_marked(request):
    if request.node.get_closest_marker("hub"):
        use_hub(request.getfixturevalue("monkeypatch"), Path(os.environ["HF_HOME"]) / "hub", is_offline=False)


@pytest.fixture
def call(monkeypatch, capsys, tmp_path):
    """`opd` in this process, in an empty working folder: quick, for commands that start nothing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *args: None)

    def invoke(*args):
        monkeypatch.setattr(sys, "argv", ["opd", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return Result(stop.value.code, *capsys.readouterr())

    return invoke


@pytest.fixture(scope="session")
def mini_run(shared_tmp):
    """The default campaign, run once. Tests that change it use `mini_copy`."""
    folder = shared_tmp / "mini run é"
    with FileLock(shared_tmp / "mini-run.lock"):
        if not (folder / "dashboard.png").exists():
            opd("run", "reference", "local", "--out", folder).succeeded()
    return folder


@pytest.fixture(scope="session")
def fixed_batch(shared_tmp):
    """The file of `gradients.write_batch`."""
    from support.gradients import write_batch

    path = shared_tmp / "fixed-batch.pt"
    with FileLock(shared_tmp / "fixed-batch.lock"):
        if not path.exists():
            write_batch(path)
    return path


@pytest.fixture(scope="session")
def cluster():
    """Real Slurm with pretend GPUs, one cluster for each worker."""
    with started_cluster() as running:
        yield running


@pytest.fixture
def mini_copy(mini_run, tmp_path):
    return Path(shutil.copytree(mini_run, tmp_path / "moved"))


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    """A folder with an untrained miniature and its tokenizer."""
    from opd.shared.miniature.tokenizer import build_tokenizer
    from opd.shared.miniature.training import random_model

    folder = tmp_path_factory.mktemp("random-model")
    tokenizer = build_tokenizer([[f"Say {word}." for word in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"]], ["0123456789"])
    model = random_model(tokenizer, seed=0, context=64)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.3)  # large enough that a token's probability depends on what precedes it
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
