"""Numbers as people read them, the same in the terminal and in the reports."""

from collections.abc import Iterator

from opd.shared.summaries import TaskSummary, average
from opd.tools.analysis.amounts import UNKNOWN as UNKNOWN
from opd.tools.analysis.amounts import amount as amount
from opd.tools.analysis.amounts import duration as duration
from opd.tools.analysis.amounts import shown as shown
from opd.tools.analysis.amounts import usd as usd
from opd.tools.analysis.schema import Bottleneck, CaseStudy, HeldOutKl, Kls, Meta, Scores, also_as_dicts
from opd.tools.analysis.scores import GAP_CLOSED, default_targets, scores_by_value, whole_score

KL_HEADING = "reverse KL [95%], lower is better"
KL_AXIS = "nats per token (lower is better)"
UNCONTROLLED = "This is not a controlled comparison: a difference need not be the framework's doing."


def tokens(count: float | None) -> str:
    if count is None or count < 1e6:
        return shown(count, "{:,.0f}")
    return f"{count / 1e6:.3g} M" if count < 999e6 else f"{count / 1e6:,.0f} M"


def score(scores: TaskSummary | None) -> str:
    if not scores or (value := average(scores)[1]) is None:
        return ""
    interval = " [{:.2f}, {:.2f}]".format(*bounds) if (bounds := scores.get("ci95")) else ""
    left_out = f" ({count:,} unscored)" if (count := scores.get("unscored")) else ""
    return f"{value:.3f}{interval}{left_out}{'' if scores.get('complete', True) else ' (incomplete)'}"


def kl(mean: float, bounds: list[float] | None = None, is_complete: bool = True) -> str:
    interval = f" [{bounds[0]:z.4f}, {bounds[1]:z.4f}]" if bounds else ""
    return f"{mean:z.4f}{interval}{'' if is_complete else ' (incomplete)'}"


def held_out_kl(found: HeldOutKl | None) -> str:
    return kl(found.mean, found.ci95, found.complete) if found else ""


def kl_change(change: float | None, bounds: list[float] | None) -> str:
    interval = f" [{bounds[0]:+z.4f}, {bounds[1]:+z.4f}]" if bounds else ""
    return "" if change is None else f"{change:+z.4f}{interval}"


def _kl_changes(kls: Kls) -> Iterator[str]:
    for task, models in kls.items():
        base, final = models.get("base"), models.get("final")
        if base and final and final.change is not None:
            verdict = "further from" if final.change > 0 else "nearer to"
            outcome = f"The student is {verdict} its teacher." if final.is_clear else "That is within the noise."
            yield (
                f"{task}: the held-out reverse KL went from {kl(base.mean)} to {kl(final.mean)} nats a token, a change "
                f"of {kl_change(final.change, final.change_ci95)}. {outcome}"
            )


@also_as_dicts
def bottleneck(found: Bottleneck) -> str:
    saving = amount(found.saves_at_most.usd, found.saves_at_most.seconds)
    return f"Bottleneck: {found.name}. Removing it would save at most {saving}. {' '.join(found.evidence)}"


def _gains(benchmarks: Scores) -> Iterator[str]:
    for task in benchmarks.get("final", {}):
        base, final, base_by_value, final_by_value = (
            whole_score(each, model, task)
            for each in (benchmarks, scores_by_value(benchmarks))
            for model in ("base", "final")
        )
        if base is not None and final is not None and base_by_value is not None and final_by_value is not None:
            gain, learnt = final - base, final_by_value - base_by_value
            yield f"{task}: of the change of {gain:+z.3f}, {gain - learnt:+z.3f} is spelling and {learnt:+z.3f} is not."


def target_score(benchmarks: Scores, task: str, score: float) -> str:
    if default_targets(benchmarks, [task]).get(task) == score:
        return f"a score of {score:.3g} ({GAP_CLOSED:.0%} of the way from base to teacher)"
    return f"the target score of {score:.3g}"


@also_as_dicts
def answers(study: CaseStudy) -> Iterator[str]:
    """One run's summary, in sentences. What is unknown is left out, and `meta.notes` says why."""
    meta, summary = study.meta, study.summary
    facts = [f"{summary.updates} of {meta.recipe['updates']} updates"]
    for key, form, say in (
        ("median_update_s", "median {} each", duration),
        ("cost_usd", "an estimated {}" if meta.cost_is_estimate else "{}", usd),
        ("usd_per_update", "{} per update", usd),
        ("usd_per_million_tokens", "{} per million trained tokens", usd),
        ("energy_kwh", "{} kWh in the GPUs", "{:.3g}".format),
    ):
        if summary[key] is not None:
            facts.append(form.format(say(summary[key])))
    yield ", ".join(facts) + "."
    if summary.trained_token_share is not None:
        yield f"{summary.trained_token_share:.0%} of the generated tokens were trained on."
    if summary.filtered_ratio:
        yield f"{summary.filtered_ratio:.0%} of the finished samples were dropped as stale."
    yield from _gains(summary.benchmarks)
    yield from _kl_changes(summary.reverse_kl)
    for task, target in summary.targets.items():
        wanted = target_score(summary.benchmarks, task, target.score)
        if target.update is None:
            yield f"{task}: no fully benchmarked checkpoint reached {wanted}."
        else:
            took = amount(target.usd, target.seconds)
            yield f"{task}: reached {wanted} by update {target.update} ({took})."
    if summary.bottleneck:
        yield bottleneck(summary.bottleneck)


@also_as_dicts
def remarks(meta: Meta) -> Iterator[str]:
    yield from (f"Warning: {each}" for each in meta.warnings)
    yield from (f"Missing: {each}" for each in meta.missing)
    yield from meta.notes
