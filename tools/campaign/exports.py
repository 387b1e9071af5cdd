"""Which checkpoints are still to be exported."""

from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec
from opd.shared.stored import Record
from opd.tools.campaign.smoke import is_smoke


def unexported(spec: Spec, run: RunFolder) -> list[int]:
    """Checkpoints that a since changed recipe never saved are not waited for. A smoke run exports only its last."""
    last = spec.recipe.updates
    changed_after = max((change["after_update"] for change in run.recipe_changes()), default=0)
    earlier = [] if is_smoke(spec) else [update for update in spec.recipe.checkpoints if changed_after < update < last]
    made = Record.of(run.path).exported  # and since deleted, perhaps: only the last is needed again
    return [
        update
        for update in (*(each for each in earlier if each not in made), last)
        if not run.checkpoint(update).exists()
    ]
