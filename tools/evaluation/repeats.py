"""Which rows of a file are further samples of a problem, and which are one sample again or another model's."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from opd.shared.errors import BadInput

ProblemKey = tuple[str, str]
"""Task and id."""


@dataclass
class Repeats:
    """Only a hash of each response is kept."""

    _models: dict[tuple[str, str], tuple[str, int]] = field(default_factory=dict)
    _numbered: dict[tuple[ProblemKey, str], tuple[int, int]] = field(default_factory=dict)
    _failed: set[tuple[ProblemKey, str]] = field(default_factory=set)
    _unnumbered: list[tuple[ProblemKey, int]] = field(default_factory=list)
    _left_out: int = 0

    def check_model(self, scope: str, names: Mapping[str, str], line: int) -> None:
        """Within a task or a problem, each field that names the model has one value."""
        for key, name in names.items():
            first, where = self._models.setdefault((scope, key), (name, line))
            if first != name:
                raise BadInput(
                    f"{scope} has responses from two models: {name[:200]!r} here, and {first[:200]!r} on line {where}. "
                    "Score one at a time: opd benchmark MODEL --responses FILE."
                )

    def is_new(self, problem: ProblemKey, sample: str | None, content: Hashable, line: int) -> bool:
        """Equal responses are honest samples, as at temperature 0, unless they carry one sample's number."""
        if sample is None:
            self._unnumbered.append((problem, hash(content)))
        elif (problem, sample) not in self._numbered:
            self._numbered[problem, sample] = hash(content), line
        else:
            known, first = self._numbered[problem, sample]
            if known != hash(content):
                raise BadInput(
                    f"problem {problem[1]} has another response for {sample} on line {first}, so the file joins two "
                    "runs. Score each by itself, or number one model's samples apart."
                )
            self._left_out += 1
            return False
        return True

    def fail(self, problem: ProblemKey, sample: str) -> None:
        self._failed.add((problem, sample))

    def lost(self) -> Iterator[ProblemKey]:
        """Once for each numbered sample that failed, however often, and was never answered."""
        return (problem for problem, _ in self._failed - self._numbered.keys())

    def check_copies(self) -> None:
        """Samples that differ do not come again in the same order, for every problem."""
        rows = self._unnumbered
        responses = defaultdict(set)
        for problem, content in rows:
            responses[problem].add(content)
        if len(responses) < 2 or all(len(each) == 1 for each in responses.values()):
            return
        for size in range(1, len(rows) // 2 + 1):
            if len(rows) % size == 0 and rows[size:] == rows[:-size]:
                raise BadInput(
                    f"its first {size:,} responses are there {len(rows) // size} times over. Remove the copies, "
                    "or give each row its `sample` number if they are further samples."
                )

    def notes(self) -> Iterator[str]:
        if self._left_out:
            yield f"Counted once: {self._left_out:,} responses repeat an earlier one, with its sample's number."
        numbered = {(problem, content) for (problem, _), (content, _) in self._numbered.items()}
        if equal := len(self._unnumbered) - len(set(self._unnumbered) - numbered):
            yield f"Counted as further samples: {equal:,} responses equal another, and have no sample number."
