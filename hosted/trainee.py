"""One LoRA in training. It starts from its latest checkpoint, and leaves one when it is stopped."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from opd.hosted import prices
from opd.hosted.checkpoints import Checkpoint, Checkpoints
from opd.hosted.service import Learner, Row, Sampler, Stepped
from opd.hosted.session import Session, of_response
from opd.shared.errors import OpdError, RunFailed
from opd.shared.files import stable_seed


@dataclass
class Trainee:
    session: Session
    model: str
    made_by: str
    learner: Learner
    updates: int
    """How many its weights have had."""
    saved: int
    scores: list[float] = field(default_factory=list)
    sampler: Sampler | None = None
    in_step: bool = False
    """If a step does not end, nobody knows whether it was applied. Such weights are never saved."""

    def _name(self) -> str:
        """Fireworks takes 17 characters, and neither service a name twice."""
        return f"u{self.updates}-{secrets.token_hex(3)}"

    def step(self, rows: Sequence[Row], lr: float) -> Stepped:
        """The mean of the loss over response tokens. Each row of the result has just its response's values."""
        session, tokens = self.session, sum(len(row.response) for row in rows)
        if not rows:
            self.updates += 1
            return Stepped([], None)
        # The services sum the loss, and gradient clipping would then act on every step.
        scaled = [Row(r.prompt, r.response, [w / tokens for w in r.weights], r.sampler_logprobs) for r in rows]
        usage = sum((prices.training(len(row.prompt), len(row.response)) for row in rows), prices.Usage())
        adam = session.context.spec.recipe.optimizer
        with session.ledger.spending(usage, lambda: session.calls.check(must_finish=True)) as used:
            self.in_step = True
            stepped = session.calls.run(lambda: self.learner.step(scaled, adam, lr), must_finish=True)
            used(usage)
        if len(stepped.logprobs) != len(rows) and (stepped.logprobs or rows[0].sampler_logprobs is not None):
            raise RunFailed(f"The trainer answered for {len(stepped.logprobs)} of {len(rows)} responses.")
        logprobs: list[Sequence[float]] = [
            of_response(values, len(row.response), "The trainer")
            for row, values in zip(rows, stepped.logprobs, strict=False)
        ]
        self.updates += 1
        self.in_step = False
        return Stepped(logprobs, stepped.grad_norm)

    def publish(self) -> Sampler:
        earlier = self.sampler
        self.sampler = self.session.calls.run(lambda: self.learner.publish(self._name()))
        if earlier:
            earlier.close()
        return self.sampler

    def save(self, for_sampling: bool, timeout_s: float | None = None) -> Checkpoint:
        began, ttl_s = time.time(), self.session.service.checkpoint_ttl_s
        weights = self.session.calls.run(lambda: self.learner.save(self._name(), for_sampling), True, timeout_s)
        checkpoint = Checkpoint(
            model=self.model,
            made_by=self.made_by,
            update=self.updates,
            weights=weights,
            for_sampling=for_sampling,
            expires_at=ttl_s and began + ttl_s,
            scores=self.scores,
        )
        Checkpoints(self.session.context.run).add(checkpoint)
        self.saved = self.updates
        return checkpoint


@contextlib.contextmanager
def training(
    session: Session, model: str, made_by: str, is_recorded: Callable[[int], bool] = lambda update: True
) -> Iterator[Trainee]:
    context, calls = session.context, session.calls
    latest = Checkpoints(context.run).latest(model, made_by)
    update, state = (latest.update, latest.weights.state) if latest else (0, None)
    if latest:
        latest.check_alive()
        calls.say(f"The {model} resumes after update {update}.")
    learner = calls.run(lambda: session.service.learner(stable_seed(context.spec.recipe.seed, model), state))
    trainee = Trainee(session, model, made_by, learner, update, update, list(latest.scores) if latest else [])
    try:
        yield trainee
    except BaseException:
        calls.stop = calls.stop or RunFailed("Training has stopped.")
        if trainee.updates > trainee.saved and not trainee.in_step and is_recorded(trainee.updates):
            with contextlib.suppress(OpdError):  # the error that stopped it says more
                trainee.save(for_sampling=False, timeout_s=context.spec.site.hosted.shutdown_margin / 2)
        calls.say(f"The {model} is saved as of update {trainee.saved}." if trainee.saved else f"No {model} is saved.")
        raise
    finally:
        if trainee.sampler:
            trainee.sampler.close()
    learner.close()
