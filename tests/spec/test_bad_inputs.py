"""What a file asks for is done or refused, and a run that was stored opens all the same."""

import json
import re
import subprocess
import tracemalloc
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

from opd.shared.errors import BadInput
from opd.shared.plan import Process
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.allocation import Allocation, Node
from opd.shared.runtime.slurm import Request, batch_script
from opd.shared.runtime.spawning import Spawner
from opd.shared.spec.loader import load_recipe, load_site, load_spec
from opd.shared.spec.site import Site
from opd.shared.spec.spec import Spec
from opd.tools import cli
from support.commands import SAMPLES, needs_samples


def numbers(kind, key=()):
    """The dotted key of every number in a spec."""
    if kind in (int, float):
        yield ".".join(key)
    elif isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield from numbers(field.annotation, (*key, name))
    elif getattr(kind, "__origin__", None) is dict:
        yield from numbers(get_args(kind)[1], (*key, "H100" if key[-1] == "gpus" else "caesar_cipher"))
    elif getattr(kind, "__origin__", None) is not tuple:
        for each in get_args(kind):
            yield from numbers(each, key)


def test_every_number_has_a_bound():
    keys = [key for key in numbers(Spec) if not re.search("(timeout|time_limit|_ttl|_margin)$", key)]  # see durations
    assert {"recipe.tasks.caesar_cipher.draws", "site.gpus.H100.usd_per_hour", "site.hosted.prices.train"} < set(keys)
    for key in keys:
        for value in ("1e308", "-1", "inf", "1" + "0" * (13 if re.search("seed|parameters|clip", key) else 8) + "1"):
            with pytest.raises(BadInput, match=re.escape(f"--set {key}: {key.partition('.')[2]}: should be")):
                load_spec("reference", "local", settings=[f"{key}={value}"])


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("tasks.caesar_cipher.draws=1000000000", "at most 10,000,000, but is 1000000000"),
        ("optimizer.lr=1e6", "at most 1, but is 1e6"),
        ("student.active_parameters=3", "at least 1,000"),
        ("site.gpus.H100.peak_tflops=1e-308", "at least 0.001"),
        ("site.gpus.H100.peak_tflops=989.4e12", "at most 1,000,000"),
    ],
)
def test_a_slip_of_the_hand_is_told_its_bound(setting, words):
    with pytest.raises(BadInput, match=words):
        load_spec("reference", "local", settings=[setting])


def test_a_stored_run_opens_beyond_the_bounds(tmp_path):
    run = RunFolder(tmp_path)
    run.write_spec(load_spec("reference", "local"), [])
    stored = json.loads(run.spec_path.read_text())
    stored["spec"]["recipe"]["tasks"]["caesar_cipher"]["draws"] = 10**9
    stored["spec"]["site"]["gpus"]["H100"]["usd_per_hour"] = 1e308
    stored["spec"]["site"]["slurm"]["options"] = {"wait": "1", "comment": "true"}
    run.spec_path.write_text(json.dumps(stored))
    spec = run.read_spec()
    assert (spec.recipe.tasks["caesar_cipher"].draws, spec.site.gpus["H100"].usd_per_hour) == (10**9, 1e308)
    assert spec.site.slurm.options == {"wait": "1", "comment": "true"}


@pytest.mark.parametrize("parent", ["./self.yaml", "self.yaml", "self", "../here/self.yaml", "link.yaml"])
def test_a_file_that_names_itself(tmp_path, parent):
    path = tmp_path / "here" / "self.yaml"
    path.parent.mkdir()
    path.write_text(f"extends: {parent}\n")
    path.with_name("link.yaml").symlink_to(path)
    with pytest.raises(BadInput, match=r"extends itself: self\.yaml -> "):
        load_recipe(str(path))


@pytest.mark.parametrize("anchored", ["TEXT", "[TEXT]", "{key: TEXT}"])
@pytest.mark.slow
def test_a_long_text_aliased_often_is_refused_before_it_is_copied(tmp_path, anchored):
    path = tmp_path / "site.yaml"
    path.write_text(f"name: &a {anchored.replace('TEXT', 'x' * 200_000)}\nsetup: [{'*a, ' * 1500}]\n")
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match="line 2: its aliases expand to more than"):
            load_site(str(path))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_long_value_is_not_quoted_whole():
    with pytest.raises(BadInput, match="not a clear duration") as error:
        load_site("local", ["site.time_limit=" + "9" * 100_000])
    assert len(str(error.value)) < 700


@pytest.mark.parametrize(
    ("option", "line"),
    [
        ("no-requeue: true", "--no-requeue"),
        ("no_requeue: Yes", "--no-requeue"),
        ("no-requeue: ''", "--no-requeue"),
        ("no-requeue", "--no-requeue"),
        ("no-requeue: false", None),
        ("of-a-plugin: TRUE", "--of-a-plugin"),
        ("kill-on-invalid-dep: yes", "--kill-on-invalid-dep=yes"),
        ("wait-all-nodes: 1", "--wait-all-nodes=1"),
        ("exclusive: user", "--exclusive=user"),
        ("comment: 'true'", "--comment=true"),
    ],
)
def test_sbatch_options_with_and_without_a_value(option, line):
    def lines(site):
        return set(batch_script(Request("train", 60, gpus=8), site.slurm, Path("/jobs")).splitlines())

    site = load_site("example", [f"site.slurm.options={{{option}}}"])
    assert lines(site) - lines(load_site("example")) == ({f"#SBATCH {line}"} if line else set())
    assert Site.model_validate_json(site.model_dump_json()) == site


@pytest.mark.parametrize(
    ("option", "words"),
    [("constraint", "give one value"), ("parsable: true", "job's number"), ("hold: [a]", "give one value")],
)
def test_sbatch_options_that_cannot_work(option, words):
    with pytest.raises(BadInput, match=words):
        load_site("example", [f"site.slurm.options={{{option}}}"])


@pytest.mark.parametrize(("found", "middle"), [({"LIBS": "/image"}, ":/image:"), ({"LIBS": ""}, ":"), ({}, ":")])
def test_a_variable_is_extended_where_the_process_runs(tmp_path, monkeypatch, found, middle):
    monkeypatch.setenv("HOME", "/home/me")
    settings = ["site.env_prepend.LIBS=/it's a:~/b", "site.env_append.LIBS=[/y]", "site.runtimes.a.env_append.LIBS=/z"]
    site = Site.model_validate_json(load_site("local", settings).model_dump_json())
    allocation = Allocation(nodes=[Node(name="n", address="127.0.0.1", cores=1)], scratch="/tmp/s", mounts=[])
    process = Process(name="show", role="test", argv=["printenv", "LIBS"], runtime="a")
    script = Spawner(tmp_path, site, allocation).write_script(process, [])
    shown = subprocess.run(["bash", script], env=found, capture_output=True, text=True, check=True).stdout
    assert shown == f"/it's a:/home/me/b{middle}/y:/z\n"
    assert list(site.warnings()) == []


def test_an_extension_takes_folders_alone():
    site = load_site("local", ["site.env_prepend=", "site.env_append.PATH="])
    assert (site.env_prepend, site.env_append) == ({}, {"PATH": ()})
    with pytest.raises(BadInput, match="own value is kept"):
        load_site("local", ["site.env_prepend.PATH=/opt/bin:$PATH"])


@pytest.mark.parametrize(
    ("setting", "literal"),
    [
        ("env.LD_LIBRARY_PATH=/opt/lib:$LD_LIBRARY_PATH", "$LD_LIBRARY_PATH"),
        ("env.A=${HOME}/a", "${HOME}"),
        ("env.A=$(hostname)", "$("),
        ("env.A=~/y", "~"),
        ("runtimes.verl.env.A=/a:~me/y", "~me"),
        ("runtimes.verl.python=~/bin/python", "~"),
        ("scratch_dir=/scratch/$USER", "$USER"),
        ("container_options=[--bind=~/data]", "~"),
        ("env.A=^lo,a~b$", None),
        ("cache_dir=~/cache", None),
        ("setup=export A=$A:~/b", None),
        ("runtimes.verl.settings.a=${data.seed}", None),
    ],
)
def test_what_only_a_shell_would_expand_is_warned_of(setting, literal):
    found = list(load_site("local", [f"site.{setting}"]).warnings())
    assert [f"{setting.partition('=')[0]}: {literal} stays literal" in each for each in found] == [True] * bool(literal)


@needs_samples
def test_the_samples(call, tmp_path):
    folder = SAMPLES / "bad-inputs"
    out = call("plan", "verl", "h100x3", "--site", folder / "site-flags.yaml", "--out", "run").succeeded().out
    assert "$LD_LIBRARY_PATH stays literal" in out
    assert "env.G: ~ stays literal" in out
    assert "#SBATCH --no-requeue\n" in (tmp_path / "run/plan/scripts/train.sbatch").read_text()
    call("plan", "verl", "h100x3", "--recipe", folder / "self.yaml").refused("extends itself")


@pytest.mark.parametrize("framework", ["reference", "verl", "miles", "slime", "prime-rl", "nemo-rl", "all"])
def test_a_lora_recipe_is_not_silently_a_full_fine_tune(call, framework):
    call("plan", framework, "h100x4", "--recipe", "mopd-hosted").refused("trains a LoRA", "hosted=null")
    call("plan", framework, "h100x4", "--set", "hosted.lora_rank=64").refused("trains a LoRA")


def test_the_mend_for_a_lora_recipe_works(call):
    call("plan", "verl", "h100x4", "--recipe", "mopd-hosted", "--set", "hosted=null").succeeded()


def test_help_shows_no_value_for_a_switch_and_names_every_recipe(call):
    for command in ([], *([each.name] for each in cli.app.registered_commands)):
        assert "bool" not in call(*command, "--help").succeeded().out.lower()
    assert "mini-short" in call("plan", "--help").out
