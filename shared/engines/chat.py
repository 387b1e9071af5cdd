"""A benchmark's responses from an OpenAI-compatible server."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from opd.shared.engines.client import Card, Choice, EngineClient, EngineError, chat_request
from opd.shared.engines.responder import Reply, Responder, Scorer, Trace, plain
from opd.shared.errors import BadInput, nearest
from opd.shared.spec.recipe import Sampling
from opd.shared.tasks.problems import Problem, messages
from opd.shared.tasks.scorer import with_thinking

IN_FLIGHT = 128
_BUILTIN_IN_FLIGHT, _BUILTIN_GROUP = 512, 8
_SCORED_AT_ONCE = 16
_CONTEXT_MARGIN = 8  # SGLang stops a few tokens short of its context


def _text(choice: Choice, thinking_tokens: int | None) -> str:
    message = choice["message"]
    parts = [part for part in (message.get("reasoning"), message.get("reasoning_content")) if part is not None]
    thought = max(parts, key=len, default=None)
    if not thought:  # an empty thought is told from the lack of a parser by the count of thinking tokens
        thought = "" if thinking_tokens or (thought == "" and choice.get("finish_reason") == "stop") else None
    text = with_thinking(thought, message.get("content"))
    if not isinstance(text, str):
        raise TypeError("the content is not text")
    return text


def model_card(client: EngineClient) -> Card:
    """What the server says of the client's model. Asked for another, SGLang would answer with the one that it has."""
    if client.model not in client.cards:
        raise BadInput(f"{client.url} does not serve {client.model}. {nearest(client.model, client.cards)}")
    return client.cards[client.model]


def scorer_of(client: EngineClient, in_flight: int | None) -> Scorer:
    return Scorer(lambda prompt, response: client.score([prompt], [response])[0], in_flight or _SCORED_AT_ONCE)


class ChatResponder(Responder):
    def __init__(
        self,
        client: EngineClient,
        card: Card,
        sampling: Sampling,
        system: str | None,
        in_flight: int | None,
        encode: Callable[[Problem], list[int]] | None = None,
    ) -> None:
        """`encode` gives a prompt's token ids, which `trace` needs."""
        self.encode = encode
        self.client, self.sampling, self.system, self.name = client, sampling, system, client.url
        self.kind = str(card.get("owned_by") or "unknown")
        context = card.get("max_model_len")
        self.context = context if isinstance(context, int) and context < sampling.context_tokens else None
        if self.context and self.context <= sampling.response_tokens:
            raise BadInput(
                f"{client.model} is served with a context of {self.context:,} tokens, but responses may take "
                f"{sampling.response_tokens:,}. Serve it with {sampling.context_tokens:,}, or "
                "--set sampling.context_tokens and sampling.response_tokens lower."
            )
        # A real engine gets one sample a request, so that a long one holds back no other. Ours batches whole requests.
        if self.kind == "opd-bench":
            in_flight = in_flight or _BUILTIN_IN_FLIGHT
            self.group = min(_BUILTIN_GROUP, in_flight)
        self.slots = (in_flight or IN_FLIGHT) // self.group

    def respond(self, problem: Problem, seed: int, count: int) -> Sequence[Reply]:
        body = chat_request(messages(problem, self.system), self.sampling, seed, count)
        body |= {"model": self.client.model, "skip_special_tokens": False}  # some tokenizers hold `</think>` special
        if self.kind == "sglang":
            body["separate_reasoning"] = False
        if count > 1:
            body["return_token_ids"] = True  # `usage` has only their sum
        answer = self.client.request("/v1/chat/completions", body)
        try:
            replies = [self._reply(choice, answer.get("usage") or {}, count) for choice in answer["choices"]]
        except (KeyError, TypeError, AttributeError):
            replies = []
        if len(replies) != count:
            raise EngineError(f"{self.name} did not return the {count} chat choice(s) that it was asked for.")
        return replies

    def trace(self, problem: Problem, seed: int, count: int) -> Sequence[Reply]:
        """The response is scored again as a teacher scores it: the kernels that sample round otherwise."""
        if self.encode is None:
            return super().trace(problem, seed, count)
        prompt = self.encode(problem)
        room = (self.context or self.sampling.context_tokens) - _CONTEXT_MARGIN - len(prompt)  # to be read back whole
        most = max(1, min(self.sampling.response_tokens, room))
        sampling = plain(self.sampling).model_copy(update={"response_tokens": most})
        written = self.client.write_tokens(prompt, sampling, seed, count)
        for each in (each for each in written if each.status not in ("stop", "length") or not each.tokens):
            raise EngineError(f"{self.name} gave up a response: its finish_reason is {each.status}.")
        scores = self.client.score([prompt] * count, [each.tokens for each in written])
        return [
            Reply(each.text, each.status, len(each.tokens), Trace(prompt, each.tokens), math.fsum(logprobs))
            for each, logprobs in zip(written, scores, strict=True)
        ]

    def _reply(self, choice: Choice, usage: dict[str, Any], count: int) -> Reply:
        status = choice.get("finish_reason")
        tokens: Any = usage.get("completion_tokens") if count == 1 else len(choice["token_ids"])
        if status in ("abort", "error"):
            raise EngineError(f"{self.name} gave up a response: its finish_reason is {status}.")
        # vLLM shortens a reply to fit, and says nothing. That would count as the model's own failure to finish.
        is_short = status == "length" and tokens and tokens < self.sampling.response_tokens
        if is_short and self.context and tokens + (usage.get("prompt_tokens") or 0) >= self.context - _CONTEXT_MARGIN:
            raise EngineError(f"{self.name} cut a response at its context of {self.context:,} tokens.", 400)
        thinking_tokens = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        return Reply(_text(choice, thinking_tokens), status, tokens if isinstance(tokens, int) else None)
