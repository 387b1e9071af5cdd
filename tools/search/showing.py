"""Advice in the terminal."""

from opd.tools.report.formatting import duration, shown, tokens, usd
from opd.tools.report.terminal import console, say, table
from opd.tools.search.result import Advice, Advised


def remarks(plan: Advised) -> list[str]:
    found = [f"{plan.framework} on {plan.summary}."]
    found.append(f"Not yet run on GPUs: {', '.join(plan.untried)}." if plan.untried else "Inside what has run on GPUs.")
    if plan.dropped_samples and plan.dropped_samples >= 1:
        found.append(
            f"It drops about {plan.dropped_samples:,.0f} late samples, "
            f"so it trains on shorter ones: {1 - plan.token_share:.0%} fewer tokens."
        )
    found += [f"It changes the recipe: {key}={value}." for key, value in plan.recipe_changes.items()]
    return found


def _row(number: int, plan: Advised) -> list[object]:
    cost = plan.estimate.figures.get("cost_usd")
    return [
        number,
        plan.framework,
        plan.basis.standing,
        plan.nodes,
        f"${cost.value:,.0f} ({cost.low:,.0f} to {cost.high:,.0f})" if cost else f"{plan.gpu_hours:,.1f} GPU-hours",
        duration(plan.training_s),
        tokens(plan.train_tokens),
        usd(plan.usd_per_million_tokens),
        f"{shown(plan.total_usd, '${:,.0f}')}, {duration(plan.total_s)}",
    ]


def show(advice: Advice) -> None:
    say(f"Recipe {advice.recipe} on {advice.gpu}: estimates, from {advice.layouts_played:,} layouts that were played.")
    if advice.plans:
        columns = ["", "framework", "basis", "nodes", "training", "time", "tokens", "per million", "whole run"]
        console.print(table(columns, [_row(*each) for each in enumerate(advice.plans, 1)], text_columns=3))
    for number, plan in enumerate(advice.plans, 1):
        titles = "; ".join(plan.best_at)
        say(f"{number}. {titles[:1].upper()}{titles[1:]}")
        say("".join(f"   {line}\n" for line in (*remarks(plan), plan.command)))
    if advice.nearest_miss:
        say(f"No plan. {advice.nearest_miss}")
    for framework, reason in advice.left_out.items():
        say(f"Left out, {framework}: {reason}")
    for note in advice.notes:
        say(note)
    if advice.plot:
        say(f"Cost against time: {advice.plot}")
