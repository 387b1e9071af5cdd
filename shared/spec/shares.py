"""How a batch is shared between weighted tasks."""

from collections.abc import Mapping
from fractions import Fraction


def shares_of(prompts: int, weights: Mapping[str, float]) -> dict[str, int]:
    """Whole shares that sum to `prompts`. What rounding down leaves over goes to the largest remainders."""
    total = sum(map(Fraction, weights.values()))
    exact = {task: prompts * Fraction(weight) / total for task, weight in weights.items()}
    shares = {task: int(share) for task, share in exact.items()}
    for task in sorted(exact, key=lambda task: -(exact[task] % 1))[: prompts - sum(shares.values())]:
        shares[task] += 1
    return shares


def turns(shares: Mapping[str, int]) -> list[str]:
    """A batch's tasks in an order in which every stretch is close to the shares. Equal shares simply take turns."""
    places = [(Fraction(2 * turn + 1, share), task) for task, share in shares.items() for turn in range(share)]
    return [task for _, task in sorted(places, key=lambda place: place[0])]
