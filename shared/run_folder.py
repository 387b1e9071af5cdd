"""Where things are in a run folder. Its files refer to each other by relative paths, so it can be moved."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from typing_extensions import TypedDict

from opd.shared.errors import BadInput
from opd.shared.files import user_path, write_json
from opd.shared.plan import Plan
from opd.shared.runtime.attempts import Attempt, attempts_in
from opd.shared.spec.loader import validated
from opd.shared.spec.spec import Spec
from opd.shared.stored import read_stored
from opd.shared.tasks.store import Store

FORMAT_VERSION = 1


class Change(TypedDict):
    at: float
    after_update: int
    differences: list[dict[str, object]]


class _Stored(TypedDict):
    spec: dict[str, object]
    changes: list[Change]


def checkpoint_name(update: int) -> str:
    return f"update-{update}"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def existing(cls, path: Path) -> Self:
        run = cls(user_path(path))
        if not run.spec_path.is_file():
            raise BadInput(f"{path} is not a run folder: it has no spec.json. Give the folder that `opd run` printed.")
        return run

    @property
    def spec_path(self) -> Path:
        return self.path / "spec.json"

    def _stored(self) -> _Stored:
        mend = "It is not the spec of an opd-bench run: restore it from a backup, or choose another folder."
        return read_stored(self.spec_path, _Stored, mend, needs=("format_version",))

    def read_spec(self) -> Spec:
        return validated(Spec, self._stored()["spec"], self.spec_path)

    def recipe_changes(self) -> list[Change]:
        """The changes that the user allowed after the run had begun."""
        return list(self._stored()["changes"]) if self.spec_path.exists() else []

    def write_spec(self, spec: Spec, changes: list[Change]) -> None:
        stored = {"format_version": FORMAT_VERSION, "spec": spec.model_dump(mode="json"), "changes": changes}
        write_json(self.spec_path, stored)

    def read_plan(self) -> Plan | None:
        path = self.path / "plan.json"
        return (
            read_stored(path, Plan, "Copy the one in the last training attempt's folder over it.")
            if path.exists()
            else None
        )

    def write_plan(self, plan: Plan) -> Path:
        """The latest training plan. Each attempt keeps its own as well."""
        write_json(self.path / "plan.json", plan.model_dump(mode="json"))
        return self.path / "plan.json"

    @property
    def data(self) -> Store:
        return Store(self.path / "data")

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def checkpoint(self, update: int) -> Path:
        """Hugging Face weights. The folder exists only when it is whole."""
        return self.checkpoints / checkpoint_name(update)

    def exported_updates(self) -> list[int]:
        names = (re.fullmatch(r"update-(\d+)", path.name) for path in self.checkpoints.glob("*"))
        return sorted(int(name[1]) for name in names if name)

    @property
    def benchmarks(self) -> Path:
        return self.path / "benchmarks"

    @property
    def case_study(self) -> Path:
        return self.path / "case-study.json"

    @property
    def dashboard(self) -> Path:
        return self.path / "dashboard.png"

    def attempts(self, stage: str | None = None) -> list[Attempt]:
        return [attempt for attempt in attempts_in(self.path) if stage in (None, attempt.start.stage)]
