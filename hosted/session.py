"""An open service, with every request metered, checked and waited for with a deadline."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from opd.hosted import prices
from opd.hosted.calls import Calls, Stopped, listening
from opd.hosted.ledger import Ledger
from opd.hosted.prompts import Prompts
from opd.hosted.resources import lease_path
from opd.hosted.service import Context, Ending, Sampler, Scorer, Service
from opd.shared.errors import OpdError, RunFailed
from opd.shared.models.completion import Completion
from opd.shared.spec.recipe import Sampling

_TICK_S = 1


def of_response(logprobs: Sequence[float | None], length: int, source: str) -> list[float]:
    """Counted from the end, which is right whether or not the first token of the prompt has an entry."""
    values = [
        value for value in logprobs[max(0, len(logprobs) - length) :] if value is not None and math.isfinite(value)
    ]
    if len(values) != length:
        raise RunFailed(f"{source} gave {len(values)} finite log-probabilities for a response of {length} tokens.")
    return values


@dataclass(frozen=True)
class Session:
    context: Context
    service: Service
    ledger: Ledger
    prompts: Prompts

    @property
    def calls(self) -> Calls:
        return self.context.calls

    def sample(self, sampler: Sampler, prompt: list[int], seed: int, sampling: Sampling | None = None) -> Completion:
        sampling = sampling or self.context.spec.recipe.sampling
        with self.ledger.spending(prices.sampling(len(prompt), sampling.response_tokens), self.calls.check) as used:
            completion = self.calls.run(lambda: sampler.sample(prompt, sampling, seed))
            used(prices.sampling(len(prompt), len(completion.tokens)))
        logprobs = of_response(completion.logprobs, len(completion.tokens), "The sampler")
        return replace(completion, logprobs=logprobs, text=self.prompts.text(completion.tokens))

    def score(self, scorer: Scorer, prompt: list[int], response: list[int]) -> list[float]:
        usage = prices.scoring(len(prompt), len(response))
        with self.ledger.spending(usage, self.calls.check) as used:
            logprobs = self.calls.run(lambda: scorer.logprobs(prompt + response))
            used(usage)
        if len(prompt) + len(response) - len(logprobs) not in (0, 1):
            raise RunFailed(f"The teacher gave {len(logprobs)} log-probabilities for {len(prompt + response)} tokens.")
        return of_response(logprobs, len(response), "The teacher")


def _keep_books(context: Context, ledger: Ledger, closed: threading.Event) -> None:
    """Counts GPU time, which passes with or without requests, and shows the watchdog that there is progress."""
    calls, shown = context.calls, 0.0
    while not closed.wait(_TICK_S):
        try:
            if calls.progress_at != shown:
                shown = calls.progress_at
                lease_path(context.run).touch()
            ledger.save()
            ledger.require()
        except OpdError as error:
            calls.stop = calls.stop or error
        except OSError as error:
            calls.stop = calls.stop or RunFailed(f"The ledger cannot be kept: {error}.")


@contextlib.contextmanager
def opened(
    context: Context, connect: Callable[[Context], Service], ledger: Ledger, prompts: Prompts
) -> Iterator[Session]:
    closed, service = threading.Event(), connect(context)
    ending: Ending = "interrupted"
    cause = None
    keeper = threading.Thread(target=_keep_books, args=(context, ledger, closed), daemon=True)
    with listening(context.calls, context.run / "hosted" / "sdk.log"):
        try:
            ledger.begin("start-up")
            keeper.start()
            service.open()
            yield Session(context, service, ledger, prompts)
            ending = "success"
        except Exception as error:
            ending = "interrupted" if isinstance(error, Stopped) else "errored"
            cause = str(error)
            raise
        finally:
            context.calls.failure = context.calls.failure or RunFailed("The session has ended.")
            context.calls.progress_at = time.monotonic()
            try:
                service.close(ending)
            except OpdError:
                if cause:  # what still bills is the last word, but not the only one
                    context.calls.say(context.access.without_key(cause))
                raise
            finally:
                closed.set()
                ledger.drain()
                ledger.save()
