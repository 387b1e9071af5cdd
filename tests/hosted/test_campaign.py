"""Both real SDKs, against a server that really trains the miniature."""

import json

import pytest
import torch

from opd.shared.miniature import training
from opd.shared.miniature.targets import target as target_of
from opd.shared.models.tokens import chat_prompt
from opd.shared.tasks.problems import messages
from support.commands import assert_whole, case_study
from support.hosted.running import SERVERLESS, TARGETS, TASKS

pytestmark = pytest.mark.slow


def skill(backend, weights, problems):
    """The exact probability of the right response, which has none of a benchmark's sampling noise."""
    tokenizer = backend.tokenizer
    examples = [
        (
            chat_prompt(tokenizer, messages(each, None)),
            [*tokenizer.encode(target_of(each)), tokenizer.eos_token_id],
        )
        for each in problems
    ]
    with backend.lock:
        backend.scratch.load_state_dict(backend.served[weights])
        return training.skill(backend.scratch, examples)


@pytest.mark.parametrize("target", SERVERLESS)
def test_the_student_improves_on_both_tasks(hosted, backend, miniature, target):
    campaign = hosted(target)
    result = campaign.run(small=False, updates=30, batch_prompts=32, benchmark__samples=1).succeeded()

    for task in TASKS:
        dev = miniature[0].read(task, "dev")
        before, after = skill(backend, "base", dev), skill(backend, campaign.saved()[-1]["weights"]["sampler"], dev)
        print(f"{target}, {task}: {before:.3f} -> {after:.3f}")
        assert after > before + 0.02
    study = case_study(campaign.path)
    scores = study["summary"]["benchmarks"]
    assert scores.keys() == {"base", "update-30", "final", *(f"teacher-{task}" for task in TASKS)}
    assert all(scores[f"teacher-{task}"][task]["avg@1"] > 0.7 for task in TASKS)
    assert sum(scores["final"][task]["avg@1"] - scores["base"][task]["avg@1"] for task in TASKS) > 0
    assert [row["update"] for row in study["updates"]] == list(range(1, 31))
    assert [row["max_lag"] for row in study["updates"]] == [0] + [1] * 29
    assert study["updates"][0]["logprob_gap"] < 1e-4 < study["updates"][1]["logprob_gap"]
    fields = {each["field"] for each in study["meta"]["deviations"]}
    assert fields >= {"student", "optimizer.lr", *(f"tasks.{task}.teacher" for task in TASKS)}

    ledger = campaign.read("ledger.json")
    assert campaign.billed_usd <= campaign.estimated_usd < 1.02 * campaign.billed_usd
    assert sum(row["cost_usd"] for row in study["updates"]) == pytest.approx(
        ledger["estimated_usd"]["student"], rel=0.01
    )
    assert campaign.folder.dashboard.exists()
    assert_whole(campaign.path)
    campaign.assert_no_key(result.out, result.err)
    assert campaign.service.keys == {campaign.service.key}
    assert not campaign.service.count("telemetry")


@pytest.mark.parametrize("target", TARGETS)
def test_every_setting_reaches_the_service_and_a_finished_run_asks_nothing_more(hosted, backend, target):
    campaign = hosted(target)
    settings = {"max_policy_lag": 0, "optimizer__weight_decay": 0.01, "sampling__top_k": 60, "sampling__top_p": 0.999}
    settings |= {"benchmark__enabled": "true", "benchmark__samples": 2, "checkpoint_every": 2}
    campaign.run(**settings).succeeded()
    service = campaign.service

    adam = {"beta1": 0.9, "beta2": 0.98, "eps": 1e-8, "weight_decay": 0.01, "grad_clip_norm": 1.0}
    assert [{key: each[key] for key in adam} for each in service.adam] == [adam] * 3
    assert [each["learning_rate"] for each in service.adam] == pytest.approx([1e-3, 1e-3, 2e-3 / 3])
    stop = [backend.tokenizer.eos_token_id if target == "tinker" else backend.tokenizer.eos_token]
    wanted = {"max_tokens": 15, "temperature": 1, "top_p": 0.999, "top_k": 60, "stop": stop}
    assert all({key: each[key] for key in wanted} == wanted for each in service.sampling)
    assert all(update.logprob_gap < 1e-4 and update.grad_norm > 0 for update in campaign.updates())
    assert {path.name for path in campaign.folder.benchmarks.iterdir()} >= {"base", "update-2", "update-3"}
    if target == "tinker":
        kept = {path for each in campaign.saved() for path in each["weights"].values()}
        assert {ttl for path, ttl in service.saved.items() if path in kept} == {14 * 86_400}
        assert {ttl for path, ttl in service.saved.items() if path not in kept} == {7200}
        assert service.finished == ["success"]
    else:
        assert not service.sessions
        assert not service.resources

    asked = service.count("create_session")
    campaign.run(**settings).succeeded()
    assert service.count("create_session") == asked


def test_both_alignments_of_a_teachers_logprobs_give_the_same_student(hosted, tmp_path):
    students = []
    for first_entry in (True, False):
        campaign = hosted("tinker")
        campaign.path, campaign.service.first_entry = tmp_path / str(first_entry), first_entry
        # The base as its own teacher agrees with the sampler only if no score is shifted by a token.
        campaign.run(
            hosted__teachers__caesar_cipher__checkpoint="base",
            tasks__simple_geometry__train="false",
            check_teachers="false",
        ).succeeded()
        assert abs(campaign.updates()[0].reverse_kl) < 1e-4
        campaign.path = tmp_path / f"taught-{first_entry}"
        campaign.run().succeeded()
        students.append([update.reverse_kl for update in campaign.updates()])
    assert students[0] == pytest.approx(students[1], abs=1e-2)
    assert min(students[0]) > 0.01


def test_a_teacher_that_disagrees_with_itself_is_refused(hosted):
    campaign = hosted("tinker")
    campaign.service.noise = 0.5
    result = campaign.run()
    assert result.status == 1
    assert "differ by 0.5000" in result.out
    assert "hosted.max_teacher_noise" in result.err
    assert not campaign.service.adam


def traces_of(miniature, task, path, count):
    rows = [{"question": each.question, "response": target_of(each)} for each in miniature[0].read(task, "train")]
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows[:count]))
    return path


@pytest.mark.parametrize("target", TARGETS)
def test_a_teacher_is_trained_by_sft_and_then_teaches(hosted, miniature, tmp_path, target):
    campaign, key = hosted(target), "hosted__teachers__caesar_cipher"
    traces = traces_of(miniature, "caesar_cipher", tmp_path / "traces.jsonl", 320)
    settings = {f"{key}__checkpoint": None, f"{key}__sft": f"{{traces: '{traces}', batch: 32, epochs: 2, lr: 3e-3}}"}
    campaign.run(**settings, updates=1, tasks__simple_geometry__train="false").succeeded()

    [log] = campaign.path.glob("attempts/*-teacher/teacher.jsonl")
    losses = [json.loads(line)["loss"] for line in log.read_text().splitlines()]
    assert len(losses) == campaign.state("teacher-caesar_cipher")["steps"] == 20
    assert sum(losses[-5:]) < 0.7 * sum(losses[:5])
    assert abs(campaign.updates()[0].reverse_kl) > 0.01  # it is not the base that scored
    traces.write_text(traces.read_text().partition("\n")[2])
    campaign.run(**settings, updates=1, tasks__simple_geometry__train="false").refused("other traces")


def test_sft_needs_no_log_probabilities_in_the_reply(hosted, miniature, tmp_path):
    campaign, key = hosted("fireworks"), "hosted__teachers__caesar_cipher"
    campaign.service.gives_sft_logprobs = False
    traces = traces_of(miniature, "caesar_cipher", tmp_path / "traces.jsonl", 8)
    campaign.run(
        **{f"{key}__checkpoint": None, f"{key}__sft": f"{{traces: '{traces}', batch: 4}}"}, updates=1
    ).succeeded()
    assert campaign.state("teacher-caesar_cipher")["steps"] == 2


def test_an_rl_teacher_trains_until_it_reaches_its_target(hosted):
    campaign, key = hosted("tinker"), "hosted__teachers__caesar_cipher"

    def run(target, max_updates):
        rl = f"{{target: {target}, max_updates: {max_updates}, batch_prompts: 8, samples_per_prompt: 4, lr: 1e-3}}"
        settings = {f"{key}__checkpoint": None, f"{key}__rl": rl, "tasks__simple_geometry__train": "false"}
        return campaign.run(allow_change=True, updates=1, **settings)

    short = run(target=0.99, max_updates=3)
    assert short.status == 1
    assert "short of 0.99. Raise hosted.teachers.caesar_cipher.rl.max_updates" in short.err
    assert not campaign.saved()

    assert "resumes after update 3" in run(target=0.3, max_updates=60).succeeded().out
    logs = sorted(campaign.path.glob("attempts/*-teacher/teacher.jsonl"))
    scores = [json.loads(line)["score"] for log in logs for line in log.read_text().splitlines()]
    means = [sum(scores[end - 3 : end]) / 3 for end in range(3, len(scores) + 1)]
    assert max(means[:-1], default=0) < 0.3 <= means[-1]
    assert [update.update for update in campaign.updates()] == [1]


@pytest.mark.parametrize("target", TARGETS)
def test_a_resumed_run_ends_with_the_weights_of_one_that_was_never_stopped(hosted, tmp_path, target):
    from support.hosted.server import Fault

    settings = {"updates": 5, "checkpoint_every": 2, "max_policy_lag": 0, "layout__in_flight": 1}
    whole = hosted(target)
    whole.run(**settings).succeeded()

    campaign = hosted(target)
    campaign.path = tmp_path / "stopped"
    # The fourth step is applied, but the client never hears so. Only the state of update 2 can be trusted.
    campaign.service.faults = [Fault("optim_step", 400, skip=3, times=1, after_work=True)]
    stopped = campaign.run(**settings)
    assert stopped.status == 1
    assert "saved as of update 2" in stopped.out

    assert "resumes after update 2" in campaign.run(**settings).succeeded().out
    assert campaign.service.loaded == [(campaign.saved()[0]["weights"]["state"], True)]
    assert [update.update for update in campaign.updates()] == [1, 2, 3, 4, 5]
    assert campaign.state()["steps"] == 5
    torch.testing.assert_close(campaign.state()["factors"], whole.state()["factors"])
    campaign.run(**settings, hosted__lora_rank=8, allow_change=True).refused("rank 32", "rank 8", "--out")
