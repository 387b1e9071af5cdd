"""Starting and stopping single services of a launch on this machine, through notes to its supervisor."""

from opd.shared.runtime import ending
from opd.shared.runtime.attempts import Outcome
from opd.shared.runtime.guard import Running


class OnDemand:
    """The sets hold names of processes, as of the last `look`."""

    def __init__(self, running: Running) -> None:
        self.running, self._board = running, ending.board_of(running.attempt)
        self.ready: set[str] = set()
        self.failed: set[str] = set()
        self.stopping: set[str] = set()
        """They may still hold their GPUs and ports."""

    def look(self) -> None:
        """Raises if the launch itself has ended."""
        self.running.has_ended()
        self.stopping = self._board.keys("released")
        self.ready, self.failed = self._board.keys("reached"), self._board.keys("failed")

    def start(self, name: str) -> None:
        self._board.post("wanted", name)

    def stop(self, name: str) -> None:
        self._board.post("released", name)
        self.stopping.add(name)

    def failure(self, name: str) -> Outcome:
        return Outcome.model_validate(self._board.notes("failed")[name])

    def fail_with(self, name: str) -> None:
        """End the launch, with that process's failure as its outcome. It raises."""
        ending.announce(self.running.attempt, 0, self.failure(name))
        self.running.wait()
