"""Rules of thumb for what a run will take and show, before it has the verdicts to tell."""

from math import ceil, hypot
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from rmo_async.methods.win_rate.boards import criteria
from rmo_async.methods.win_rate.groups import orders_groups
from rmo_async.methods.win_rate.table import Table
from rmo_async.protocol import Problem
from rmo_async.stats.arrays import Floats
from rmo_async.stats.separation import range_level

# These, and the powers below, were fitted to the random worlds.
_CALLS_AN_ANSWER, _HELPER_CALLS_AN_ANSWER = 1.6, 0.9
_READS_IN_GROUPS = 1.5
_SHARE_OF_CHANCE = 0.5
"""A prompt's win rates vary about this much as they would if its answers were in random order."""


class RunForecast(NamedTuple):
    calls: int
    """Those that are paid for. A group, or several criteria together, is one."""
    smallest_gap: float | None
    """The gap in win rate that these prompts have an even chance to separate."""


def forecast(problem: Problem) -> RunForecast | None:
    table, size = Table(problem), problem.size
    if problem.until != "stable" or table.pooled.any() or not table.prompts:
        return None
    calls, shared = 0.0, set()
    for weights in criteria(table.views).values() or [np.array([x.weight for x in table.views])]:
        views = [view for view, weight in zip(table.views, weights, strict=True) if weight]
        if all(view.together is not None and view.together in shared for view in views):
            # Its own board adds a little to the calls that it shares.
            calls *= 1 + 0.15 * all(x.answers_per_call == 2 for x in views)
            continue
        shared |= {view.together for view in views}
        calls += _calls(problem, table, weights)
    prompts = len(np.unique(table.observation))
    variance = _SHARE_OF_CHANCE * size * (size + 1) / (6 * (size - 1) ** 2) / prompts
    quantile = -stdtrit(max(prompts - 1, 1), range_level(size, problem.delta))
    return RunForecast(round(calls), min(float(quantile * np.sqrt(variance)), 1))


def _calls(problem: Problem, table: Table, weights: Floats) -> float:
    size, calls, pairs = table.size, 0.0, np.zeros(len(weights), bool)
    for oracle in np.flatnonzero(weights).tolist():
        view, cases = table.views[oracle], table.cells[oracle] / (size * (size - 1))
        if view.grades:
            calls += cases * size
        elif orders_groups(problem, view):
            calls += _READS_IN_GROUPS * cases * ceil(size / view.answers_per_call)
        else:
            pairs[oracle] = True
    if not table.cells[pairs].any():
        return calls
    clusters = len(np.unique(table.observation))
    wanted = _CALLS_AN_ANSWER * size * table.prompts
    wanted *= (60 / table.prompts) ** 0.15 * (clusters / table.prompts) ** 0.2
    # Judges that share their prompts must each be sampled, and large fields have more to learn.
    judges = max(table.cells[pairs].sum() / (table.prompts * size * (size - 1)), 1)
    wanted *= judges**0.35 * (max(size, 10) / 10) ** 0.15
    helped = any(not view.weight for view in table.views) * _HELPER_CALLS_AN_ANSWER
    # No run buys more than the table.
    bought = 1 / hypot(1 / wanted, 1 / table.cells[pairs].sum())
    return calls + bought + helped * size * table.prompts
