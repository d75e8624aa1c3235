"""Independent draws of one pair from one oracle, each shown in a random order."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from rmo_async.protocol import OracleView, Pair, Reply, Request

Picks: TypeAlias = Sequence[tuple[int, int]]
"""Cells by number, each with how often it was drawn."""


class Tally(NamedTuple):
    """Each item's total score. A failed draw gives neither a point, so it helps no claim."""

    first: float = 0.0
    second: float = 0.0
    draws: int = 0

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.first + other.first, self.second + other.second, self.draws + other.draws)


class FreshDraws:
    """An unlimited oracle. Splitting the orders binomially is the same as a coin for each draw."""

    __slots__ = ("oracle", "pair")
    whole = None

    def __init__(self, oracle: int, pair: Pair) -> None:
        self.oracle, self.pair = oracle, pair

    def plan(self, draws: int, random: np.random.Generator) -> tuple[list[Request], Picks]:
        first, second = self.pair
        forward = int(random.binomial(draws, 0.5))
        orders = (first, second, forward), (second, first, draws - forward)
        return [Request(self.oracle, left, right, None, n) for left, right, n in orders if n], ()

    def count(self, replies: Iterable[Reply], picks: Picks) -> Tally:
        total = Tally()
        for reply in replies:
            total = total.plus(tally_of(reply, self.pair))
        return total


class FiniteDraws:
    """A finite oracle's cells of both orders, drawn with replacement. A repeat costs no call."""

    __slots__ = ("_forward", "_seen", "oracle", "pair", "size", "whole")

    def __init__(self, oracle: int, pair: Pair, view: OracleView) -> None:
        self.oracle, self.pair = oracle, pair
        self._forward = len(view.cases(*pair))
        self.size = self._forward + len(view.cases(*pair[::-1]))
        self._seen: dict[int, Tally] = {}
        self.whole: Tally | None = None
        """Every cell counted once, when all have been seen."""

    def plan(self, draws: int, random: np.random.Generator) -> tuple[list[Request], Picks]:
        if draws < self.size:
            cells, repeats = np.unique(random.integers(self.size, size=draws), return_counts=True)
        else:
            repeats = random.multinomial(draws, np.full(self.size, 1 / self.size))
            cells = np.flatnonzero(repeats)
            repeats = repeats[cells]
        picks = list(zip(cells.tolist(), repeats.tolist(), strict=True))
        return [self._request(cell) for cell, _ in picks if cell not in self._seen], picks

    def count(self, replies: Sequence[Reply], picks: Picks) -> Tally:
        for reply in replies:
            offset = 0 if reply.request.left == self.pair[0] else self._forward
            self._seen[offset + (reply.request.case or 0)] = tally_of(reply, self.pair)
        if replies and len(self._seen) == self.size:
            self.whole = self._sum([(cell, 1) for cell in self._seen])
        return self._sum(picks)

    def _request(self, cell: int) -> Request:
        first, second = self.pair
        if cell < self._forward:
            return Request(self.oracle, first, second, cell)
        return Request(self.oracle, second, first, cell - self._forward)

    def _sum(self, picks: Picks) -> Tally:
        seen = self._seen
        return Tally(
            sum(seen[cell].first * repeats for cell, repeats in picks),
            sum(seen[cell].second * repeats for cell, repeats in picks),
            sum(repeats for _, repeats in picks),
        )


def tally_of(reply: Reply, pair: Pair) -> Tally:
    left, right, draws = reply.total, reply.verdicts - reply.total, reply.verdicts + reply.failed
    return Tally(left, right, draws) if reply.request.left == pair[0] else Tally(right, left, draws)
