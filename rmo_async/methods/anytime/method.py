"""The method's options, and the loop that keeps bursts in flight."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from rmo_async.errors import InputError
from rmo_async.methods.anytime.audit import Audit
from rmo_async.methods.anytime.bets import PairBets
from rmo_async.methods.anytime.claims import Claims
from rmo_async.methods.anytime.findings import estimate, head_to_head
from rmo_async.methods.anytime.knockout import Knockout
from rmo_async.methods.anytime.neighbours import Neighbours
from rmo_async.methods.anytime.oracle_choice import OracleChooser
from rmo_async.methods.anytime.order import OrderSampler
from rmo_async.methods.anytime.sampling import RequestSampler, margins
from rmo_async.methods.anytime.sharpness import Sharpness
from rmo_async.methods.anytime.table import DRAWN, FAILED, Bursts, PairTable
from rmo_async.methods.limits import check_pairs_fit
from rmo_async.methods.unread import UnreadVerdicts, with_unranked
from rmo_async.protocol import Estimate, Problem, Reply, Request, Routine, RunEnded, Step
from rmo_async.stats.arrays import Floats, Ints
from rmo_async.stats.closure import respecting
from rmo_async.stats.seeds import hash_seed

MAX_ITEMS_TIMES_ORACLES = 2**18
# The method resumes when this share of the calls in flight has come back.
_REFILL = 0.5


@dataclass(frozen=True, kw_only=True)
class RmoAnytime:
    """Ranks by who beats whom, if the oracles agree on each pair's winner and form no cycle."""

    name: ClassVar[str] = "rmo-anytime"

    ordered: bool = True
    """With `top=K`: False wants only the set, and doesn't pay to separate close items in it."""
    audit: bool = True
    """Spend a few calls on looking for evidence against the assumptions."""

    def __call__(self, problem: Problem) -> Routine[Estimate]:
        check_pairs_fit(problem)
        oracles = sum(bool(view.weight) for view in problem.oracles)
        if problem.size * oracles > MAX_ITEMS_TIMES_ORACLES:
            raise InputError(
                f"rmo-anytime got {problem.size:,} items and {oracles:,} oracles, and their "
                f"product is limited to {MAX_ITEMS_TIMES_ORACLES:,}. Pool some of the oracles."
            )
        return AnytimeRun(self, problem).play()


class AnytimeRun:
    def __init__(self, options: RmoAnytime, problem: Problem) -> None:
        self._options, self._problem = options, problem
        random = np.random.default_rng(hash_seed(problem.seed, options.name))
        top = problem.top
        if top is not None and options.ordered and top >= problem.size - 1:
            top = None
        table = self._table = PairTable(problem)
        self._model = Sharpness(table)
        tolerance = problem.tolerance_or_default
        self._bets = PairBets(table, self._model.forecast, problem.delta, tolerance)
        self._requests = RequestSampler(problem, table)
        chooser = self._chooser = OracleChooser(table, self._model, random)
        claims = self._claims = Claims(problem, table, top)
        self._audit = Audit(table, claims, chooser.costs, random)
        self._steering = (
            Neighbours(table, chooser, claims, random)
            if top is None
            else Knockout(
                table,
                chooser,
                claims,
                random,
                top=top,
                ordered=options.ordered,
                planned_calls=problem.planned_calls,
            )
        )
        self._unread = UnreadVerdicts(problem)
        self._in_flight: deque[tuple[int, int, int]] = deque()
        """(row, oracle, draws), oldest first."""

    def play(self) -> Routine[Estimate]:
        self._problem.publish(self._estimate)
        self._problem.conclude_with(self._final_answer)
        try:
            while (requests := self._next_requests()) or self._in_flight:
                self._absorb((yield Step(requests, self._replies_to_wait_for())))
        except RunEnded as ended:
            self._absorb(ended.replies)
        return self._estimate()

    def _next_requests(self) -> list[Request]:
        requests = self._send(self._steering.bursts())
        if self._options.audit:
            requests += self._send(self._audit.bursts(finishing=not self._in_flight))
        return requests

    def _send(self, bursts: Bursts) -> list[Request]:
        if not len(bursts.rows):
            return []
        self._table.send(bursts.rows)
        self._in_flight.extend(zip(*(column.tolist() for column in bursts), strict=True))
        return self._requests.requests(bursts)

    def _replies_to_wait_for(self) -> int:
        ends = np.cumsum([draws for _, _, draws in self._in_flight])
        return int(ends[np.searchsorted(ends, _REFILL * ends[-1])])

    def _absorb(self, replies: list[Reply]) -> None:
        if not replies:
            return
        self._unread.note(replies)
        landed, position = [], 0
        while position < len(replies):
            row, oracle, draws = self._in_flight.popleft()
            landed.append((row, oracle, min(draws, len(replies) - position)))
            position += draws
        bursts = Bursts(*np.array(landed).T)
        self._settle(bursts, margins(replies))
        self._steering.learn(self._chooser.review(np.unique(bursts.rows)))

    def _settle(self, bursts: Bursts, values: Floats) -> None:
        capital, rows = self._claims.capital, bursts.rows
        before = capital.log_capital(rows)
        growth = self._bets.settle(bursts, values)
        capital.collect(rows, growth.final)
        self._claims.update(rows, before + growth.peak)
        self._table.busy[rows] = False

    def _estimate(self) -> Estimate:
        order = self._steering.best_order(np.random.default_rng(self._table.calls))
        return estimate(self._problem, self._table, self._model, self._claims, order)

    def _final_answer(self, late: Sequence[Reply]) -> Estimate:
        problem, table, found = self._problem, self._table, self._estimate()
        if unread := self._unread.replies(late):
            order = self._order_with(unread).tolist()
            found = replace(found, order=order, head_to_head=head_to_head(problem, table))
        judged = (table.tally[..., DRAWN] > table.tally[..., FAILED]).any(axis=1)
        return with_unranked(found, problem, set(table.ends[judged].ravel().tolist()))

    def _order_with(self, unread: list[Reply]) -> Ints:
        table, read = self._table, self._table.calls
        table.add_unread(unread)
        rows = self._chooser.review(np.arange(table.count))
        random = np.random.default_rng(table.calls)
        if table.calls < 2 * read:
            self._steering.learn(rows)
            return self._steering.best_order(random)
        # The steering has seen too little for its order to be a good start.
        sampler = OrderSampler(self._problem.size, random)
        sampler.order = np.argsort(-table.net_wins(), kind="stable")
        sampler.set_odds(table.ends[rows], table.odds[rows])
        return respecting(sampler.estimate(random), self._claims.order.beats)
