"""The closing tables."""

from typing import Any

from opd.shared.run_folder import RunFolder
from opd.tools.report.terminal import console, say, table


def average(scores: dict[str, Any]) -> tuple[str, Any]:
    """A task's avg@k, with its name."""
    return next((name, value) for name, value in scores.items() if name.startswith("avg@"))


def _cell(scores: dict[str, Any] | None) -> str:
    if not scores or (value := average(scores)[1]) is None:
        return ""
    return f"{value:.3f}" + (" [{:.2f}, {:.2f}]".format(*scores["ci95"]) if scores["ci95"] else "")


def print_benchmarks(benchmarks: dict[str, dict[str, Any]]) -> None:
    tasks = {task: average(scores)[0] for each in benchmarks.values() for task, scores in each.items()}
    if tasks:
        rows = [[model, *(_cell(each.get(task)) for task in tasks)] for model, each in benchmarks.items()]
        console.print(table([f"{next(iter(tasks.values()))} [95% interval]", *tasks], rows))


def print_summary(study: dict[str, Any], run: RunFolder) -> None:
    summary = study["summary"]
    print_benchmarks(summary["benchmarks"])
    facts = [f"{summary['updates']} of {study['meta']['recipe']['updates']} updates"]
    for key, form in (
        ("median_update_s", "median {:.3g} s each"),
        ("cost_usd", "${:,.2f}"),
        ("usd_per_million_tokens", "${:,.2f} per million trained tokens"),
    ):
        if summary[key] is not None:
            facts.append(form.format(summary[key]))
    say("\n".join([", ".join(facts) + ".", *study["meta"]["notes"], ""]))
    files = {
        "Dashboard": run.dashboard,
        "Case study": run.case_study,
        "Checkpoints": run.checkpoints,
        "Benchmarks": run.benchmarks,
        "Logs, samples": run.path / "attempts",
    }
    say("\n".join(f"  {label:<15}{path}" for label, path in files.items() if path.exists()))
