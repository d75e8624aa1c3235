"""What is proven, from the bets and from the sure bounds that the judged cells give."""

import numpy as np

from rmo_async.methods.win_rate.betting import Bets, Surprises
from rmo_async.methods.win_rate.rounds import Round
from rmo_async.methods.win_rate.table import CellTable
from rmo_async.methods.win_rate.tallies import Tallies
from rmo_async.protocol import DEFAULT_TOLERANCE, Problem
from rmo_async.stats.arrays import Floats, Mask

# Sums of many cells round, and an exact tie must not pass for a lead.
_ROUNDING = 1e-10


def tolerance_of(problem: Problem) -> float:
    """By default, under the gap between neighbours when each item beats all below it."""
    if problem.tolerance is None:
        return min(DEFAULT_TOLERANCE, 0.5 / (problem.size - 1))
    return problem.tolerance


class Proofs:
    def __init__(self, problem: Problem, table: CellTable, votes: Tallies) -> None:
        size = problem.size
        self._table, self._votes = table, votes
        self.tolerance = tolerance_of(problem)
        narrowest = np.clip(self.tolerance / 4, 1e-6, 0.002) if self.tolerance else 0.001
        self._bets = Bets(size, problem.delta, narrowest)
        self._best_bounds = np.full((size + 1, size + 1), -1.0)
        self._sampled, self._sampled_failures = np.zeros((2, size))
        self.update(votes)

    def settle(self, round: Round, part: slice, scores: Floats) -> None:
        """Settle a round's next draws. Call this before the votes take their scores in."""
        table, votes, strata = self._table, self._votes, round.strata[part]
        start, end = round.span(part)
        predicted, failed = round.predicted[part], np.isnan(scores)
        left = np.where(failed, 0, scores) - predicted
        right = predicted - np.where(failed, 1, scores)

        lowest = votes.won.sum(axis=1) + round.predicted_rest(part.start)
        highest = lowest + votes.lost_cells
        # From its ring onwards, a finite cell's verdict stands in for its prediction.
        lasting = table.weight[strata] * table.finite[strata] * (end - round.times[part])
        sides, scale = (table.left[strata], table.right[strata]), round.scale[part]
        # A helper's verdicts are no part of any win rate.
        counted = np.tile(scale > 0, 2)
        draws = sides, sides[::-1], (scale * left, scale * right)
        if not part.start:
            self._bets.place(round.terms)
        self._bets.settle(
            Surprises._make(np.concatenate(both)[counted] for both in draws),
            end - start,
            lowest * (end - start) + table.by_item(lasting * left, lasting * right, strata),
            highest * (end - start) - table.by_item(lasting * right, lasting * left, strata),
        )
        self._best_bounds = np.maximum(self._best_bounds, self._bets.lower_bounds())
        scale = scale * round.size
        self._sampled += table.by_item(scale, scale, strata)
        self._sampled_failures += table.by_item(scale * failed, scale * failed, strata)

    def update(self, votes: Tallies) -> None:
        """Any verdicts give sure bounds, however they were chosen."""
        won = votes.won
        least, most = won.sum(axis=1), 1 - won.sum(axis=0)
        sure = np.append(least, 0)[:, None] - np.append(most, 0)
        # A bet that the judged cells refute was one of the unlucky ones, and is dropped.
        bounds = np.where(self._best_bounds > -sure.T, sure, np.maximum(self._best_bounds, sure))
        self.low: Floats = bounds[:-1, -1]
        self.high: Floats = -bounds[-1, :-1]
        self.lead: Floats = bounds[:-1, :-1]
        """[i, j]: i's win rate exceeds j's by at least this."""

        self.proven: Mask = self.lead > _ROUNDING
        unproven = ~(self.proven | self.proven.T | np.eye(len(won), dtype=bool))
        within = self.lead >= -self.tolerance - _ROUNDING
        self.too_close: Mask = unproven & within & within.T
        lost = votes.lost_cells
        failing = self._sampled_failures / np.maximum(self._sampled, 1e-300)
        lost = lost + failing * (most - least - lost)
        # Failures hold a pair's bounds this far apart for good. Calls narrow only the rest.
        slack = lost[:, None] + lost
        reducible = -(self.lead + self.lead.T) - slack
        futile = reducible <= np.clip(slack, self.tolerance / 2, self.tolerance) + _ROUNDING
        self.undecidable: Mask = unproven & ~self.too_close & futile
        self.open: Mask = unproven & ~self.too_close & ~futile

    def reconciled(self, win_rates: Floats) -> Floats:
        """The estimates, moved where they must be to agree with the bounds and the proofs."""
        values: Floats = np.clip(win_rates, self.low, self.high)
        for _ in values:
            floor = np.where(self.proven, values, -np.inf).max(axis=1)
            if (values > floor).all():
                break
            values = np.maximum(values, floor + _ROUNDING)
        return values
