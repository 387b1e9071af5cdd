"""Fireworks, paid by the token."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fireworks.training.sdk import FiretitanServiceClient, types

from opd.hosted import sdk
from opd.hosted.access import SERVERLESS_PATH
from opd.hosted.fireworks.clients import new_lora, new_sampler
from opd.hosted.fireworks.control import account_of
from opd.hosted.service import Context, Ending, Row, Stepped, Weights
from opd.shared.spec.recipe import Optimizer


class Serverless:
    """Each learner has a session of its own, and saved models are sampled from one that trains nothing.

    A session expires while it has no run, and one that has a run answers for any base model with its own.
    """

    checkpoint_ttl_s: int | None = None

    def __init__(self, context: Context) -> None:
        self.context, self.account = context, ""
        self.sessions: list[Any] = []

    def open(self) -> None:
        self.account = self.context.calls.run(lambda: account_of(self.context.access))

    def _session(self) -> Any:
        access = self.context.access
        session = FiretitanServiceClient(base_url=access.url + SERVERLESS_PATH, api_key=access.key)
        self.sessions.append(session)
        self.context.note_session(str(session.training_session_id))
        return session

    def end(self, session: Any) -> None:
        """`close` alone would keep one of the account's few slots."""
        self.sessions.remove(session)
        sdk.tidy(session.delete_training_session)
        sdk.tidy(session.close)

    def learner(self, seed: int, state: str | None) -> "ServerlessLearner":
        session = self._session()
        client = new_lora(self.context, session, seed)
        if state:
            client.load_state_with_optimizer(state).result()
        return ServerlessLearner(self, session, client)

    def sampler(self, weights: Weights | None) -> sdk.SdkSampler:
        name = weights.sampler if weights and weights.sampler else self.context.model
        source = "base_model" if "/models/" in name else "model_path"
        return new_sampler(self.context, self._session(), **{source: name})

    scorer = sampler

    def close(self, ending: Ending) -> None:
        for session in list(self.sessions):
            self.end(session)


@dataclass(frozen=True)
class ServerlessLearner:
    service: Serverless
    session: Any
    client: Any

    def step(self, rows: Sequence[Row], adam: Optimizer, lr: float) -> Stepped:
        return sdk.step(types, self.client, rows, adam, lr, emit_grad_norm_metrics=True)

    def publish(self, name: str) -> sdk.SdkSampler:
        path = self.client.save_weights_for_sampler(name).result().path
        return new_sampler(self.service.context, self.session, model_path=path)

    def _lasting(self, path: str) -> str:
        """The form that another session can use."""
        return f"{self.service.account}/{self.client.run_id}/{path.rpartition('/')[2]}"

    def save(self, name: str, for_sampling: bool) -> Weights:
        self.client.save_state(name).result()
        sampler = self._lasting(self.client.save_weights_for_sampler(name).result().path) if for_sampling else None
        return Weights(self._lasting(name), sampler)

    def close(self) -> None:
        self.service.end(self.session)
