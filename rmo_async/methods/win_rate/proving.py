"""Lets the tournament buy alone: to settle every pair, or on a table that suits no survey."""

from collections.abc import Callable, Sequence

from rmo_async.methods.failed_cells import FailedCells
from rmo_async.methods.win_rate.outlook import Outlook, TreeOutlook
from rmo_async.methods.win_rate.spread import Spread
from rmo_async.methods.win_rate.tournament import Tournament
from rmo_async.methods.win_rate.verdicts import Verdicts
from rmo_async.protocol import Reply, Step

_GROWTH_BETWEEN_LOOKS = 1.1


class Proving:
    model = None

    def __init__(
        self,
        tournament: Tournament,
        verdicts: Verdicts,
        prove: Callable[[FailedCells], Step | None],
    ) -> None:
        self._tournament, self._verdicts, self._prove = tournament, verdicts, prove
        problem = tournament.problem
        self._failures = FailedCells(problem)
        self._may_be_stable = problem.until == "stable" and problem.finite
        self._next_look = 0.0

    @property
    def outlook(self) -> Outlook:
        return self._tournament.outlook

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
        outlook = TreeOutlook(tournament.table, tournament.votes, tournament.model)
        spread = Spread(outlook)
        stakes = spread.stakes(tournament.problem.top)
        coming = tournament.in_flight + tournament.votes.failed
        return spread.prompts != 1 and bool(stakes @ outlook.error(coming) <= spread.enough(stakes))
