"""Sweeps, as far as they go without training."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import opd
from opd.frameworks.registry import adapter_for
from opd.shared import sets
from opd.shared.plan import Plan, Process
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime.attempts import Outcome, Start, new_attempt
from opd.shared.runtime.ending import board_of
from opd.shared.spec.loader import load_spec
from opd.shared.stored import Record
from opd.shared.tasks.store import sources, splits_of
from opd.tools.campaign import run_sets, sharing, starting, total_budget
from opd.tools.campaign.forecast import Forecast
from opd.tools.campaign.lineup import lineup_of
from opd.tools.campaign.order import Order
from opd.tools.campaign.sweeping import axes_of
from support.prompt_files import sums, write_recipe

slow = pytest.mark.slow


def lineup(folder, *sweep, seeds=1, total=None, frameworks="reference", layout="local"):
    return lineup_of(Order(frameworks, layout, out=folder, check_data=False), sweep, seeds, total)


def opened(found):
    for spec, run in found.members:
        run.write_spec(spec, [])
    run_sets.write_set(found.folder, [run for _, run in found.members], found.run_set)
    return found.members


def names(found):
    return [run.path.name for _, run in found.members]


VALUES = ["1e-3", "[0.9, 0.98]", "{a: [1, 2], b: 'x,]'}", '"a, \\" b"', "'it''s, so'", "it's", "a[0", "null", "é=1"]


@given(st.lists(st.sampled_from(VALUES), min_size=1, unique=True), st.sampled_from([",", " , ", ",,"]))
def test_values_are_split_outside_brackets_and_quotes(values, comma):
    (axis,) = axes_of([f" a.b = {comma.join(values)},"], [])
    assert [each.text for each in axis] == values


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--sweep optimizer.lr", "write KEY=a,b,c"),
        ("--sweep =1,2", "write KEY=a,b,c"),
        ("--sweep optimizer.betas=[0.9,0.98", "bracket is not closed"),
        ("--sweep optimizer.lr=1e-3,2e-3 --set recipe.optimizer.lr=1e-3", "gives this key too"),
        ("--sweep optimizer.lr=1e-3 --sweep recipe.optimizer.lr=2e-3", "swept already"),
        ("--sweep seed=1,2", "--seeds"),
        ("--sweep optimizer.lr=fast", "With lr=fast"),
        ("--sweep optimizer.lrr=1e-3", "lrr"),
        ("--sweep updates=1,2,3 --seeds 34", "102 runs"),
        pytest.param("--sweep updates=1 --total-budget 5", "without a price", marks=slow),
        ("--total-budget nan", "give dollars"),
    ],
)
def test_a_bad_sweep_is_refused_and_nothing_is_written(call, tmp_path, options, said):
    call("run", "reference", "local", *options.split()).refused(said)
    assert not list(tmp_path.iterdir())


@slow
def test_a_grid_is_named_by_what_differs_and_equal_values_run_once(tmp_path):
    found = lineup(tmp_path, "optimizer.lr=1e-3,0.001,2e-3", "layout.in_flight=8,16", seeds=2)
    assert names(found) == [
        f"reference-lr-{lr}-in_flight-{count}-seed{seed}"
        for seed in (0, 1)
        for lr in ("1e-3", "2e-3")
        for count in (8, 16)
    ]
    spec, run = opened(found)[-1]
    assert (spec.recipe.optimizer.lr, spec.layout.in_flight, spec.recipe.seed) == (2e-3, 16, 1)
    assert sets.swept_values(run) == {"recipe.optimizer.lr": 2e-3, "layout.in_flight": 16}
    assert sets.swept_label(run) == "lr=2e-3, in_flight=16"


@slow
def test_values_that_read_alike_get_folders_of_their_own(tmp_path):
    found = lineup(tmp_path, 'site.slurm.account="a,b",a/b,A-b')
    assert [spec.site.slurm.account for spec, _ in found.members] == ["a,b", "a/b", "A-b"]
    assert len({name.lower() for name in names(found)}) == 3
    opened(found)
    assert names(lineup(tmp_path, 'site.slurm.account=A-b,a/b,"a,b"')) == names(found)[::-1]


@slow
def test_a_set_is_extended_however_its_values_are_spelt(tmp_path):
    (_, first), _ = opened(lineup(tmp_path, "optimizer.lr=1e-3,2e-3"))
    again = lineup(tmp_path, "recipe.optimizer.lr=0.003,0.002")
    assert names(again) == ["reference-lr-0.003-seed0", "reference-lr-2e-3-seed0"]
    Record(finished_after_changes=0).save(first.path)
    opened(again)
    assert [run.path.name for run in sets.members(tmp_path)] == [first.path.name, *names(again)]
    with pytest.raises(opd.BadInput, match=r"sweeps optimizer\.lr"):
        lineup(tmp_path, "updates=1,2")


@slow
@pytest.mark.parametrize(
    ("sweep", "shared"),
    [
        ("optimizer.lr=1e-6,2e-6", ["base", "teacher-caesar_cipher", "teacher-simple_geometry"]),
        ("sampling.response_tokens=100,200", []),
        ("tasks.caesar_cipher.teacher=org/a,org/b", ["base", "teacher-simple_geometry"]),
    ],
)
def test_a_benchmark_is_shared_unless_the_swept_key_bears_on_it(tmp_path, sweep, shared):
    (_, first), (spec, second) = opened(lineup(tmp_path, sweep, layout="h100x3"))
    for name in spec.recipe.models:
        (first.benchmarks / name).mkdir(parents=True)
        (first.benchmarks / name / "summary.json").write_text("{}")
    run_sets.borrow_benchmarks(second, spec)
    assert sorted(path.name for path in second.benchmarks.glob("*")) == shared


@slow
@pytest.mark.parametrize(("other", "is_alike"), [(sums(40), True), (sums(41).replace("What", "How much"), False)])
def test_a_swept_file_counts_by_what_it_holds(tmp_path, other, is_alike):
    recipe = write_recipe(tmp_path, sums(40), verifier="exact")
    (tmp_path / "other.csv").write_text(other)
    order = Order("reference", "local", str(recipe), out=tmp_path / "set")
    members = opened(lineup_of(order, [f"tasks.own.file={tmp_path}/prompts.csv,{tmp_path}/other.csv"], 1, None))
    for spec, run in members:
        (source,) = sources(spec.recipe)
        run.data.write(source, splits_of(source))
    (_, first), (spec, second) = members
    assert [run_sets.is_alike(name, spec, second, first) for name in ("base", "teacher-own")] == [is_alike] * 2


@slow
def test_members_get_the_commit_that_the_first_fetched(tmp_path):
    (_, first), (spec, second) = opened(lineup(tmp_path / "set", "updates=1,2", layout="h100x3"))
    (tmp_path / "config.json").write_text("{}")
    Models(first).add("base", *spec.recipe.models["base"], tmp_path, "abc")
    sharing.borrow_models(second, spec.recipe)
    assert Models(second).entries() == Models(first).entries()


def spend(run, seconds):
    attempt = new_attempt(run.path, Start(stage="train", gpus=24, started_at=1000))
    attempt.write_outcome(Outcome(status="stopped", ended_at=1000 + seconds))


@slow
def test_each_member_may_spend_what_the_others_have_left(tmp_path):
    (_, dropped), _ = opened(lineup(tmp_path, "updates=1,2", layout="h100x3", total="$200"))
    spend(dropped, 3600)
    ((spec, run),) = opened(lineup(tmp_path, "updates=2", layout="h100x3"))  # the cap stays, and so does the spend
    spend(run, 600)
    assert total_budget.capped(spec, run).site.max_usd == pytest.approx(200 - 147.84)
    assert total_budget.to_start(spec, run).site.max_usd == pytest.approx(200 - 147.84)
    spend(run, 600)
    with pytest.raises(opd.RunFailed, match=r"\$197.12 of its --total-budget of \$200.00"):
        total_budget.to_start(spec, run)


@slow
def test_a_finished_member_whose_recipe_changes_gets_only_what_is_left(tmp_path):
    members = opened(lineup(tmp_path, "optimizer.lr=1e-6,2e-6", layout="h100x3", total=200))
    for _, run in members:
        spend(run, 1800)
        Record(trained=20, finished_after_changes=0).save(run.path)
    spec, run = members[0]
    longer = spec.model_copy(update={"recipe": spec.recipe.model_copy(update={"updates": 40})})
    assert total_budget.to_start(longer, run).site.max_usd == pytest.approx(200 - 147.84 / 2)
    spend(run, 1800)
    assert total_budget.to_start(spec, run).recipe == spec.recipe  # its report costs nothing
    with pytest.raises(opd.RunFailed, match="budget is used up"):
        total_budget.to_start(longer, run)


@slow
def test_plan_and_estimate_give_each_member_and_the_total(call, tmp_path):
    options = ["verl,nemo-rl", "h100x3", "--site=example", "--sweep=updates=10,20", "--total-budget=200"]
    out = call("plan", *options, "--seeds=2").succeeded().out
    assert "The total budget of $200.00 is below" in out
    assert "Refused: nemo-rl-updates-20-seed1" in out
    assert len(list(tmp_path.glob("runs/set-verl-nemo-rl-h100x3-mopd-updates/verl-*/plan.json"))) == 4
    assert json.loads(call("estimate", *options, "--json").succeeded().out)["total_usd"] is None
    found = opd.estimate("verl", "h100x3", sweep=["updates=10,20"], seeds=2)
    alone = [opd.estimate("verl", "h100x3", settings=[f"updates={count}"]).total_usd for count in (10, 20)]
    assert found.total_usd == pytest.approx(2 * sum(alone))


@slow
def test_start_up_says_what_it_waits_for_and_how_long(tmp_path):
    run, spec = RunFolder(tmp_path), load_spec("verl", "h100x3")
    run.write_spec(spec, [])
    attempt = new_attempt(tmp_path, Start(stage="train", gpus=24))

    def said():
        return starting.start_up(run, adapter_for("verl"), attempt)

    assert said() == "starting: waiting for the nodes"
    server = Process(name="teacher", role="teacher", argv=[], service=True)
    attempt.write_plan(Plan(processes=[server, Process(name="trainer", role="trainer", argv=[], after=["teacher"])]))
    assert said() == "starting: waiting for teacher"
    board_of(attempt).post("reached", "teacher")
    Forecast().keep(spec, run)
    assert said().startswith("starting: loading models and making the first update; first update in about 00:")
