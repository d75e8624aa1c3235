"""The results that several budgets would give, from one run: the path never depends on them."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from rmo_async import Budget
from rmo_async.methods.failed_cells import FailedCells
from rmo_async.methods.win_rate import WinRate
from rmo_async.methods.win_rate.tournament import Tournament
from rmo_async.protocol import Reply
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.queries import Queries
from rmo_async.stats.closure import pairs_of, reachable
from rmo_async.testing.simulation import Instance


class Marks(NamedTuple):
    misordered: float
    right_top_3: float
    share_proven: float = 0.0
    false_claims: float = 0.0
    helper_calls: float = 0.0


def marks(instance: Instance, scores, proven=None) -> Marks:
    """Ties in the scores fall in the items' order, as a leaderboard's would."""
    truth = np.array([instance.win_rates[item] for item in instance.items])
    ranked = truth[np.argsort(-scores, kind="stable")]
    misordered = np.triu(ranked[:, None] < ranked - 1e-11).sum()
    right = ranked[:3].min() >= ranked[3:].max(initial=0) - 1e-11
    if proven is None:
        return Marks(misordered, right)
    proven = reachable(len(truth), pairs_of(proven))
    false = proven & (truth[:, None] <= truth + 1e-11)
    return Marks(misordered, right, 2 * proven.sum() / len(truth) / (len(truth) - 1), false.any())


def stops(
    instance: Instance, budgets: Sequence[int], seed: int, method: WinRate | None = None, **options
) -> Iterator[Tournament]:
    """The run as each budget would leave it. Calls to helpers are not counted."""
    job = Job.checked(
        instance.items, instance.oracles, seed=seed, budget=Budget(calls=max(budgets)), **options
    )
    problem, queries, method = job.problem(None), Queries(job), method or WinRate()
    tournament, failures = Tournament(problem), FailedCells(problem)
    waiting, replies, paid = sorted(budgets), [], []
    while step := method.next_step(tournament, failures):
        for request in step.ask:
            oracle = job.oracles[request.oracle]
            if oracle.weight:
                paid.append(len(replies))
            ((query, _),) = queries.expand(request)
            replies.append(Reply(request, oracle.compare_now(query), 1, 0))
        seen = tournament.answered
        while len(paid) > waiting[0] and paid[waiting[0]] < seen + step.wait:
            stopped = deepcopy(tournament, {id(one): one for one in (problem, tournament.table)})
            stopped.absorb(replies[seen : paid[waiting.pop(0)]])
            stopped.refit()
            yield stopped
            if not waiting:
                return
        tournament.absorb(replies[seen : seen + step.wait])
    tournament.refit()
    yield from [tournament] * len(waiting)


def curve(instance: Instance, budgets: Sequence[int], seed: int, **options) -> list[Marks]:
    return [
        marks(instance, stop.win_rates, stop.proofs.proven)._replace(
            helper_calls=stop.votes.count @ (stop.table.weight == 0)
        )
        for stop in stops(instance, budgets, seed, **options)
    ]
