"""The closing tables."""

from pathlib import Path

from opd.shared.run_folder import RunFolder
from opd.shared.summaries import average
from opd.tools.analysis.entries import Entry, Member
from opd.tools.analysis.outcome import outcome_of
from opd.tools.analysis.report_schema import Answer, Report
from opd.tools.analysis.schema import CaseStudy, Kls, Scores, also_as_dicts
from opd.tools.analysis.scores import scores_by_value
from opd.tools.analysis.spending import parts_to_show
from opd.tools.report import formatting
from opd.tools.report.opening import standings
from opd.tools.report.plain import printable
from opd.tools.report.terminal import console, say, table


def _told(answer: Answer) -> str:
    return printable("\n".join([answer.headline, *(f"  {line}" for line in (*answer.reasons, *answer.setting))]))


def print_benchmarks(benchmarks: Scores) -> None:
    tasks = {task: average(scores)[0] for each in benchmarks.values() for task, scores in each.items()}
    if tasks:
        valued, columns = scores_by_value(benchmarks), {}
        for task in tasks:
            columns[task] = [formatting.score(each.get(task)) for each in benchmarks.values()]
            if any(cells := [formatting.score(each.get(task)) for each in valued.values()]):
                columns[f"{task}, by value"] = cells
        rows = zip(benchmarks, *columns.values(), strict=True)
        console.print(table([f"{next(iter(tasks.values()))} [95% interval]", *columns], rows))


def _print_kls(kls: Kls) -> None:
    for task, models in kls.items():
        rows = [
            [model, formatting.held_out_kl(each), formatting.kl_change(each.change, each.change_ci95)]
            for model, each in models.items()
        ]
        console.print(table([task, formatting.KL_HEADING, "change from base [95%]"], rows))


def _print_spending(study: CaseStudy) -> None:
    summary = study.summary
    if summary.total.seconds is None and summary.total.usd is None:
        return
    parts = {label: summary.split[part] for part, label in parts_to_show([summary.split]).items()}
    parts["Total"] = summary.total
    rows = [[label, formatting.duration(each.seconds), formatting.usd(each.usd)] for label, each in parts.items()]
    columns = ["spent on", "time", "estimated cost" if study.meta.cost_is_estimate else "cost"]
    width = 2 if summary.total.usd is None else 3
    console.print(table(columns[:width], [row[:width] for row in rows]))


@also_as_dicts
def print_summary(
    study: CaseStudy, run: RunFolder, saved_as: Path | None = None, unpacked: RunFolder | None = None
) -> None:
    """`unpacked` holds the files of a `run` that is an archive."""
    say(_told(outcome_of(Entry("A", [Member(unpacked or run, study)]))))
    print_benchmarks(study.summary.benchmarks)
    _print_kls(study.summary.reverse_kl)
    _print_spending(study)
    say("\n".join([*formatting.answers(study), *formatting.remarks(study.meta), ""]))
    files = {
        "Report": run.path / "report.html",
        "Dashboard": run.dashboard,
        "Case study": saved_as or run.case_study,
        "Checkpoints": run.checkpoints,
        "Benchmarks": run.benchmarks,
        "Sources" if study.meta.imported else "Logs, samples": run.path / "attempts",
    }
    say("\n".join(f"  {label:<15}{path}" for label, path in files.items() if path.exists()))


@also_as_dicts
def print_verdict(report: Report, out: Path | None) -> None:
    verdict = report.verdict
    if report.answer:
        say(_told(report.answer))
    if len(report.entries) > 1:
        if found := standings(report):
            console.print(table(found.header, found.rows, found.text_columns))
        if not verdict.controlled:
            say(formatting.UNCONTROLLED)
    say(f"Measure by measure. {verdict.headline}" if len(report.entries) > 1 else verdict.headline)
    warnings = (f"Warning: {each.text}" for each in report.warnings)
    written = f"Report: {out / 'report.html'}" if out else "--out DIR writes the whole report."
    say("\n".join([*(each.text for each in verdict.findings), *warnings, written]))
