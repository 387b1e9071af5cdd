import json
import subprocess
import sys
from importlib.metadata import version

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.frameworks.common.hooks import check
from opd.frameworks.common.hooks.samples import record_samples
from opd.frameworks.common.layouts import require_layout
from opd.frameworks.common.prompts import training_prompts
from opd.frameworks.common.ray import FREE_PORTS, ray_cluster
from opd.frameworks.common.samples import recorded_samples
from opd.frameworks.common.staging import check_files, hook_files, version_process
from opd.shared.distill.batches import Batches
from opd.shared.errors import BadInput
from opd.shared.parity import FIELDS, HANDLED_BY_CAMPAIGN, Ledger, flattened, nested, unaccounted
from opd.shared.plan import Plan
from opd.shared.records import Sample
from support.plans import launch_for, prepared_run, run_process, spec_for


def test_a_field_that_is_neither_mapped_nor_declared_is_found():
    ledger = Ledger(spec_for("verl", "h100x3"))
    ledger.set("optimizer.lr", "--lr", 1e-6)
    ledger.deviate("seed", "It has none.")
    left = unaccounted(Plan(processes=[], settings=ledger.settings, deviations=ledger.deviations))
    assert set(FIELDS) - set(left) == {"optimizer.lr", "seed"}
    with pytest.raises(ValueError, match="no field"):
        ledger.set("optimizer.rate", "--lr", 1e-6)


def test_the_campaigns_fields_exist():
    spec = spec_for("verl", "h100x3").model_dump()
    for field in HANDLED_BY_CAMPAIGN:
        node = spec if field.startswith("layout.") else spec["recipe"]
        for part in field.split("."):
            assert part in node
            node = node[part]


def test_a_site_setting_wins_and_is_a_deviation_only_where_it_changes_the_recipe():
    ledger = Ledger(spec_for("verl", "h100x3"))
    ledger.set("optimizer.lr", "optim.lr", 1e-6)
    ledger.set("seed", "seed", 0)
    ledger.add_site_settings({"optim.lr": 2e-6, "seed": 0, "eager": True})
    assert ledger.passed == ledger.expected == {"optim.lr": 2e-6, "seed": 0, "eager": True}
    assert [each.field for each in ledger.deviations] == ["optimizer.lr"]


_KEYS = st.sampled_from("abc")


@given(st.dictionaries(_KEYS, st.recursive(st.integers(), lambda inner: st.dictionaries(_KEYS, inner), max_leaves=5)))
def test_dotted_keys_and_sections_say_the_same(tree):
    assert nested(flattened(tree)) == tree
    assert check.mismatches(tree, flattened(tree)) == []


def test_a_refusal_names_layouts_that_have_room_for_the_teachers():
    with pytest.raises(BadInput, match=r"on h100x3\. Not three\.\nUse layout h100x4\.$"):
        require_layout(spec_for("verl", "h100x3"), lambda layout, _: "Not three." if len(layout.nodes) == 3 else None)


@given(st.sampled_from(["b200x2", "b200x4", "h100x3", "h100x4"]), st.booleans())
def test_ray_has_its_slots_gpus_and_ports_of_its_own(layout, with_teachers):
    spec = spec_for("verl", layout)
    launch = launch_for(spec)
    slots = [slot for slot in spec.layout.slots(spec.recipe) if with_teachers or slot.role != "teacher"]
    *nodes, ready = ray_cluster(spec, launch, slots, {}).processes
    assert {(n.node, gpu) for n in nodes for gpu in n.gpus} == {(s.node, gpu) for s in slots for gpu in s.gpus}
    assert ready.after == [node.name for node in nodes]
    assert all(each.secret_env == ["RAY_AUTH_TOKEN"] for each in (*nodes, ready))
    ports = []
    for node in nodes:
        options = dict(word.split("=") for word in node.argv if "=" in word)
        ports += [*node.ports, *range(int(options["--min-worker-port"]), int(options["--max-worker-port"]) + 1)]
        assert node.env["RAY_USAGE_STATS_ENABLED"] == "0"
    assert len(set(ports)) == len(ports)
    assert set(ports) <= set(launch.ports[FREE_PORTS:])


@pytest.mark.slow
def test_prompts_are_the_references_batches_with_the_tasks_in_turn(tmp_path):
    spec = spec_for("verl", "h100x3")
    run = prepared_run(spec, tmp_path)
    prompts = list(training_prompts(run, range(11, 13)))
    batches = Batches({task: run.data.read(task, "train") for task in spec.recipe.tasks}, 128, seed=0)
    assert {each.problem.problem_id for each in prompts[128:]} == {each.problem_id for each in batches.for_update(12)}
    assert [each.problem.task for each in prompts] == ["caesar_cipher", "simple_geometry"] * 128
    assert [message["role"] for message in prompts[0].messages] == ["system", "user"]


def test_recorded_samples_come_back_in_the_order_of_updates(tmp_path):
    record_samples(tmp_path, 10, [{"task": "a", "response": "é\u2028\n", "policy_version": 8}])
    record_samples(tmp_path, 9, [{"task": "b", "response": "half a pair \ud83d"}])
    assert list(recorded_samples(tmp_path)) == [
        Sample(9, "b", response="half a pair ?"),
        Sample(10, "a", policy_version=8, response="é\u2028\n"),
    ]


@pytest.fixture
def checked(tmp_path, monkeypatch):
    (tmp_path / "check.json").write_text(check_files({"lr": 1}, {"optim.lr": 1, "betas": (0.9, 0.99)})["check.json"])
    monkeypatch.setattr(sys, "argv", ["check", str(tmp_path / "check.json")])
    return lambda: json.loads((tmp_path / "resolved.json").read_text())


def test_the_check_stores_what_was_resolved(checked):
    check.main(lambda config: {"optim": config, "betas": (0.9, 0.99), "limit": float("inf")})
    assert checked()["resolved"] == {"optim": {"lr": 1}, "betas": [0.9, 0.99], "limit": "Infinity"}


def test_the_check_stops_on_another_value_or_an_unknown_key(checked):
    with pytest.raises(SystemExit, match=r"optim\.lr should be 1, but is 2\n.*betas .* is unknown"):
        check.main(lambda config: {"optim": {"lr": 2}})
    assert len(checked()["mismatches"]) == 2


def test_the_check_stops_when_the_parser_exits_with_0(checked):
    with pytest.raises(SystemExit, match="rejects"):
        check.main(lambda config: sys.exit(0))


def test_versions_are_printed_by_the_staged_package_alone(tmp_path):
    spec = spec_for("verl", "h100x3")
    launch = launch_for(spec, folder=tmp_path)

    def printed(**source):
        plan = Plan(processes=[version_process(spec, launch, "12345678", **source)], files=hook_files())
        return run_process(plan, "version", tmp_path, sys.executable).stdout.strip()

    assert printed(package="pytest") == version("pytest")
    assert printed(package="not-installed") == printed(checkout=str(tmp_path / "none")) == "unknown"
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "first"]):
        subprocess.run([*git, *command], check=True)
    assert printed(checkout=str(tmp_path)) == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)[:8]
