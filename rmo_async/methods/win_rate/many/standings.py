"""Turns the judges' win rates into the rows of a leaderboard."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.special import logit, ndtr, ndtri

from rmo_async.methods.win_rate.boards import MOST_JUDGE_BOARDS, criteria
from rmo_async.methods.win_rate.many.cells import Cells
from rmo_async.methods.win_rate.many.compared import Compared
from rmo_async.methods.win_rate.many.graded import Graded
from rmo_async.methods.win_rate.many.win_rates import WinRates, shrunk, weighted_mean
from rmo_async.methods.win_rate.standings import intervals
from rmo_async.protocol import Problem, Reply
from rmo_async.results.findings import Board, Interval, Standing
from rmo_async.stats.arrays import Floats, Mask
from rmo_async.stats.bradley_terry import ELO_MEAN, ELO_PER_LOGIT

SWEEPS_AFRESH = 20


class Leaderboard:
    """By some of the oracles."""

    def __init__(self, problem: Problem, cells: Cells, oracles: Sequence[int]) -> None:
        self._problem = problem
        self.graded = [Graded(problem, x, cells.weights[x]) for x in oracles if x in cells.graders]
        comparing = [oracle for oracle in oracles if oracle not in cells.graders]
        self.compared = Compared(problem.size, cells, comparing) if comparing else None
        self._parts: list[Graded | Compared] = [*self.graded, *filter(None, [self.compared])]
        self._weights = [part.weight for part in self._parts]

    def add(self, replies: Sequence[Reply], sweeps: int) -> None:
        for part in self._parts:
            part.add(replies, sweeps)
        self.rates: WinRates = weighted_mean([x.win_rates() for x in self._parts], self._weights)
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


def boards(problem: Problem, cells: Cells, replies: Sequence[Reply]) -> dict[str, Board]:
    """A leaderboard for each criterion and judge, if there are several, from its own verdicts."""
    views, judges = problem.oracles, np.flatnonzero(cells.weights).tolist()
    scopes: list[tuple[Literal["criterion", "judge"], str, list[int]]] = [
        ("criterion", name, own)
        for name, weights in criteria(views).items()
        if (own := [oracle for oracle in judges if weights[oracle]])
    ]
    if 1 < len(judges) <= MOST_JUDGE_BOARDS:
        # A criterion's only judge has that board already.
        shown = [oracles for _, _, oracles in scopes]
        scopes += [("judge", views[x].name, [x]) for x in judges if [x] not in shown]
    found: dict[str, Board] = {}
    for kind, name, oracles in scopes:
        board = Leaderboard(replace(problem, top=None), cells, oracles)
        board.add(replies, SWEEPS_AFRESH)
        if standings := board.standings(board.order()):
            key = f"{kind} {name}" if name in found else name
            found[key] = Board(kind=kind, order=list(standings), standings=standings)
    return found


def _relative_to(ratings: Floats, baseline: int) -> Floats:
    """A gap's interval has the errors of both its ratings."""
    reach = ratings - ratings[0]
    gaps = ratings[0] - ratings[0, baseline]
    gaps = gaps + [[0], [-1], [1]] * np.hypot(reach, reach[[0, 2, 1], baseline, None])
    gaps[:, baseline] = 0
    return np.asarray(gaps)
