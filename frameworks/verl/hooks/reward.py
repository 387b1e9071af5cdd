"""The reward function that verl insists on. It gets no gradient, and the host does the scoring."""

from typing import Any


def compute_score(solution_str: str, **_: Any) -> dict[str, object]:
    """verl has decoded the response for this call, and keeps what is returned with the sample."""
    return {"score": 0.0, "response": solution_str}
