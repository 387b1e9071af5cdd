"""The estimate as `opd plan` and `opd run` use it. A fault in it is a warning, and never stops either."""

import contextlib
import math
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput
from opd.shared.files import write_json
from opd.shared.kept_estimate import estimate_path
from opd.shared.run_folder import RunFolder
from opd.shared.spec.loader import builtin_names, load_layout, load_recipe
from opd.shared.spec.spec import Spec
from opd.shared.stored import Record
from opd.tools.advisor.assumed import GIB
from opd.tools.advisor.calibration import Calibration, shipped
from opd.tools.advisor.estimating import estimate
from opd.tools.advisor.result import Estimate, Figure, Need
from opd.tools.campaign import record
from opd.tools.campaign.checks import memory
from opd.tools.campaign.mending import check_accepted, smallest_change
from opd.tools.campaign.order import Order
from opd.tools.campaign.shortfalls import shortfalls
from opd.tools.report.formatting import duration, usd
from opd.tools.report.terminal import console, say, table


def calibration_for(like: str | Path | None) -> Calibration:
    if like is None:
        return shipped()
    from opd.tools.advisor.like import calibration_like

    return calibration_like(Path(like))


def estimate_here(spec: Spec, calibration: Calibration, out: Path | None = None) -> Estimate:
    """Against this machine's memory and the disk of `out`, where the run would use those."""
    disk_gib = None
    if out or not spec.layout.place.has_queue:
        folder = (out or Path()).absolute()
        with contextlib.suppress(OSError):
            disk_gib = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.is_dir())).free / GIB
    return estimate(spec, calibration, host_gib=memory.host_gib(spec), disk_gib=disk_gib)


def bearing_on_estimate(spec: Spec) -> str:
    """Members that differ only in what is left out here have one estimate."""
    return spec.model_dump_json(exclude={"recipe": {"seed", "optimizer"}})


def has_trained(spec: Spec, run: RunFolder) -> bool:
    """Whether an update has ever ended in the folder, which shows more than any estimate."""
    if not run.spec_path.exists():
        return False
    if Record.of(run.path).saved or record.trained(spec, run):
        return True
    adapter = adapter_for(spec.framework)
    with contextlib.suppress(BadInput):  # a damaged log shows nothing
        return bool(adapter.resume_point(run) or any(adapter.updates(each.path) for each in run.attempts("train")))
    return False


def _is_example(spec: Spec) -> bool:
    """A built-in layout and recipe on a framework for small models. That plan is worth reading, though not running."""
    layout, recipe = spec.layout, spec.recipe.name.removesuffix("-smoke")
    is_built_in = layout.name in builtin_names("layout") and recipe in builtin_names("recipe")
    if not (is_built_in and adapter_for(spec.framework).runs_on_cpu):
        return False
    return load_recipe(recipe).models == spec.recipe.models and load_layout(layout.name).gpu in (None, layout.gpu)


def _reasons(needs: Mapping[str, Need]) -> Iterator[str]:
    for reason in dict.fromkeys(need.reason for need in needs.values()):
        yield f"{', '.join(name for name, need in needs.items() if need.reason == reason)}: {reason}"


def _ranged(figure: Figure | None, form: Callable[[float], str]) -> str:
    return "unknown" if figure is None else f"{form(figure.value)} ({form(figure.low)} to {form(figure.high)})"


def _headline(found: Estimate) -> str:
    time, cost = found.figures.get("total_s"), found.figures.get("total_usd")
    verdicts = ", ".join(f"{role} {need.verdict}" for role, need in found.memory.items())
    if time is None:
        return f"Estimate: the time is unknown, and --like RUN may give one. Memory: {verdicts}."
    price = f" and {_ranged(cost, usd)}" if cost else ""
    training = f"Training alone: {duration(found.training_s)}" + (f" and {usd(found.cost_usd)}" if cost else "")
    return (
        f"Estimate, {time.basis.standing}: {_ranged(time, duration)}{price} for the whole run. {training}.\n"
        f"Memory: {verdicts}. `opd estimate` has the parts, and what they stand on."
    )


def show_costs(found: Mapping[str, Estimate | None], title: str, cheapest_first: bool = False) -> None:
    rows, costs = [], {name: each.total_usd for name, each in found.items() if each and each.total_usd}
    for name in sorted(found, key=lambda name: costs.get(name, math.inf)) if cheapest_first else found:
        each = found[name]
        figures = each.figures if each else {}
        verdicts = {need.verdict for need in each.memory.values()} if each else set()
        worst = next((one for one in ("does not fit", "at risk", "unknown", "fits") if one in verdicts), "-")
        basis = figures.get("total_usd") or figures.get("total_s")
        times_and_costs = [
            _ranged(figures.get("total_s"), duration),
            *(_ranged(figures.get(key), usd) for key in ("total_usd", "cost_usd")),
        ]
        rows.append([name, worst, basis.basis.standing if basis else "-", *times_and_costs])
    columns = [title, "memory", "basis", "estimated time", "estimated cost", "of which training"]
    console.print(table(columns, rows, text_columns=3))


class Forecast:
    def __init__(self, like: str | Path | None = None, ignore_memory: bool = False) -> None:
        self.ignore_memory, self._made, self._said = ignore_memory, dict[str, Estimate | None](), set[str]()
        self._like = None if like is None else calibration_for(like)

    def _warn(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            say(f"Warning: {text}")

    @contextlib.contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (whatever it is, the run needs no estimate)
            self._warn(f"The estimate failed, and is left out: {error!r}")

    def to_run(self, spec: Spec) -> Spec:
        return memory.unchecked(spec) if self.ignore_memory else spec

    def of(self, spec: Spec, run: RunFolder | None = None) -> Estimate | None:
        key = bearing_on_estimate(spec)
        if key not in self._made:
            self._made[key] = None
            with self._tolerant():
                self._made[key] = estimate_here(spec, self._like or shipped(), run.path if run else None)
        return self._made[key]

    def refuse_misfit(self, order: Order, spec: Spec, run: RunFolder | None, *, only_plans: bool = False) -> None:
        misfits, change = {}, None
        with self._tolerant():
            misfits = memory.misfits(spec, self._like or shipped())
        if not misfits or (run and has_trained(spec, run)):
            return
        text = f"{spec.framework} on {spec.layout.name} does not fit in memory:\n"
        text += "\n".join(f"- {each}" for each in _reasons(misfits))
        if self.ignore_memory or (only_plans and _is_example(spec)):
            self._warn(text if self.ignore_memory else f"{text}\n`opd run` refuses it.")
            return
        try:
            if only_plans:  # a run has its own checks
                check_accepted(spec)
        except BadInput as error:
            text = f"{error}\n{text}"
        with self._tolerant():
            change = smallest_change(order, spec, self._like or shipped())
        mend = f"It fits with {change}" if change else "No small change of the layout was found with which it fits."
        raise BadInput(f"{text}\n{mend}\nTo go on all the same, add --ignore-memory.")

    def warn(self, spec: Spec, run: RunFolder | None, prefix: str = "") -> None:
        with self._tolerant():
            if found := self.of(spec, run):
                risks = {str(role): need for role, need in found.memory.items() if need.verdict == "at risk"}
                for text in (*(f"Memory is at risk for {each}" for each in _reasons(risks)), *shortfalls(spec, found)):
                    self._warn(prefix + text)

    def show(self, spec: Spec, run: RunFolder) -> None:
        """A hosted service has a table of its own."""
        if not spec.layout.hosted and (found := self.of(spec, run)):
            with self._tolerant():
                say(_headline(found))
        self.warn(spec, run)

    def keep(self, spec: Spec, run: RunFolder) -> None:
        """The estimate that stands when training first gets anywhere stays, to be set beside what is measured."""
        with self._tolerant():
            if not has_trained(spec, run) and (found := self.of(spec, run)):
                write_json(estimate_path(run), found.model_dump(mode="json"))
