"""The first screen: the answer, and what must be known to trust it."""

from collections.abc import Iterator, Sequence

from opd.tools.analysis.amounts import UNKNOWN, duration, shown, usd
from opd.tools.analysis.entries import Entry
from opd.tools.analysis.formulas import mean
from opd.tools.analysis.report_schema import Report
from opd.tools.analysis.verdict import listed
from opd.tools.report.document import Block, Items, Table, Text
from opd.tools.report.formatting import UNCONTROLLED

_STATES = {"level": "undecided", "dearer": "as good, dearer", "slower": "as good, slower"}


def standings(report: Report) -> Table | None:
    """Best first. A column that says nothing is left out."""
    answer, entries = report.answer, {entry.key: entry for entry in report.entries}
    if answer is None or not answer.standings:
        return None
    quality = f"Final {answer.quality}"
    rows = []
    for each in answer.standings:
        runs = entries[each.entry].runs
        about = " (est.)" if each.usd is not None and runs[0].meta.cost_is_estimate else ""
        done, wanted = max(run.summary.updates for run in runs), runs[0].meta.recipe["updates"]
        rows.append(
            {
                "Run": entries[each.entry].name + ("" if done >= wanted else f", {done} of {wanted} updates"),
                "Recipe": runs[0].meta.recipe["name"],
                "Verdict": "use" if each.entry in answer.use else _STATES.get(each.state, each.state),
                quality: shown(each.quality, "{:z.4f}" if "KL" in quality else "{:.3f}"),
                "Training cost": usd(each.usd) + about,
                "Training time": duration(each.seconds),
                "Median update": duration(mean(run.summary.median_update_s for run in runs)),
                "Seeds": str(len(runs)),
            }
        )
    header = [column for column in rows[0] if any(row[column] != UNKNOWN for row in rows)]
    for column in ("Recipe", "Verdict", "Seeds"):
        if len({row[column] for row in rows}) == 1 and (column != "Seeds" or rows[0][column] == "1"):
            header.remove(column)
    words = len({"Run", "Recipe", "Verdict"} & set(header))
    return Table(header, [[row[column] for column in header] for row in rows], words)


def answer(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    if report.answer is None:
        yield Text(report.verdict.headline, "lead")
        return
    yield Text(report.answer.headline, "lead")
    yield Items(report.answer.reasons)
    if len(entries) > 1 and not report.verdict.controlled:
        yield Text(UNCONTROLLED, "caution")
    if table := standings(report):
        yield table
        if tasks := report.answer.quality_tasks:
            meaning = "0 is the teacher itself" if "KL" in str(report.answer.quality) else "the share of right answers"
            yield Text(
                f"The {report.answer.quality} is on {listed(tasks)}: {meaning}. Training includes start-up.", "small"
            )
    yield Text(" ".join(report.answer.setting), "small")


def cautions(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    yield Items([warning.text for warning in report.warnings], "caution")
