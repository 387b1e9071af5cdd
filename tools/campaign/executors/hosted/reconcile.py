"""`opd billing`: the ledger's estimate beside the service's bill."""

import os
import time

from opd.frameworks.registry import adapter_for
from opd.hosted.access import access_to
from opd.hosted.billing import Statement, sessions_of, total
from opd.hosted.calls import Calls, listening
from opd.hosted.ledger import read_books
from opd.shared.errors import BadInput
from opd.shared.files import write_json
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec
from opd.tools.report.terminal import console, say, table


def _ask_tinker(spec: Spec, run: RunFolder, start: float) -> Statement:
    os.environ["TINKER_TELEMETRY"] = "0"
    adapter_for(spec.framework).check_installed(spec)
    from opd.hosted.tinker.service import statement

    access = access_to(spec.framework, spec.site.hosted)
    calls = Calls(access, 120, say)
    with listening(calls, run.path / "hosted" / "sdk.log"):
        return calls.run(lambda: statement(access, start, time.time()))


def reconcile(run: RunFolder, billed_usd: float | None) -> None:
    spec, sessions, books = run.read_spec(), sessions_of(run.path), read_books(run.path)
    if not sessions:
        raise BadInput(f"{run.path} has not used a hosted service, so it has no bill.")
    rows = [
        [
            stage,
            *(f"{n:,.0f}" for n in (a.prefill_tokens, a.sample_tokens, a.train_tokens, a.gpu_seconds)),
            f"${a.usd:,.2f}",
        ]
        for stage, a in books.stages.items()
    ]
    console.print(table(["stage", "prefill", "sample", "train", "GPU seconds", "estimate"], rows))
    say(f"Estimated: ${books.usd:,.2f}. Billed under: {', '.join(sessions)}")
    source, is_whole = "given", True
    if billed_usd is None:
        if spec.framework != "tinker":
            say(
                "Billed: unknown. Look those up with `firectl billing get-usage`, and record the sum with --billed USD."
            )
            return
        ends = [each.outcome.ended_at if each.outcome else each.start.started_at for each in run.attempts()]
        statement = _ask_tinker(spec, run, min(sessions.values()))
        source, (billed_usd, is_whole) = "tinker", total(statement, sessions, max(*ends, *sessions.values(), 0))
    record = {"estimated_usd": books.usd, "billed_usd": billed_usd, "complete": is_whole, "source": source}
    write_json(run.path / "hosted" / "billing.json", {"format_version": 1, "asked_at": time.time(), **record})
    if billed_usd is None:
        say("Billed: unknown. The service has no cost for this run yet, which can take hours. It does not mean $0.")
    elif not is_whole:
        say(f"Billed: at least ${billed_usd:,.2f}. The service has not priced all of the run yet. Ask again later.")
    else:
        ratio = f", {billed_usd / books.usd:.2f} times the estimate" if books.usd else ""
        say(f"Billed: ${billed_usd:,.2f}{ratio}.")
