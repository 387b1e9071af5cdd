"""Where a layout puts each role, with teachers of their own sizes and with roles that take turns."""

import itertools

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import ValidationError

from opd.shared.errors import BadInput
from opd.shared.spec.layout import Layout
from opd.shared.spec.loader import load_layout, load_recipe, load_spec

RECIPE = load_recipe("mopd")
SIZE, FEW = st.sampled_from([1, 2, 4]), st.integers(1, 2)
ENGINE = st.fixed_dictionaries({"tensor_parallel": SIZE, "replicas": FEW})
NODE = st.fixed_dictionaries(
    {"trainer_gpus": st.sampled_from([0, 4, 8]), "teachers": FEW, "policy_engines": st.integers(0, 2)}
)
FIELDS = st.fixed_dictionaries(
    {
        "nodes": st.lists(NODE, min_size=1, max_size=3),
        "gpus_per_node": st.sampled_from([16, 24]),
        "policy": ENGINE,
        "teacher": ENGINE,
        "teachers": st.dictionaries(
            st.sampled_from(list(RECIPE.teachers)), st.fixed_dictionaries({"tensor_parallel": SIZE})
        ),
    }
)


@given(FIELDS, st.sampled_from([(False, False), (True, False), (True, True)]))
def test_slots_lie_within_their_node_and_overlap_only_where_roles_take_turns(fields, turns):
    try:
        layout = Layout(name="any", gpu="H100", colocate=turns[0], colocate_teachers=turns[1], **fields)
        slots = layout.slots(RECIPE)
    except (ValidationError, BadInput):
        assume(False)
    held = {
        role: [(slot.node, gpu) for slot in slots if slot.role == role for gpu in slot.gpus]
        for role in ("trainer", "policy", "teacher")
    }
    assert all(0 <= gpu < layout.gpus_per_node for _, gpu in itertools.chain(*held.values()))
    assert all(0 < len(each) == len(set(each)) for each in held.values())
    trainer, policy, teacher = map(set, held.values())
    assert policy == trainer if layout.colocate else policy.isdisjoint(trainer)
    assert teacher <= trainer if layout.colocate_teachers else teacher.isdisjoint(trainer | policy)
    assert {slot.task for slot in slots if slot.task} == set(RECIPE.teachers)
    assert all(len(slot.gpus) == layout.teacher_engine(slot.task).tensor_parallel for slot in slots if slot.task)
    holders = layout.gpus_by_holder(RECIPE)
    assert sum(holders.values()) == layout.total_gpus
    assert holders.get("shared", 0) == (len(trainer) if layout.colocate else 0)


def one_node(node, *settings):
    return load_spec("verl", "h100x1", "mopd", settings=[f"layout.nodes=[{node}]", *settings])


def test_a_teachers_own_size_counts_in_the_pool_and_in_the_node():
    node, own = "{trainer_gpus: 2, teachers: 2, policy_engines: 1}", "layout.teachers.caesar_cipher.tensor_parallel"
    pooled = ["layout.colocate=true", "layout.colocate_teachers=true"]
    assert [one_node(node, f"{own}={size}", *pooled).role_gpus("trainer") for size in (1, 2, 3)] == [6, 7, 8]
    for settings in ([], pooled):
        with pytest.raises(BadInput, match="node 0 needs 9 GPUs"):
            one_node(node, f"{own}=4", *settings)
    assert one_node("{trainer_gpus: 4, teachers: 2, policy_engines: 1}", f"{own}=1").role_gpus("teacher") == 3


@pytest.mark.parametrize("size", [1, 4, 8])
def test_a_teacher_with_a_whole_node_keeps_it_at_its_own_size(size):
    spec = load_spec("verl", "h100x4", settings=[f"layout.teachers.caesar_cipher.tensor_parallel={size}"])
    own = [len(slot.gpus) for slot in spec.layout.slots(spec.recipe) if slot.task == "caesar_cipher"]
    assert own == [size] * (8 // size)


def test_a_teacher_that_the_recipe_does_not_serve_is_refused():
    with pytest.raises(BadInput, match=r"teachers\.caesar: recipe mopd serves no such teacher.*caesar_cipher"):
        load_spec("verl", "h100x3", settings=["layout.teachers.caesar.tensor_parallel=1"])


@pytest.mark.parametrize(
    ("name", "setting", "words"),
    [
        ("h100x3", "executor=local", "one node, not 3"),
        ("local", "executor=slurm", "needs a layout with nodes"),
        ("serverless", "executor=local", "a hosted service"),
        ("local", "colocate_teachers=true", "only with `colocate: true`"),
    ],
)
def test_settings_that_contradict_the_layout_are_refused(name, setting, words):
    with pytest.raises(BadInput, match=words):
        load_layout(name, [f"layout.{setting}"])
