"""Keeps a run's matches: for each pair, its oracles and all that they have said."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np

from rmo_async.methods.duels.sources import FiniteDraws, FreshDraws, Tally, tally_of
from rmo_async.methods.limits import check_pairs_fit
from rmo_async.methods.steps import ask
from rmo_async.methods.unread import UnreadVerdicts, with_unranked
from rmo_async.protocol import Estimate, Pair, Problem, Reply, Request, Routine, RunEnded
from rmo_async.stats.seeds import hash_seed

_HALF_WEIGHT_DRAWS = 64
"""A margin from this many draws counts half as much as a sure one."""
_SWEEPS = 30

MatchEnding: TypeAlias = Literal["first", "second", "too-close", "undecidable", "disagreement"]


class Arena:
    def __init__(self, problem: Problem) -> None:
        check_pairs_fit(problem)
        self.problem = problem
        self.random = np.random.default_rng(hash_seed(problem.seed, "duels"))
        self.matches: dict[Pair, Match] = {}
        self.margins = np.zeros((problem.size, problem.size))
        """The estimated mean score of i against j, less that of j against i. 0 if unknown."""
        self._unread = UnreadVerdicts(problem)

    def publish(self, best_so_far: Callable[[], Estimate]) -> None:
        """`Problem.publish`. Before its last call, `margins` takes in every paid verdict."""

        def final_answer(late: Sequence[Reply]) -> Estimate:
            for reply in self._unread.replies(late):
                self.match(reply.request.left, reply.request.right).add_unread(reply)
            judged = {item for pair, match in self.matches.items() if match.judged for item in pair}
            return with_unranked(best_so_far(), self.problem, judged)

        self.problem.publish(best_so_far)
        self.problem.conclude_with(final_answer)

    def ask(self, requests: Sequence[Request]) -> Routine[list[Reply]]:
        try:
            replies = yield from ask(requests)
        except RunEnded as ended:
            self._unread.note(ended.replies, read=False)
            raise
        self._unread.note(replies)
        return replies

    def match(self, one: int, other: int) -> "Match":
        pair = (one, other) if one < other else (other, one)
        if pair not in self.matches:
            self.matches[pair] = Match(self, pair)
        return self.matches[pair]

    def shuffled(self, items: Sequence[int] | None = None) -> list[int]:
        """The items, or else all items, in a random order."""
        order: list[int] = self.random.permutation(
            self.problem.size if items is None else items
        ).tolist()
        return order

    def standings(self) -> list[int]:
        """All items, by ratings whose differences best fit the margins so far.

        Plain sums would reward an easy draw. A Bradley-Terry fit would take cubic time.
        """
        size, matches = self.problem.size, self.matches.values()
        pairs = np.array(list(self.matches), dtype=np.intp).reshape(-1, 2)
        items, rivals = pairs.ravel(), pairs[:, ::-1].ravel()
        draws = np.repeat([match.every_draw.draws for match in matches], 2)
        weights, margins = draws / (draws + _HALF_WEIGHT_DRAWS), self.margins[items, rivals]
        # One imaginary drawn match against a rating of 0 makes the sweeps converge.
        played, ratings = np.bincount(items, weights, size) + 1, np.zeros(size)
        for _ in range(_SWEEPS):
            ratings = np.bincount(items, weights * (margins + ratings[rivals]), size) / played
        order: list[int] = np.argsort(-ratings, kind="stable").tolist()
        return order


class Match:
    """One pair. Its oracles are those with a weight above 0 and something to say about it."""

    __slots__ = ("arena", "ending", "pair", "shares", "sources", "totals", "unread")

    def __init__(self, arena: Arena, pair: Pair) -> None:
        self.arena, self.pair = arena, pair
        views = arena.problem.oracles
        sources = (
            FiniteDraws(oracle, pair, view) if view.finite else FreshDraws(oracle, pair)
            for oracle, view in enumerate(views)
            if view.weight
        )
        self.sources = [one for one in sources if isinstance(one, FreshDraws) or one.size]
        weight = sum(views[source.oracle].weight for source in self.sources)
        self.shares = [views[source.oracle].weight / weight for source in self.sources]
        self.totals = [Tally()] * len(self.sources)
        """For each oracle, all its draws so far."""
        self.unread = Tally()
        """Paid verdicts that no duel has drawn. They are counted only when the run is over."""
        self.ending: MatchEnding | None = None
        """Why more draws would be of no use. See `endings.is_over`."""

    @property
    def every_draw(self) -> Tally:
        return reduce(Tally.plus, self.totals, self.unread)

    @property
    def judged(self) -> bool:
        first, second, _ = reduce(Tally.plus, self.whole() or (), self.every_draw)
        return bool(first or second)

    def tally(self, draws: Sequence[int]) -> Routine[list[Tally]]:
        """Make `draws[u]` independent draws from the match's uth oracle, all at once."""
        plans = [
            (index, *self.sources[index].plan(count, self.arena.random))
            for index, count in enumerate(draws)
            if count
        ]
        replies = yield from self.arena.ask([one for _, requests, _ in plans for one in requests])
        tallies, start = [Tally()] * len(self.sources), 0
        for index, requests, picks in plans:
            own, start = replies[start : start + len(requests)], start + len(requests)
            tallies[index] = self.sources[index].count(own, picks)
            self.totals[index] = self.totals[index].plus(tallies[index])
        self._update_margin()
        return tallies

    def pooled(self, draws: int) -> Routine[Tally]:
        """Make independent draws, each from an oracle picked at random by weight."""
        if len(self.sources) > 1:
            split = self.arena.random.multinomial(draws, self.shares).tolist()
        else:
            split = [draws] * len(self.sources)
        return reduce(Tally.plus, (yield from self.tally(split)), Tally())._replace(draws=draws)

    def whole(self) -> list[Tally] | None:
        """Each oracle's tally over all its cells, once there is no other cell to see."""
        tallies = []
        for source in self.sources:
            if source.whole is None:
                return None
            tallies.append(source.whole)
        return tallies

    def mean_scores(self, tallies: Sequence[Tally]) -> tuple[float, float]:
        """Both items' mean scores, from one tally for each oracle, combined by weight."""
        weights = [share / tally.draws for share, tally in zip(self.shares, tallies, strict=True)]
        return (
            sum(weight * tally.first for weight, tally in zip(weights, tallies, strict=True)),
            sum(weight * tally.second for weight, tally in zip(weights, tallies, strict=True)),
        )

    def add_unread(self, reply: Reply) -> None:
        self.unread = self.unread.plus(tally_of(reply, self.pair))
        self._update_margin()

    def _update_margin(self) -> None:
        if (whole := self.whole()) and not self.unread.draws:
            first, second = self.mean_scores(whole)
        else:
            first, second, _ = reduce(Tally.plus, whole or self.totals, self.unread)
        margin = (first - second) / (first + second or 1)
        self.arena.margins[self.pair] = margin
        self.arena.margins[self.pair[::-1]] = -margin
