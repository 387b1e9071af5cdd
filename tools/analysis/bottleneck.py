"""What held the run up. Every window is the trainer's time: it starts up, computes, syncs or waits for samples."""

from typing import Any

from opd.shared.cost import cost_usd
from opd.shared.spec.spec import Spec
from opd.tools.analysis.formulas import known, mean, median
from opd.tools.analysis.history import Stretch
from opd.tools.analysis.schema import Amount, Bottleneck, Row, also_as_dicts
from opd.tools.analysis.spending import own_wait_s, startup_s

_LONG_WAIT = 0.1


def _column(rows: list[Row], name: str) -> list[float]:
    return known(row[name] for row in rows)


def _awaited(rows: list[Row]) -> tuple[str, str]:
    """A sample is generated and then scored, so the wait goes to whichever takes longer."""
    policy, teacher = median(_column(rows, "rollout_e2e_p50_s")), median(_column(rows, "teacher_p50_s"))
    if policy is None or teacher is None:
        return "generation", "Without both roles' latencies, the teachers' part of the wait cannot be told apart."
    evidence = f"A median request took {policy:.3g} s on the policy servers and {teacher:.3g} s on the teachers."
    return "teacher" if teacher > policy else "generation", evidence


def _gpu_use(rows: list[Row]) -> list[str]:
    uses = [row.gpu_use for row in rows[1:] if row.gpu_use]
    roles = dict.fromkeys(role for each in uses for role in each)
    listed = ", ".join(f"{role} {mean(each.get(role) for each in uses):.0%}" for role in roles)
    return [f"Mean GPU use from update 2 on: {listed}."] if roles else []


@also_as_dicts
def bottleneck(rows: list[Row], stretches: list[Stretch], spec: Spec) -> Bottleneck | None:
    """Only updates that have both timers count."""
    timed = [row for row in rows if row.train_s is not None and row.wait_s is not None]
    if not timed:
        return None
    awaited, latencies = _awaited(rows)
    startups = known(startup_s(stretch) for stretch in stretches if stretch.spans)
    seconds: dict[Any, float] = {
        "trainer": sum(_column(timed, "train_s")) + sum(_column(timed, "logprob_s")),
        awaited: sum(map(own_wait_s, timed)),
        "weight sync": sum(_column(timed, "sync_s")),
        "start-up": sum(startups),
    }
    whole = max(sum(seconds.values()), sum(row.window_s or row.step_s or 0 for row in timed))
    if not whole:
        return None
    name = max(seconds, key=seconds.__getitem__)
    others = "".join(
        f"; {part} took {seconds[part] / whole:.0%}" for part in ("weight sync", "start-up") if seconds[part]
    )
    evidence = [
        f"The trainer computed for {seconds['trainer'] / whole:.0%} of the windows' time and waited for "
        f"{seconds[awaited] / whole:.0%}{others}."
    ]
    waits = sum((row.wait_s or 0) > _LONG_WAIT * (row.train_s or 0) for row in timed)
    if spec.layout.colocate:
        evidence.append("The roles take turns on the same GPUs, so that wait is the engines' turn, and not idle time.")
    if name == awaited:
        evidence.append(latencies)
    elif name == "trainer" and spec.recipe.max_policy_lag and waits and not spec.layout.colocate:
        evidence.append(
            f"It also waited in {waits} of {len(timed)} updates. Sampling overlaps training, so in those a faster "
            "trainer would save much less."
        )
    saving = Amount(seconds=seconds[name], usd=cost_usd(seconds[name], spec.usd_per_hour))
    return Bottleneck(name=name, evidence=evidence + _gpu_use(rows), share=seconds[name] / whole, saves_at_most=saving)
