"""The CPU engine's `/metrics` page, under vLLM's names. Ray brings the library."""

from prometheus_client import CollectorRegistry, Counter, Histogram, start_http_server

_LATENCY_EDGES = [round(0.01 * 2 ** (step / 2), 3) for step in range(36)]


class Metrics:
    def __init__(self, host: str) -> None:
        registry = CollectorRegistry()
        self.prompt = Counter("vllm:prompt_tokens", "Prompt tokens.", registry=registry)
        self.generated = Counter("vllm:generation_tokens", "Generated tokens.", registry=registry)
        self.finished = Counter("vllm:request_success", "Finished requests.", registry=registry)
        self.latency = Histogram(
            "vllm:e2e_request_latency_seconds", "Latency.", registry=registry, buckets=_LATENCY_EDGES
        )
        server, _ = start_http_server(0, host, registry)
        self.address = host, server.server_port

    def count(self, prompt_tokens: int, generated_tokens: int, seconds: float) -> None:
        self.prompt.inc(prompt_tokens)
        self.generated.inc(generated_tokens)
        self.finished.inc()
        self.latency.observe(seconds)
