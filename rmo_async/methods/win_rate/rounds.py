"""How large a round should be, and how it is split between chosen cells and random draws."""

from collections.abc import Collection
from math import ceil

import numpy as np

from rmo_async.methods.win_rate.choice import Slots, most_telling
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.goals import Goal
from rmo_async.methods.win_rate.verdicts import Cell
from rmo_async.protocol import Problem
from rmo_async.stats.arrays import Floats

# The constants here were tuned on the random worlds, for few calls in few rounds.
_LEAST_ROUND, _USUAL_ROUND, _LARGEST_ROUND = 0.02, 0.125, 0.5
"""In calls for each answer."""
_SLOWEST_FALL, _FASTEST_FALL = 0.7, 3.0
"""How much one more call for each answer takes off the error's logarithm."""
_GROWTH, _LEAST_TO_PROVE = 1 / 6, 4
"""Where the end can't be foreseen, a round is this share of the verdicts so far."""
BATCH_ROUNDS = 0.5, 0.6, 1.0, 1.4
"""Where a round can take a day, each asks for this share of what seems to remain."""
_HELPER_PRICE, _CHEAPEST = 0.05, 0.02


class Rounds:
    def __init__(self, problem: Problem, look_ahead: float, done: int) -> None:
        self._problem, self._look_ahead = problem, look_ahead
        self.done = done
        # A helper's verdict is worth more than it teaches at once, as it steers later choices.
        self.prices = _relative_prices(problem) / [1 if x.weight else 2 for x in problem.oracles]

    def plan(
        self,
        filled: FilledTable,
        goal: Goal,
        coming: Collection[Cell],
        size: float | None,
        random: np.random.Generator,
    ) -> tuple[Slots, float]:
        """The chosen slots, and how many draws should go with them. `coming` is under way."""
        table, known = filled.table, len(filled.rows.number)
        # A small table, or one with no prompts, counts as if it had enough for rounds of 48 calls.
        answers = max(table.size * table.prompts, known / 2, 48 / _USUAL_ROUND)
        most = size or self._largest(filled, goal, answers)
        busy = np.zeros((len(table.pooled), table.size))
        for oracle, left, right, case in coming:
            busy[table.sheets(oracle, left, right)[case * table.finite[oracle]], [left, right]] += 1
        slots = most_telling(filled, goal.importance, self.prices, busy, ceil(most), random)

        loss = (goal.importance * filled.error).sum() + 1e-300
        if size is None and goal.excess < np.inf:
            # The error falls about exponentially, and the best cells tell how fast. Aiming a
            # little beyond the goal saves a tail of tiny rounds.
            best = slots.value[: ceil(_USUAL_ROUND * answers)]
            rate = answers * best.mean() / loss if len(best) else 0
            rate = min(max(rate, _SLOWEST_FALL), _FASTEST_FALL / goal.need.mean())
            remaining = answers * max(np.log(min(1.04 * goal.excess, 30)) / rate, _LEAST_ROUND)
            most = min(most, self._part_of(max(remaining - len(coming), 0), answers))

        # Where the check finds fault with the model, its choices are not to be trusted either.
        faulty = np.diag(goal.importance) @ filled.doubted_correction / loss
        share = min(max(goal.random_share, faulty), 1)
        wanted = round(most * (1 - share))
        slots = slots.take(slice(wanted))
        # Draws take a share of the cost. They also replace any cells that could not be chosen.
        begun = len(slots.oracle) and filled.sample.observations[filled.scope.field].all()
        price = self.prices[slots.oracle].mean() if begun else 1
        return slots, most * share * price + wanted - len(slots.oracle)

    def draw_rates(self, filled: FilledTable, need: Floats, count: float) -> Floats:
        """For `at_random`. An oracle's is its noise over the root of its price (Neyman's rule)."""
        noise = filled.variance.sum(axis=(1, 2)) / (filled.unasked.sum(axis=(1, 2)) + 1e-300)
        effort = np.sqrt(np.maximum(noise, noise.max() / 4) / self.prices)
        rates = effort[:, None, None] * np.maximum(need[:, None], need)
        return np.asarray(rates * count / ((rates * filled.unasked).sum() + 1e-300))

    def _largest(self, filled: FilledTable, goal: Goal, answers: float) -> float:
        problem, known, size = self._problem, len(filled.rows.number), filled.table.size
        if problem.slow:
            most = max(answers / 2, 2 * known)
        elif goal.excess == np.inf or goal.focused:
            most = self._look_ahead * max(_GROWTH * known, _LEAST_TO_PROVE * size, 24)
        else:
            # With a helper, each dear call is better chosen after the cheap ones are in.
            helped = not all(view.weight for view in problem.oracles)
            most = self._look_ahead * _LARGEST_ROUND * answers / (1 + helped)
        # Rounds start small in case a few calls settle everything, and give a budget several turns.
        turns = 8 if goal.focused and not problem.slow else len(BATCH_ROUNDS)
        opening = 3 * known + (400 if problem.slow else 100) * size
        return max(min(most, opening, (problem.planned_calls or np.inf) / turns), 8)

    def _part_of(self, remaining: float, answers: float) -> float:
        if self._problem.slow:
            return remaining * BATCH_ROUNDS[min(self.done, len(BATCH_ROUNDS) - 1)]
        return min(remaining, max(remaining / 2, _USUAL_ROUND * answers * self._look_ahead))


def _relative_prices(problem: Problem) -> Floats:
    """Beside the dearest oracle that counts. Where prices don't say, a helper is taken as cheap."""
    views = problem.oracles
    dearest = max(view.price or 0 for view in views if view.weight)
    return np.array(
        [
            max(view.price / dearest, _CHEAPEST)
            if dearest and view.price is not None
            else (1.0 if view.weight else _HELPER_PRICE)
            for view in views
        ]
    )
