"""Every reply that is known, however it was come by, with each cell counted once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rmo_async.methods.win_rate.table import CellTable
from rmo_async.methods.win_rate.tallies import Tallies
from rmo_async.protocol import CellId, Reply, Request


class KnownReplies:
    def __init__(self, stored: Iterable[Reply] = ()) -> None:
        self._replies: dict[CellId, Reply] = {}
        """An unlimited oracle's nth draw of a pair has −n for its case."""
        self._draws: Counter[tuple[int, ...]] = Counter()
        # Without their failures, stored verdicts would pass for a fair sample.
        self.add(stored)
        # An unlimited oracle's stored draws are the first that this run will be given.
        self._draws.clear()

    def __len__(self) -> int:
        return len(self._replies)

    def add(self, replies: Iterable[Reply]) -> None:
        for reply in replies:
            oracle, left, right, case = reply.request.cell
            if case is not None:
                self._replies[oracle, left, right, case] = reply
                continue
            for draw in _draws(reply):
                self._draws[oracle, left, right] += 1
                self._replies[oracle, left, right, -self._draws[oracle, left, right]] = draw

    def add_unasked(self, replies: Iterable[Reply]) -> None:
        """Replies that are neither stored nor among those that this run was given."""
        self._draws = Counter(key[:3] for key in self._replies if (key[3] or 0) < 0)
        self.add(replies)

    def reply_to(self, request: Request) -> Reply | None:
        return self._replies.get(request.cell)

    def judged_items(self) -> list[int]:
        judged = (key for key, reply in self._replies.items() if reply.has_verdict)
        return sorted({item for key in judged for item in key[1:3]})

    def among(self, items: Sequence[int]) -> "KnownReplies":
        """Those between these items, renumbered by their places."""
        places, kept = {item: place for place, item in enumerate(items)}, KnownReplies()
        kept._replies = {
            (oracle, places[left], places[right], case): reply
            for (oracle, left, right, case), reply in self._replies.items()
            if left in places and right in places
        }
        return kept

    @property
    def any_retried(self) -> bool:
        return any(reply.retried for reply in self._replies.values())

    def votes(self, table: CellTable, *, trust_retried: bool) -> Tallies:
        """A retry may have replaced a verdict with another, so claims take it as a failure."""
        oracle, left, right, case = np.array(list(self._replies), np.intp).reshape(-1, 4).T
        scores = [
            reply.total
            if reply.verdicts
            else (reply.retried_total if reply.retried and trust_retried else np.nan)
            for reply in self._replies.values()
        ]
        votes = Tallies(table)
        votes.add(table.strata_of(oracle, left, right, case), case, np.array(scores, float))
        return votes


def _draws(reply: Reply) -> Iterator[Reply]:
    """A reply for each draw. Only a sum of their scores is known, so each gets the mean."""
    if reply.verdicts + reply.failed == 1:
        yield reply
        return
    request, score = reply.request, reply.total / max(reply.verdicts, 1)
    retried = reply.retried_total / max(reply.retried, 1)
    yield from [Reply(request, score, 1, 0)] * reply.verdicts
    yield from [Reply(request, 0, 0, 1, retried=1, retried_total=retried)] * reply.retried
    yield from [Reply(request, 0, 0, 1)] * (reply.failed - reply.retried)
