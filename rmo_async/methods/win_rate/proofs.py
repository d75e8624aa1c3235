"""What is proven of this table: by bets on the random draws, and by the cells already judged.

Nothing here trusts the model. Its predictions only make the bets less risky.
"""

from collections import deque
from collections.abc import Iterable

import numpy as np
from pydantic import BaseModel

from rmo_async.methods.win_rate.betting import Bets, StakeInputs, Surprises
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.table import Cell
from rmo_async.methods.win_rate.verdicts import Verdicts
from rmo_async.protocol import DEFAULT_TOLERANCE, Problem
from rmo_async.stats.arrays import Floats, Mask, sums_at

# Sums of many cells round, and an exact tie must not pass for a lead.
_ROUNDING = 1e-10


def tolerance_of(problem: Problem) -> float:
    """The default is at most half of 1 / (n − 1), the gap between neighbours in a perfect order."""
    if problem.tolerance is None:
        return min(DEFAULT_TOLERANCE, 0.5 / (problem.size - 1))
    return problem.tolerance


class Draws(BaseModel):
    """A round's random draws, and all that their bets need. It is stored before they are
    bought, so a later run settles the same bets without fitting anything again."""

    amended: bool
    """Whether the job began with an earlier job's verdicts."""
    about: list[int]
    """The scope's fingerprint. In another scope, these bets would be on other quantities."""
    cells: list[Cell]
    predictions: list[float]
    scales: list[float]
    """Each cell's weight divided by its chance of being drawn: an inverse-probability weight."""
    lowest: list[float]
    highest: list[float]
    """Each item's predicted win rate, with its failed cells lost and with them won."""
    largest_scales: list[float]
    variances: list[float]
    largest_pair_variances: list[float]
    largest_pair_chances: list[float]
    """These four have an entry for each item, and become the `StakeInputs`."""

    @classmethod
    def of(
        cls,
        filled: FilledTable,
        rates: Floats,
        cells: list[Cell],
        predictions: Floats,
        amended: bool,
    ) -> "Draws":
        """`rates` are as in `at_random`."""
        expected = filled.unasked * rates
        # An item with a cell that cannot be drawn has an all but infinite scale, and so no stakes.
        scales = np.where(filled.unasked > 0, expected.sum() / np.maximum(rates, 1e-100), 0)
        worst = np.maximum(scales.max(axis=(0, 1)), scales.max(axis=(0, 2)))
        variance = (filled.variance * scales).sum(axis=0)
        chance = expected.sum(axis=0) / expected.sum()
        variance, chance = variance + variance.T, chance + chance.T
        least, most = sure_bounds(filled)
        predicted, unasked = filled.predicted_unasked.sum(axis=0), filled.unasked.sum(axis=0)
        # `least` has the unasked cells lost, and `most` has them won. Both get predictions instead.
        wins = predicted.sum(axis=1) + (unasked - predicted).sum(axis=0)
        return cls(
            amended=amended,
            about=filled.scope.fingerprint,
            cells=cells,
            predictions=predictions.tolist(),
            scales=[scales[cell.route] for cell in cells],
            lowest=(least + wins).tolist(),
            highest=(most + wins - unasked.sum(axis=0) - unasked.sum(axis=1)).tolist(),
            largest_scales=worst.tolist(),
            variances=variance.sum(axis=1).tolist(),
            largest_pair_variances=variance.max(axis=1).tolist(),
            largest_pair_chances=chance.max(axis=1).tolist(),
        )


def sure_bounds(filled: FilledTable) -> tuple[Floats, Floats]:
    """The least and most that each win rate can be, whatever the other cells would say."""
    rows, size = filled.rows, filled.table.size
    doubted = filled.row_weight * rows.retried * filled.table.finite[rows.oracle]
    pairs, score = rows.left * size + rows.right, np.nan_to_num(rows.score)
    won = filled.won.sum(axis=0) - sums_at(pairs, doubted * score, (size, size))
    seen = (filled.scope.totals - filled.unseen).sum(axis=0) - sums_at(pairs, doubted, (size, size))
    won += (seen - won).T
    return won.sum(axis=1), 1 - won.sum(axis=0)


class BetLedger:
    """Settles the rounds' bets in the order drawn, as far as the verdicts are in."""

    def __init__(self, problem: Problem, earlier: Iterable[Draws]) -> None:
        size, tolerance = problem.size, tolerance_of(problem)
        # The narrowest gap that gets a bet of its own is well inside the tolerance.
        narrowest = np.clip(tolerance / 4, 1e-6, 0.002) if tolerance else 0.001
        self._bets = Bets(size, problem.delta, narrowest)
        self.bounds: Floats = np.full((size + 1, size + 1), -1.0)
        """The best lower bounds so far. An extra item has a win rate of 0, so a gap to it is a
        win rate."""
        self._rounds: deque[Draws] = deque(earlier)
        self._place = self._settled = 0

    def add(self, round: Draws) -> None:
        self._rounds.append(round)

    def settle(self, verdicts: Verdicts) -> None:
        while self._rounds:
            round, start = self._rounds[0], self._place
            # A bound keeps the best value ever read. So a round is settled in short strides, and
            # the bounds are read after each.
            stride = max(32, len(self.bounds) ** 2 // 8, self._settled // 50)
            scores = []
            for cell in round.cells[start : start + stride]:
                if cell not in verdicts:
                    break
                scores.append(verdicts.trusted_score(cell))
            if not scores:
                return
            if not start:
                self._bets.place(_stake_inputs(round))
            self._settle(round, slice(start, start + len(scores)), np.array(scores))
            self._place += len(scores)
            self._settled += len(scores)
            if self._place == len(round.cells):
                self._rounds.popleft()
                self._place = 0

    def _settle(self, round: Draws, part: slice, scores: Floats) -> None:
        _, left, right, _ = np.array(round.cells[part]).T
        scale, predicted = np.array(round.scales[part]), np.array(round.predictions[part])
        of_left = scale * (np.nan_to_num(scores, nan=0) - predicted)
        of_right = scale * (predicted - np.nan_to_num(scores, nan=1))
        surprises = Surprises(
            np.append(left, right), np.append(right, left), np.append(of_left, of_right)
        )
        self._bets.settle(surprises, len(scores), np.array(round.lowest), np.array(round.highest))
        self.bounds = np.maximum(self.bounds, self._bets.lower_bounds())


def _stake_inputs(round: Draws) -> StakeInputs:
    return StakeInputs(
        worst_fall=np.array(round.largest_scales),
        variance=np.array(round.variances),
        pair_variance=np.minimum.outer(round.largest_pair_variances, round.largest_pair_variances),
        pair_chance=np.minimum.outer(round.largest_pair_chances, round.largest_pair_chances),
    )


class Proofs:
    """Bounds on the full table's win rates and gaps, and the state of each pair.

    A pair is *proven* if its gap is surely above 0, and *too close* if the gap is surely within the
    tolerance. It is *undecidable* if failures keep it from either. The rest are *open*.
    """

    def __init__(self, filled: FilledTable, bet_bounds: Floats, tolerance: float) -> None:
        least, most = sure_bounds(filled)
        sure = np.append(least, 0)[:, None] - np.append(most, 0)
        # A bet that the judged cells refute was one of the unlucky ones, and is dropped.
        refuted = bet_bounds > -sure.T
        bounds = np.where(refuted, sure, np.maximum(bet_bounds, sure))
        # Those bounds are about the answers that exist. A missing one could go either way.
        missing = filled.scope.missing * ~filled.scope.unjudgeable
        missing = np.append(missing.sum(axis=1) * filled.scope.pair_weight, 0)
        bounds = bounds - missing[:, None] - missing
        self.low: Floats = bounds[:-1, -1]
        self.high: Floats = -bounds[-1, :-1]
        self.lead: Floats = bounds[:-1, :-1]
        """[i, j]: i's win rate exceeds j's by at least this."""

        field = np.outer(filled.scope.field, filled.scope.field) & ~np.eye(len(least), dtype=bool)
        self.proven: Mask = (self.lead > _ROUNDING) & field
        unproven = ~(self.proven | self.proven.T) & field
        within = self.lead >= -tolerance - _ROUNDING
        self.too_close: Mask = unproven & within & within.T
        # Part of the width between a gap's bounds is permanent, as it comes from failed and missing
        # cells. Calls narrow only the rest. A pair is given up once the rest is at most half the
        # tolerance, or is within both the tolerance and the permanent part.
        # `missing` widened both ends of the bounds above, and `worst_shifts` counts it only once.
        by_item = np.add(*filled.worst_shifts()) + missing[:-1]
        width, permanent = -(self.lead + self.lead.T), by_item[:, None] + by_item
        futile = width - permanent <= np.clip(permanent, tolerance / 2, tolerance) + _ROUNDING
        self.undecidable: Mask = unproven & ~self.too_close & futile
        self.open: Mask = unproven & ~self.too_close & ~futile

    def reconciled(self, win_rates: Floats) -> Floats:
        """The estimates, moved where they must be to agree with the bounds and the proofs."""
        values: Floats = np.clip(win_rates, self.low, self.high)
        for _ in range(len(values)):  # No chain of proven pairs is longer.
            floor = np.where(self.proven, values, -np.inf).max(axis=1)
            if (values > floor).all():
                break
            values = np.maximum(values, floor + _ROUNDING)
        return values
