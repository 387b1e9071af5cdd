"""`report.html`, which needs no other file and no network, with `report.md` and `report.json` beside it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opd import __version__
from opd.shared.files import write_bytes, write_json
from opd.shared.run_folder import RunFolder
from opd.tools.analysis.case_study import Study, build_case_study
from opd.tools.analysis.comparison import compare
from opd.tools.analysis.entries import Member, entries_of
from opd.tools.report import drawing
from opd.tools.report.document import as_html, as_markdown
from opd.tools.report.sections import sections

_FOOTER = (
    f"Made by opd-bench {__version__}, whose docs/definitions.md defines every figure. "
    "n/a is unknown, not zero. report.json holds the unrounded numbers."
)


def write_comparison(runs: Sequence[RunFolder], out: Path, studies: Sequence[Study] | None = None) -> dict[str, Any]:
    """`studies` are the runs' case studies, for a caller that has just built them."""
    studies = studies or [build_case_study(run) for run in runs]
    entries = entries_of([Member(run, study) for run, study in zip(runs, studies, strict=True)])
    report, count = compare(entries), sum(len(entry.members) for entry in entries)
    subject = f"{count} runs compared" if count > 1 else studies[0]["meta"]["name"]
    title = f"On-policy distillation: {subject}"
    with drawing.styled():
        body = sections(report, entries)
    write_json(out / "report.json", report)
    write_bytes(out / "report.md", as_markdown(title, body, _FOOTER).encode())
    write_bytes(out / "report.html", as_html(title, body, _FOOTER).encode())
    return report
