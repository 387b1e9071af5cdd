"""An estimate, and a check against published runs, in the terminal."""

from collections.abc import Callable, Iterator

from opd.tools.advisor.result import Basis, Check, Estimate, Figure, Need, Stretch
from opd.tools.report.formatting import duration, shown, usd
from opd.tools.report.terminal import console, say, table

_WIDTH = 100
_MARKS = {"wait": ".", "train": "#", "sync": "s", "save": "c", "swap": "x", "decode": "="}
_HEADLINES: dict[str, tuple[str, Callable[[float], str]]] = {
    "median_update_s": ("Median update", duration),
    "training_s": ("Training", duration),
    "cost_usd": ("Cost of training", usd),
    "usd_per_million_tokens": ("Per million trained tokens", usd),
    "total_s": ("Whole run", duration),
    "total_usd": ("Cost of the whole run", usd),
}


def _ranged(figure: Figure | None, form: Callable[[float], str]) -> str:
    return "-" if figure is None else f"{form(figure.value)} ({form(figure.low)} to {form(figure.high)})"


def stands_on(basis: Basis) -> str:
    runs = [f"fitted on {', '.join(basis.runs)}"] if basis.runs else []
    standing = [] if basis.standing == "fitted" and runs else [basis.standing]
    return "; ".join([*standing, *runs, *basis.notes])


def _gib(size: float) -> str:
    return f"{size:,.1f}" if size >= 0.1 else f"{size:.1g}"


def _needs(found: Estimate) -> dict[str, Need]:
    needs = {str(role): need for role, need in found.memory.items()}
    if any(need != found.memory["teacher"] for need in found.teachers.values()):
        del needs["teacher"]
        needs |= {f"teacher-{task}": need for task, need in found.teachers.items()}
    return needs | {name: need for name, need in (("host", found.host), ("disk", found.disk)) if need}


def show_memory(found: Estimate) -> None:
    rows, needs = [], _needs(found)
    for name, need in needs.items():
        parts = ", ".join(f"{part} {_gib(size)}" for part, size in need.parts.items())
        sizes = ["-" if size is None else _gib(size) for size in (need.gib, need.has_gib)]
        rows.append([name, need.verdict, parts, need.basis.standing if need.basis else "-", *sizes])
    if rows:
        console.print(table(["memory", "verdict", "parts", "basis", "GiB", "of"], rows, text_columns=4))
    by_reason: dict[str, list[str]] = {}
    for name, need in needs.items():
        if need.reason and (need.gib is None or need.has_gib is not None):
            by_reason.setdefault(need.reason, []).append(name)
    for reason, names in by_reason.items():
        say(f"{', '.join(names)}: {reason}")


def _lanes(stretches: list[Stretch]) -> Iterator[str]:
    """Each column shows what took most of its time."""
    step = max(each.end_s for each in stretches) / _WIDTH
    for role in dict.fromkeys(each.role for each in stretches):
        marks = ""
        for column in range(_WIDTH):
            spent = dict.fromkeys(_MARKS.values(), 0.0)
            for each in (each for each in stretches if each.role == role):
                overlap = min(each.end_s, (column + 1) * step) - max(each.start_s, column * step)
                spent[_MARKS[each.activity]] += max(0.0, overlap)
            spent["."] += step - sum(spent.values())
            marks += max(spent, key=spent.__getitem__)
        yield f"  {role:8}{marks}"
    yield f"  {duration(step * _WIDTH)} from start-up: # trains, = decodes, . waits, s syncs, c saves, x swaps"


def show(found: Estimate) -> None:
    say(f"Estimate for {found.framework} on {found.layout}, recipe {found.recipe}")
    show_memory(found)
    rows = [
        [title, _ranged(figure, form), figure.basis.standing]
        for name, (title, form) in _HEADLINES.items()
        if (figure := found.figures.get(name))
    ]
    if rows:
        console.print(table(["", "estimate (range)", "basis"], rows, text_columns=3))
        rows = [[name, _ranged(part.seconds, duration), _ranged(part.usd, usd)] for name, part in found.parts.items()]
        console.print(table(["part", "time", "cost"], rows, text_columns=3))
    by_basis: dict[str, list[str]] = {}
    for name, part in found.parts.items():
        if figure := part.seconds or part.usd:
            by_basis.setdefault(stands_on(figure.basis), []).append(name)
    for basis, names in by_basis.items():
        say(f"Basis of {', '.join(names)}: {basis}.")
    if found.bottleneck:
        say(f"\n{found.bottleneck}\n" + "\n".join(_lanes(found.timeline)))
    if found.dropped_samples and found.dropped_samples >= 1:
        say(f"About {found.dropped_samples:,.0f} late samples are dropped or cancelled, which favours short ones.")
    for note in found.notes:
        say(note)


def show_check(check: Check) -> None:
    has_copies, rows = any(run.copy_errors for run in check.runs.values()), []
    for name, run in check.runs.items():
        trainer = run.memory["trainer"]
        row = [name, run.outcome or "-", trainer.verdict, shown(trainer.gib, "{:.0f}")]
        for key, value in (("median_update_s", duration(run.median_update_s)), ("cost_usd", usd(run.cost_usd))):
            errors = (run.errors, run.copy_errors) if has_copies else (run.errors,)
            row += [value, *(shown(each.get(key), "{:+.0%}") for each in errors)]
        rows.append(row)
    beside = ["error", "copy's"] if has_copies else ["error"]
    columns = ["run", "outcome", "trainer", "GiB", "median update", *beside, "cost", *beside]
    console.print(table(columns, rows, text_columns=3))
    if seen := [name for name, run in check.runs.items() if name in run.fitted_on]:
        say(f"{len(seen)} of these runs share an id with a run that was fitted on. For blind errors: --leave-one-out.")
