"""The site's `benchmark` section: which engine evaluates models, and on how many GPUs."""

from typing import Annotated, Literal

from pydantic import Field

from opd.shared.spec.fields import Duration, Fraction, Gpus, Strict


class BenchmarkEngines(Strict):
    engine: Literal["auto", "builtin", "vllm", "sglang"] = "auto"
    gpus: Gpus | None = None
    """What a benchmark job asks for. A whole node when not given."""
    tensor_parallel: Gpus | None = None
    """GPUs per engine. That of the layout's policy engines when not given."""
    memory_fraction: Fraction = 0.85
    in_flight: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Samples that one engine works on at once."""
    request_timeout: Duration = 3600
    """A request to an engine that hangs is given to another after this long."""
    retries: Annotated[int, Field(ge=0, le=20)] = 5
    backoff_s: Annotated[float, Field(ge=0, le=600)] = 1.0
    """The wait before the first retry. It doubles with each further one."""
    max_error_share: Annotated[float, Field(ge=0, le=1)] = 0.02
    """A task that loses more of its samples to failures is marked incomplete."""
