"""The loop: fit what is known, choose some cells, buy them, and stop when that is enough."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import ceil

import numpy as np

from rmo_async.methods.win_rate import goals
from rmo_async.methods.win_rate.choice import Slots, at_random, joined, most_telling
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.goals import Goal
from rmo_async.methods.win_rate.grades import KnownGrades, rings
from rmo_async.methods.win_rate.leaderboard import final_estimate, live_estimate
from rmo_async.methods.win_rate.model import Model
from rmo_async.methods.win_rate.proofs import Proofs, Round, Wealth, tolerance_of
from rmo_async.methods.win_rate.style_control import check_style_control
from rmo_async.methods.win_rate.table import Scope, Table, criteria
from rmo_async.methods.win_rate.verdicts import Cell, Verdicts, cell_of, request_for
from rmo_async.protocol import Estimate, Problem, Reply, Routine, RunEnded, Step
from rmo_async.stats.arrays import Floats, Mask, sums_at
from rmo_async.stats.seeds import hash_seed

# The share of the spending that goes to random draws: at the least, and to prove a whole order.
_RANDOM_SHARE, _RANDOM_SHARE_TO_PROVE = 0.12, 0.6
# A round's size, in calls for each answer.
_LEAST_ROUND, _USUAL_ROUND, _LARGEST_ROUND = 0.02, 0.125, 0.5
_SLOWEST_FALL, _FASTEST_FALL = 0.7, 3.0
"""Of the error's logarithm, for one call an answer."""
_GROWTH = 1 / 6
"""When proving, a round is this share of the verdicts so far."""
_BATCH_ROUNDS = 0.5, 0.6, 1.0, 1.4
"""Where a round can take a day, each asks for this share of what seems to remain."""
_FOR_AN_IDLE_PERSON = 8
_MOST_FAILURES = 6
"""An item that has this many, and no verdict, is given up."""
_HELPER_PRICE, _CHEAPEST = 0.05, 0.02


class Run:
    def __init__(self, problem: Problem, look_ahead: float) -> None:
        self._problem, self._look_ahead = problem, look_ahead
        self._table = table = Table(problem)
        check_style_control(problem, table)
        self._verdicts, self._grades, self._model = (
            Verdicts(table),
            KnownGrades(table),
            Model(table),
        )
        self._top = problem.top if problem.top != problem.size else None
        self._prices = _relative_prices(problem)
        self._scopes: dict[bytes, list[Scope]] = {}
        self._pending: dict[Cell, None] = {}
        """In the order asked."""
        self._overdue: set[Cell] = set()

        rounds = [Round.model_validate_json(x) for memo in problem.memos for x in memo.splitlines()]
        self._rounds, self._memo = len(rounds), ""
        self._wealth = Wealth(problem)
        self._wealth.add(rounds)
        self._drawn = Counter(x[:3] for x in self._wealth.unsettled() if not table.finite[x[0]])
        # A bet is fair only on a draw that its prediction has not seen. So the fresh draws of other
        # jobs are put aside, and each is taken up, for nothing, when its number is drawn.
        self._aside = {cell_of(one.request): one for one in problem.stored}
        self._absorb([self._aside.pop(x) for x in list(self._aside) if self._is_drawn(x)])
        self._filled: list[FilledTable] = []

    def play(self) -> Routine[None]:
        problem, table = self._problem, self._table
        unfinished = [cell for cell in map(cell_of, problem.unfinished) if self._is_drawn(cell)]
        cells = [*unfinished, *self._wealth.unsettled(), *rings(table, self._random())]
        wanted = True
        try:
            while True:
                ask = [request_for(table, cell) for cell in self._register(cells)]
                replies = []
                if self._pending:
                    # Some calls stay under way while the next are chosen, to keep the slots busy.
                    wait = len(self._pending) - len(ask) // 3 * (not problem.slow)
                    memo, self._memo = self._memo, ""
                    replies = yield Step(ask, wait, patient=False, memo=memo, has_more=wanted)
                    self._absorb(replies)
                cells, wanted = self._choose(idle=bool(self._pending and not replies))
                if not (wanted or self._pending):
                    break
        except RunEnded as ended:
            self._absorb(ended.replies)

    def conclude(self, late: Sequence[Reply] = ()) -> Estimate:
        self._absorb([*late, *self._aside.values()])
        # A call that never came back, though later ones did, may have been slow for its verdict.
        self._absorb([Reply(request_for(self._table, x), 0, 0, 1) for x in sorted(self._overdue)])
        filled, *_ = self._fit(self._verdict_counts()[0] > 0)
        return final_estimate(self._problem, filled, self._proofs)

    def replies(self) -> list[Reply]:
        return [*self._verdicts.replies(), *self._aside.values()]

    def so_far(self) -> Estimate:
        if not self._filled:
            return Estimate(range(self._problem.size), basis="win-rate")
        return live_estimate(self._problem, self._filled[0], self._proofs)

    def _is_drawn(self, cell: Cell) -> bool:
        return bool(self._table.finite[cell[0]] or cell[3] < self._drawn[cell[:3]])

    def _random(self) -> np.random.Generator:
        state = self._problem.seed, self._rounds, len(self._verdicts)
        return np.random.default_rng(hash_seed("win-rate", *state))

    def _register(self, cells: Iterable[Cell]) -> list[Cell]:
        """The cells that still need asking. Criteria that share their calls come along for free."""
        views, new = self._table.views, []
        sharing = [
            [k for k, other in enumerate(views) if other.together == view.together]
            if view.together is not None and view.finite
            else [oracle]
            for oracle, view in enumerate(views)
        ]
        for oracle, left, right, case in cells:
            for cell in ((other, left, right, case) for other in sharing[oracle]):
                if cell in self._aside:
                    self._verdicts.add([self._aside.pop(cell)])
                elif not (cell in self._verdicts or cell in self._pending):
                    self._pending[cell] = None
                    new.append(cell)
        return new

    def _absorb(self, replies: Sequence[Reply]) -> None:
        self._verdicts.add(replies)
        self._grades.note(replies)
        answered, passed = {cell_of(reply.request) for reply in replies}, set()
        for cell in reversed(list(self._pending)):
            if cell in answered:
                del self._pending[cell]
                passed.add(cell[0])
            elif cell[0] in passed:
                self._overdue.add(cell)
        self._overdue -= answered

    def _verdict_counts(self) -> tuple[Floats, Floats]:
        """Each item's verdicts and failures, from the oracles that count."""
        rows, size = self._verdicts.rows, self._table.size
        counts = np.array([view.weight > 0 for view in self._table.views])[rows.oracle]
        slots = np.isnan(rows.score) * size + np.stack((rows.left, rows.right))
        verdicts, failures = sums_at(slots, np.stack((counts, counts)), (2, size))
        return verdicts, failures

    def _fit(self, field: Mask) -> list[FilledTable]:
        """The whole table and then each criterion's, among the items of the field."""
        if field.tobytes() not in self._scopes:
            weights = [None, *criteria(self._table.views).values()]
            opponents = np.outer(field, field)
            self._scopes = {
                field.tobytes(): [Scope(self._table, x, None, opponents) for x in weights]
            }
        rows = self._verdicts.rows
        self._wealth.settle(self._verdicts)
        self._model.fit(rows)
        self._filled = [
            FilledTable(scope, self._model, rows, self._grades)
            for scope in self._scopes[field.tobytes()]
        ]
        bets = self._wealth.bounds if field.all() else None
        self._proofs = Proofs(self._filled[0], bets, tolerance_of(self._problem))
        return self._filled

    def _choose(self, *, idle: bool) -> tuple[list[Cell], bool]:
        """The cells to ask next, and whether any more are wanted."""
        if not (idle and self._filled):
            verdicts, failures = self._verdict_counts()
            self._fit((verdicts > 0) | (failures < _MOST_FAILURES))
        wanting = [(one, goal) for one in self._filled if (goal := self._goal(one))]
        if not wanting:
            return [], False
        random, whole = self._random(), self._filled[0]
        picks, draws, need = [], 0.0, np.zeros(self._table.size)
        for filled, goal in wanting:
            chosen, count = self._plan(filled, goal, random, idle)
            picks.append(chosen)
            draws, need = draws + count, np.maximum(need, goal.need)
        cells: dict[Cell, None] = {}

        def is_taken(cell: Cell) -> bool:
            return cell in cells or cell in self._pending or self._is_known(cell)

        for cell in joined(picks).cells(self._table, is_taken, random):
            cells |= {cell: None} if cell else {}
        drawn = self._draw(whole, draws, need, random) if draws else []
        # A budget may cut the round anywhere, so the two kinds are spread evenly through it.
        places = np.concatenate(
            [(np.arange(len(x)) + 0.5) / max(len(x), 1) for x in (cells, drawn)]
        )
        both = [*cells, *drawn]
        if idle and len(self._pending) > self._table.size * max(self._table.prompts, 50) * 2:
            return [], False
        return [both[place] for place in np.argsort(places, kind="stable").tolist()], bool(
            both or draws
        )

    def _is_known(self, cell: Cell) -> bool:
        return cell in self._verdicts or self._grades.decide(cell)

    def _goal(self, filled: FilledTable) -> Goal | None:
        problem, proofs, whole = self._problem, self._proofs, filled is self._filled[0]
        if not filled.unasked.any():
            return None
        edge = np.outer(filled.scope.field, filled.scope.field)
        if top := None if problem.style_control else self._top:
            best = np.argsort(np.argsort(-filled.win_rates, kind="stable")) < top
            edge &= np.outer(best, ~best)
        open = proofs.open & edge
        if problem.until == "proven" or not problem.finite or filled.prompts == 1:
            return goals.order(filled, open, focused=bool(top)) if whole and open.any() else None
        # With every pair settled, the win rates need only be good to the tolerance.
        settled = not (open.any() or problem.style_control)
        if settled and np.diag(filled.error).max() <= (tolerance_of(problem) / 4) ** 2:
            return None
        goal = (
            goals.best_few(filled, edge, problem.delta)
            if top
            else goals.precision(filled, problem.delta)
        )
        enough = 1.75 if problem.slow and self._rounds >= len(_BATCH_ROUNDS) else 1
        return goal if goal and goal.excess > enough else None

    def _plan(
        self, filled: FilledTable, goal: Goal, random: np.random.Generator, idle: bool
    ) -> tuple[Slots, float]:
        """The chosen slots of a round, and how many random draws should go with them."""
        problem, table, known = self._problem, self._table, len(self._verdicts)
        answers = max(table.size * table.prompts, known / 2, 48 / _USUAL_ROUND)
        most = _LARGEST_ROUND * answers * self._look_ahead
        if problem.slow:
            most = max(answers / 2, known)
        elif goal.excess == np.inf or self._top:
            most = min(most, self._look_ahead * max(_GROWTH * known, 8 * table.size, 24))
        most = max(
            min(
                most,
                3 * known + 200 * table.size,
                (problem.planned_calls or np.inf) / (4 if problem.slow else 8),
            ),
            8,
        )
        if problem.slow and goal.excess == np.inf:
            most = min(most, max(2 * known, filled.scope.counts.sum() / 8))

        loss = (goal.importance * filled.error).sum() + 1e-300
        # Draws also take the place of choices where the model is at fault, or has nothing to go by.
        faulty = np.diag(goal.importance) @ (filled.correction / 2) ** 2 / loss
        share = _RANDOM_SHARE_TO_PROVE if goal.excess == np.inf and not self._top else _RANDOM_SHARE
        share = min(max(share, faulty), 1)
        busy = np.zeros((len(table.pooled), table.size))
        for oracle, left, right, case in self._pending:
            busy[table.sheets(oracle, left, right)[case * table.finite[oracle]], [left, right]] += 1
        slots = most_telling(filled, goal.importance, self._prices, busy, ceil(most), random)

        size = _FOR_AN_IDLE_PERSON if idle else most
        if goal.excess < np.inf and not idle:
            # The error falls about exponentially. The best cells tell how fast.
            best = slots.value[: ceil(_USUAL_ROUND * answers)]
            rate = answers * best.mean() / loss if len(best) else 0
            rate = min(max(rate, _SLOWEST_FALL), _FASTEST_FALL / goal.need.mean())
            needed = answers * np.log(min(goal.excess, 30)) / rate
            needed = max(needed, _LEAST_ROUND * answers) - len(self._pending) + len(self._overdue)
            if problem.slow:
                size = needed * _BATCH_ROUNDS[min(self._rounds, len(_BATCH_ROUNDS) - 1)]
            else:
                size = min(needed, max(needed / 2, _USUAL_ROUND * answers * self._look_ahead))
            size = max(min(size, most), 0)
        wanted = round(size * (1 - share))
        slots = slots.take(slice(wanted))
        # Cheap calls bring few draws with them, and draws fill the room that choices leave.
        price = self._prices[slots.oracle].mean() if len(slots.oracle) else 1
        return slots, size * share * price + wanted - len(slots.oracle)

    def _draw(
        self, filled: FilledTable, count: float, need: Floats, random: np.random.Generator
    ) -> list[Cell]:
        """By weight, times each oracle's noise over the root of its price (Neyman's rule)."""
        table = self._table
        noise = filled.variance.sum(axis=(1, 2)) / (filled.unasked.sum(axis=(1, 2)) + 1e-300)
        effort = np.sqrt(np.maximum(noise, noise.max() / 4) / self._prices)
        rates = effort[:, None, None] * np.maximum(need[:, None], need)
        rates *= count / ((rates * filled.unasked).sum() + 1e-300)
        slots, cells = at_random(filled, rates, random), []
        for cell in slots.cells(table, self._is_known, random):
            assert cell
            if not table.finite[cell[0]]:
                cell = (*cell[:3], self._drawn[cell[:3]])
                self._drawn[cell[:3]] += 1
            cells.append(cell)
        self._rounds += 1
        if cells and filled.scope.field.all():
            self._wealth.add([round := Round.of(filled, rates, cells, slots.value)])
            self._memo += round.model_dump_json() + "\n"
        return cells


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
