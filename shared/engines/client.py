"""A client for vLLM, SGLang and the built-in server."""

import functools
import math
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict
from urllib.parse import urlsplit

import orjson
import requests

from opd.shared.errors import RunFailed
from opd.shared.models.completion import Completion
from opd.shared.spec.recipe import Sampling


class EngineError(RunFailed):
    """A server could not be reached, or its reply cannot be used."""

    def __init__(self, message: str, status: int | None = None, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after_s = status, retry_after_s


Card = dict[str, object]
"""What a server says of a model."""


class Choice(TypedDict):
    """Of a completion or of a chat. A server leaves out what was not asked for."""

    index: int
    finish_reason: str
    text: str
    token_ids: list[int]
    logprobs: dict[str, list[float]]
    prompt_logprobs: list[dict[str, dict[str, float]]]
    message: dict[str, str | None]


def direct_session() -> requests.Session:
    """A session for servers inside the cluster, which a site's proxy variables must not divert."""
    session = requests.Session()
    session.trust_env = False
    return session


def server_of(route: str) -> str:
    """The URL of the server that has this route, such as its health check."""
    return "{0.scheme}://{0.netloc}".format(urlsplit(route))


def sampling_fields(sampling: Sampling) -> dict[str, float]:
    """Every field is sent, because a server fills the missing ones from the model's `generation_config.json`."""
    return {
        "max_tokens": sampling.response_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or -1,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
    }


def chat_request(messages: list[dict[str, str]], sampling: Sampling, seed: int, samples: int) -> dict[str, object]:
    thinking = {"chat_template_kwargs": {"enable_thinking": sampling.thinking}}
    return {"messages": messages, "n": samples, "seed": seed, **sampling_fields(sampling), **thinking}


class EngineClient:
    """May be used from many threads."""

    def __init__(self, url: str, model: str | None = None, timeout_s: float = 7200, key: str | None = None) -> None:
        self.url, self._model, self.timeout_s, self._key = url, model, timeout_s, key
        self._threads = threading.local()

    def request(self, path: str, body: Mapping[str, object] | bytes | None = None) -> Any:
        if not hasattr(self._threads, "session"):
            self._threads.session = direct_session()
        kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        try:
            reply = self._threads.session.request(
                "GET" if body is None else "POST",
                self.url + path,
                data=orjson.dumps(body) if isinstance(body, Mapping) else body,
                headers={"Content-Type": kind} | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
                timeout=(30, self.timeout_s),
            )
            if reply.status_code != 200:
                said = reply.text.replace(self._key, "[key]") if self._key else reply.text
                wait = reply.headers.get("Retry-After", "")
                raise EngineError(
                    f"{self.url}{path} answered {reply.status_code}: {said[:500]}",
                    reply.status_code,
                    float(wait) if wait.isdecimal() else 0,
                )
            return orjson.loads(reply.content)
        except (requests.RequestException, orjson.JSONDecodeError) as error:
            raise EngineError(f"No usable reply from {self.url}{path}: {error}") from None

    @functools.cached_property
    def cards(self) -> dict[str, Card]:
        """What the server says of each model that it serves, by name."""
        listing = self.request("/v1/models")
        try:
            if cards := {str(card["id"]): card for card in listing["data"]}:
                return cards
        except (KeyError, TypeError):
            pass
        raise EngineError(f"{self.url}/v1/models lists no model. Is it an OpenAI-compatible server?")

    @property
    def _card(self) -> Card:
        return next(iter(self.cards.values()))

    @property
    def model(self) -> str:
        return self._model or str(self._card["id"])

    def _choices(self, path: str, body: Mapping[str, object], expected: int) -> list[Choice]:
        choices = sorted(self.request(path, {"model": self.model, **body})["choices"], key=lambda each: each["index"])
        if len(choices) != expected:
            raise EngineError(f"{self.url}{path} returned {len(choices)} choices where {expected} were asked for.")
        return choices

    def complete(self, prompts: Sequence[list[int]], sampling: Sampling, seed: int) -> list[Completion]:
        body = {"prompt": prompts, "seed": seed, "logprobs": 0, "return_token_ids": True, **sampling_fields(sampling)}
        return [
            Completion(
                choice["token_ids"], choice["logprobs"]["token_logprobs"], choice["finish_reason"], choice["text"]
            )
            for choice in self._choices("/v1/completions", body, len(prompts))
        ]

    def write_tokens(self, prompt: list[int], sampling: Sampling, seed: int, count: int) -> list[Completion]:
        """As `complete`, on SGLang too, whose OpenAI routes give no token ids."""
        try:
            if self._card.get("owned_by") == "sglang":
                return [self._generate_sglang(prompt, sampling, seed + number) for number in range(count)]
            found = self.complete([prompt] * count, sampling, seed)
            if all(each.tokens for each in found):
                return found
        except (KeyError, TypeError, IndexError):
            pass
        raise EngineError(f"{self.url} did not give the token ids of its response. Use vLLM or SGLang.")

    def _generate_sglang(self, prompt: list[int], sampling: Sampling, seed: int) -> Completion:
        fields = sampling_fields(sampling)
        fields |= {"max_new_tokens": fields.pop("max_tokens"), "sampling_seed": seed}
        reply = self.request("/generate", {"input_ids": prompt, "sampling_params": fields, "return_logprob": True})
        meta = reply["meta_info"]
        logprobs, tokens = ([position[at] for position in meta["output_token_logprobs"]] for at in (0, 1))
        return Completion(tokens, logprobs, meta["finish_reason"]["type"], reply["text"])

    def chat(self, messages: list[dict[str, str]], sampling: Sampling, seed: int, samples: int) -> list[Choice]:
        return self._choices("/v1/chat/completions", chat_request(messages, sampling, seed, samples), samples)

    def score(self, prompts: Sequence[list[int]], responses: Sequence[list[int]]) -> list[list[float]]:
        """The server's log-probability of each response token. Scores are matched by token id as well as position."""
        try:
            if self._card.get("owned_by") == "sglang":
                with ThreadPoolExecutor(32) as pool:
                    scores = list(pool.map(self._score_sglang, prompts, responses))
            else:
                scores = self._score_vllm(prompts, responses)
            if all(math.isfinite(logprob) for row in scores for logprob in row):
                return scores
        except (KeyError, TypeError, ValueError):
            pass
        raise EngineError(f"{self.url} did not give a finite score for each token that it was sent.")

    def _score_vllm(self, prompts: Sequence[list[int]], responses: Sequence[list[int]]) -> list[list[float]]:
        rows = [prompt + response for prompt, response in zip(prompts, responses, strict=True)]
        body = {"prompt": rows, "max_tokens": 1, "prompt_logprobs": 0, "temperature": 1.0}
        choices, scores = self._choices("/v1/completions", body, len(rows)), []
        for prompt, response, choice in zip(prompts, responses, choices, strict=True):
            positions = zip(response, choice["prompt_logprobs"][len(prompt) :], strict=True)
            scores.append([position[str(token)]["logprob"] for token, position in positions])
        return scores

    def _score_sglang(self, prompt: list[int], response: list[int]) -> list[float]:
        body = {
            "input_ids": prompt + response,
            "sampling_params": {"max_new_tokens": 0, "temperature": 1.0},
            "return_logprob": True,
            "logprob_start_len": len(prompt) - 1,  # the first position that SGLang returns has no score
        }
        positions = self.request("/generate", body)["meta_info"]["input_token_logprobs"][1:]
        last = max(response, default=0)  # SGLang scores the last token of a vocabulary, but names it 0
        renamed = [0 if token == last else token for token in response]
        if [position[1] for position in positions] not in (response, renamed):
            raise ValueError("the scored tokens are not the response")
        return [position[0] for position in positions]
