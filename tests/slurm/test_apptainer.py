"""The toy framework inside a real image, with its weights behind the hub cache's two links."""

import os
import sys

import pytest

from support.commands import case_study, sets
from support.image import built_image, into_hub_cache

pytestmark = pytest.mark.slow


@pytest.fixture
def in_image(toy, shared_tmp):
    for name in ("student", "teacher"):
        into_hub_cache(toy.folder / name, toy.folder / "hub")
    return sets(site__container="apptainer", site__runtimes__toy__image=built_image(shared_tmp))


def stages(toy):
    return [(job["stage"], job["gpus"]) for job in toy.chain["jobs"]]


def test_a_smoke_run_is_checked_resumed_and_exported_inside_apptainer(toy, in_image):
    options = ["--smoke", *in_image, *sets(site__runtimes__toy__settings__needs="[json]")]
    options += sets(site__setup="export TOY_FAULT='slow second update'")
    out = toy.start(*options).succeeded().out
    assert toy.ended() == "done"
    assert stages(toy) == [("check", 0), ("train", 24), ("train", 24), ("export", 0), ("report", 0)]
    assert "Warning: toy reports version 1.1, where the adapter was checked against 1.0." in out

    first, second = toy.run.attempts("train")
    assert [(each.start.resumed_after, each.outcome.status) for each in (first, second)] == [(0, "done"), (1, "done")]
    assert toy.chain["resumes"] == 0
    assert [row["update"] for row in case_study(toy.run.path)["updates"]] == [1, 2]
    assert toy.run.exported_updates() == [2]
    assert "Python is /bin/python3" in second.log("trainer").read_text()
    assert not list(toy.folder.glob("opd-" + "?" * 8))  # the scratch folders, with their overlays


def test_an_image_that_cannot_read_the_weights_stops_before_any_gpu(toy, in_image):
    """Root can read another user's private file on the host, but not from a user namespace."""
    weights = (toy.folder / "teacher" / "model.safetensors").resolve()
    os.chown(weights, 12345, 12345)
    weights.chmod(0o600)
    result = toy.start(*in_image)
    assert (result.status, toy.ended(), stages(toy)) == (1, "failed", [("check", 0)])
    assert "runtimes.toy cannot read" in result.err
    assert f"which on the host is {weights}" in result.err


def test_a_runtime_that_lacks_a_package_stops_before_any_gpu(toy, in_image):
    assert "numpy" in sys.modules  # the host has it
    result = toy.start(*in_image, *sets(site__runtimes__toy__settings__needs="[numpy]"))
    assert (result.status, toy.ended(), stages(toy)) == (1, "failed", [("check", 0)])
    assert "numpy is not installed" in result.err
