import json

import pytest

from opd.shared.engines.client import EngineClient, EngineError
from support.commands import SAMPLES, needs_samples
from support.servers import scripted


def teacher(owner, reply, seen=None):
    def answer(path, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": "model", "owned_by": owner}]}
        if seen is not None:
            seen.update(body, path=path)
        return 200, reply

    return scripted(answer)


@needs_samples
@pytest.mark.parametrize(
    ("owner", "name"), [("vllm", "vllm_score_prompt_logprobs"), ("sglang", "sglang_score_start_len")]
)
def test_recorded_replies_of_the_real_engines(owner, name):
    recorded, seen = json.loads((SAMPLES / "engines" / f"{name}.json").read_text()), {}
    with teacher(owner, recorded["response"], seen) as url:
        scores = EngineClient(url).score([[504, 3575, 282, 4649, 314]], [[7042, 30]])
    assert scores[0] == pytest.approx([-0.75646, -0.61831], abs=1e-4)
    assert seen["path"] == recorded["endpoint"]
    assert all(seen[key] == value for key, value in recorded["request"].items() if key not in ("model", "prompt"))


def vllm_reply(*positions):
    return {"choices": [{"index": 0, "prompt_logprobs": [None, *positions]}]}


@pytest.mark.parametrize(
    ("owner", "reply"),
    [
        ("vllm", {"choices": [{"index": 0}]}),
        ("vllm", {"choices": []}),
        ("vllm", vllm_reply({"2": {"logprob": -1}})),
        ("vllm", vllm_reply({"3": {"logprob": -1}}, {"2": {"logprob": -1}})),
        ("vllm", vllm_reply({"2": {"logprob": -1}}, {"3": {"logprob": None}})),
        ("vllm", "<html>"),
        ("sglang", {"meta_info": {"input_token_logprobs": [[None, 2, None], [-1, 3, None]]}}),
    ],
)
def test_missing_or_shifted_scores_are_never_trained_on(owner, reply):
    with teacher(owner, reply) as url, pytest.raises(EngineError):
        EngineClient(url).score([[1]], [[2, 3]])
