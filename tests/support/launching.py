"""`python launching.py FOLDER`: runs FOLDER/plan.json under the real supervisor, as `opd run` would."""

import sys
from pathlib import Path

from opd.shared.plan import Plan
from opd.shared.runtime.attempts import Start, new_attempt
from opd.shared.runtime.local import launched
from opd.shared.runtime.lock import locked
from opd.shared.spec.site import Site


def run_plan(folder, plan, **site):
    with locked(folder) as lock:
        attempt = new_attempt(folder, Start(stage="test"))
        with launched(attempt, plan, Site(name="test", **site), lock) as running:
            running.wait(tick_s=0.05)
    return attempt


if __name__ == "__main__":
    run_plan(Path(sys.argv[1]), Plan.model_validate_json((Path(sys.argv[1]) / "plan.json").read_text()))
