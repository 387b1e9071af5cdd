"""Problems that stay on disk until they are asked for."""

import os
import weakref
from collections.abc import Iterator, Sequence
from typing import IO, overload

import numpy as np
import orjson
from numpy.typing import NDArray

from opd.shared.tasks.problems import Problem

Offsets = Sequence[int] | NDArray[np.uint64]


class ProblemFile(Sequence[Problem]):
    """Some lines of a JSON Lines file, by where each starts and ends."""

    def __init__(self, file: IO[bytes], starts: Offsets, ends: Offsets) -> None:
        self._descriptor, self._starts, self._ends = os.dup(file.fileno()), starts, ends
        weakref.finalize(self, os.close, self._descriptor)

    def __len__(self) -> int:
        return len(self._starts)

    def _line(self, index: int) -> bytes:
        start = int(self._starts[index])
        return os.pread(self._descriptor, int(self._ends[index]) - start, start)

    @overload
    def __getitem__(self, index: int) -> Problem: ...
    @overload
    def __getitem__(self, index: slice) -> list[Problem]: ...
    def __getitem__(self, index: int | slice) -> Problem | list[Problem]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        return Problem(**orjson.loads(self._line(index)))

    def __iter__(self) -> Iterator[Problem]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(ours == theirs for ours, theirs in zip(self, other, strict=True))
