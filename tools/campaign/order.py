"""What `opd plan`, `opd run` and `opd estimate` were asked for, from which their specs can be made again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from opd.shared.errors import BadInput, choose
from opd.shared.spec.spec import Spec
from opd.tools.campaign import resolve


@dataclass(frozen=True)
class Order:
    frameworks: str
    layout: str
    recipe: str | None = None
    site: str | None = None
    settings: tuple[str, ...] = ()
    smoke: bool = False
    out: Path | None = None
    needs_site: bool = False
    check_data: bool = True

    @classmethod
    def of(
        cls,
        frameworks: str,
        layout: str | Path,
        recipe: str | Path | None,
        site: str | Path | None,
        settings: Sequence[str],
        smoke: bool,
        out: str | Path | None,
        budget: float | str | None,
        executor: str | None,
    ) -> Self:
        if isinstance(settings, str):
            raise BadInput(f"settings is a list: write [{settings!r}].")
        if budget is not None:
            settings = [*settings, f"site.max_usd={str(budget).removeprefix('$')}"]
        if executor is not None:
            settings = [*settings, f"layout.executor={choose('executor', executor, ('local', 'slurm'))}"]
        recipe, site = (None if each is None else str(each) for each in (recipe, site))
        return cls(frameworks, str(layout), recipe, site, tuple(settings), smoke, None if out is None else Path(out))

    def with_settings(self, more: Sequence[str]) -> Self:
        return replace(self, settings=(*self.settings, *more))

    def specs(
        self,
        member: Callable[[Spec], Path] | None = None,
        said: set[str] | None = None,
        refused: dict[str, str] | None = None,
    ) -> list[Spec]:
        """One for each framework."""
        given = (self.frameworks, self.layout, self.recipe, self.site, self.settings, self.needs_site, self.smoke)
        return resolve.resolve_all(*given, self.check_data, out=self.out, member=member, said=said, refused=refused)
