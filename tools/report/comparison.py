"""`report.html`, which needs no other file and no network, with `report.md` and `report.json` beside it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opd import __version__
from opd.shared.files import write_bytes, write_json
from opd.shared.run_folder import RunFolder
from opd.tools.analysis.case_study import analyse
from opd.tools.analysis.comparison import report_of
from opd.tools.analysis.entries import Member, entries_of
from opd.tools.analysis.naming import short_key
from opd.tools.analysis.report_schema import Report
from opd.tools.analysis.verdict import listed
from opd.tools.report import drawing
from opd.tools.report.document import as_html, as_markdown
from opd.tools.report.sections import sections

_FOOTER = (
    f"Made by opd-bench {__version__}, whose docs/definitions.md defines every figure. "
    "n/a is unknown, not zero. report.json holds the unrounded numbers."
)


def write_report(members: Sequence[Member], out: Path) -> Report:
    entries = entries_of(members)
    report, count = report_of(entries), sum(len(entry.members) for entry in entries)
    subject = f"{count} runs compared" if count > 1 else entries[0].name
    if report.swept:
        subject = f"a sweep of {listed([short_key(key) for key in report.swept])}, in {count} runs"
    sources = [entry.about.imported for entry in entries]
    if all(sources):
        subject += f", imported from {listed(list(dict.fromkeys(each.origin for each in sources if each)))}"
    title = f"On-policy distillation: {subject}"
    with drawing.styled():
        body = sections(report, entries)
    write_json(out / "report.json", report.model_dump(mode="json"))
    write_bytes(out / "report.md", as_markdown(title, body, _FOOTER).encode())
    write_bytes(out / "report.html", as_html(title, body, _FOOTER).encode())
    return report


def write_comparison(runs: Sequence[RunFolder], out: Path, studies: Sequence[Any] | None = None) -> Any:
    """`write_report`, returning the JSON that it stored. `studies` spares building the runs' case studies again."""
    members = [Member(*each) for each in zip(runs, studies or map(analyse, runs), strict=True)]
    return write_report(members, out).model_dump(mode="json")
