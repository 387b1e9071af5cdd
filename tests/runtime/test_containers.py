import os
import resource
import subprocess
from pathlib import Path

import pytest

from opd.shared.errors import BadInput, RunFailed
from opd.shared.plan import Plan, Process
from opd.shared.runtime.allocation import Allocation, Node
from opd.shared.runtime.containers import container_for
from opd.shared.runtime.containers.mounts import mounts_for
from opd.shared.runtime.node_checks import low_limits
from opd.shared.runtime.spawning import Spawner
from opd.shared.spec.loader import load_site
from opd.shared.spec.site import Site
from opd.tools.campaign.assets import _import_image
from support.commands import sets
from support.image import built_image, into_hub_cache
from support.launching import run_plan

NODES = [Node(name=f"n{number}", address="127.0.0.1", cores=1) for number in (0, 1)]
ALLOCATION = Allocation(nodes=NODES, scratch="/tmp/s", mounts=["/run"])


@pytest.fixture
def snapshot(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text("{}")
    (tmp_path / "model" / "model.safetensors").write_text("the weights")
    return into_hub_cache(tmp_path / "model", tmp_path / "hub")


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script on PATH."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    def write(name, text):
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return write


def output_of(folder, line, *setup, before="true"):
    process = Process(name="a", role="b", argv=["bash", "-c", line])
    argv = Spawner(folder, Site(name="test", setup=setup), ALLOCATION).command(process, [])
    return subprocess.run(["bash", "-c", f'{before}; exec "$@"', "-", *argv], capture_output=True, text=True)


def test_every_folder_that_a_models_links_lead_through_is_mounted(snapshot, tmp_path):
    own = tmp_path / "mine"
    own.mkdir()
    (own / "model.safetensors").symlink_to(snapshot / "model.safetensors")
    (own / "loop").symlink_to("loop")
    hub = tmp_path / "hub"
    assert mounts_for(Path("/run"), [snapshot]) == [Path("/run"), hub / "models--org--model", hub / "blobs"]
    assert mounts_for(own, [own]) == [own, snapshot, hub / "models--org--model" / "blobs", hub / "blobs"]


@pytest.mark.slow
def test_apptainer_needs_no_slurm_and_reads_weights_through_both_links(snapshot, tmp_path, shared_tmp):
    line = 'head "$1/model.safetensors"; touch /written; [[ -e /usr/bin/ldd ]] || echo ", inside"'
    plan = Plan(processes=[Process(name="a", role="b", runtime="x", argv=["bash", "-ec", line, "-", str(snapshot)])])
    site = {"container": "apptainer", "runtimes": {"x": {"image": str(built_image(shared_tmp))}}}
    assert run_plan(tmp_path / "run", plan, **site).log("a").read_text() == "the weights, inside\n"


@pytest.mark.slow
def test_pyxis_unpacks_once_before_any_process_and_removes_the_container(tmp_path, program):
    """`srun` and `enroot` are stand-ins that write down what they were asked."""
    calls = tmp_path / "calls"
    naming = 'for word; do [[ $word != --container-name=* ]] || name=${word#*=}; done; script="${*: -1}"'
    program("srun", f'{naming}; [[ $script != */unpack-* ]] || sleep 0.5; echo "${{script##*/}} $name" >>{calls}')
    program("enroot", f'echo "$*" >>{calls}')
    plan = Plan(processes=[Process(name=name, role="b", runtime=name, argv=["true"]) for name in "xy"])
    run_plan(tmp_path / "run", plan, runtimes={name: {"image": "/a.sqsh"} for name in "xy"})
    first, *others, last = calls.read_text().splitlines()
    name = last.removeprefix("remove --force pyxis_")
    assert [first, *sorted(others)] == [f"{script}.sh {name}:no_exec" for script in ("unpack-x-0", "x", "y")]


def test_a_site_can_keep_containers_nameless():
    site = load_site("example", ["site.runtimes.x.image=/a.sqsh", "site.unpack_once=false"])
    spawner, process = Spawner(Path("/x"), site, ALLOCATION), Process(name="a", role="b", argv=[], runtime="x")
    assert spawner.with_unpacking([process]) == [process]
    assert "--container-name" not in " ".join(spawner.container_prefix(process))


@pytest.mark.parametrize(
    ("kind", "name", "folders"),
    [
        ("pyxis", "enroot", "XDG_RUNTIME_DIR XDG_DATA_HOME XDG_CACHE_HOME TMPDIR"),
        ("apptainer", "apptainer", "APPTAINER_CACHEDIR APPTAINER_TMPDIR"),
    ],
)
def test_an_import_works_on_the_nodes_own_disk_with_bounded_memory(tmp_path, program, kind, name, folders):
    site = Site(name="test", container=kind, cache_dir=tmp_path / "cache", scratch_dir=tmp_path)
    container = container_for(site, "docker://example/torch:1")
    program(name, "exit 1")
    with pytest.raises(RunFailed, match="could not be imported"):
        _import_image(container)
    program(name, f'{{ printenv {folders}; echo "$* $ENROOT_SQUASH_OPTIONS"; }} >"${{*: -2:1}}"')
    _import_image(container)
    *places, options = container.file.read_text().splitlines()
    assert [each.startswith(f"{tmp_path}/opd-import-") for each in places] == [True] * len(folders.split())
    assert "-mem 4G" in options
    assert not list(tmp_path.glob("opd-import-*"))


def test_soft_limits_are_raised_and_a_low_hard_one_is_said(tmp_path, monkeypatch):
    line = "echo $(ulimit -Sn) $(ulimit -Sl)"
    assert output_of(tmp_path, line, before="ulimit -n 900 -l 64; ulimit -S -n 100 -l 0").stdout == "900 64\n"
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (1, 4096 if kind == resource.RLIMIT_NOFILE else -1))
    (warning,) = low_limits()
    assert "4,096 open files" in warning


def test_setup_lines_may_be_as_careless_as_module_but_one_that_fails_ends_the_process(tmp_path):
    (tmp_path / "init.sh").write_text('false\nmodule() { false; export LOADED="$2$UNSET"; }\nexport GIVEN=$#\n')
    source = f"source {tmp_path}/init.sh"
    assert output_of(tmp_path, 'echo "$LOADED $GIVEN"', source, "module load cuda").stdout == "cuda 0\n"
    failed = output_of(tmp_path, "echo started", "no-such-module load x", "true")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "setup in the site failed: no-such-module load x" in failed.stderr


def test_setup_may_read_a_secret_but_not_hold_one():
    assert load_site("local", ["site.setup=export HF_TOKEN=$(cat ~/token)"]).setup
    with pytest.raises(BadInput, match="export secrets in your shell") as refusal:
        load_site("local", ["site.setup=export HF_TOKEN='hf_abc'"])
    assert "hf_abc" not in str(refusal.value)


def test_the_plan_shows_the_image_and_its_command_and_refuses_a_sif_under_pyxis(call):
    plan = ["plan", "reference", "h100x3", "--site", "example", *sets(site__runtimes__reference__image="/a.sif")]
    call(*plan).refused("runtimes.reference.image", "container: apptainer")
    out = call(*plan, *sets(site__container="apptainer")).succeeded().out
    assert "Image of reference: /a.sif" in out
    assert "apptainer --silent exec --nv" in out
    assert " /a.sif bash " in out
