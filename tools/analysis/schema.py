"""The shape of `case-study.json`. `python -m opd.tools.analysis.schema` prints docs/case-study.schema.json."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, validate_call

from opd.shared.summaries import TaskSummary

Share = Annotated[float, Field(ge=0, le=1)]
Scores = dict[str, dict[str, Annotated[TaskSummary, GetPydanticSchema(lambda _, schema_of: schema_of(dict))]]]
"""By model and task, each kept as its benchmark wrote it."""
Cells = dict[str, int | float | str | dict[str, float] | None]
"""Some columns of a row, before they are checked."""

also_as_dicts = validate_call(config=ConfigDict(arbitrary_types_allowed=True, defer_build=True))
"""Lets a function take the parts of a case study as they are stored, too."""


class _Part(BaseModel):
    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )

    def __getitem__(self, name: str) -> Any:
        """A field whose name is known only at run time."""
        return vars(self)[name]


class Row(_Part):
    """One update. docs/definitions.md defines each column. What is unknown is null."""

    update: int
    attempt: str
    ended_at: float | None = None
    window_s: float | None = None
    step_s: float | None = None
    wait_s: float | None = None
    train_s: float | None = None
    logprob_s: float | None = None
    sync_s: float | None = None
    save_s: float | None = None
    cost_usd: float | None = None

    samples: int | None = None
    train_tokens: int | None = None
    response_tokens: int | None = None
    prompt_p50: float | None = None
    response_p50: float | None = None
    response_p90: float | None = None
    response_p99: float | None = None
    truncated: Share | None = None
    mean_lag: float | None = None
    max_lag: int | None = None
    filtered: int | None = None
    filtered_ratio: Share | None = None
    train_score: dict[str, Share] | None = None
    logged_score: float | None = None
    reverse_kl: float | None = None
    task_reverse_kl: dict[str, float] | None = None
    grad_norm: float | None = None
    logprob_gap: float | None = None
    sampler_kl: float | None = None
    lr: float | None = None

    train_tok_s_gpu: float | None = None
    mfu: Share | None = None
    mfu_with_attention: Share | None = None
    effective_tok_s_gpu_policy: float | None = None

    rollout_coverage: Share | None = None
    rollout_requests: float | None = None
    rollout_tokens: float | None = None
    rollout_tok_s_gpu: float | None = None
    rollout_e2e_p50_s: float | None = None
    rollout_e2e_p90_s: float | None = None
    rollout_e2e_p99_s: float | None = None
    rollout_running: float | None = None
    rollout_waiting: float | None = None
    rollout_kv_peak: float | None = None

    teacher_coverage: Share | None = None
    teacher_tokens: float | None = None
    teacher_tok_s_gpu: float | None = None
    teacher_mfu: Share | None = None
    teacher_p50_s: float | None = None
    teacher_p90_s: float | None = None
    teacher_p99_s: float | None = None
    teacher_waiting: float | None = None

    gpu_coverage: Share | None = None
    gpu_use: dict[str, float] | None = None
    gpu_memory_gb: dict[str, float] | None = None
    gpu_power_w: dict[str, float] | None = None
    energy_kwh: float | None = None
    host_memory_gb: float | None = None


class GpuUsed(_Part):
    """The peak behind every MFU, and the price behind every cost."""

    name: str
    peak_tflops: float
    memory_gb: float
    usd_per_hour: float | None
    """Of one GPU."""


class Source(_Part):
    """Where the figures of an imported run come from. opd-bench did not measure them."""

    files: list[str]
    credit: str | None

    @property
    def origin(self) -> str:
        return self.credit or ", ".join(self.files)


class Meta(_Part):
    format_version: Literal[1] = 1
    opd_bench: str
    name: str
    framework: str
    layout: str
    hosted: bool
    imported: Source | None
    recipe: dict[str, Any]
    recipe_changes: list[dict[str, object]]
    deviations: list[dict[str, str]]
    gpu: GpuUsed | None
    gpus: dict[str, int]
    """`total`, which is paid for, and each role's. Roles that take turns each count the `shared` ones."""
    active_parameters: float | None
    cost_is_estimate: bool
    missing: list[str]
    """What is damaged or unfinished. When there is any, the case study is partial."""
    warnings: list[str]
    """Evidence that disagrees with other evidence."""
    notes: list[str]
    """Why a column is null or an estimate, and which setting would fill it."""

    @property
    def marks(self) -> str:
        """To follow the run's name."""
        return (", imported" if self.imported else "") + (", hosted" if self.hosted else "")


class Amount(_Part):
    seconds: float | None = None
    usd: float | None = None


class Split(_Part):
    """Where the allocations went. A part that cannot be told apart is null, and lies within `training`."""

    startup: Amount = Amount()
    training: Amount = Amount()
    checkpoints: Amount = Amount()
    benchmarks: Amount = Amount()
    failed: Amount = Amount()
    teachers: Amount = Amount()
    """On a hosted service, where a run trains and benchmarks teachers of its own."""


class Target(_Part):
    """The first benchmarked checkpoint at or above a score, and the windows up to it. Null when none reached it."""

    score: float
    update: int | None = None
    seconds: float | None = None
    usd: float | None = None


class Bottleneck(_Part):
    name: Literal["trainer", "generation", "teacher", "weight sync", "start-up"]
    evidence: list[str]
    share: Share
    """Of the time of all windows."""
    saves_at_most: Amount


class Check(_Part):
    """One count by two witnesses."""

    name: Literal["policy", "teacher", "framework"]
    attempt: str
    counted: float
    """Tokens, by the servers' metrics or by the framework's log."""
    recorded: float
    """Tokens, by the sample records."""
    agrees: bool


class HeldOutKl(_Part):
    """One student's reverse KL to a task's teacher on held-out prompts, in nats per token. Lower is better."""

    mean: float
    ci95: list[float] | None
    change: float | None = None
    """From the base's, paired by prompt."""
    change_ci95: list[float] | None = None
    is_clear: bool | None = None
    """Whether the change is larger than the noise."""
    complete: bool
    problems: int
    scored: int
    truncated: Share | None
    teacher: str | None
    """A fingerprint of its weights, or else its name. Figures under two teachers cannot be compared."""


Kls = dict[str, dict[str, HeldOutKl]]


class Summary(_Part):
    updates: int
    median_update_s: float | None
    """The median `step_s` from update 2 on."""
    train_tokens: int | None
    cost_usd: float | None
    """The sum of the windows' costs."""
    usd_by_role: dict[str, float] | None = None
    """`cost_usd` by who held the GPUs. `shared` is a pool's time outside both turns."""
    usd_per_update: float | None
    usd_per_million_tokens: float | None
    steady_usd_per_million_tokens: float | None
    """Without each attempt's first update, whose window holds the start-up."""
    total: Amount
    """Every attempt of every stage."""
    split: Split
    trained_token_share: Share | None
    """Response tokens that were trained on, over those that the policy servers generated."""
    filtered_ratio: Share | None
    median_mfu: Share | None
    max_lag: int | None
    energy_kwh: float | None
    targets: dict[str, Target]
    bottleneck: Bottleneck | None
    reconciliation: list[Check]
    benchmarks: Scores
    """By model (`base`, `teacher-<task>`, `update-<N>`, `final`) and task: `avg@<k>`, `ci95` and the rest."""
    reverse_kl: Kls = {}
    """Of the tasks without a verifier, by task and model (`base`, `update-<N>`, `final`)."""


class CaseStudy(_Part):
    """One run's numbers, as `opd case-study` writes them."""

    meta: Meta
    updates: list[Row]
    summary: Summary


def json_schema() -> dict[str, object]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schema = CaseStudy.model_json_schema(mode="serialization")
    for part in (schema, *schema["$defs"].values()):
        for field in part["properties"].values():
            field.pop("title", None)
            field.pop("default", None)
    for added in ("usd_by_role", "reverse_kl"):  # earlier versions did not write them
        schema["$defs"]["Summary"]["required"].remove(added)
    schema["$defs"]["Row"]["required"].remove("task_reverse_kl")
    return {**dialect, **schema}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1))
