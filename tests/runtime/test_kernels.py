"""Compiled kernels, kept from one node for the next."""

import pytest

from opd.shared.plan import Process
from opd.shared.runtime.kernels import KeptKernels, kernel_folder
from opd.shared.spec.site import Site


def on_node(tmp_path, node, gpu="H100", role="policy", image="a.sif"):
    site = Site(name="any", cache_dir=tmp_path / "cache", scratch_dir=tmp_path / node, runtimes={"x": {"image": image}})
    process = Process(name="server", role=role, argv=["true"], runtime="x")
    kernels = KeptKernels(site, gpu, [process])
    kernels.fetch()
    return kernels, kernel_folder(site, process)


@pytest.fixture(autouse=True)
def _compiled_once(tmp_path):
    kernels, folder = on_node(tmp_path, "first")
    folder.mkdir(parents=True)
    (folder / "kernel.so").write_text("compiled")
    (folder / "lock").touch()
    kernels.keep()


def test_another_node_gets_a_copy_without_locks(tmp_path):
    _, folder = on_node(tmp_path, "second")
    assert folder.is_relative_to(tmp_path / "second")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"kernel.so": "compiled"}


@pytest.mark.parametrize("other", [{"gpu": "B200"}, {"role": "teacher"}, {"image": "b.sif"}])
def test_they_are_not_given_to_another_gpu_role_or_image(tmp_path, other):
    assert not on_node(tmp_path, "second", **other)[1].exists()


def test_a_damaged_archive_costs_only_a_compilation(tmp_path, capsys):
    (archive,) = (tmp_path / "cache" / "kernels").iterdir()
    archive.write_bytes(b"cut")
    assert not on_node(tmp_path, "second")[1].exists()
    assert "compiled again" in capsys.readouterr().out
