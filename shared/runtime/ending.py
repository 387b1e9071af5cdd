"""How a launch ends: each node says why it leaves, and together that makes the attempt's outcome."""

import time

from opd.shared.runtime.attempts import Attempt, Outcome
from opd.shared.runtime.rendezvous import Board
from opd.shared.stored import read_stored

_ANSWER_S = 8
_TEARDOWN_S = 45


def board_of(attempt: Attempt) -> Board:
    return Board(attempt.path / "board")


def first_verdict(board: Board) -> Outcome | None:
    """The cause and not its echoes: a process that was killed comes before one that then lost its peer."""
    paths = (board.folder / f"verdict.{node}" for node in board.keys("verdict"))
    verdicts = sorted((read_stored(path, Outcome, "Delete it.") for path in paths), key=lambda each: each.ended_at)
    if not verdicts or verdicts[0].status == "done":
        return next(iter(verdicts), None)
    # Slurm signals every process at once, so some die a moment before their supervisor hears of it.
    stopped = [each for each in verdicts if each.status == "stopped" and each.ended_at < verdicts[0].ended_at + 1]
    killed = [each for each in verdicts if (each.exit_status or 0) < 0]
    return (stopped or killed or verdicts)[0]


def announce(attempt: Attempt, node: int, verdict: Outcome | None) -> None:
    """`verdict` is None for a node that leaves only because another does."""
    board = board_of(attempt)
    if verdict is not None and str(node) not in board.keys("leaving"):  # a node's first word stands
        seen_on = verdict.node or attempt.allocation.nodes[node].name
        board.post("verdict", node, verdict.model_dump() | {"node": seen_on})
    board.post("leaving", node)


def conclude(attempt: Attempt, node: int) -> None:
    """Call once this node's processes are gone. The first node that is still there writes the outcome."""
    board, nodes = board_of(attempt), attempt.allocation.nodes
    board.post("gone", node)
    outcome = first_verdict(board) or Outcome(status="stopped")
    silent = board.wait_for("leaving", range(len(nodes)), _ANSWER_S)
    present = [number for number in range(len(nodes)) if str(number) not in silent]
    board.wait_for("gone", present, _TEARDOWN_S)
    if node != min(map(int, board.keys("gone"))) or attempt.outcome:
        return
    outcome = first_verdict(board) or outcome
    silent -= board.keys("leaving")  # a busy file system may only have delayed an answer
    is_final = outcome.process == "supervisor" or (outcome.by_watchdog and outcome.cause is None)
    if silent and outcome.status == "failed" and not is_final:
        lost = ",".join(nodes[int(number)].name for number in sorted(silent))
        reason = f"Node {lost} stopped answering. {outcome.reason}"
        outcome = outcome.model_copy(update={"cause": "node_failure", "node": lost, "reason": reason})
    attempt.write_outcome(outcome.model_copy(update={"ended_at": time.time()}))
