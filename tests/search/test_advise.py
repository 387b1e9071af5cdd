import dataclasses
import json
import random

import pytest

import opd
from opd.shared.records import Update
from opd.shared.run_folder import RunFolder
from opd.shared.spec.layout import Layout
from opd.shared.spec.loader import load_layout, load_recipe, load_spec
from opd.tools.advisor import published
from opd.tools.advisor.calibration import shipped
from opd.tools.analysis import imported
from opd.tools.search import layout_files
from opd.tools.search.placing import placements
from opd.tools.search.precedent import Precedent, published_cases
from opd.tools.search.ranking import LEAST_TOKEN_SHARE

SMALL = {"recipe": "opd-caesar", "frameworks": "verl", "max_nodes": 1, "settings": ["updates=4"]}


def assert_plans_hold(plans, recipe, folder, settings=()):
    """Each file is accepted as it is, and gives the same estimate."""
    for number, plan in enumerate(plans):
        changes = [*settings, *(f"{key}={value}" for key, value in plan["recipe_changes"].items())]
        opd.plan(plan["framework"], plan["layout"], recipe=recipe, settings=changes, out=folder / f"run-{number}")
        again = opd.estimate(plan["framework"], plan["layout"], recipe=recipe, settings=changes)
        assert (again.cost_usd, again.total_s) == (plan["cost_usd"], plan["total_s"])
        assert {need.verdict for need in again.memory.values()} == {"fits"}


def plans_of(advice):
    return advice.model_dump(mode="json")["plans"]


@pytest.mark.slow
def test_the_plans_are_accepted_and_cost_what_their_estimates_say(call, tmp_path):
    words = "advise --recipe mopd --gpu h100 --max-nodes 3 --out plans --json"
    found = json.loads(call(*words.split()).succeeded().out)
    plans = found["plans"]
    assert_plans_hold(plans, "mopd", tmp_path)
    costs = [plan["cost_usd"] for plan in plans]
    assert costs == sorted(costs)
    assert {plan["framework"] for plan in plans} == {"verl", "miles", "slime", "prime-rl"}
    assert "--like" in found["left_out"]["nemo-rl"]
    assert all(plan["best_at"] and plan["nodes"] <= 3 and not plan["recipe_changes"] for plan in plans)
    assert (tmp_path / "plans" / "cost-against-time.png").read_bytes().startswith(b"\x89PNG")

    inside = [plan for plan in plans if plan["inside_what_has_run"]]
    assert costs[0] < inside[0]["cost_usd"] <= opd.estimate("verl", "h100x3").cost_usd
    assert inside[0]["basis"]["standing"] == "fitted"
    whole = max(plan["train_tokens"] for plan in plans)
    for plan in plans:
        assert plan["token_share"] == pytest.approx(plan["train_tokens"] / whole, abs=0.02)
        assert plan["token_share"] >= LEAST_TOKEN_SHARE
        assert ("fewer tokens" in (tmp_path / plan["layout"]).read_text()) == (plan["dropped_samples"] > 0)


@pytest.mark.slow
def test_limits_are_on_the_whole_run_and_a_miss_is_named(tmp_path):
    (first, *_) = opd.advise(**SMALL, out=tmp_path).plans
    kept = opd.advise(**SMALL, out=tmp_path, budget=f"${first.total_usd + 0.01}", deadline=first.total_s + 1).plans
    assert kept
    assert all(plan.total_usd <= first.total_usd + 0.01 and plan.total_s <= first.total_s + 1 for plan in kept)
    for limit in ({"budget": first.cost_usd}, {"deadline": "10m"}):
        none = opd.advise(**SMALL, out=tmp_path / "none", **limit)
        assert (none.plans, none.plot) == ([], None)
        assert "The nearest takes $" in none.nearest_miss
    assert not (tmp_path / "none").exists()


@pytest.mark.slow
def test_a_changed_recipe_is_named_and_the_unchanged_one_stays_on_the_list(tmp_path):
    given = SMALL | {"settings": ["updates=8"]}
    advice = opd.advise(**given, out=tmp_path, allow_recipe_change=True)
    assert advice.plans[0].recipe_changes == {"max_policy_lag": 2}
    assert advice.plans[0].command.endswith("--set updates=8 --set max_policy_lag=2")
    assert {} in [plan.recipe_changes for plan in advice.plans]
    assert_plans_hold(plans_of(advice), "opd-caesar", tmp_path, given["settings"])


@pytest.mark.slow
def test_a_lora_on_a_users_prompts_with_no_price_and_pinned_settings(call, tmp_path):
    (tmp_path / "sums.csv").write_text("question,answer\n" + "".join(f"{n} + 1?,{n + 1}\n" for n in range(600)))
    recipe = tmp_path / "my recipe.yaml"
    recipe.write_text(
        "student: {model: Qwen/Qwen3-8B}\ntasks: {sums: {file: sums.csv, teacher: {model: Qwen/Qwen3-32B}}}\n"
        "updates: 4\nbatch_prompts: 32\nlora: {rank: 16}\nsampling: {context_tokens: 4096, response_tokens: 3072}\n"
    )
    pinned = ["layout.gpus_per_node=4", "layout.in_flight=48", "layout.save_optimizer=false"]
    advice = opd.advise(recipe=recipe, gpu="H200", max_nodes=1, settings=pinned, out=tmp_path / "plans")
    assert "LoRA" in advice.left_out["miles"]
    hours = [plan.gpu_hours for plan in advice.plans]
    assert hours == sorted(hours)
    assert {(plan.cost_usd, plan.inside_what_has_run) for plan in advice.plans} == {(None, False)}
    for plan in advice.plans:
        layout = load_layout(str(plan.layout))
        assert (layout.total_gpus, layout.in_flight, layout.save_optimizer) == (4, 48, False)
        assert not layout.trainer.cpu_optimizer
        assert load_recipe(layout.default_recipe).name == "my recipe"
    assert_plans_hold(plans_of(advice), recipe, tmp_path)


@pytest.mark.slow
def test_like_a_run_gives_a_framework_its_plans(tmp_path):
    columns = next(run for run in published.read(published.FILE).runs if run.id == "slime-979").updates
    rows = [dataclasses.asdict(Update(n + 1, **{key: each[n] for key, each in columns.items()})) for n in range(20)]
    spec, run = load_spec("nemo-rl", "b200x3", "opd-caesar", None, ["layout.in_flight=128"]), tmp_path / "mine"
    imported.store(RunFolder(run), spec, imported.Imported(framework=imported.TABLE, files=[], rows=rows), [])
    advice = opd.advise(**SMALL | {"frameworks": "nemo-rl"}, gpu="B200", like=run, out=tmp_path / "plans")
    (first, *_) = advice.plans
    assert "mine" in first.basis.runs
    assert "trainer GPUs" in first.untried
    assert opd.estimate("nemo-rl", first.layout, settings=["updates=4"], like=run).training_s == first.training_s


@pytest.mark.slow
def test_when_nothing_fits_the_nearest_miss_is_named(call):
    out = call("advise", "--gpu", "L40S", "--max-nodes", 1, "--frameworks", "miles").succeeded().out
    assert "No plan. The nearest needs --max-nodes" in out
    assert "Left out, miles: " in out


@pytest.mark.slow
def test_a_layout_of_the_users_is_not_replaced(tmp_path):
    (mine := tmp_path / "1-verl.yaml").write_text("gpu: H100\n")
    with pytest.raises(opd.BadInput, match="would be replaced"):
        opd.advise(**SMALL, out=tmp_path)
    assert mine.read_text() == "gpu: H100\n"
    layout_files.write(tmp_path / "9-miles.yaml", load_layout("h100x3"), [])
    assert layout_files.earlier(tmp_path, []) == ["9-miles.yaml"]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"max_nodes": 0}, "from 1 to 32"),
        ({"gpu": "H10"}, "Did you mean H100"),
        ({"deadline": "90"}, "--deadline: '90' is not a clear duration"),
        ({"budget": "lots"}, "--budget: should be a valid number"),
        ({"budget": 100, "gpu": "B200"}, "needs a price"),
        ({"settings": ["layout.gpu=B200"]}, "Use --gpu"),
        ({"settings": ["layout.gpus_per_node=72"]}, "up to 16 GPUs"),
        ({"recipe": "mopd-hosted"}, "hosted service"),
    ],
    ids=str,
)
def test_bad_input_is_named(tmp_path, given, said):
    with pytest.raises(opd.BadInput, match=said):
        opd.advise(**{"frameworks": "verl", "out": tmp_path} | given)


def test_every_placement_is_a_layout_that_its_file_gives_back(tmp_path):
    draw, recipe, seen = random.Random(0), load_recipe("mopd"), 0
    for _ in range(25):
        count, width, size, split = draw.randint(1, 4), draw.choice([4, 8]), draw.choice([1, 2]), draw.choice([1, 2, 4])
        colocate = draw.random() < 0.5
        for nodes in placements(count, width, 2, size, split, colocate):
            sizes = {"policy": {"tensor_parallel": split}, "teacher": {"tensor_parallel": size}}
            layout = Layout(name="plan", gpu="H100", gpus_per_node=width, nodes=nodes, colocate=colocate, **sizes)
            assert {slot.node for slot in layout.slots(recipe)} == set(range(count))
            seen += 1
    assert seen > 25
    layout_files.write(tmp_path / "plan.yaml", layout, ["A remark\nof two lines: " + "long " * 40])
    assert load_layout(str(tmp_path / "plan.yaml")) == layout


def test_a_published_run_is_inside_what_has_run_and_not_on_another_gpu():
    runs = [run for run in published_cases(shipped()) if run.framework == "verl"]
    first = runs[0]
    assert Precedent(runs, "H100").untried(first) == []
    assert "the offload" in Precedent(runs, "B200").untried(first)
    assert Precedent(runs, "H200").untried(first) == ["verl on H200"]
