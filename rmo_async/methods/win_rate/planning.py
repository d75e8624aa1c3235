"""Rules of thumb for what a run will take and show, before it has the verdicts to tell."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from rmo_async.methods.win_rate.joint_model import LEAST_PROMPTS, suits_joint_model
from rmo_async.methods.win_rate.proofs import tolerance_of
from rmo_async.methods.win_rate.table import NONE, CellTable
from rmo_async.protocol import Problem
from rmo_async.stats.separation import range_level

_CALLS_AN_ANSWER = {False: 1.35, True: 1.9}
"""By whether a pair has several cells on a prompt. Such verdicts are noisier than scores."""
_SHARE_OF_FEW_PROMPTS = 0.8
"""Of the cells. So few prompts teach too little to predict many."""
_ERRORS_TO_PROVE = 4
_USUAL_VARIANCE = 0.15
_SHARE_OF_CHANCE = 0.5
"""A prompt's win rates vary about this much as they would if its answers were in random order."""


class RunForecast(NamedTuple):
    calls: int
    smallest_gap: float | None
    """The gap in win rate that these prompts have an even chance to separate."""


def surveys(problem: Problem, table: CellTable) -> bool:
    """Whether a survey should buy the verdicts. The tournament finds the best few sooner."""
    whole_order = problem.top in (None, problem.size) or problem.style_control
    return problem.until == "stable" and (whole_order or problem.slow) and suits_joint_model(table)


def plan(problem: Problem) -> RunForecast | None:
    table, size = CellTable(problem), problem.size
    prompts = len(table.labels.prompts)
    if problem.until != "stable":
        return None
    if problem.finite and prompts < LEAST_PROMPTS and (table.prompt != NONE).all():
        return RunForecast(round(_SHARE_OF_FEW_PROMPTS * table.cells), 1 if prompts > 1 else None)
    if not suits_joint_model(table):
        return None
    calls = min(calls_to_survey(table), calls_to_prove(table, tolerance_of(problem)))
    variance = _SHARE_OF_CHANCE * size * (size + 1) / (6 * (size - 1) ** 2) / prompts
    quantile = -stdtrit(prompts - 1, range_level(size, problem.delta))
    return RunForecast(round(calls), min(float(quantile * np.sqrt(variance)), 1))


def calls_to_survey(table: CellTable) -> float:
    answers = len(table.labels.prompts) * table.items
    several = bool(table.cells > 0.75 * answers * (table.items - 1))
    return float(min(_CALLS_AN_ANSWER[several] * answers, 0.9 * table.cells))


def calls_to_prove(table: CellTable, gap: float, variance: float = _USUAL_VARIANCE) -> float:
    """`variance` is one verdict's, about its prediction."""
    per_call = gap**2 / (_ERRORS_TO_PROVE**2 * table.items * variance)
    return float(1 / (per_call + 1 / table.cells))
