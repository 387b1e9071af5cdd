"""Servers that are already up."""

import os
from collections.abc import Sequence
from typing import Any

import tenacity

from opd.shared.engines.chat import ChatResponder, model_card, scorer_of
from opd.shared.engines.client import EngineClient, EngineError
from opd.shared.errors import BadInput
from opd.shared.spec.loader import validated
from opd.shared.spec.recipe import Teacher
from opd.shared.spec.spec import Spec
from opd.shared.tasks.problems import system_prompt
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.meter import Hardware
from opd.tools.evaluation.prompt_ids import Encode

KEY_VARIABLE = "OPD_API_KEY"
_LISTING_TRIES = 4


def server_root(url: str) -> str:
    """`host:8000`, `http://host:8000/v1/` and the chat route itself all mean one server."""
    url = url.strip().rstrip("/").removesuffix("/chat/completions")
    return str(validated(Teacher, {"url": url if "://" in url else f"http://{url}"}, "--url").url)


def _card(client: EngineClient, backoff_s: float) -> dict[str, Any]:
    patiently = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda e: isinstance(e, EngineError) and e.status not in (401, 403, 404)),
        stop=tenacity.stop_after_attempt(_LISTING_TRIES),
        wait=tenacity.wait_fixed(backoff_s),
        reraise=True,
    )
    try:
        return patiently(model_card, client)
    except EngineError as error:
        if error.status in (401, 403):
            raise BadInput(f"{error}\nExport a key that it accepts as {KEY_VARIABLE}.") from None
        raise


def _identity(card: dict[str, Any]) -> str:
    """Not its address, since a server may come back on another node. vLLM's `root` is the folder that it loaded."""
    return f"{card['id']} ({card['root']})" if card.get("root") not in (None, card["id"]) else str(card["id"])


def connect(
    urls: Sequence[str], model: str | None, spec: Spec, encode: Encode | None = None
) -> tuple[str, list[ChatResponder]]:
    """What the served model is known by, and a responder for each server."""
    policy, recipe, key = spec.site.benchmark, spec.recipe, os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"{KEY_VARIABLE} holds a character that no key has. Export it again.")
    clients = [EngineClient(url, model, policy.request_timeout, key) for url in dict.fromkeys(map(server_root, urls))]
    cards = [_card(client, policy.backoff_s) for client in clients]
    if model is None and len(clients[0].cards) > 1:
        names = ", ".join(clients[0].cards)
        raise BadInput(f"{clients[0].url} serves several models ({names}). Name one: opd benchmark MODEL --url URL.")
    if len(served := sorted(set(map(_identity, cards)))) > 1:
        raise BadInput(f"The servers hold different models: {', '.join(served)}. Benchmark each by itself.")
    system = system_prompt(recipe.data)
    pairs = zip(clients, cards, strict=True)
    return served[0], [ChatResponder(*pair, recipe.sampling, system, policy.in_flight, encode) for pair in pairs]


def teacher_at(url: str, spec: Spec) -> EngineClient:
    """The first model that the server lists, as in training."""
    return connect([url], EngineClient(url).model, spec)[1][0].client


def score_at_urls(benchmarks: Sequence[Benchmark], spec: Spec) -> None:
    """By the teachers that are already up. They are not ours to pay for."""
    policy = spec.site.benchmark
    for each in benchmarks:
        for task in each.awaiting_teachers():
            if url := spec.recipe.teachers[task].url:
                scorer = scorer_of(teacher_at(url, spec), policy.in_flight)
                each.score_with(task, [scorer], policy, Hardware(usd_per_hour=0.0))
