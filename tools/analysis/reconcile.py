"""Holding the servers' counters and the framework's log against the sample records, which are a separate witness."""

import dataclasses
from collections.abc import Iterator

import pydantic

from opd.shared.engines import metric_names as names
from opd.shared.spec.spec import Spec
from opd.shared.telemetry.windows import Servers
from opd.tools.analysis.formulas import known, total
from opd.tools.analysis.history import Stretch
from opd.tools.analysis.schema import Check, Row

_TOLERANCE = 0.02
_SERVED = {
    "policy": (names.GENERATED_TOKENS, "rollout_tokens"),
    "teacher": (names.PROMPT_TOKENS, "teacher_tokens"),
}


@pydantic.dataclasses.dataclass(frozen=True)
class Batch:
    """An update's row, and what its sample records add up to."""

    row: Row
    tokens: int | None
    longest: int


def _served(role: str, stretch: Stretch, batches: list[Batch], servers: Servers, spec: Spec) -> Check | None:
    """From the attempt's start to the last update that the scrapes cover."""
    quantity, column = _SERVED[role]
    batches = batches[: max((at for at, each in enumerate(batches, 1) if each.row[column] is not None), default=0)]
    recorded = total(each.row.response_tokens if role == "policy" else each.tokens for each in batches)
    if not recorded or batches[-1].row.update - batches[0].row.update >= len(batches):
        return None  # with records lost, the servers must have counted more
    window = servers.window(role, stretch.began, batches[-1].row.ended_at)
    interval_s = max((server.interval_s for server in window.servers), default=0)
    settled = window.end + 2 * interval_s
    if (counted := dataclasses.replace(window, end=settled).increase(quantity)) is None:
        return None

    samples = sum(each.row.samples or 0 for each in batches)
    least = (recorded - samples) * (1 - _TOLERANCE)  # SGLang does not count a response's first token
    filtered = total(each.row.filtered for each in batches)
    ahead = spec.layout.in_flight + (1 + spec.recipe.max_policy_lag) * (batches[-1].row.samples or 0)
    longest = max(each.longest for each in batches)
    most = recorded * (1 + _TOLERANCE) + (float("inf") if filtered is None else (filtered + ahead) * longest)
    # The count is read from a scrape up to an interval later. By then short updates that a resume did again have ended.
    later = sum(window.end < end <= settled + interval_s for end in stretch.ends)
    if most < counted <= most + later * (samples + (filtered or 0)) / len(batches) * longest:
        return None
    agrees = least <= counted <= most
    return Check.model_validate(
        {"name": role, "attempt": stretch.name, "counted": counted, "recorded": recorded, "agrees": agrees}
    )


def checks(stretch: Stretch, batches: list[Batch], servers: Servers, spec: Spec) -> Iterator[Check]:
    has_every_teacher = all(teacher.model for teacher in spec.recipe.teachers.values())
    for role in ("policy", "teacher") if has_every_teacher else ("policy",):
        if found := _served(role, stretch, batches, servers, spec):
            yield found
    pairs = [(span.update.train_tokens, each.tokens) for span, each in zip(stretch.spans, batches, strict=True)]
    if both := [pair for pair in pairs if None not in pair]:
        counted, recorded = (sum(known(side)) for side in zip(*both, strict=True))
        agrees = abs(counted - recorded) <= _TOLERANCE * recorded
        yield Check(name="framework", attempt=stretch.name, counted=counted, recorded=recorded, agrees=agrees)


def disagreement(check: Check) -> str:
    counts = (
        f"{check.counted:,.0f} tokens in attempt {check.attempt}, but the sample records hold {check.recorded:,.0f}"
    )
    if check.name == "framework":
        return f"The framework logged {counts}. It may count padding, which inflates MFU and lowers $ per token."
    cause = (
        "A server was not scraped, so its role's rates are too low."
        if check.counted < check.recorded
        else "Dropped and unfinished samples cannot explain that: a server counts twice, or served other requests."
    )
    return f"The {check.name} servers counted {counts}. {cause}"


def trained_token_share(found: list[Check], attempts_with_updates: int) -> float | None:
    policy = [check for check in found if check.name == "policy"]
    if not policy or len(policy) < attempts_with_updates or not all(check.agrees for check in policy):
        return None
    return min(1.0, sum(check.recorded for check in policy) / max(1.0, sum(check.counted for check in policy)))
