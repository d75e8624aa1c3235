"""The draws that prove: plans rounds, hands out their requests, and takes in the replies."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from rmo_async.methods.win_rate.proofs import Proofs
from rmo_async.methods.win_rate.rounds import Round
from rmo_async.methods.win_rate.sampler import CellSampler
from rmo_async.methods.win_rate.steering import Steering
from rmo_async.methods.win_rate.table import NONE, CellTable
from rmo_async.methods.win_rate.tallies import Tallies
from rmo_async.methods.win_rate.tree_filled import TreeFilled
from rmo_async.methods.win_rate.tree_model import TreeModel
from rmo_async.protocol import CellId, Problem, Reply, Request
from rmo_async.stats.arrays import Floats, Ints, Mask

# Planning passes over all strata and all verdicts, so rounds grow with both.
_STRATA_PER_CALL = 500
_ROUND_SHARE = 1 / 16
_SWEEPS = 4
LAST_SWEEPS = 12


class Tournament:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.table = table = CellTable(problem)
        self.votes = Tallies(table)
        self.model = TreeModel(table)
        self.proofs = Proofs(problem, table, self.votes)
        self.filled = TreeFilled(table, self.votes, self.model)
        self._clocks = CellSampler(table)
        self._steering = Steering(problem, table, self.model.tree.leaf_count, self.proofs.tolerance)
        self.asked = self.answered = 0
        self._unasked: list[Request] = []
        # A round, or the strata of failed cells that are asked again and carry no bet.
        self._unanswered: deque[Round | Ints] = deque()
        self._place = 0
        self._failed: dict[CellId, int] = {}
        self.closed = False
        """Set it to plan no more rounds."""

    @property
    def win_rates(self) -> Floats:
        return self.proofs.reconciled(self.filled.win_rates)

    @property
    def open(self) -> Mask:
        """The unsettled pairs that matter: with `top`, those across the edge of the best K."""
        if self.problem.top is None:
            return self.proofs.open
        best = np.zeros(self.problem.size, dtype=bool)
        best[np.argsort(-self.win_rates, kind="stable")[: self.problem.top]] = True
        return self.proofs.open & np.not_equal.outer(best, best)

    @property
    def in_flight(self) -> Floats:
        """Each stratum's draws that have no reply yet."""
        return np.asarray(self._clocks.drawn - self.votes.count - self.votes.failed)

    @property
    def retrying(self) -> bool:
        return any(not isinstance(batch, Round) for batch in self._unanswered)

    def requests(self, count: int) -> list[Request]:
        """Up to this many more."""
        if len(self._unasked) < count:
            self._plan(count - len(self._unasked))
        while not self._unasked and self.asked == self.answered and self._plan(count):
            pass
        requests, self._unasked = self._unasked[:count], self._unasked[count:]
        self.asked += len(requests)
        return requests

    def retry(self, requests: Sequence[Request]) -> None:
        if requests:
            self._unasked += requests
            self._unanswered.append(np.array([self._failed[request.cell] for request in requests]))

    def absorb(self, replies: Sequence[Reply]) -> None:
        """Take in the next replies, in the order asked."""
        self.answered += len(replies)
        # A proof needs the wealth to be seen above its threshold only once, so look often.
        stride = max(32, self.problem.size**2 // 8, self.answered // 80)
        while self._unanswered:
            batch = self._unanswered[0]
            everything = batch.strata if isinstance(batch, Round) else batch
            end = min(self._place + min(len(replies), stride), len(everything))
            part = slice(self._place, end)
            strata = everything[part]
            if len(everything) and not replies:
                break
            mine, replies = replies[: len(strata)], replies[len(strata) :]
            scores = np.array([np.nan if reply.failed else reply.total for reply in mine])
            cases = np.array([NONE if r.request.case is None else r.request.case for r in mine])
            if isinstance(batch, Round):
                self.proofs.settle(batch, part, scores)
                self.votes.add(strata, cases, scores)
            else:
                self.votes.replace_failures(strata, cases, scores)
            for place in np.flatnonzero(np.isnan(scores) & self.table.finite[strata]).tolist():
                self._failed[mine[place].request.cell] = strata[place]
            self._place = part.stop
            if part.stop == len(everything):
                self._unanswered.popleft()
                self._place = 0
        self.proofs.update(self.votes)

    def refit(self, sweeps: int = LAST_SWEEPS) -> None:
        self.model.fit(self.votes, sweeps)
        self.filled = TreeFilled(self.table, self.votes, self.model)

    def _plan(self, calls: float) -> bool:
        """Draw a round of at least about this many calls, unless no cell could help."""
        if self.closed or not self.open.any():
            return False
        self.refit(_SWEEPS)
        clocks = self._clocks
        least = min(len(self.table.size) / _STRATA_PER_CALL, self.asked)
        rates = self._steering.rates(
            self.filled,
            self.open,
            clocks.undrawn,
            self.in_flight,
            max(calls, least, self.answered * _ROUND_SHARE),
        )
        if rates is None:
            return False
        round = Round(self.table, clocks, self.filled.forecast, rates)
        self._unanswered.append(round)
        self._unasked += clocks.requests(round.strata)
        return True
