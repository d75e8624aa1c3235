"""The baselines that rank by Borda score: an item's mean score against a random opponent."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar

import numpy as np

from rmo_async.budget import check_amount
from rmo_async.errors import InputError
from rmo_async.methods.duels.arena import Arena
from rmo_async.methods.duels.endings import MAX_DRAWS, anytime_radius, check_draws
from rmo_async.methods.limits import ROUNDING
from rmo_async.methods.papers.forecast import about, binding_budget, within_cells
from rmo_async.methods.papers.sorters.round_robin import play, round_robin
from rmo_async.methods.papers.top_k import SMALLEST_GAP
from rmo_async.protocol import Estimate, Problem, Routine
from rmo_async.stats.arrays import Mask
from rmo_async.stats.closure import pairs_of, respecting

_GROWTH = 0.25
"""A round adds this share to an item's draws. The paper adds one draw, which none could overlap."""


@dataclass(frozen=True, kw_only=True)
class Copeland:
    """Shah and Wainwright (2016): compare pairs chosen in advance, and count wins."""

    name: ClassVar[str] = "copeland"
    rounds: int | None = None
    """r: how often each pair comes up. Left out, it follows from the budget or the tolerance."""
    p: float = 1.0
    """The chance that a pair is compared when it comes up."""

    def __post_init__(self) -> None:
        check_draws("rounds", self.rounds)
        check_amount("p", self.p, positive=True)
        if self.p > 1:
            raise InputError(f"p is a chance, so it must be at most 1, not {self.p!r}.")
        if self.p < 1 and self.rounds is None:
            raise InputError("p thins out a given number of rounds: set rounds as well.")

    def __call__(self, problem: Problem) -> Routine[Estimate]:
        arena = Arena(problem)

        def best_so_far() -> Estimate:
            guarantee = "Nothing is proven: the items are ordered by their share of wins."
            order = np.argsort(-arena.margins.sum(axis=1), kind="stable").tolist()
            return Estimate(order, basis="win-rate", guarantee=guarantee)

        arena.publish(best_so_far)
        if self.rounds is None or self.p == 1:
            yield from round_robin(arena, self._draws(problem))
        else:
            pairs, rounds = combinations(range(problem.size), 2), int(self.rounds)
            pairings = ((i, j, int(arena.random.binomial(rounds, self.p))) for i, j in pairs)
            yield from play(arena, pairings)
        return best_so_far()

    def appetite(self, problem: Problem) -> str:
        return f"{self.name} needs {about(within_cells(problem, self._draws(problem)))}."

    def _draws(self, problem: Problem) -> int:
        pairs = math.comb(problem.size, 2)
        if self.rounds is not None or not pairs:
            return round(pairs * (self.rounds or 0) * self.p)
        # By Hoeffding's bound, this puts every score within half the tolerance.
        tolerance = max(problem.tolerance_or_default, SMALLEST_GAP)
        enough = problem.size * math.log(2 * problem.size / problem.delta) / tolerance**2
        enough = pairs * math.ceil(enough / pairs)
        budget = binding_budget(problem)
        return enough if budget is None else min(enough, budget)


@dataclass(frozen=True, kw_only=True)
class ActiveRanking:
    """Heckel, Shah, Ramchandran and Wainwright (2019): sample an item until its place is sure."""

    name: ClassVar[str] = "active-ranking"
    practical: bool = False
    """Use the narrower interval of Mohajer et al.'s experiments, which proves nothing."""

    def __call__(self, problem: Problem) -> Routine[Estimate]:
        scores = _BordaIntervals(problem, self)
        scores.arena.publish(scores.estimate)
        while active := scores.active():
            yield from scores.sample(active)
        return scores.estimate()

    def appetite(self, problem: Problem) -> str:
        gap, draws = 0.3 / max(problem.size - 1, 1), 1
        while 2 * self.radius(problem, draws) > max(gap, problem.tolerance_or_default - gap):
            draws += math.ceil(_GROWTH * draws)
        # Beyond the top, the kth item is k gaps from the border, and needs 1/k² of the draws.
        items = min(problem.size, (problem.top or problem.size) + 2) if problem.size > 1 else 0
        return (
            f"{self.name} needs {about(within_cells(problem, items * draws))} if the better item "
            "of each pair wins 65% of the time, and more if items are closer."
        )

    def radius(self, problem: Problem, draws: float) -> float:
        """Half the width of a score's interval."""
        size = max(problem.size, 1)
        if not (self.practical and draws):
            return anytime_radius(draws, problem.delta / size)
        log_odds = math.log(size / 3 * (math.log(draws) + 1) / problem.delta)
        return 2 * math.sqrt(max(log_odds, 1) / (16 * draws))


class _BordaIntervals:
    """Each item's interval. A failure or a pair with no cells may have gone either way."""

    def __init__(self, problem: Problem, method: ActiveRanking) -> None:
        self.arena, self._problem, self._method = Arena(problem), problem, method
        self._tallies = np.zeros((problem.size, 3))
        self._won, self._lost = np.zeros(problem.size), np.zeros(problem.size)
        self._radius = np.full(problem.size, math.inf)

    def sample(self, items: list[int]) -> Routine[None]:
        """Compare each item with opponents picked at random."""
        others = self._problem.size - 1
        pairings = []
        for item in items:
            draws = max(math.ceil(_GROWTH * self._tallies[item, 2]), 1)
            split = self.arena.random.multinomial(draws, np.full(others, 1 / others))
            pairings += [
                (item, k + (k >= item), int(split[k])) for k in split.nonzero()[0].tolist()
            ]
        tallies = yield from play(self.arena, pairings)
        np.add.at(self._tallies, [item for item, _, _ in pairings], tallies)
        self.update(items)

    def update(self, items: list[int]) -> None:
        for item in items:
            won, lost, draws = self._tallies[item].tolist()
            sampled = won / draws, lost / draws, self._method.radius(self._problem, draws)
            self._won[item], self._lost[item], self._radius[item] = self._exact(item) or sampled

    def active(self) -> list[int]:
        above, close, stuck = self._relations()
        contenders = above.sum(axis=0) < (self._problem.top or self._problem.size)
        unsettled = ~(above | above.T | close | stuck) & contenders
        np.fill_diagonal(unsettled, False)
        return np.flatnonzero(unsettled.any(axis=1) & contenders & (self._radius > 0)).tolist()

    def estimate(self) -> Estimate:
        above, close, stuck = self._relations()
        shares = (self._won + ROUNDING) / (self._won + self._lost + 2 * ROUNDING)
        if any(match.unread.draws for match in self.arena.matches.values()):
            margins = self.arena.margins
            shares = margins.sum(axis=1) / np.maximum(np.count_nonzero(margins, axis=1), 1)
        return Estimate(
            respecting(np.argsort(-shares, kind="stable"), above).tolist(),
            proven=() if self._method.practical else list(pairs_of(above)),
            too_close=list(pairs_of(np.triu(close & ~above & ~above.T, 1))),
            undecidable=list(pairs_of(np.triu(stuck & ~close & ~above & ~above.T, 1))),
            basis="win-rate",
            guarantee="Nothing is proven: the practical interval is too narrow for that."
            if self._method.practical
            else f"Except with a chance of {self._problem.delta:g}, each proven item has a higher "
            "mean score against the field than the other. With fixed prompts, it is about those "
            "prompts.",
        )

    def _exact(self, item: int) -> tuple[float, float, float] | None:
        """The item's shares won and lost, with a radius of 0, once all its cells are seen."""
        others, won, lost = self._problem.size - 1, 0.0, 0.0
        for other in range(others + 1):
            if other != item:
                match = self.arena.match(item, other)
                if (whole := match.whole()) is None:
                    return None
                scores = match.mean_scores(whole)
                won, lost = won + scores[item > other], lost + scores[item < other]
        return won / others, lost / others, 0.0

    def _relations(self) -> tuple[Mask, Mask, Mask]:
        """For each pair: is i surely above j, are they within the tolerance, is it futile?"""
        tolerance, radius = self._problem.tolerance_or_default, self._radius
        low, high = self._won - radius, 1 - self._lost + radius
        within = np.subtract.outer(high, low) <= tolerance + ROUNDING
        # The largest lead that more draws could show, since failures count against it.
        provable = np.subtract.outer(self._won + radius, 1 - self._lost - radius)
        futile = provable <= tolerance / 2 + ROUNDING
        spent = (radius == 0) | (self._tallies[:, 2] > MAX_DRAWS)
        return (
            np.subtract.outer(low, high) > ROUNDING,
            within & within.T,
            futile & futile.T | np.logical_and.outer(spent, spent),
        )
