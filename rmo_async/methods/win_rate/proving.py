"""Lets the tournament buy alone: to settle every pair, or on a table that suits no survey."""

from collections.abc import Callable, Sequence

from rmo_async.methods.failed_cells import FailedCells
from rmo_async.methods.win_rate.filled import FitSummary
from rmo_async.methods.win_rate.known_replies import KnownReplies
from rmo_async.methods.win_rate.prompt_variance import PromptVariance, importance
from rmo_async.methods.win_rate.tournament import Tournament
from rmo_async.methods.win_rate.tree_filled import TreeFilled
from rmo_async.protocol import Reply, Step

_GROWTH_BETWEEN_LOOKS = 1.1


class Proving:
    model = None

    def __init__(
        self,
        tournament: Tournament,
        verdicts: KnownReplies,
        prove: Callable[[FailedCells], Step | None],
    ) -> None:
        self._tournament, self._verdicts, self._prove = tournament, verdicts, prove
        problem = tournament.problem
        self._failures = FailedCells(problem)
        self._may_be_stable = problem.until == "stable" and problem.finite
        self._next_look = 0.0

    @property
    def summary(self) -> FitSummary:
        return self._tournament.filled.summary

    def next_step(self) -> Step | None:
        tournament = self._tournament
        if self._may_be_stable and tournament.answered > self._next_look:
            self._next_look = tournament.answered * _GROWTH_BETWEEN_LOOKS
            tournament.closed = self._stable_once_answered()
            self._may_be_stable = not tournament.closed
        return self._prove(self._failures)

    def absorb(self, replies: Sequence[Reply]) -> None:
        self._failures.note(replies)
        self._verdicts.add(replies)
        self._tournament.absorb(replies)

    def _stable_once_answered(self) -> bool:
        tournament = self._tournament
        # The tournament's own view is as old as its last plan, and its votes have moved on.
        filled = TreeFilled(tournament.table, tournament.votes, tournament.model)
        over_prompts = PromptVariance(filled)
        error, _ = filled.doubt(tournament.in_flight + tournament.votes.failed)
        weights = importance(filled.win_rates, error, tournament.problem.top)
        return over_prompts.prompts != 1 and bool(weights @ (error - over_prompts.enough()) <= 0)
