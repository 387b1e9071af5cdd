"""Which series of vLLM and SGLang mean what. The built-in server uses vLLM's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Series:
    name: str
    label: str = ""
    """Text that the labels must hold."""

    def matches(self, series: str) -> bool:
        name, _, labels = series.partition("{")
        return name == self.name and self.label in labels


GENERATED_TOKENS = (Series("vllm:generation_tokens_total"), Series("sglang:realtime_tokens_total", 'mode="decode"'))
COMPUTED_PROMPT_TOKENS = (
    Series("vllm:prompt_tokens_by_source_total", 'source="local_compute"'),
    Series("sglang:realtime_tokens_total", 'mode="prefill_compute"'),
)
FINISHED_REQUESTS = (Series("vllm:request_success_total"), Series("sglang:num_requests_total"))
LATENCY_BUCKETS = (
    Series("vllm:e2e_request_latency_seconds_bucket"),
    Series("sglang:e2e_request_latency_seconds_bucket"),
)

CAPTURED = sorted(
    {each.name for each in (*GENERATED_TOKENS, *COMPUTED_PROMPT_TOKENS, *FINISHED_REQUESTS, *LATENCY_BUCKETS)}
)
