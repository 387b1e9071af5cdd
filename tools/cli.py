"""The `opd` command."""

import signal
import sys
from typing import Annotated

import typer

from opd import __version__
from opd.shared.errors import OpdError, RunFailed
from opd.tools.commands import advise, after, analyse, benchmark, data, estimate, hosted, options, run, watch

app = typer.Typer(
    cls=options.Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(run.run)
app.command("plan")(run.plan)
app.command("estimate")(estimate.estimate)
app.command("advise")(advise.advise)
app.command("status")(watch.status)
app.command("logs")(watch.logs)
app.command("cancel")(watch.cancel)
app.command("diagnose")(watch.diagnose)
app.command("benchmark")(benchmark.benchmark)
analyse.register(app)
after.register(app)
hosted.register(app)
app.command("data")(data.data)
for command in app.registered_commands:
    command.cls = options.Command


def _print_version(asked: bool) -> None:
    if asked:
        print(f"opd-bench {__version__}")
        raise typer.Exit


@app.callback()
def _opd(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print it.")
    ] = False,
) -> None:
    """Run one on-policy distillation recipe on any framework, and get its quality, speed, MFU and cost."""


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind, as Ctrl-C does
    try:
        app(prog_name="opd")
    except OpdError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:  # a full disk or a folder that cannot be written: nothing that a traceback would explain
        print(f"{error.filename or 'opd'}: {error.strerror or error}", file=sys.stderr)
        sys.exit(RunFailed.exit_status)
