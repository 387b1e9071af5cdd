import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opd.shared.plan import Process
from opd.shared.runtime.allocation import Allocation, Node, in_layout_order
from opd.shared.runtime.node_checks import gpu_findings
from opd.shared.runtime.spawning import Spawner
from opd.shared.spec.loader import load_site
from support.commands import sets

GOLDEN = Path(__file__).parent / "golden"
ALLOCATION = Allocation(nodes=[Node(name="n1", address="127.0.0.1", cores=1)], scratch="/tmp/s", mounts=["/my runs/a"])


def test_rendered_scripts_are_as_reviewed_and_pass_shellcheck(call, tmp_path):
    """After a deliberate change, run with OPD_UPDATE_GOLDEN=1 and read the difference."""
    site = sets(site__slurm="{partition: gpu, cpu_partition: cpu, account: ml, options: {exclude: 'n[1-2]'}}")
    site += sets(site__network_interface="ib0", site__runtimes__reference__image="docker://example/torch:1")
    call("plan", "reference", "h100x3", "--site", "example", "--out", "my run", *site).succeeded()
    scripts = sorted((tmp_path / "my run" / "plan" / "scripts").iterdir())
    assert subprocess.run([Path(sys.executable).with_name("shellcheck"), *scripts], check=False).returncode == 0
    for script in (
        each for each in scripts if each.name in ("train.sbatch", "benchmark.sbatch", "report.sbatch", "policy.sh")
    ):
        text = script.read_text().replace(str(tmp_path), "/work").replace(sys.executable, "python")
        text = text.replace(f"opd-kernels-{os.getuid()}", "opd-kernels-UID")
        if os.environ.get("OPD_UPDATE_GOLDEN"):
            (GOLDEN / script.name).write_text(text)
        assert text == (GOLDEN / script.name).read_text()


@settings(max_examples=25)
@given(st.text(st.sampled_from(" \n\t'\"$`\\;&|*#!(){}éa"), min_size=1, max_size=12))
def test_any_text_reaches_the_process_as_it_is(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("scripts") / f"in {text}"
    show = 'printf "%s|%s|%s" "$1" "$VALUE" "${PWD##*/}"'
    process = Process(name="show", role="test", argv=["bash", "-c", show, "-", text], env={"VALUE": text})
    script = Spawner(folder, load_site("local"), ALLOCATION).write_script(process, [])
    assert (
        subprocess.run(["bash", script], capture_output=True, check=True).stdout.decode() == f"{text}|{text}|in {text}"
    )


def test_a_container_is_writable_and_sees_the_run_and_the_scratch_folder():
    site = load_site("example", ["site.runtimes.Prime_RL={image: /images/a.sqsh, mounts: [/data]}"])
    prefix = Spawner(Path("/x"), site, ALLOCATION).container_prefix(
        Process(name="a", role="b", argv=[], runtime="prime-rl")
    )
    assert {"--overlap", "--nodelist=n1", "--container-image=/images/a.sqsh", "--container-writable"} <= set(prefix)
    (mounts,) = (each for each in prefix if each.startswith("--container-mounts="))
    assert {"/my runs/a:/my runs/a", "/tmp/s:/tmp/s", "/data:/data"} <= set(mounts.partition("=")[2].split(","))


@pytest.mark.parametrize(("has_gpus", "devices"), [(True, "all"), (False, "void")])
def test_a_container_unpacks_into_scratch_and_needs_no_driver_in_a_job_without_gpus(has_gpus, devices):
    found = Spawner(Path("/x"), load_site("example"), ALLOCATION, has_gpus).container_variables
    assert (found["XDG_DATA_HOME"], found["NVIDIA_VISIBLE_DEVICES"]) == ("/tmp/s/enroot-data", devices)


def test_a_site_adds_to_the_plans_python_path(tmp_path):
    process = Process(name="a", role="b", argv=["true"], env={"PYTHONPATH": "/hooks", "TZ": "UTC"})
    site = load_site("local", ["site.env={PYTHONPATH: /mine, TZ: CET}"])
    lines = Spawner(tmp_path, site, ALLOCATION).write_script(process, []).read_text().splitlines()
    assert {"export PYTHONPATH=/hooks:/mine", "export TZ=UTC"} <= set(lines)


def test_nodes_are_ordered_by_the_number_and_not_the_text_of_their_address():
    nodes = [Node(name=name, address=f"127.0.0.{last}", cores=1) for name, last in (("a", 100), ("b", 20), ("c", 9))]
    assert [node.name for node in in_layout_order(nodes)] == ["c", "b", "a"]


@pytest.mark.parametrize(
    ("names", "causes"),
    [
        (["NVIDIA B200"] * 8, []),
        (["NVIDIA B200"] * 7, ["node_failure"]),
        (["NVIDIA GB200"] * 8, [None]),
        (["NVIDIA B200 PCIe"] * 8, [None]),
        (None, ["driver_mismatch"]),
    ],
)
def test_gpu_count_and_model(names, causes):
    assert [cause for cause, _ in gpu_findings(names, 8, "B200")] == causes
