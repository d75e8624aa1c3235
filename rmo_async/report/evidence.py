"""What the report shows of single verdicts, gathered in one pass over them."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from rmo_async.journal.records import Vote

SAMPLES = 8


class Evidence:
    """The tally of each pair among `items`, and a few verdicts picked with no regard to who won."""

    def __init__(self, items: Iterable[str]) -> None:
        self._items = set(items)
        self._verdicts = Counter[tuple[str, str]]()
        self._scores = defaultdict[tuple[str, str], float](float)
        self._random = random.Random(0)
        self._seen = Counter[tuple[str, bool]]()
        self._kept = defaultdict[tuple[str, bool], list[Vote]](list)

    def watch(self, votes: Iterable[Vote]) -> Iterator[Vote]:
        for vote in votes:
            if vote.score is not None:
                if vote.left in self._items and vote.right in self._items:
                    self._verdicts[vote.left, vote.right] += vote.draws
                    self._scores[vote.left, vote.right] += vote.score * vote.draws
                if vote.draws == 1:
                    self._sample(vote)
            yield vote

    def tally(self, item: str, opponent: str) -> tuple[float, int]:
        """The item's total score against the opponent, and their verdicts, in either order."""
        first, second = self._verdicts[item, opponent], self._verdicts[opponent, item]
        score = self._scores.get((item, opponent), 0) - self._scores.get((opponent, item), 0)
        return score + second, first + second

    def samples(self) -> list[Vote]:
        """The oracles take turns. One that gave any reasons shows only verdicts that have them."""
        oracles = sorted({oracle for oracle, _ in self._kept})
        pools = [self._kept.get((name, True)) or self._kept[name, False] for name in oracles]
        return [vote for turn in zip_longest(*pools) for vote in turn if vote][:SAMPLES]

    def _sample(self, vote: Vote) -> None:
        kind = vote.oracle, bool(vote.text)
        self._seen[kind] += 1
        kept = self._kept[kind]
        if len(kept) < SAMPLES:
            kept.append(vote)
        elif (slot := int(self._random.random() * self._seen[kind])) < SAMPLES:
            kept[slot] = vote
