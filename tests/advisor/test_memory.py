import json

import pytest

from opd.shared.model_configs import SHIPPED, model_config
from opd.shared.models.shape import footprint
from opd.shared.spec.recipe import Lora
from opd.tools.advisor import estimating
from opd.tools.campaign.resolve import resolve

GIB = 2**30


def memory(framework, layout, *settings, recipe=None, **here):
    return estimating.memory(resolve(framework, layout, recipe, None, settings, False, check_data=False), **here)


def changed(framework, name, recipe, layout=None, **fields):
    """Past the adapter's refusals."""
    spec = resolve(framework, name, recipe, None, [], False, check_data=False)
    layout, recipe = spec.layout.model_copy(update=layout or {}), spec.recipe.model_copy(update=fields)
    return estimating.memory(spec.model_copy(update={"layout": layout, "recipe": recipe}))


@pytest.mark.parametrize(
    ("name", "billions", "cache_kib"),
    [
        ("Qwen/Qwen3-8B", 8.19, 144),
        ("Qwen/Qwen3-32B", 32.76, 256),
        ("Qwen/Qwen3-30B-A3B", 30.53, 96),
        ("meta-llama/Llama-3.2-1B", 1.236, 32),
        ("Qwen/Qwen3.6-35B-A3B", 34.66, 20),
    ],
)
def test_a_footprint_has_the_known_sizes(name, billions, cache_kib):
    found = footprint(model_config(name))
    assert found.parameters == pytest.approx(billions * 1e9, rel=1e-3)
    assert 2 * found.cache_values == cache_kib * 1024


@pytest.mark.parametrize("framework", ["miles", "slime", "verl", "prime-rl"])
@pytest.mark.parametrize("layout", ["h100x3", "b200x2"])
def test_the_shipped_layouts_fit_and_parts_add_up(framework, layout):
    found = memory(framework, layout)
    assert {role: need.verdict for role, need in found.roles.items()} == dict.fromkeys(found.roles, "fits")
    for need in (*found.roles.values(), found.host, found.disk):
        assert need.least_gib <= need.gib == pytest.approx(sum(need.parts.values()))
    assert (found.host.verdict, found.disk.verdict, found.misfits) == ("unknown", "unknown", {})


def test_a_teacher_of_70_gb_does_not_fit_two_cards_of_16():
    teacher = memory("verl", "h100x3", "site.gpus.H100.memory_gb=16").misfits["teacher"]
    assert teacher.parts["weights"] == pytest.approx(32.3, abs=0.1)
    assert "tensor_parallel" in teacher.reason


def test_each_teacher_is_judged_on_its_own_engine_and_the_worst_stands_for_all():
    spec = resolve("miles", "h100x3", None, None, [], False, check_data=False)
    layout = spec.layout.model_dump() | {"teachers": {"simple_geometry": {"tensor_parallel": 1}}}
    found = estimating.memory(spec.model_copy(update={"layout": type(spec.layout).model_validate(layout)}))
    assert [need.verdict for need in found.teachers.values()] == ["fits", "does not fit"]
    assert found.roles["teacher"].verdict == "does not fit"


def test_a_teacher_that_is_no_server_has_no_fraction_to_outgrow():
    teacher = memory("nemo-rl", "h100x4", "layout.teacher.memory_fraction=0.1").roles["teacher"]
    assert (teacher.verdict, "cache" in teacher.parts) == ("fits", False)


def test_in_turns_an_engine_has_the_fraction_that_the_adapter_gives_it():
    policy = memory("miles", "h100x1", "layout.colocate=true").roles["policy"]
    assert policy.parts["weights"] + policy.parts["cache"] == pytest.approx(0.7 * 79.6)


def test_a_teacher_without_headroom_is_at_risk():
    assert memory("verl", "b200x2", "layout.teacher.memory_fraction=0.9").roles["teacher"].verdict == "at risk"


def test_where_the_published_peaks_disagree_the_verdict_is_unknown():
    assert memory("verl", "h100x3", "layout.trainer.tokens_per_gpu=65536").roles["trainer"].verdict == "unknown"


def test_an_unknown_architecture_is_unknown(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({**SHIPPED["Qwen/Qwen3.6-35B-A3B"], "text_config": {"a": 1}}))
    found = memory("verl", "h100x3", f"student.model={tmp_path}")
    assert [(need.gib, need.verdict) for need in (found.roles["trainer"], found.roles["policy"])] == [
        (None, "unknown")
    ] * 2
    assert found.roles["teacher"].verdict == "fits"


def test_a_lora_keeps_the_weights_and_little_else():
    whole, lora = changed("verl", "h100x1", "qwen3-8b"), changed("verl", "h100x1", "qwen3-8b", lora=Lora(rank=32))
    assert whole.roles["trainer"].parts["optimizer"] == pytest.approx(8 * 8.19e9 / 4 / GIB, rel=0.01)
    assert lora.roles["trainer"].parts["weights"] == whole.roles["trainer"].parts["weights"]
    assert lora.roles["trainer"].parts["optimizer"] == pytest.approx(8 * 87.3e6 / 4 / GIB, rel=0.1)


def test_taking_turns_shards_over_the_pool_and_parks_on_the_host():
    apart = changed("verl", "h100x1", "qwen3-8b")
    for teachers, gpus in ((False, 6), (True, 8)):
        pooled = changed("verl", "h100x1", "qwen3-8b", {"colocate": True, "colocate_teachers": teachers})
        assert pooled.roles["trainer"].parts["weights"] == pytest.approx(
            apart.roles["trainer"].parts["weights"] * 4 / gpus
        )
        assert pooled.host.parts["state between turns"] == pytest.approx(16 * 8.19e9 / GIB, rel=0.01)
        assert ("teachers between turns" in pooled.host.parts) == teachers


def test_a_save_without_the_optimizer_is_a_third():
    whole, light = (changed("verl", "h100x3", "mopd", {"save_optimizer": keeps}).disk for keeps in (True, False))
    assert light.parts["saves"] == pytest.approx(whole.parts["saves"] / 3)


def test_on_a_cpu_the_roles_share_the_host():
    assert memory("reference", "local", host_gib=8).roles["trainer"].verdict == "fits"
    found = memory("reference", "local", recipe="qwen3-8b", host_gib=200)
    assert set(found.misfits) == {"trainer", "policy", "teacher", "host"}
    assert max(need.gib for need in found.teachers.values()) < 200
