"""A user's prompts, weights and `lora`, through both real SDKs."""

import csv
import json
from collections import Counter

import pytest

from opd.hosted.estimate import estimate
from opd.hosted.prices import Rates
from opd.hosted.teachers import advantages
from opd.shared.spec.loader import load_spec
from opd.tools.campaign import smoke
from support.hosted.running import SERVERLESS, TARGETS

pytestmark = pytest.mark.slow

BENCHMARKED = {"benchmark__enabled": "true", "benchmark__samples": 2}


@pytest.fixture
def own(miniature, tmp_path):
    """The settings that put two files in place of the miniature's tasks: chats without answers, and a CSV with."""
    chats, angles = tmp_path / "chats.jsonl", tmp_path / "angles.csv"
    with chats.open("w") as file:
        for each in miniature[0].read("caesar_cipher", "train")[:40]:
            turns = [("system", each.question[:20]), ("user", each.question[20:])]  # its template joins them again
            print(json.dumps({"messages": [{"role": role, "content": text} for role, text in turns]}), file=file)
    with angles.open("w", newline="") as file:
        rows = [(each.question, each.answer) for each in miniature[0].read("simple_geometry", "train")[:40]]
        csv.writer(file).writerows([("question", "answer"), *rows])
    removed = {f"tasks__{task}__draws": None for task in ("caesar_cipher", "simple_geometry")}
    return removed | {
        "tasks__caesar_cipher": "false",
        "tasks__simple_geometry": "false",
        "tasks__chats": f"{{file: '{chats}', teacher: a/b, weight: 3}}",
        "tasks__angles": f"{{file: '{angles}', verifier: number, teacher: a/b}}",
    }


def taught(campaign):
    key = "hosted__teachers__{}__checkpoint".format
    given = {key("chats"): key("caesar_cipher"), key("angles"): key("simple_geometry")}
    return {ours: campaign.settings[theirs] for ours, theirs in given.items()}


@pytest.mark.parametrize("target", TARGETS)
def test_weighted_files_are_trained_and_benchmarked_with_and_without_a_verifier(hosted, own, target):
    campaign = hosted(target)
    settings = own | taught(campaign) | BENCHMARKED
    campaign.run(**settings).succeeded()

    [path] = campaign.path.glob("attempts/*-train/samples.jsonl")
    held = Counter((row["update"], row["task"]) for row in map(json.loads, path.read_text().splitlines()))
    assert held == {(update, task): share for update in (1, 2, 3) for task, share in (("chats", 3), ("angles", 1))}
    assert {"chats": 3, "angles": 1} in [each["value"] for each in campaign.read("plan.json")["settings"]]
    assert {each.name for each in campaign.folder.benchmarks.iterdir()} == {"base", "teacher-angles", "update-3"}
    assert campaign.read("benchmarks/teacher-angles/summary.json")["tasks"]["angles"]["avg@2"] > 0.5
    for name in ("base", "update-3"):
        summary = campaign.read(f"benchmarks/{name}/summary.json")
        assert list(summary["tasks"]) == ["angles"]
        assert (summary["reverse_kl"]["chats"]["scored"], summary["complete"]) == (8, True)
        assert summary["reverse_kl"]["chats"]["mean"] > 0.01
    if target in SERVERLESS:
        assert campaign.billed_usd <= campaign.estimated_usd < 1.05 * campaign.billed_usd
    asked = campaign.service.count("create_session")
    campaign.run(**settings).succeeded()
    assert campaign.service.count("create_session") == asked


@pytest.mark.parametrize("target", SERVERLESS)
def test_the_base_has_no_held_out_kl_to_itself(hosted, own, target):
    campaign = hosted(target)
    itself = {"hosted__teachers__chats__checkpoint": "base" if target == "tinker" else "accounts/test/models/base"}
    campaign.run(**own | taught(campaign) | itself | BENCHMARKED, updates=1, check_teachers="false").succeeded()
    assert abs(campaign.read("benchmarks/base/summary.json")["reverse_kl"]["chats"]["mean"]) < 1e-4


@pytest.mark.parametrize("target", SERVERLESS)
def test_teachers_of_files_are_trained_by_sft_without_a_verifier_and_by_rl_with_one(hosted, own, tmp_path, target):
    campaign, traces = hosted(target), tmp_path / "traces.jsonl"
    traces.write_text('{"question": "AB", "response": "<think></think><answer>CD</answer>"}\n' * 4)
    teachers = {
        "hosted__teachers__chats__sft": f"{{traces: '{traces}', batch: 2, lr: 1e-2}}",
        "hosted__teachers__angles__rl": "{target: 0.01, window: 1, batch_prompts: 8, samples_per_prompt: 4}",
    }
    campaign.run(**own | teachers | BENCHMARKED, updates=1, check_teachers="false").succeeded()
    assert campaign.state("teacher-chats")["steps"] == 2
    assert campaign.saved("teacher-angles")[-1]["scores"][0] >= 0.01
    before = campaign.read("benchmarks/base/summary.json")["reverse_kl"]["chats"]
    assert campaign.saved("teacher-chats")[-1]["weights"]["sampler"] in before["teacher"]
    assert before["complete"]


def test_rl_without_a_verifier_is_refused_before_anything_is_asked(hosted, own):
    campaign = hosted("tinker")
    campaign.run(**own).refused("hosted.teachers.chats", "no verifier", "checkpoint")
    assert not campaign.service.count("create_session")


def test_an_unscored_sample_is_no_reward_of_0(hosted, own, tmp_path):
    assert advantages([1, None, 0, 1, 0]) == [0.5, 0, -0.5, 0.5, -0.5]
    assert advantages([1, None]) == advantages([None, None]) == [0, 0]
    (tmp_path / "checks.py").write_text(
        "def right(answer, truth):\n    if answer != truth:\n        raise ValueError\n    return True\n"
    )
    campaign, rl = hosted("tinker"), "{target: 0, window: 1, batch_prompts: 8, samples_per_prompt: 4}"
    settings = own | taught(campaign) | {"hosted__teachers__angles__checkpoint": None}
    settings |= {"tasks__angles__verifier": f"{tmp_path / 'checks.py'}:right", "tasks__angles__answer_format": "tags"}
    campaign.run(**settings, hosted__teachers__angles__rl=rl, updates=1, check_teachers="false").succeeded()
    assert campaign.saved("teacher-angles")[-1]["scores"][0] > 0.7  # the base is right a fifth of the time


@pytest.mark.parametrize("target", TARGETS)
def test_the_recipes_lora_reaches_the_service(hosted, target):
    campaign = hosted(target)
    campaign.run(lora="{rank: 4}").refused("lora.rank is 4", "hosted.lora_rank is 32")
    made, new_lora = [], campaign.service.new_lora
    campaign.service.new_lora = lambda name, rank, seed, **more: made.append(more) or new_lora(name, rank, seed, **more)
    campaign.run(lora="{rank: 4, alpha: 8}", hosted__lora_rank=None, updates=1).succeeded()
    assert campaign.state()["rank"] == 4
    declared = " ".join(each["reason"] for each in campaign.read("plan.json")["deviations"] if each["field"] == "lora")
    assert ("alpha" in declared) == (target == "tinker")
    assert made[-1] == ({} if target == "tinker" else {"alpha": 8})
    campaign.run(lora="{rank: 4}", hosted__lora_rank=4, allow_change=True).refused("alpha 8", "--out")


def test_the_estimate_counts_a_files_own_prompts_and_its_teachers_scoring(tmp_path):
    (tmp_path / "p.csv").write_text("prompt\n" + "".join(f"Question {n}?\n" for n in range(50)))
    tasks = ["tasks.caesar_cipher=false", "tasks.simple_geometry=false", "hosted.teachers.own=base"]
    spec = load_spec("tinker", "serverless", settings=[*tasks, f"tasks.own={{file: '{tmp_path}/p.csv', teacher: a/b}}"])
    usd = {line.stage: line.expected_usd for line in estimate(spec, Rates("today", 1e6, 1e6, 1e6))}
    assert usd["baseline"] == 10 * 8 * (8200 + 8201)
    assert usd["teacher-own"] == 0
    assert smoke.for_service(spec.recipe).hosted.teacher("own").checkpoint == "base"
