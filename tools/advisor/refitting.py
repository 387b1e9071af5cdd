"""`opd estimate --fit`: the shipped calibration, from the shipped published figures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median, median_high
from typing import Any

import orjson

from opd.shared.model_configs import SHIPPED
from opd.shared.models.shape import Footprint, footprint
from opd.shared.records import Update
from opd.shared.workings import EngineKind
from opd.tools.advisor import assumed
from opd.tools.advisor.calibration import Activations, Calibration, Fit
from opd.tools.advisor.case import Case
from opd.tools.advisor.fitting import Measured, fit_on
from opd.tools.advisor.memory import trainer_state
from opd.tools.advisor.published import RECIPE, Published, Run, case_for, recipe_named
from opd.tools.advisor.speeds import pace_of

_FULL = 0.99  # a peak this near the GPU's size shows only that the allocator took what there was

Known = Sequence[tuple[Run, Case]]


def _measured(run: Run, case: Case) -> Measured | None:
    """A run that was short of memory was slow for that reason, which no constant should learn."""
    if run.outcome.status == "out_of_memory" or not isinstance(run.updates, dict) or not run.updates:
        return None
    rows: list[dict[str, Any]] = [
        dict(zip(run.updates, row, strict=True)) for row in zip(*run.updates.values(), strict=True)
    ]
    updates = [Update(number, **row) for number, row in enumerate(rows, 1) if None not in row.values()]
    return Measured(str(run.id), case, updates, run.sync_s, run.startup_s, run.save_s)


def fits_on(known: Known, model: Footprint) -> Iterator[Fit]:
    groups = defaultdict(list)
    for run, case in known:
        if measured := _measured(run, case):
            groups[case.framework, case.device.name, pace_of(case.trainer.offload)].append(measured)
    return (fit_on(runs, model) for runs in groups.values())


def _activations(known: Known, model: Footprint) -> dict[str, Activations]:
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for run, case in known:
        if (peak := run.peak_memory_gib.trainer) and peak < _FULL * (case.device.gib or 0):
            rest = (peak - assumed.TRAINER_GIB) * assumed.GIB - sum(trainer_state(case, model).values())
            found[case.framework][str(run.id)] = rest / case.trainer.tokens_per_gpu
    backends = {case.framework: case.workings.trainer for _, case in known}
    return {
        name: Activations(
            runs=tuple(each), backend=backends[name], usual=median_high(each.values()), least=min(each.values())
        )
        for name, each in found.items()
    }


def _engine_share(known: Known) -> dict[EngineKind, float]:
    found = defaultdict(list)
    for run, case in known:
        if (peak := run.peak_memory_gib.policy) and case.device.gib:
            found[run.policy.engine].append(peak / case.device.gib - run.policy.memory_fraction)
    return {engine: median(extra) for engine, extra in found.items()}


def calibration_from(published: Published) -> Calibration:
    student, lengths = recipe_named(RECIPE).student.model, published.lengths()
    model = footprint(SHIPPED[student])
    assert model is not None
    known = [(run, case_for(run, lengths)) for run in published.runs]
    return Calibration(
        credit=published.credit,
        student=student,
        model=model,
        lengths=lengths,
        fits=tuple(fits_on(known, model)),
        activations=_activations(known, model),
        engine_share=_engine_share(known),
    )


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_rounded(each) for each in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value


def as_json(calibration: Calibration) -> str:
    return orjson.dumps(
        _rounded(calibration.model_dump(mode="json", exclude={"like"})), option=orjson.OPT_INDENT_2
    ).decode()
