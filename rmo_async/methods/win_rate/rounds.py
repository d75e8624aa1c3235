"""How large a round should be, and how it is split between chosen cells and random draws.

An *answer* is one item on one prompt. The constants were tuned on the worlds of
benchmarks/win_rate, for few calls in few rounds.
"""

from collections.abc import Collection
from math import ceil
from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.choice import Slots, most_informative
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.goals import Goal
from rmo_async.methods.win_rate.table import Cell
from rmo_async.protocol import Problem
from rmo_async.stats.arrays import Floats

# A round's size, in calls per answer.
_LEAST_ROUND, _USUAL_ROUND, _LARGEST_ROUND = 0.02, 0.125, 0.5
# How much one more call per answer can take off the logarithm of the error variance.
_SLOWEST_FALL, _FASTEST_FALL = 0.7, 3.0
# Aiming this far beyond the goal saves a tail of tiny rounds.
OVERSHOOT = 1.04
# A larger excess comes from too few verdicts to forecast anything.
_LARGEST_EXCESS = 30
# Where the end can't be foreseen, a round is this share of the verdicts so far,
_GROWTH = 1 / 6
# but at least this many calls for each item.
_LEAST_CALLS_PER_ITEM = 4
# The first round has at most this many calls for each item, directly and in batches.
_OPENING, _OPENING_IN_BATCHES = 100, 400
# Where a round can take a day, each asks for this many times the calls that seem to remain.
_BATCH_FACTORS = 0.5, 0.6, 1.0, 1.4
USUAL_BATCHES = len(_BATCH_FACTORS)
# Prices as shares of the dearest: a helper's if it is unknown, and the lowest that is believed.
_HELPER_PRICE, _LOWEST_PRICE = 0.05, 0.02


class Plan(NamedTuple):
    chosen: Slots
    draws: float
    """How many random draws should go with them, on average."""


class Rounds:
    def __init__(self, problem: Problem, look_ahead: float, done: int) -> None:
        self._problem, self._look_ahead = problem, look_ahead
        self.done = done
        # A helper's verdicts also steer later choices, so they count as half as dear.
        self._prices = _relative_prices(problem) / [1 if x.weight else 2 for x in problem.oracles]

    def plan(
        self,
        filled: FilledTable,
        goal: Goal,
        in_flight: Collection[Cell],
        calls: float | None,
        random: np.random.Generator,
    ) -> Plan:
        """A round of so many `calls`, or with None, of as many as the goal calls for."""
        table = filled.table
        # Rounds are sized by the number of answers, but some tables have few or none. So we count
        # at least half the verdicts so far, and at least enough for a usual round of 48 calls.
        answers = max(table.size * table.prompts, filled.rows.size / 2, 48 / _USUAL_ROUND)
        round_size = calls or self._largest(filled, goal, answers)
        busy = np.zeros((table.sheet_count, table.size))
        for cell in in_flight:
            busy[table.sheet_of(cell), [cell.left, cell.right]] += 1
        slots, gains = most_informative(
            filled, goal.importance, self._prices, busy, ceil(round_size), random
        )
        loss = (goal.importance * filled.error_covariance).sum() + 1e-300
        if calls is None and goal.excess < np.inf:
            remaining = _calls_to_the_goal(goal, gains, loss, answers) - len(in_flight)
            round_size = min(round_size, self._part_of(max(remaining, 0), answers))

        # The more that calibration has to correct, the less the model's choices are trusted.
        distrust = np.diag(goal.importance) @ filled.correction_variance / loss
        random_share = min(max(goal.random_share, distrust), 1)
        wanted = round(round_size * (1 - random_share))
        slots = slots.take(slice(wanted))
        # `random_share` is a share of the cost, so cheap chosen cells come with fewer draws. That
        # cut waits until every item has a verdict that counts. Draws ask for such verdicts,
        # while the chosen cells may all be a helper's.
        all_judged = filled.sample.effective_counts[filled.scope.field].all()
        price = self._prices[slots.oracle].mean() if slots.size and all_judged else 1
        # Draws also take the place of any cells that could not be chosen.
        return Plan(slots, round_size * random_share * price + wanted - slots.size)

    def draw_rates(self, filled: FilledTable, priority: Floats, count: float) -> Floats:
        """For `at_random`. An oracle's rate goes as √(variance / price), by Neyman's rule."""
        noise = filled.variance.sum(axis=(1, 2)) / (filled.unasked.sum(axis=(1, 2)) + 1e-300)
        effort = np.sqrt(np.maximum(noise, noise.max() / 4) / self._prices)
        rates = effort[:, None, None] * np.maximum(priority[:, None], priority)
        return np.asarray(rates * count / ((rates * filled.unasked).sum() + 1e-300))

    def _largest(self, filled: FilledTable, goal: Goal, answers: float) -> float:
        problem, known, items = self._problem, filled.rows.size, filled.table.size
        if problem.slow:
            most = max(answers / 2, 2 * known)
        elif goal.excess == np.inf or goal.for_the_top:
            most = self._look_ahead * max(_GROWTH * known, _LEAST_CALLS_PER_ITEM * items, 24)
        else:
            # With a helper, each dear call is better chosen after the cheap ones are in.
            has_helper = not filled.table.weights.all()
            most = self._look_ahead * _LARGEST_ROUND * answers / (2 if has_helper else 1)
        # Rounds start small, in case a few calls settle everything.
        opening = 3 * known + (_OPENING_IN_BATCHES if problem.slow else _OPENING) * items
        # A budget is spent over several rounds, so that later ones can learn from earlier ones.
        turns = 8 if goal.for_the_top and not problem.slow else 4
        return max(min(most, opening, (problem.planned_calls or np.inf) / turns), 8)

    def _part_of(self, remaining: float, answers: float) -> float:
        """How many of the calls that seem to remain to ask for now."""
        if self._problem.slow:
            return remaining * _BATCH_FACTORS[min(self.done, USUAL_BATCHES - 1)]
        return min(remaining, max(remaining / 2, _USUAL_ROUND * answers * self._look_ahead))


def _calls_to_the_goal(goal: Goal, gains: Floats, loss: float, answers: float) -> float:
    """The loss falls about exponentially with the calls, and the best cells' gains say how fast."""
    best = gains[: ceil(_USUAL_ROUND * answers)]
    fall = answers * best.mean() / loss if len(best) else 0
    # It can fall faster where only a few items need calls.
    fall = min(max(fall, _SLOWEST_FALL), _FASTEST_FALL / goal.draw_priority.mean())
    per_answer = np.log(min(OVERSHOOT * goal.excess, _LARGEST_EXCESS)) / fall
    return float(answers * max(per_answer, _LEAST_ROUND))


def _relative_prices(problem: Problem) -> Floats:
    """As shares of the price of the dearest oracle that has a weight."""
    dearest = max(view.price or 0 for view in problem.oracles if view.weight)
    prices = []
    for view in problem.oracles:
        if dearest and view.price is not None:
            prices.append(max(view.price / dearest, _LOWEST_PRICE))
        else:
            prices.append(1.0 if view.weight else _HELPER_PRICE)
    return np.array(prices)
