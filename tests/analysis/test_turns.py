"""Time, cost and rates where roles take turns on the same GPUs, and the MFU of a LoRA."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.shared.records import Update
from opd.shared.spec.loader import load_recipe, load_spec
from opd.tools.analysis import formulas
from opd.tools.analysis.bottleneck import bottleneck
from opd.tools.analysis.schema import Row
from opd.tools.analysis.spending import usd_by_role

DOLLAR_A_SECOND = "site.gpus.H100.usd_per_hour=3600"
APART, POOLED, ALL_POOLED, WITH_SPARE = (
    load_spec("verl", "h100x1", settings=[DOLLAR_A_SECOND, *(f"layout.{each}" for each in settings)])
    for settings in ([], ["colocate=true"], ["colocate=true", "colocate_teachers=true"], ["gpus_per_node=9"])
)
ROW = Row(update=1, attempt="a", window_s=100, step_s=100, train_s=25, logprob_s=5, wait_s=60, sync_s=10)
SECONDS = st.none() | st.floats(0, 1000)


def test_each_turn_is_paid_by_its_role():
    assert usd_by_role([ROW], APART) == pytest.approx({"trainer": 400, "teacher": 200, "policy": 200})
    assert usd_by_role([ROW], POOLED) == pytest.approx({"trainer": 180, "policy": 360, "shared": 60, "teacher": 200})
    assert usd_by_role([ROW.model_copy(update={"window_s": None})], POOLED) is None


@given(st.sampled_from([APART, POOLED, ALL_POOLED, WITH_SPARE]), st.floats(0, 1000), SECONDS, SECONDS, SECONDS)
def test_the_roles_add_up_to_what_is_paid_whatever_the_timers_say(spec, window_s, train_s, wait_s, sync_s):
    row = Row(update=1, attempt="a", window_s=window_s, train_s=train_s, wait_s=wait_s, sync_s=sync_s)
    found = usd_by_role([row, ROW], spec)
    assert sum(found.values()) == pytest.approx((window_s + 100) * spec.layout.total_gpus)
    assert min(found.values()) >= 0


def test_engines_have_a_pool_only_outside_the_trainers_turn():
    update = Update(1, train_s=25, logprob_s=5)
    assert [formulas.serving_s(100, update, takes_turns) for takes_turns in (False, True)] == [100, 70]
    assert formulas.serving_s(100, Update(1), True) is None


def test_a_wait_for_ones_turn_is_not_said_to_overlap_training():
    row = ROW.model_copy(update={"train_s": 55, "wait_s": 30})
    apart, pooled = (" ".join(bottleneck([row], [], spec).evidence) for spec in (APART, POOLED))
    assert ("overlaps" in apart, "overlaps" in pooled, "take turns" in pooled) == (True, False, True)


def test_frozen_weights_cost_no_gradient():
    assert [formulas.training_flops(load_recipe("mopd", each)) for each in ([], ["lora.rank=8"])] == [6, 4]
