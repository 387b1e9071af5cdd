from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

from opd.shared.engines.client import EngineClient, EngineError, direct_session
from opd.shared.models.loading import load_model, weight_buckets
from opd.shared.spec.recipe import Sampling
from support.servers import builtin

pytestmark = pytest.mark.slow
SAMPLING = Sampling(context_tokens=64, response_tokens=8)
PROMPTS = [[5, 6, 7], [8], [9, 10, 11, 12, 13]]


@pytest.fixture
def client(random_model):
    with builtin({"tiny": random_model}) as url:
        yield EngineClient(url)


def plain_logprobs(model, prompt, response):
    logprobs = model(torch.tensor([prompt + response])).logits[0].log_softmax(-1)
    return [logprobs[len(prompt) - 1 + at, token].item() for at, token in enumerate(response)]


def test_sampling_and_scoring_match_transformers(client, random_model):
    model, completions = load_model(random_model, torch.device("cpu")), client.complete(PROMPTS, SAMPLING, seed=1)
    scores = client.score(PROMPTS, [each.tokens for each in completions])
    for prompt, completion, scored in zip(PROMPTS, completions, scores, strict=True):
        expected = plain_logprobs(model, prompt, completion.tokens)
        assert completion.logprobs == pytest.approx(expected, abs=1e-4)
        assert scored == pytest.approx(expected, abs=1e-4)


def test_a_seed_decides_the_reply_whatever_else_is_in_the_batch(client):
    def tokens(seed):
        return [each.tokens for each in client.complete(PROMPTS, SAMPLING, seed)]

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(tokens, range(8)))
    assert together == [tokens(seed) for seed in range(8)]
    assert together[0] != together[1]


def test_the_samples_of_one_chat_request_differ(client):
    choices = client.chat([{"role": "user", "content": "Say A."}], SAMPLING, seed=0, samples=6)
    assert len({choice["message"]["content"] for choice in choices}) > 3


def test_new_weights_take_effect(client, random_model):
    model = load_model(random_model, torch.device("cpu"))
    model.lm_head.weight.data.mul_(-2)
    for bucket in weight_buckets(model):
        client.request("/update_weights", bucket)
    assert client.score([[5, 6]], [[7, 8]])[0] == pytest.approx(plain_logprobs(model, [5, 6], [7, 8]), abs=1e-4)


def test_a_teacher_takes_no_weights(random_model):
    with builtin({"tiny": random_model}, accept_weights=False) as url, pytest.raises(EngineError, match="404"):
        EngineClient(url).request("/update_weights", b"")


def test_metrics_count_what_was_served(client):
    completions = client.complete(PROMPTS, SAMPLING, seed=1)
    totals = {}
    for family in text_string_to_metric_families(direct_session().get(f"{client.url}/metrics").text):
        for each in family.samples:
            totals[each.name] = totals.get(each.name, 0) + each.value
    assert totals["vllm:generation_tokens_total"] == sum(len(each.tokens) for each in completions)
    assert totals["vllm:prompt_tokens_by_source_total"] == 9
    assert totals["vllm:request_success_total"] == totals["vllm:e2e_request_latency_seconds_count"] == 3
    assert totals["vllm:num_requests_running"] == totals["vllm:num_requests_waiting"] == 0


def test_bad_requests_are_refused_and_the_server_lives_on(client):
    for path, body, status in [
        ("/v1/completions", {"prompt": [5] * 64}, 400),
        ("/v1/completions", {"prompt": [999]}, 400),
        ("/v1/completions", {"prompt": []}, 400),
        ("/v1/completions", {"prompt": [5], "repetition_penalty": 1.2}, 400),
        ("/v1/completions", {"prompt": [5], "model": "other"}, 404),
        ("/v1/completions", b"{", 400),
        ("/update_weights", b"not weights", 400),
    ]:
        with pytest.raises(EngineError) as error:
            client.request(path, body)
        assert error.value.status == status
    assert len(client.request("/v1/completions", {"prompt": ["Say A.", "Say B."], "n": 2})["choices"]) == 4
