"""The ranks that a set of claims leaves open."""

from collections import Counter
from collections.abc import Collection, Sequence


def rank_ranges(
    items: Sequence[str], claims: Collection[tuple[str, str]]
) -> dict[str, tuple[int, int]]:
    """Each item's best and worst rank, from 1, given claims of the form (better, worse)."""
    below, above = Counter(better for better, _ in claims), Counter(worse for _, worse in claims)
    return {item: (1 + above.get(item, 0), len(items) - below.get(item, 0)) for item in items}
