"""vLLM and SGLang as processes of a plan, each serving one model for evaluation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from opd.shared.engines.known_flags import require_flag
from opd.shared.engines.launch import http_server
from opd.shared.errors import BadInput
from opd.shared.files import read_json
from opd.shared.plan import Process
from opd.shared.spec.cluster import Runtime

_SCORED_TOKENS = 2048  # at once: their logits span the vocabulary, outside the memory that an engine reserves
_OURS = ("host", "port", "model", "model-path", "served-model-name")


@dataclass(frozen=True)
class Serving:
    model: str
    folder: Path
    context: int
    tensor_parallel: int
    memory_fraction: float
    in_flight: int
    scores: bool = False
    """Whether it is asked for the log-probabilities of given tokens."""

    @property
    def has_vision(self) -> bool:
        return "vision_config" in read_json(self.folder / "config.json")


def _vllm(serving: Serving) -> tuple[list[str], dict[str, object]]:
    return ["vllm.entrypoints.cli.main", "serve", str(serving.folder)], {
        "max-model-len": serving.context,
        "tensor-parallel-size": serving.tensor_parallel,
        "gpu-memory-utilization": serving.memory_fraction,
        "max-num-seqs": serving.in_flight,
        "generation-config": "vllm",  # the model's own could cap the length of a response
        "language-model-only": serving.has_vision,  # a trainer's export keeps the config of a tower that it leaves out
    }


def _sglang(serving: Serving) -> tuple[list[str], dict[str, object]]:
    return ["sglang.launch_server", "--model-path", str(serving.folder)], {
        "context-length": serving.context,
        "tp-size": serving.tensor_parallel,
        "mem-fraction-static": serving.memory_fraction,
        "max-running-requests": serving.in_flight,
        "sampling-defaults": "openai",
        "enable-metrics": True,
    }


def _scoring_flags(engine: str, serving: Serving) -> dict[str, object]:
    """Left to itself, an engine takes each model's precision from its config, and student and teacher may differ."""
    if not serving.scores:
        return {}
    at_once = {"vllm": "max-num-batched-tokens", "sglang": "chunked-prefill-size"}[engine]
    return {"dtype": "bfloat16", at_once: max(_SCORED_TOKENS, serving.in_flight)}


def _arguments(flag: str, value: Any) -> list[str]:
    if value is None or isinstance(value, bool):
        return [f"--{flag}"] if value else []
    values = value if isinstance(value, list) else [value]
    return [f"--{flag}", *(each if isinstance(each, str) else orjson.dumps(each).decode() for each in values)]


def site_flags(engine: str, runtime: Runtime) -> dict[str, object]:
    """The runtime's raw settings, unless the benchmark could not run with them."""
    given = {key.lstrip("-").replace("_", "-"): value for key, value in runtime.settings.items()}
    for flag in given:
        if flag in _OURS:
            raise BadInput(
                f"runtimes.{engine}.settings.{flag}: the benchmark sets this itself. Remove it from the site."
            )
        require_flag(engine, flag, runtime, f"runtimes.{engine}.settings.{flag}")
    if str(given.get("load-format")).lower() == "dummy":
        raise BadInput(f"runtimes.{engine}.settings.load-format: dummy would benchmark random weights. Remove it.")
    return given


def engine_server(
    engine: str, name: str, serving: Serving, runtime: Runtime, *, host: str, port: int, gpus: tuple[int, ...] | None
) -> Process:
    """The runtime's raw settings are flags, and win over ours."""
    start, flags = {"vllm": _vllm, "sglang": _sglang}[engine](serving)
    flags |= _scoring_flags(engine, serving)
    flags = {"served-model-name": serving.model, "host": host, "port": port} | flags | site_flags(engine, runtime)
    argv = [runtime.python, "-m", *start, *(word for flag in flags.items() for word in _arguments(*flag))]
    env = {"VLLM_NO_USAGE_STATS": "1"} if engine == "vllm" else {}
    return http_server(host, port, name=name, role="benchmark", runtime=engine, gpus=gpus, argv=argv, env=env)
