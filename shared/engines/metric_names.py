"""Which series of vLLM and SGLang mean what, in old releases and new. The built-in server uses vLLM's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Series:
    name: str
    label: str = ""
    """Text that the labels must hold."""
    less: tuple[str, ...] = ()
    """The names that cache hits have had. The first that a server exposes is subtracted."""
    at_finish: bool = False
    """It moves only when a request ends, so a long response lands whole in the window where it ended."""

    def matches(self, series: str) -> bool:
        name, _, labels = series.partition("{")
        return name == self.name and self.label in labels


Quantity = tuple[Series, ...]
"""The ways to read one thing, best first. Each server is read by the first that it exposes."""

GENERATED_TOKENS = (
    Series("vllm:generation_tokens_total"),
    Series("sglang:realtime_tokens_total", 'mode="decode"'),  # leaves out each response's first token
    Series("sglang:generation_tokens_total", at_finish=True),
)
PROMPT_TOKENS = (Series("vllm:prompt_tokens_total"), Series("sglang:prompt_tokens_total", at_finish=True))
COMPUTED_PROMPT_TOKENS = (
    Series("vllm:prompt_tokens_by_source_total", 'source="local_compute"'),
    Series(
        "vllm:prompt_tokens_total",
        less=("vllm:prompt_tokens_cached_total", "vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"),
    ),
    Series("sglang:realtime_tokens_total", 'mode="prefill_compute"'),
    Series("sglang:prompt_tokens_total", less=("sglang:cached_tokens_total",), at_finish=True),
)
FINISHED_REQUESTS = (Series("vllm:request_success_total"), Series("sglang:num_requests_total"))
LATENCY_BUCKETS = (
    Series("vllm:e2e_request_latency_seconds_bucket"),
    Series("sglang:e2e_request_latency_seconds_bucket"),
)
COUNTERS: tuple[Quantity, ...] = (
    GENERATED_TOKENS,
    PROMPT_TOKENS,
    COMPUTED_PROMPT_TOKENS,
    FINISHED_REQUESTS,
    LATENCY_BUCKETS,
)

RUNNING = (Series("vllm:num_requests_running"), Series("sglang:num_running_reqs"))
WAITING = (Series("vllm:num_requests_waiting"), Series("sglang:num_queue_reqs"))
KV_USE = (Series("vllm:kv_cache_usage_perc"), Series("vllm:gpu_cache_usage_perc"), Series("sglang:token_usage"))
GAUGES: tuple[Quantity, ...] = (RUNNING, WAITING, KV_USE)

PROCESS_START = "process_start_time_seconds"
"""Where a server exposes it, it shows a restart even if every counter has passed its old value."""

COUNTER_NAMES = frozenset(name for quantity in COUNTERS for each in quantity for name in (each.name, *each.less))
CAPTURED = sorted({*COUNTER_NAMES, *(each.name for quantity in GAUGES for each in quantity), PROCESS_START})
