"""The responses that the miniature's models are taught."""

from opd.shared.tasks.problems import Problem


def target(problem: Problem) -> str:
    """Writing the sum of the known angles first makes geometry much easier to learn."""
    working = problem.metadata.get("sum_of_known_angles")
    return f"<think>{'' if working is None else round(working)}</think><answer>{problem.answer}</answer>"
