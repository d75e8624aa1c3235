"""Notices judges that go by position. Over both orders they score ½, whatever the answers."""

from collections import Counter
from collections.abc import Iterable

from rmo_async.protocol import Reply
from rmo_async.stats.wilson import wilson

# An oracle that goes by position in half of its verdicts picks that side in three quarters.
_MOSTLY = 0.75
_QUANTILE = 1.96


class PositionBias:
    def __init__(self, candidate: int) -> None:
        self._candidate = candidate
        self._verdicts: Counter[tuple[int, bool]] = Counter()
        """By oracle, and by whether the candidate was shown first."""
        self._first_wins: Counter[tuple[int, bool]] = Counter()
        """The same, in halves: a tie is one."""

    def add(self, replies: Iterable[Reply]) -> None:
        for reply in replies:
            if reply.verdicts:
                key = reply.request.oracle, reply.request.left == self._candidate
                score = reply.total / reply.verdicts
                self._verdicts[key] += 1
                self._first_wins[key] += (score >= 0.5) + (score > 0.5)

    @property
    def rules_every_oracle(self) -> bool:
        oracles = {oracle for oracle, _ in self._verdicts}
        return bool(oracles) and all(map(self._rules, oracles))

    def _rules(self, oracle: int) -> bool:
        # The orders count equally, or a better model that is usually first would look like bias.
        orders = (oracle, True), (oracle, False)
        if not (fewest := min(self._verdicts[key] for key in orders)):
            return False
        share = sum(self._first_wins[key] / self._verdicts[key] for key in orders) / 4
        return wilson(max(share, 1 - share), 2 * fewest, _QUANTILE).low > _MOSTLY
