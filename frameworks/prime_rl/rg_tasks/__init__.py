# mypy: disable-error-code="import-not-found, misc"
"""Our prompts as a task package of verifiers, with the harness that asks them. It is staged as `rg_tasks`.

It scores nothing: distillation needs no reward, and the host scores the saved responses.
"""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aiohttp
import httpx
import verifiers.v1 as vf
from renderers.base import RenderedTokens
from renderers.default import DefaultRenderer
from verifiers.v1.clients import base as clients
from verifiers.v1.dialects.chat import message_to_wire
from verifiers.v1.runtimes import ProgramResult

__all__ = ["OneRequest", "Prompts"]

# verifiers would drop a response after 600 s, and has no setting for it. Each rollout's client reads this anew.
clients.DEFAULT_TIMEOUT = httpx.Timeout(None, connect=clients.DEFAULT_TIMEOUT.connect)


def _render_whole(renderer: Any, messages: list[Any], **options: Any) -> Any:
    """The stock one renders each beginning of a chat, and some templates raise on a system message alone.

    It does so to tell the messages' tokens apart, which we need not: none of a prompt's is trained on.
    """
    tokens = renderer.render_ids(messages, **options)
    roles = [message["role"] for message in messages]
    return RenderedTokens(token_ids=tokens, message_indices=[-1] * len(tokens), message_roles=roles)


DefaultRenderer.render = _render_whole


class Problem(vf.TaskData):
    problem_id: str


class Question(vf.Task[Problem]):
    pass


class PromptsConfig(vf.TasksetConfig):
    path: Path | None = None
    """JSON Lines with `problem_id` and `prompt`, which is a list of chat messages."""


class Prompts(vf.Taskset[Question, PromptsConfig]):
    INFINITE = True  # Prime-RL would shuffle a finite set, and lose the order that the other frameworks train in

    def load(self) -> Iterator[Question]:
        rows = [json.loads(line) for line in self.config.path.read_bytes().splitlines()]
        for index, row in enumerate(itertools.cycle(rows)):
            yield Question(Problem(idx=index, **row), self.config.task)


class OneRequest(vf.Harness[vf.HarnessConfig]):
    """One chat request from the task server itself.

    The stock `null` harness starts a Python per response, in an environment that it first downloads.
    """

    APPENDS_SYSTEM_PROMPT = True
    EXECUTES_CODE = False
    NEEDS_CONTAINER = False

    async def launch(
        self, ctx: Any, trace: Any, runtime: Any, endpoint: str, secret: str, mcp_urls: Any, data: Problem
    ) -> Any:
        body = {"model": ctx.model, "messages": [message_to_wire(message) for message in data.prompt]}
        headers = {"Authorization": f"Bearer {secret}"}
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=None)) as session,  # the default is 5 minutes
            session.post(f"{endpoint}/chat/completions", json=body, headers=headers) as reply,
        ):
            text = await reply.text()
        return ProgramResult(exit_code=int(not reply.ok), stdout="", stderr="" if reply.ok else text)
