"""The Python API for estimates. Bad input raises `BadInput`."""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from opd.shared.errors import BadInput, choose
from opd.shared.files import user_path
from opd.shared.runtime.host_memory import usable_bytes
from opd.shared.spec.spec import Spec
from opd.tools.advisor import estimating
from opd.tools.advisor.assumed import GIB
from opd.tools.advisor.calibration import Calibration, shipped
from opd.tools.advisor.result import Estimate
from opd.tools.campaign import resolve
from opd.tools.report.terminal import silenced


def calibration_for(like: str | Path | None) -> Calibration:
    if like is None:
        return shipped()
    from opd.tools.advisor.like import calibration_like

    return calibration_like(Path(like))


def estimate_here(spec: Spec, calibration: Calibration, out: Path | None = None) -> Estimate:
    """Against this machine's memory and the disk of `out`, where the run would use those."""
    layout, host_gib, disk_gib = spec.layout, None, None
    may_find_gpu = layout.device != "cpu" and layout.gpu is None and shutil.which("nvidia-smi")
    if not (layout.place.has_queue or may_find_gpu):
        host_gib = usable_bytes() / GIB
    if out or not layout.place.has_queue:
        folder = (out or Path()).absolute()
        with contextlib.suppress(OSError):
            disk_gib = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.is_dir())).free / GIB
    return estimating.estimate(spec, calibration, host_gib=host_gib, disk_gib=disk_gib)


def estimates(
    frameworks: str,
    layout: str | Path,
    recipe: str | Path | None,
    site: str | Path | None,
    settings: Sequence[str],
    like: str | Path | None,
    out: str | Path | None,
    smoke: bool,
    budget: float | str | None,
    executor: str | None,
    verbose: bool = False,
) -> list[Estimate]:
    """One for each framework. With `verbose`, it says how the layout was fitted to the models."""
    if isinstance(settings, str):
        raise BadInput(f"settings is a list: write [{settings!r}].")
    if budget is not None:
        settings = [*settings, f"site.max_usd={str(budget).removeprefix('$')}"]
    if executor is not None:
        settings = [*settings, f"layout.executor={choose('executor', executor, ('local', 'slurm'))}"]
    recipe, site = (None if each is None else str(each) for each in (recipe, site))
    with contextlib.nullcontext() if verbose else silenced():
        specs = resolve.resolve_all(frameworks, str(layout), recipe, site, settings, False, smoke, check_data=False)
    calibration, found = calibration_for(like), []
    for spec in specs:
        found.append(each := estimate_here(spec, calibration, None if out is None else user_path(Path(out))))
        if spec.site.max_usd and each.total_usd and each.total_usd > spec.site.max_usd:
            each.notes.append(f"The budget of ${spec.site.max_usd:,.2f} is below the estimate for the whole run.")
    return found


def estimate(
    framework: str,
    layout: str | Path,
    *,
    recipe: str | Path | None = None,
    site: str | Path | None = None,
    settings: Sequence[str] = (),
    like: str | Path | None = None,
    out: str | Path | None = None,
    smoke: bool = False,
    budget: float | str | None = None,
    executor: str | None = None,
) -> Estimate:
    """What `opd estimate` prints, with its options, for one framework. Nothing is written."""
    found, *others = estimates(framework, layout, recipe, site, settings, like, out, smoke, budget, executor)
    if others:
        raise BadInput(f"opd.estimate takes one framework, and not {framework!r}. Call it for each.")
    return found
