"""Accounting for the recipe: each field is mapped to the framework, declared as a deviation, or refused."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from pydantic import BaseModel

from opd.shared.errors import BadInput
from opd.shared.plan import Deviation, Plan, Process, Setting
from opd.shared.spec.layout import Layout
from opd.shared.spec.options import OPTIONS
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Spec

SITE = "site"
"""The field of a raw setting from the site file."""
FRAMEWORK = "framework"
"""The field of a setting that the framework needs and the recipe has no word for."""

MEASURED = "measured gradient error"
"""The key of a note on `loss`: the most that the framework's own loss code was off the reference's gradient."""
UNUSED = "does not apply"
"""The key of a note on a layout's field for which the framework has no counterpart. Its value says why."""

HANDLED_BY_CAMPAIGN = (
    "name",
    "student.revision",  # adapters get a folder
    "student.active_parameters",
    "data",  # adapters get finished prompts
    "benchmark",
    "check_teachers",
    "hosted",
    "layout.name",
    "layout.default_recipe",
    "layout.gpu",
    "layout.gpus_per_node",
    "layout.device",
    "layout.executor",
    "layout.keep_kernels",
    "layout.policy.replicas",  # `Layout.slots` has counted them
    "layout.teacher.replicas",
    "layout.hosted",
)


def _leaves(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, info in model.model_fields.items():
        if prefix + name in (*HANDLED_BY_CAMPAIGN, *OPTIONS):
            continue
        if isinstance(info.annotation, type) and issubclass(info.annotation, BaseModel):
            yield from _leaves(info.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


FIELDS = (*_leaves(Recipe), *_leaves(Layout, "layout."))
"""What an adapter answers for. `tasks` stands for the teachers, their routing and the tasks' equal shares."""
TOPICS = ("loss", "data")
"""Parts of the experiment that are fixed for every recipe, and that a framework may still need told, or deviate in."""


def unaccounted(plan: Plan) -> list[str]:
    named = {each.field for each in plan.settings} | {each.field for each in plan.deviations}
    return [field for field in FIELDS if field not in named]


def standing(plan: Plan, field: str) -> str:
    """How a plan follows one field, in the words of every parity table."""
    keys = {each.key for each in plan.settings if each.field == field}
    if any(each.field == field for each in plan.deviations):
        return "differs"
    if field == "loss" and MEASURED not in keys:
        return "not measured"
    if keys == {UNUSED}:
        return UNUSED
    return "same" if keys else "unknown"


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) and value else {f"{prefix}{key}": value}
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as nested sections."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, last = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[last] = value
    return tree


class Ledger:
    """Collects an adapter's settings and deviations, and from them what to pass and what the parser must resolve."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.settings: list[Setting] = []
        self.deviations: list[Deviation] = []
        self.warnings: list[str] = []
        self.passed: dict[str, Any] = {}
        """By the framework's key: what to render into its flags or config."""
        self.expected: dict[str, object] = {}
        """By the framework's key: what its parser must resolve."""

    def set(self, field: str, key: str, value: Any) -> None:
        """Pass a value, and have it checked."""
        self.expect(field, key, value)
        self.passed[key] = value

    def expect(self, field: str, key: str, value: Any) -> None:
        """Rely on a default or a derived value, and have it checked."""
        self.settings.append(Setting(field=_known(field), key=key, value=value))
        self.expected[key] = value

    def note(self, field: str, how: str, value: Any = None) -> None:
        """A field that is honoured where no parser sees it: by a hook, by a teacher's command or by construction."""
        self.settings.append(Setting(field=_known(field), key=how, value=value))

    def unused(self, field: str, why: str) -> None:
        """A field of the layout that tunes something which this framework does not have."""
        self.note(field, UNUSED, why)

    def deviate(self, field: str, reason: str) -> None:
        self.deviations.append(Deviation(field=_known(field), reason=reason))

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def plan(self, processes: list[Process], files: dict[str, str]) -> Plan:
        return Plan(
            processes=processes, files=files, settings=self.settings, deviations=self.deviations, warnings=self.warnings
        )

    def refuse(self, field: str, reason: str) -> NoReturn:
        """`reason` gives the cause and the mend."""
        raise BadInput(f"{self.spec.framework} cannot run recipe {self.spec.recipe.name}: {field}: {reason}")

    def add_site_settings(self, settings: Mapping[str, Any] | None = None) -> None:
        """Call last. A raw setting wins over ours, and where ours carried a recipe field, that is a deviation.

        `settings` is for an adapter that first brings the site's keys into its own spelling.
        """
        if settings is None:
            settings = flattened(self.spec.site.runtime(self.spec.framework).settings)
        for key, value in settings.items():
            for ours in self.settings:
                if ours.key == key and ours.value != value:
                    self.deviate(ours.field, f"The site sets {key} to {value!r} in place of {ours.value!r}.")
            self.set(SITE, key, value)


def _known(field: str) -> str:
    if field not in (*FIELDS, *OPTIONS, *TOPICS, SITE, FRAMEWORK):
        raise ValueError(f"{field} is no field of a recipe or a layout")
    return field
