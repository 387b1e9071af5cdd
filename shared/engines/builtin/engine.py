"""One loaded model. Requests that wait together are sampled together."""

import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import torch

from opd.shared.engines.builtin.metrics import Metrics
from opd.shared.models import loading
from opd.shared.models.completion import Completion
from opd.shared.models.sampling import Shaping, pick, sample
from opd.shared.models.scoring import micro_batches, next_token_logprobs, padded
from opd.shared.models.tokens import chat_prompt, load_tokenizer

_MAX_ROWS = 512
_SCORING_TOKENS = 4096


@dataclass
class _Job:
    prompts: list[list[int]]
    luck: list[np.ndarray]
    shaping: Shaping
    result: Future[list[Completion]] = field(default_factory=Future)


class Engine:
    def __init__(
        self, source: str, device: torch.device, context: int | None, batch_tokens: int, metrics: Metrics
    ) -> None:
        self.model, self.tokenizer = loading.load_model(source, device), load_tokenizer(source)
        self.stops = loading.stop_tokens(self.model, self.tokenizer)
        own_limit = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        self.context: int = min(limit for limit in (context, own_limit, 2**20) if limit)
        self.vocabulary: int = self.model.get_input_embeddings().num_embeddings
        self.written: int = max(self.tokenizer.get_vocab().values()) + 1
        self.batch_tokens, self.metrics = batch_tokens, metrics
        self._worker = ThreadPoolExecutor(1)  # the model is used from this thread alone
        self._waiting: deque[_Job] = deque()
        self._tokenizer_lock = threading.Lock()

    def encode(self, text: str) -> list[int]:
        with self._tokenizer_lock:
            return list(self.tokenizer.encode(text))

    def encode_chat(self, messages: list[dict[str, str]], options: dict[str, object]) -> list[int]:
        with self._tokenizer_lock:
            return chat_prompt(self.tokenizer, messages, **options)

    def _with_text(self, completions: list[Completion], skip_special: bool = True) -> list[Completion]:
        rows = [each.tokens[:-1] if each.status == "stop" else each.tokens for each in completions]
        with self._tokenizer_lock:
            texts = self.tokenizer.backend_tokenizer.decode_batch(rows, skip_special_tokens=skip_special)
        for completion, text in zip(completions, texts, strict=True):
            completion.text = text
        return completions

    def _luck(self, prompts: list[list[int]], max_tokens: int | None, seed: int | None) -> list[np.ndarray]:
        """As vLLM does, this shortens a reply to fit the context, and refuses a prompt that leaves no room."""
        for prompt in prompts:
            if not 0 < len(prompt) < self.context:
                raise ValueError(
                    f"This model's maximum context length is {self.context}; a prompt has {len(prompt)} tokens."
                )
            if min(prompt) < 0 or max(prompt) >= self.vocabulary:
                raise ValueError(f"A token id is outside this model's vocabulary of {self.vocabulary}.")
        rng = np.random.default_rng(seed)
        return [rng.random(min(max_tokens or self.context, self.context - len(prompt))) for prompt in prompts]

    def generate(
        self,
        prompts: list[list[int]],
        max_tokens: int | None,
        seed: int | None,
        shaping: Shaping,
        skip_special: bool = True,
    ) -> list[Completion]:
        job = _Job(prompts, self._luck(prompts, max_tokens, seed), shaping)
        self.metrics.waiting.inc(len(prompts))
        self._waiting.append(job)
        self._worker.submit(self._generate_waiting)
        return self._with_text(job.result.result(), skip_special)

    def _generate_waiting(self) -> None:
        jobs: list[_Job] = []
        prompts: list[list[int]] = []
        luck: list[np.ndarray] = []
        while self._waiting and len(prompts) < _MAX_ROWS and (not jobs or self._waiting[0].shaping == jobs[0].shaping):
            jobs.append(self._waiting.popleft())
            prompts += jobs[-1].prompts
            luck += jobs[-1].luck
        self.metrics.waiting.dec(len(prompts))
        done: dict[int, Completion] = {}
        try:
            for rows in micro_batches([len(p) + len(u) for p, u in zip(prompts, luck, strict=True)], self.batch_tokens):
                self.metrics.running.set(len(rows))
                self.metrics.count_prompts(sum(len(prompts[row]) for row in rows))
                batch = [prompts[row] for row in rows], [luck[row] for row in rows]
                completions = sample(
                    self.model, *batch, self.stops, jobs[0].shaping, self.metrics.generated.inc, self.written
                )
                done.update(zip(rows, completions, strict=True))
        except Exception as error:  # noqa: BLE001 (raised again in the thread of every request that waits)
            for job in jobs:
                job.result.set_exception(RuntimeError(f"{type(error).__name__}: {error}"))
            return
        finally:
            self.metrics.running.set(0)
        in_order = (done[row] for row in range(len(prompts)))
        for job in jobs:
            job.result.set_result([next(in_order) for _ in job.prompts])

    def score(
        self, prompts: list[list[int]], seed: int | None, shaping: Shaping
    ) -> tuple[list[list[float]], list[Completion]]:
        """The log-probability of each prompt token after the first, and one new token, from a single pass."""
        luck = np.concatenate(self._luck(prompts, 1, seed))
        scores, completions = self._worker.submit(self._score, prompts, luck, shaping).result()
        return scores, self._with_text(completions)

    @torch.inference_mode()
    def _score(
        self, prompts: list[list[int]], luck: np.ndarray, shaping: Shaping
    ) -> tuple[list[list[float]], list[Completion]]:
        scores, completions = {}, {}
        for rows in micro_batches([len(prompt) for prompt in prompts], _SCORING_TOKENS):
            ids, real = padded([prompts[row] for row in rows], self.model.device)
            logprobs = next_token_logprobs(self.model, ids)
            given = logprobs[:, :-1].gather(-1, ids[:, 1:, None])[..., 0].tolist()
            last = logprobs[torch.arange(len(rows)), real.sum(-1) - 1]
            tokens = pick(last, torch.from_numpy(luck[rows]).to(ids.device), shaping)
            chosen = last.gather(-1, tokens[:, None])[:, 0].tolist()
            for row, row_scores, token, logprob in zip(rows, given, tokens.tolist(), chosen, strict=True):
                scores[row] = row_scores[: len(prompts[row]) - 1]
                completions[row] = Completion([token], [logprob], "stop" if token in self.stops else "length")
            self.metrics.count_prompts(int(real.sum()))
            self.metrics.generated.inc(len(rows))
        return [scores[row] for row in range(len(prompts))], [completions[row] for row in range(len(prompts))]

    def update_weights(self, bucket: bytes) -> None:
        self._worker.submit(loading.load_bucket, self.model, bucket).result()
