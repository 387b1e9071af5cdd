"""The `/metrics` page, under vLLM's names and labels."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest

# vLLM's edges start at 0.3 s, which would put every request to a small model in one bucket.
_LATENCY_EDGES = [round(0.001 * 2 ** (step / 2), 4) for step in range(46)]


class Metrics:
    def __init__(self, model: str) -> None:
        disable_created_metrics()
        self.registry = registry = CollectorRegistry()
        own = {"model_name": model, "engine": "0"}

        def counter(name: str, meaning: str, **labels: str) -> Counter:
            return Counter(f"vllm:{name}", meaning, [*own, *labels], registry=registry).labels(**own, **labels)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"vllm:{name}", meaning, list(own), registry=registry).labels(**own)

        self.generated = counter("generation_tokens", "Generated tokens.")
        self.prompt = counter("prompt_tokens", "Prompt tokens.")
        self.computed = counter("prompt_tokens_by_source", "Prompt tokens by source.", source="local_compute")
        self.running = gauge("num_requests_running", "Sequences in the current batch.")
        self.waiting = gauge("num_requests_waiting", "Sequences waiting for a batch.")
        finished = Counter("vllm:request_success", "Finished sequences.", [*own, "finished_reason"], registry=registry)
        self.finished = {reason: finished.labels(**own, finished_reason=reason) for reason in ("stop", "length")}
        self.latency = Histogram(
            "vllm:e2e_request_latency_seconds", "Latency.", list(own), registry=registry, buckets=_LATENCY_EDGES
        ).labels(**own)

    def count_prompts(self, tokens: int) -> None:
        self.prompt.inc(tokens)
        self.computed.inc(tokens)  # there is no prefix cache

    def count_finished(self, statuses: list[str], seconds: float) -> None:
        for reason, counter in self.finished.items():
            counter.inc(statuses.count(reason))
        for _ in statuses:
            self.latency.observe(seconds)

    def page(self) -> bytes:
        return generate_latest(self.registry)
