"""Everything that defines a run, resolved."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opd.shared.spec.fields import Strict
from opd.shared.spec.layout import Layout, Role
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.site import Gpu, Site


class Spec(Strict):
    framework: str
    recipe: Recipe
    layout: Layout
    site: Site

    @property
    def gpu(self) -> Gpu | None:
        return self.site.gpus[self.layout.gpu] if self.layout.gpu else None

    @property
    def usd_per_hour(self) -> float | None:
        """The price of the whole allocation."""
        if self.gpu is None or self.gpu.usd_per_hour is None:
            return None
        return self.gpu.usd_per_hour * self.layout.total_gpus

    def role_gpus(self, role: Role) -> int:
        return self.layout.role_gpus(role, self.recipe)


@dataclass(frozen=True)
class Difference:
    key: str
    before: Any
    after: Any

    def __str__(self) -> str:
        before, after = ("(not set)" if value is None else repr(value) for value in (self.before, self.after))
        return f"{self.key}: {before} -> {after}"


def differences(before: Any, after: Any, prefix: str = "") -> Iterator[Difference]:
    """Where two pieces of plain data differ, by dotted key."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from differences(before.get(key), after.get(key), f"{prefix}.{key}" if prefix else key)
    elif before != after:
        yield Difference(prefix, before, after)
