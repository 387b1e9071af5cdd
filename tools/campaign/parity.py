"""`opd plan all`: the recipe's fields by frameworks, each the same or a deviation with its reason."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import is_partial, user_path, write_json
from opd.shared.parity import FIELDS, FRAMEWORK, SITE, TOPICS, standing
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import write_plan
from opd.shared.spec.options import OPTIONS, asked
from opd.shared.spec.spec import Spec
from opd.tools.campaign.preview import preview
from opd.tools.report.terminal import console, say, table

_FILE = "parity.json"
_FIXED = {"loss": "token-mean reverse KL", "data": "the same batches", FRAMEWORK: "-"}


def _wanted(spec: Spec, field: str) -> str:
    """What the recipe or the layout says, in short."""
    if field in _FIXED:
        return _FIXED[field]
    if field == "tasks":
        return ", ".join(spec.recipe.teachers)
    if field == "tasks.weight":
        return ", ".join(f"{task} {share}" for task, share in spec.recipe.shares.items())
    if field == "layout.nodes":
        return f"{len(spec.layout.nodes)} x {spec.layout.gpus_per_node} {spec.layout.gpu}"
    return str(functools.reduce(getattr, field.split("."), spec if field.startswith("layout.") else spec.recipe))


def _cell(plan: Plan, field: str, notes: list[str], framework: str) -> str:
    reasons = [each.reason for each in plan.deviations if each.field == field]
    if not reasons:
        return "same" if field in ("data", FRAMEWORK) else standing(plan, field)
    notes.append(f"[{len(notes) + 1}] {framework}, {field}: {' '.join(reasons)}")
    return f"differs [{len(notes)}]"


def _row(field: str, specs: Sequence[Spec], plans: dict[str, Plan], notes: list[str]) -> list[str]:
    cells = [_cell(plan, field, notes, name) for name, plan in plans.items()]
    if field not in (*FIELDS, *OPTIONS, *_FIXED):
        return [field, "-", *cells]
    wanted = [_wanted(spec, field) for spec in specs if spec.framework in plans]
    if len(set(wanted)) == 1:
        return [field, wanted[0], *cells]
    own = [value if cell == "same" else f"{value}, {cell}" for value, cell in zip(wanted, cells, strict=True)]
    return [field, "by framework", *own]


def _show_table(specs: Sequence[Spec], plans: dict[str, Plan]) -> None:
    notes: list[str] = []
    declared = [each.field for plan in plans.values() for each in plan.deviations]
    options = [field for spec in specs if spec.framework in plans for field in asked(spec)]
    rows = [_row(field, specs, plans, notes) for field in dict.fromkeys([*FIELDS, *options, *TOPICS, *declared])]
    raw = {name: {s.key: s.value for s in plan.settings if s.field == SITE} for name, plan in plans.items()}
    for key in dict.fromkeys(key for settings in raw.values() for key in settings):
        rows.append([f"site: {key}", "-", *(str(settings.get(key, "-")) for settings in raw.values())])
    console.print(table(["field", "recipe", *plans], rows, text_columns=2 + len(plans)))
    for note in notes:
        say(note)
    for name, plan in plans.items():
        for warning in plan.warnings:
            say(f"Warning: {name}: {warning}")


def _folder(out: Path) -> Path:
    folder = user_path(out)
    others = [path for path in folder.glob("*") if not is_partial(path)]
    if folder.is_file() or (others and not (folder / _FILE).exists()):
        raise BadInput(f"{folder} is not empty and holds no earlier parity table. Choose another --out.")
    return folder


def _write(folder: Path, spec: Spec, plans: dict[str, Plan], refusals: dict[str, str]) -> None:
    frameworks: dict[str, object] = {name: {"refused": reason} for name, reason in refusals.items()}
    frameworks |= {
        name: plan.model_dump(mode="json", include={"settings", "deviations"}) for name, plan in plans.items()
    }
    stored = {"format_version": 1, "recipe": spec.recipe.name, "layout": spec.layout.name, "frameworks": frameworks}
    write_json(folder / _FILE, stored)
    for name, plan in plans.items():
        write_plan(folder / name / "plan", plan)
    say(f"Table: {folder / _FILE}. Plans: {folder / 'FRAMEWORK' / 'plan'}")


def show_parity(
    specs: Sequence[Spec],
    out: Path | None,
    check: Callable[[Spec], None] = lambda spec: None,
    refused: Mapping[str, str] | None = None,
) -> tuple[dict[str, Plan], dict[str, str]]:
    """`specs` differ in their framework alone, and in the layout's values for it.

    With `out`, the table and each plan are written there. `check` may refuse a spec, and `refused` have none.
    Returns the plans and the refusals, by framework.
    """
    folder = _folder(out) if out else None
    plans, refusals = {}, dict(refused or {})
    for spec in specs:
        try:
            check(spec)
            plans[spec.framework] = preview(spec, RunFolder((folder or Path("runs").absolute()) / spec.framework))
        except BadInput as error:
            refusals[spec.framework] = " ".join(str(error).splitlines())
    if not plans:
        raise BadInput("\n".join(refusals.values()))
    say(f"Recipe {specs[0].recipe.name} on {specs[0].layout.name}, site {specs[0].site.name}")
    _show_table(specs, plans)
    for reason in refusals.values():
        say(f"Refused: {reason}")
    if folder:
        _write(folder, specs[0], plans, refusals)
    return plans, refusals
