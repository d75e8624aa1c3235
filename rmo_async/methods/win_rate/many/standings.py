"""Turns the judges' win rates into the rows of a leaderboard."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit, ndtr, ndtri

from rmo_async.methods.win_rate.boards import board_scopes
from rmo_async.methods.win_rate.many.cells import OracleCells
from rmo_async.methods.win_rate.many.compared import Compared
from rmo_async.methods.win_rate.many.graded import Graded
from rmo_async.methods.win_rate.many.win_rates import RateEstimates, shrunk, weighted_mean
from rmo_async.methods.win_rate.standings import intervals
from rmo_async.protocol import Problem, Reply
from rmo_async.results.findings import Board, Interval, Standing
from rmo_async.stats.arrays import Floats, Mask
from rmo_async.stats.bradley_terry import ELO_MEAN, ELO_PER_LOGIT

SWEEPS_AFRESH = 20


class BoardFit:
    """The win rates that some of the oracles give, kept up to date as their replies come."""

    def __init__(self, problem: Problem, cells: OracleCells, oracles: Sequence[int]) -> None:
        self._problem = problem
        self.graded = [Graded(problem, x, cells.weights[x]) for x in oracles if x in cells.graders]
        comparing = [oracle for oracle in oracles if oracle not in cells.graders]
        self.compared = Compared(problem.size, cells, comparing) if comparing else None
        self._parts: list[Graded | Compared] = [*self.graded, *filter(None, [self.compared])]
        self._weights = [part.weight for part in self._parts]

    def add(self, replies: Sequence[Reply], sweeps: int) -> None:
        for part in self._parts:
            part.add(replies, sweeps)
        self.rates: RateEstimates = weighted_mean(
            [x.win_rates() for x in self._parts], self._weights
        )
        self.judged: Mask = np.any([part.judged for part in self._parts], axis=0)

    def order(self) -> list[int]:
        """Of the items that have a verdict, best first."""
        order = np.argsort(-self.rates.value, kind="stable")
        return list(order[self.judged[order]].tolist())

    def standings(self, rows: Sequence[int]) -> dict[str, Standing]:
        problem, rates = self._problem, self.rates
        quantile, baseline = ndtri(1 - problem.delta / 2), problem.baseline
        low, high = rates.bounds(quantile)
        value = rates.value
        win_rates = np.stack((value, np.minimum(ndtr(low), value), np.maximum(ndtr(high), value)))
        ratings = ELO_PER_LOGIT * logit(shrunk(win_rates, problem.size))
        against: Sequence[Interval | None] = [None] * len(rows)
        if baseline is not None:
            ratings = _relative_to(ratings, baseline)
            scores = [part.against(baseline, quantile) for part in self._parts]
            means = np.average(scores, axis=0, weights=self._weights)
            means[:, baseline] = 0.5
            against = intervals(means[:, rows])
        # Among few items, what one loses the others gain.
        low, high = rates.bounds(quantile * problem.size / (problem.size - 1))
        descending = np.sort(-rates.level)
        best = np.searchsorted(descending, -high) + 1
        worst = np.searchsorted(descending, -low, side="right")
        top = problem.top if problem.top != problem.size else None
        chances = rates.top_chances(top)[rows].tolist() if top else [None] * len(rows)
        return {
            problem.items[item]: Standing(
                rate,
                rating,
                top_chance=chance,
                likely_ranks=(best.item(item), worst.item(item)),
                against_baseline=score,
            )
            for item, rate, rating, chance, score in zip(
                rows,
                intervals(win_rates[:, rows]),
                intervals(ELO_MEAN + ratings[:, rows]),
                chances,
                against,
                strict=True,
            )
        }


def boards(problem: Problem, cells: OracleCells, replies: Sequence[Reply]) -> dict[str, Board]:
    """A leaderboard for each criterion and judge, if there are several, from its own verdicts."""
    oracles = [reply.request.oracle for reply in replies if reply.has_verdict]
    verdicts = np.bincount(oracles, minlength=len(problem.oracles)).astype(float)
    found: dict[str, Board] = {}
    for name, scope in board_scopes(problem.oracles, verdicts).items():
        if own := np.flatnonzero(scope.weights * cells.weights).tolist():
            board = BoardFit(replace(problem, top=None), cells, own)
            board.add(replies, SWEEPS_AFRESH)
            if rows := board.standings(board.order()):
                found[name] = Board(kind=scope.kind, order=list(rows), standings=rows)
    return found


def _relative_to(ratings: Floats, baseline: int) -> Floats:
    """A gap's interval has the errors of both its ratings."""
    reach = ratings - ratings[0]
    gaps = ratings[0] - ratings[0, baseline]
    gaps = gaps + [[0], [-1], [1]] * np.hypot(reach, reach[[0, 2, 1], baseline, None])
    gaps[:, baseline] = 0
    return np.asarray(gaps)
