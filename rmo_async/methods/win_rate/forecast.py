"""Rules of thumb for what a run will take and show, before it has the verdicts to tell."""

from collections import defaultdict
from collections.abc import Hashable
from math import ceil, hypot, log
from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.boards import criteria
from rmo_async.methods.win_rate.groups import orders_groups
from rmo_async.methods.win_rate.rounds import OVERSHOOT
from rmo_async.methods.win_rate.run import Run
from rmo_async.methods.win_rate.table import Table, cases_by_item
from rmo_async.protocol import Problem
from rmo_async.stats.arrays import Floats, Mask
from rmo_async.stats.separation import tukey_threshold

# These, and the powers below, were fitted to the random worlds of benchmarks/win_rate.
_CALLS_PER_ANSWER, _HELPER_CALLS_PER_ANSWER = 1.6, 0.9
_READS_IN_GROUPS = 1.5
_SHARE_PER_LOG_EXCESS = 0.27
"""Buying this share of a whole run's calls divides the error variance by about e."""
_SHARE_OF_RANDOM_VARIANCE = 0.5
"""A gap on one prompt has about this share of the variance that a random order would give it."""


class RunForecast(NamedTuple):
    calls: int
    """Those still to be paid for. A group, or several criteria together, is one."""
    smallest_gap: float | None
    """The gap in win rate that these prompts have an even chance to separate."""


def forecast(problem: Problem) -> RunForecast | None:
    table, size = Table(problem), problem.size
    if problem.until != "stable" or table.pooled.any() or not table.prompts:
        return None
    calls, shared = 0.0, set()
    boards = [*criteria(table.views).values()] or [table.weights]
    has_verdicts = any(reply.has_verdict for reply in problem.stored)
    excesses = Run(problem, 1).excesses()[-len(boards) :] if has_verdicts else [0] * len(boards)
    for weights, excess in zip(boards, excesses, strict=True):
        views = [view for view, weight in zip(table.views, weights, strict=True) if weight]
        if all(view.together is not None and view.together in shared for view in views):
            # This criterion shares another's calls. With pairs, its own board asks for a few more.
            calls *= 1.15 if all(x.answers_per_call == 2 for x in views) else 1
            continue
        shared |= {view.together for view in views}
        calls += _calls(problem, table, weights, excess)
    # These are bought whatever the error is. One call serves a group, and criteria that share it.
    unfinished = {
        (table.views[x.oracle].together or x.oracle, x.shown or x.pair, x.case)
        for x in problem.unfinished
    }
    prompts = len(np.unique(table.observation))
    variance = _SHARE_OF_RANDOM_VARIANCE * size * (size + 1) / (6 * (size - 1) ** 2) / prompts
    gap = tukey_threshold(size, prompts, problem.delta) * variance**0.5
    return RunForecast(max(round(calls), len(unfinished)), min(gap, 1))


def _calls(problem: Problem, table: Table, weights: Floats, excess: float) -> float:
    size, calls, pairs = table.size, 0.0, np.zeros(len(weights), bool)
    for oracle in np.flatnonzero(weights).tolist():
        view = table.views[oracle]
        if view.grades:
            calls += sum(_unseen_answers(problem, oracle))
        elif orders_groups(problem, view):
            groups = (ceil(x / view.answers_per_call) for x in _unseen_answers(problem, oracle))
            calls += _READS_IN_GROUPS * sum(groups)
        else:
            pairs[oracle] = True
    if not table.cell_counts[pairs].any():
        return calls
    clusters = len(np.unique(table.observation))
    wanted = _CALLS_PER_ANSWER * size * table.prompts
    wanted *= (60 / table.prompts) ** 0.15 * (clusters / table.prompts) ** 0.2
    # Judges that share their prompts must each be sampled, and large fields have more to learn.
    judges = max(table.cell_counts[pairs].sum() / (table.prompts * size * (size - 1)), 1)
    wanted *= judges**0.35 * (max(size, 10) / 10) ** 0.15
    helped = any(not view.weight for view in table.views) * _HELPER_CALLS_PER_ANSWER
    # A smooth minimum, since no run buys more than the table.
    bought = 1 / hypot(1 / wanted, 1 / table.cell_counts[pairs].sum())
    return calls + _share_left(problem, pairs, excess) * (bought + helped * size * table.prompts)


def _share_left(problem: Problem, judges: Mask, excess: float) -> float:
    """The share of a whole run's calls still to buy: all of those for a new item or judge, and
    for the others, enough to remove their `excess`."""
    judged = [x.request for x in problem.stored if x.has_verdict and judges[x.request.oracle]]
    old_items = len({item for request in judged for item in request.pair}) / problem.size
    old_judges = len({request.oracle for request in judged}) / int(judges.sum())
    # With a new judge, the excess is that judge's own, which is counted already.
    log_excess = log(max(OVERSHOOT * excess, 1)) if old_judges == 1 else 0
    needed = _SHARE_PER_LOG_EXCESS * log_excess
    return 1 - old_items * old_judges * (1 - min(needed, 1))


def _unseen_answers(problem: Problem, oracle: int) -> list[int]:
    """For each case, the number of answers that this oracle has not yet been shown."""
    view, seen = problem.oracles[oracle], defaultdict[Hashable, set[int]](set)
    for request, *_ in problem.stored:
        if request.oracle == oracle:
            seen[view.cases(*request.pair)[request.case or 0]].update(request.pair)
    items_of, _ = cases_by_item(view, problem.size)
    return [len(set(items) - seen[case]) for case, items in items_of.items()]
