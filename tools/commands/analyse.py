"""`opd case-study` and `opd plot`."""

import typer

from opd.tools.commands import options


def case_study(run: options.Run) -> None:
    """Write RUN/case-study.json from the run's records. Works on a run in progress."""
    from opd.shared.run_folder import RunFolder
    from opd.tools.analysis.case_study import write_case_study
    from opd.tools.report.summary import print_summary

    folder = RunFolder.existing(run)
    print_summary(write_case_study(folder), folder)


def plot(run: options.Run) -> None:
    """Draw RUN/dashboard.png. Works on a run in progress."""
    from opd.shared.run_folder import RunFolder
    from opd.tools.analysis.case_study import build_case_study
    from opd.tools.report.dashboard import write_dashboard

    folder = RunFolder.existing(run)
    write_dashboard(build_case_study(folder), folder.dashboard)
    print(folder.dashboard)


def register(app: typer.Typer) -> None:
    app.command("case-study")(case_study)
    app.command("plot")(plot)
