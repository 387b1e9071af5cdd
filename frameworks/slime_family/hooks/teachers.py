"""Each task's teacher scores that task's responses. A teacher that fails ends the run: no sample is left out for it."""

from __future__ import annotations

import asyncio
import http.client
import json
import math
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

TIMEOUT_S = 900
PAUSES_S = (1.0, 5.0, 15.0)


class TeacherFailed(RuntimeError):
    pass


def _ask(url: str, body: Any = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    for pause in (*PAUSES_S, None):
        try:
            with urllib.request.urlopen(request, timeout=TIMEOUT_S) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            with error:
                problem = f"HTTP {error.code}: {error.read(300).decode(errors='replace')}"
            if error.code < 500 and error.code != 429:
                break
        except (OSError, http.client.HTTPException) as error:
            problem = str(error)
        time.sleep(pause or 0)
    raise ValueError(problem)


def _from_sglang(url: str, tokens: Sequence[int], prompt: int) -> list[tuple[int, float]]:
    # The first position that is asked for has no score, so the last token of the prompt is asked for too.
    body = {"input_ids": tokens, "return_logprob": True, "logprob_start_len": prompt - 1}
    reply = _ask(f"{url}/generate", body | {"sampling_params": {"max_new_tokens": 0, "temperature": 1}})
    rows, last = reply["meta_info"]["input_token_logprobs"][1:], max(tokens[prompt:])
    if [row[1] for row in rows] == [0 if token == last else token for token in tokens[prompt:]]:
        # SGLang scores the last token of a vocabulary, but names it 0.
        return [(token, row[0]) for token, row in zip(tokens[prompt:], rows, strict=True)]
    return [(token, logprob) for logprob, token, *_ in rows]


def _from_vllm(url: str, model: str, tokens: Sequence[int], prompt: int) -> list[tuple[int, float]]:
    reply = _ask(f"{url}/v1/completions", {"model": model, "prompt": tokens, "max_tokens": 1, "prompt_logprobs": 0})
    rows = reply["choices"][0]["prompt_logprobs"][prompt:]
    return [(token, row[str(token)]["logprob"]) for token, row in zip(tokens[prompt:], rows, strict=True)]


class Teachers:
    """`urls` lists the copies of each task's teacher. They may be SGLang or vLLM servers."""

    def __init__(self, urls: Mapping[str, Sequence[str]], concurrency: int) -> None:
        self._urls, self._threads = urls, ThreadPoolExecutor(concurrency, "teacher")
        self._tokens_waiting: Counter[str] = Counter()
        self._cards: dict[str, dict[str, Any]] = {}

    async def score(self, task: str, tokens: Sequence[int], response_length: int) -> list[float]:
        """The log-probability of each of the last `response_length` tokens."""
        if not response_length:
            return []
        url = min(self._urls[task], key=self._tokens_waiting.__getitem__)
        self._tokens_waiting[url] += len(tokens)
        try:
            return await asyncio.wrap_future(self._threads.submit(self._score, url, tokens, response_length))
        except (ValueError, LookupError, TypeError) as error:
            raise TeacherFailed(f"The teacher of {task} at {url} could not score a response: {error!r}") from None
        finally:
            self._tokens_waiting[url] -= len(tokens)

    def _score(self, url: str, tokens: Sequence[int], response_length: int) -> list[float]:
        if url not in self._cards:
            self._cards[url] = _ask(f"{url}/v1/models")["data"][0]
        card, prompt = self._cards[url], len(tokens) - response_length
        is_sglang = card.get("owned_by") == "sglang"
        scores = _from_sglang(url, tokens, prompt) if is_sglang else _from_vllm(url, card["id"], tokens, prompt)
        if [token for token, _ in scores] != list(tokens[prompt:]):
            raise ValueError("it scored other tokens than it was sent")
        if not all(logprob is not None and math.isfinite(logprob) for _, logprob in scores):
            raise ValueError("a score is missing or not finite")
        return [logprob for _, logprob in scores]
