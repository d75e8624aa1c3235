"""Buys the verdicts that say most about new prompts, and stops when more would add little.

The tournament goes on beside it, at a slower pace, and is shown only the replies to its own draws.
So its bets are as sound as if it ran alone, and its random draws keep the greedy ones honest.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from math import ceil

import numpy as np

from rmo_async.methods.failed_cells import FailedCells
from rmo_async.methods.win_rate.filled import FilledTable, FitSummary
from rmo_async.methods.win_rate.joint_filled import JointFilled, RemainingError
from rmo_async.methods.win_rate.joint_model import JointModel
from rmo_async.methods.win_rate.known_replies import KnownReplies
from rmo_async.methods.win_rate.planning import calls_to_prove, calls_to_survey
from rmo_async.methods.win_rate.prompt_variance import PromptVariance, importance
from rmo_async.methods.win_rate.steering import relative_prices
from rmo_async.methods.win_rate.table import CellTable
from rmo_async.methods.win_rate.tournament import Tournament
from rmo_async.protocol import CellId, Reply, Request, Step
from rmo_async.stats.arrays import Floats, Ints

_TOURNAMENT_SHARE = 0.15
_LEAST_AHEAD = 48
_GROWTH_BETWEEN_AIMS = 1.25
# All of these are in calls for each answer.
_AHEAD = 0.125
_LEAST_STEP = 0.02
_PICKS_AT_ONCE = 0.125
_SLOW_OPENING = (0.45, 0.4)
_SLOW_THIRD_SHARE = 0.8
"""Of what is thought to remain. The fourth round is the last."""
_SLOW_LAST_AIM = 0.85
"""Cells chosen all at once teach less than the linear plan expects, and no round follows."""


class Survey:
    def __init__(
        self,
        tournament: Tournament,
        verdicts: KnownReplies,
        prove: Callable[[FailedCells], Step | None],
        look_ahead: float,
    ) -> None:
        """`prove` gives the tournament's next step, as it would be if it ran alone."""
        self._tournament, self._verdicts, self._prove = tournament, verdicts, prove
        self._problem, self._table = problem, table = tournament.problem, tournament.table
        self._answers = len(table.labels.prompts) * table.items
        self._window = max(int(look_ahead * _AHEAD * self._answers), _LEAST_AHEAD)
        self._failures = FailedCells(problem)
        self._failures.note(reply for reply in problem.stored if not reply.has_verdict)
        self._slow = problem.slow
        self._opening = not self._slow
        self._rounds = 0
        self._enough: Floats = np.ones(table.items)
        self._next_aim = 0.0
        self._outstanding: dict[CellId, Request] = {}
        self._for_tournament: deque[Request] = deque()
        self.model = JointModel(table)
        self._summary: FitSummary | None = None
        # The jitter breaks ties between cells that look alike.
        self._appeal = (1 + table.key % 1024 / 50_000) / relative_prices(problem)[table.oracle]

    @property
    def summary(self) -> FitSummary:
        return self._summary or self._tournament.filled.summary

    def next_step(self) -> Step | None:
        # Proofs are about the plain order, and settle nothing of the controlled one.
        while self._tournament.open.any() or self._problem.style_control:
            self._opening = self._opening and self._proving_is_cheaper(self._tournament.filled)
            step = self._opening_step() if self._opening else self._survey_step()
            if step is None:
                break
            ask = self._register([*step.ask, *self._failures.due()])
            if self._outstanding:
                return Step(ask, min(step.wait, len(self._outstanding)))
            self.absorb([])
        ask = self._register(self._failures.due(finishing=True))
        return Step(ask, len(self._outstanding)) if ask else None

    def absorb(self, replies: Sequence[Reply]) -> None:
        self._failures.note(replies)
        self._verdicts.add(replies)
        for reply in replies:
            del self._outstanding[reply.request.cell]
        ready, waiting = [], self._for_tournament
        while waiting and (known := self._verdicts.reply_to(waiting[0])):
            ready.append(known)
            waiting.popleft()
        if ready:
            self._tournament.absorb(ready)

    def _register(self, requests: list[Request]) -> list[Request]:
        self._outstanding.update((request.cell, request) for request in requests)
        return requests

    def _unbought(self, draws: Sequence[Request]) -> list[Request]:
        """Take on the tournament's draws, and return those that still need asking."""
        self._for_tournament += draws
        return [
            draw
            for draw in draws
            if not (self._verdicts.reply_to(draw) or draw.cell in self._outstanding)
        ]

    def _opening_step(self) -> Step | None:
        # The survey asks again for failed cells, so the tournament is told of none.
        step = self._prove(FailedCells(self._problem))
        return step and Step(self._unbought(step.ask), step.wait)

    def _proving_is_cheaper(self, filled: FilledTable) -> bool:
        """Whether every pair may well be settled before the survey would end."""
        if self._problem.style_control:
            return False
        table, tournament, known = self._table, self._tournament, len(self._verdicts)
        variance, tolerance = filled.forecast.variance.mean(), tournament.proofs.tolerance
        gaps = np.abs(filled.win_rates[:, None] - filled.win_rates)[tournament.open]
        margin = np.maximum(gaps, tolerance - gaps).min()
        error = np.sqrt(table.items * variance / (filled.votes.count.sum() + 1))
        # In a whole order, some two neighbours are no further apart than this.
        widest = 1 if self._problem.top else max(1 / (table.items - 1), tolerance)
        to_prove = calls_to_prove(table, min(margin + error / 2, widest), variance)
        to_prove -= tournament.answered
        return bool(max(to_prove, 0) < calls_to_survey(table) - known)

    def _survey_step(self) -> Step | None:
        if self._slow and self._rounds == len(_SLOW_OPENING) + 2:
            return None
        table, votes = self._table, self._verdicts.votes(self._table, trust_retried=True)
        self.model.fit(votes)
        filled = JointFilled(table, votes, self.model)
        self._summary = filled.summary
        # Buying around a failure is futile, since claims must allow for it all the same.
        coming = np.union1d(np.flatnonzero(votes.failed), self._strata(self._outstanding.values()))
        remaining = RemainingError(filled, coming)
        error = remaining.variance
        top = None if self._problem.style_control else self._problem.top
        weights = importance(filled.win_rates, error, top)
        # The aim drifts slowly, so it is worked out again only now and then, and before stopping.
        if len(self._verdicts) >= self._next_aim or weights @ (error - self._enough) <= 0:
            self._enough = PromptVariance(filled).enough()
            self._next_aim = _GROWTH_BETWEEN_AIMS * len(self._verdicts)
        excess = float(weights @ error) / max(float(weights @ self._enough), 1e-300)
        if excess <= 1 or not (filled.unseen.sum() - len(coming)):
            return Step([], len(self._outstanding)) if self._outstanding else None

        room = self._room(excess)
        share = 1 if not self._slow and self._proving_is_cheaper(filled) else _TOURNAMENT_SHARE
        ask = self._unbought(self._tournament.requests(ceil(share * room)))
        coming = np.union1d(coming, self._strata(ask))
        if share < 1 or not ask:
            last = self._slow and self._rounds > len(_SLOW_OPENING)
            most = np.inf if last else room - len(ask)
            self._enough = self._enough * (_SLOW_LAST_AIM if last else 1)
            ask += table.requests(self._picks(filled, remaining, weights, coming, most))
        self._rounds += 1
        outstanding = len(self._outstanding) + len(ask)
        wait = outstanding if self._slow else ceil(outstanding / 2)
        return Step(ask, wait) if wait else None

    def _room(self, excess: float) -> int:
        """How many calls to add now, if the doubt is `excess` times what would be enough."""
        # Near the end, each call an answer divides the doubt by about eight.
        remaining = self._answers * max(np.log(excess) / np.log(8), _LEAST_STEP)
        if not self._slow:
            return max(ceil(min(self._window - len(self._outstanding), remaining)), 1)
        if self._rounds >= len(_SLOW_OPENING):
            return ceil(remaining * _SLOW_THIRD_SHARE)
        # A budget that ends the run early should still see four rounds.
        planned = (self._problem.planned_calls or np.inf) / 4
        return ceil(min(_SLOW_OPENING[self._rounds] * self._answers, planned, remaining))

    def _picks(
        self,
        filled: JointFilled,
        remaining: RemainingError,
        weights: Floats,
        coming: Ints,
        most: float,
    ) -> Ints:
        """The best cells, a few at a time, until they are `most` or should be enough."""
        table, picks = self._table, coming[:0]
        while len(picks) < most:
            taken = np.concatenate((coming, picks))
            if len(picks):
                remaining = RemainingError(filled, taken)
            wanting = weights @ (remaining.variance - self._enough)
            if wanting <= 0:
                break
            gains = remaining.gains(weights) * filled.unseen
            gains[taken] = 0
            count = ceil(min(most - len(picks), _PICKS_AT_ONCE * self._answers))
            best = _disjoint(table, gains * self._appeal, count)
            if not len(best):
                break
            needed = np.searchsorted(np.cumsum(gains[best]), wanting) + 1
            picks = np.append(picks, best[: max(needed, ceil(_LEAST_STEP * self._answers))])
        return picks

    def _strata(self, requests: Iterable[Request]) -> Ints:
        cells = np.array([request.cell for request in requests], np.intp).reshape(-1, 4)
        return self._table.strata_of(*cells.T)


def _disjoint(table: CellTable, gains: Floats, count: int) -> Ints:
    """Up to `count` of the best cells, no two of which share an answer, as those would overlap."""
    considered = min(3 * count * table.items, len(gains))
    cells = np.argpartition(-gains, considered - 1)[:considered]
    cells = cells[np.argsort(-gains[cells], kind="stable")]
    cells = cells[gains[cells] > 0]
    first = table.prompt[cells] * table.items
    answers = (first + table.left[cells]).tolist(), (first + table.right[cells]).tolist()
    chosen: list[int] = []
    used: set[int] = set()
    for cell, left, right in zip(cells.tolist(), *answers, strict=True):
        if left not in used and right not in used:
            used.update((left, right))
            chosen.append(cell)
            if len(chosen) == count:
                break
    return np.array(chosen, np.intp)
