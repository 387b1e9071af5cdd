import asyncio
import json

import pytest

from opd.frameworks.slime_family.hooks import teachers
from opd.frameworks.slime_family.hooks.teachers import TeacherFailed, Teachers
from support.commands import SAMPLES, needs_samples
from support.fake_sglang import FakeSglang, teacher_logprob
from support.servers import builtin, running, scripted

SGLANG = {"data": [{"id": "t", "owned_by": "sglang"}]}


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(teachers, "PAUSES_S", (0, 0))


def score(url, tokens, length):
    return asyncio.run(Teachers({"task": [url]}, 1).score("task", tokens, length))


def rows(*logprobs):
    return 200, {"meta_info": {"input_token_logprobs": [[each, 5 + n, None] for n, each in enumerate(logprobs)]}}


def test_a_task_has_its_own_teacher_whose_copies_share_the_work():
    servers = [FakeSglang(mark=1), FakeSglang(mark=1), FakeSglang(mark=2)]

    async def score_all(pool):
        return await asyncio.gather(*(pool.score(task, [4, 5, 6], 2) for task in "aaaab"), pool.score("b", [4], 0))

    with running(servers[0]) as first, running(servers[1]) as second, running(servers[2]) as other:
        found = asyncio.run(score_all(Teachers({"a": [first, second], "b": [other]}, 4)))
    assert found == [*([teacher_logprob(5, mark), teacher_logprob(6, mark)] for mark in (1, 1, 1, 1, 2)), []]
    assert [server.requests for server in servers] == [2, 2, 1]


def test_the_last_token_of_a_vocabulary_is_scored_though_sglang_names_it_0():
    def reply(*named):
        return 200, {"meta_info": {"input_token_logprobs": [[-at, token, None] for at, token in enumerate(named)]}}

    replies = [(200, SGLANG), reply(4, 0, 5, 0), (200, SGLANG), reply(4, 9, 0, 9)]
    with scripted(lambda path, body: replies.pop(0)) as url:
        assert score(url, [4, 9, 5, 9], 3) == [-1, -2, -3]
        with pytest.raises(TeacherFailed, match="other tokens"):
            score(url, [4, 9, 5, 9], 3)


def test_a_passing_error_is_tried_again():
    replies = [(200, SGLANG), (503, "busy"), rows(None, -1.5)]
    with scripted(lambda path, body: replies.pop(0)) as url:
        assert score(url, [4, 5, 6], 1) == [-1.5]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((500, "out of memory"), "HTTP 500: out of memory"),
        (rows(None), "other tokens"),
        (rows(None, None), "missing or not finite"),
        (rows(None, float("nan")), "missing or not finite"),
        ((200, {"meta_info": {}}), "input_token_logprobs"),
    ],
)
def test_a_teacher_that_fails_or_answers_wrongly_is_an_error(reply, words):
    server = scripted(lambda path, body: (200, SGLANG) if path == "/v1/models" else reply)
    with server as url, pytest.raises(TeacherFailed, match=f"teacher of task.*{words}"):
        score(url, [4, 5, 6], 1)


@pytest.mark.slow
def test_the_built_in_server_gives_the_models_own_scores(random_model):
    import torch
    from transformers import AutoModelForCausalLM

    tokens = [5, 9, 7, 11, 6, 8]
    logits = AutoModelForCausalLM.from_pretrained(random_model)(torch.tensor([tokens])).logits[0].detach()
    wanted = [logits.log_softmax(-1)[position - 1, tokens[position]].item() for position in (3, 4, 5)]
    with builtin({"teacher": random_model}) as url:
        assert score(url, tokens, 3) == pytest.approx(wanted, abs=1e-4)


@needs_samples
def test_recorded_replies_of_sglang_and_vllm_agree():
    def replay(models, scores, asked):
        recorded = [json.loads((SAMPLES / "engines" / f"{name}.json").read_text()) for name in (models, scores)]

        def answer(path, body):
            each = next(each for each in recorded if each["endpoint"] == path)
            assert body is None or all(body[key] == each["request"][key] for key in asked)
            return 200, each["response"]

        with scripted(answer) as url:
            return score(url, recorded[1]["request"][asked[0]], 2)

    sglang = replay("sglang_models", "sglang_score_start_len", ["input_ids", "logprob_start_len", "sampling_params"])
    assert sglang == pytest.approx([-0.75647, -0.61831], abs=1e-5)
    assert replay("vllm_models", "vllm_score_prompt_logprobs", ["prompt"]) == pytest.approx(sglang, abs=1e-4)
