"""The loop: fit what is known, choose some cells, buy them, and stop when that is enough."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from rmo_async.methods.win_rate import goals
from rmo_async.methods.win_rate.boards import criteria
from rmo_async.methods.win_rate.choice import at_random, joined
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.goals import Goal
from rmo_async.methods.win_rate.grades import KnownGrades, rings
from rmo_async.methods.win_rate.leaderboard import final_estimate, live_estimate
from rmo_async.methods.win_rate.model import Model
from rmo_async.methods.win_rate.proofs import Draws, Proofs, Wealth, tolerance_of
from rmo_async.methods.win_rate.rounds import BATCH_ROUNDS, Rounds
from rmo_async.methods.win_rate.style_control import check_style_control
from rmo_async.methods.win_rate.table import Scope, Table
from rmo_async.methods.win_rate.verdicts import MOST_FAILURES, Cell, Verdicts, cell_of, request_for
from rmo_async.protocol import Estimate, Problem, Reply, Routine, RunEnded, Step
from rmo_async.stats.arrays import Floats, Mask
from rmo_async.stats.seeds import hash_seed

_FOR_AN_IDLE_PERSON = 8
_LEAST_EXCESS_FOR_ANOTHER_BATCH = 1.75
"""After the usual rounds of batches, another needs an error this many times too large."""


class Run:
    def __init__(self, problem: Problem, look_ahead: float) -> None:
        self._problem, self._table = problem, Table(problem)
        table = self._table
        self._verdicts, self._grades = Verdicts(table), KnownGrades(table)
        self._model = Model(table)
        self._filled: list[FilledTable] = []
        """The whole table, and then each criterion's."""
        self._field: Mask = table.has_cells
        self._pending: dict[Cell, None] = {}
        """In the order asked."""
        self._overdue: set[Cell] = set()

        self._draws = [Draws.model_validate_json(x) for y in problem.memos for x in y.splitlines()]
        self._rounds, self._memo = Rounds(problem, look_ahead, len(self._draws)), ""
        self._amended = self._draws[0].amended if self._draws else bool(problem.stored)
        self._drawn = Counter(x[:3] for one in self._draws for x in one.cells)
        # A bet is fair only on a draw that its prediction has not seen. So the fresh draws of other
        # jobs are held back, and each is reused at no cost when its number is drawn.
        self._held_back = {cell_of(one.request): one for one in problem.stored}
        self._absorb([self._held_back.pop(x) for x in list(self._held_back) if self._may_use(x)])

    def play(self) -> Routine[None]:
        check_style_control(self._problem, self._table)
        unsettled = (cell for one in self._draws for cell in one.cells)
        unfinished = filter(self._may_use, map(cell_of, self._problem.unfinished))
        cells = [*unfinished, *unsettled, *rings(self._table, self._random())]
        wants_more = True
        try:
            while True:
                idle = yield from self._buy(cells, wants_more=wants_more)
                self._fit()
                cells, wants_more = self._choose(_FOR_AN_IDLE_PERSON if idle else None)
                if not (wants_more or self._pending):
                    return
        except RunEnded as ended:
            self._absorb(ended.replies)

    def so_far(self) -> Estimate:
        if not self._filled:
            return Estimate(range(self._problem.size), basis="win-rate")
        return live_estimate(self._problem, self._filled[0], self._proofs)

    def conclude(self, late: Sequence[Reply] = ()) -> Estimate:
        self._absorb([*late, *self._held_back.values()])
        # A call that never came back, though later ones did, may have been slow for its verdict.
        self._absorb([Reply(request_for(self._table, x), 0, 0, 1) for x in sorted(self._overdue)])
        self._fit(final=True)
        return final_estimate(self._problem, self._filled[0], self._proofs)

    def excesses(self) -> list[float]:
        """How many times too large the error is, among the items that have verdicts. There is one
        for the whole table, and then one for each criterion. 0 needs no more calls."""
        self._fit(final=True)
        return [goal.excess if (goal := self._goal(one)) else 0 for one in self._filled]

    def replies(self) -> list[Reply]:
        return [*self._verdicts.replies(), *self._held_back.values()]

    def _fit(self, *, final: bool = False) -> None:
        """An item with no verdict leaves the field: at the end, or sooner if its calls all fail."""
        table, (verdicts, failures) = self._table, self._verdicts.counts()
        field = verdicts > 0
        if not final:
            field |= table.has_cells & (failures < MOST_FAILURES)
        scopes = [one.scope for one in self._filled]
        if not scopes or (self._field != field).any():
            self._field = field
            boards = [None, *criteria(table.views).values()]
            scopes = [Scope(table, one, opponents=np.outer(field, field)) for one in boards]
            about = scopes[0].identity
            self._wealth = Wealth(self._problem, [x for x in self._draws if x.about == about])
        elif self._filled[0].rows is self._verdicts.rows:
            return
        self._wealth.settle(self._verdicts)
        rows, self._filled = self._verdicts.rows, []
        self._model.fit(rows)
        self._filled = [FilledTable(scope, self._model, rows, self._grades) for scope in scopes]
        self._proofs = Proofs(self._filled[0], self._wealth.bounds, tolerance_of(self._problem))

    def _goal(self, filled: FilledTable) -> Goal | None:
        """None if this board needs no more calls."""
        problem, edge = self._problem, filled.scope.opponents
        if not filled.unasked.any():
            return None
        top = problem.top if problem.top != problem.size and not problem.style_control else None
        if top:
            best = np.argsort(np.argsort(-filled.win_rates, kind="stable")) < top
            edge = edge & np.outer(best, ~best)
        open = self._proofs.open & edge
        if (problem.until == "proven" and not problem.style_control) or not problem.finite:
            proves = filled is self._filled[0] and open.any()
            return goals.order(filled, open, focused=bool(top)) if proves else None
        # The win rates need only be good to the tolerance if every pair is settled, or if there is
        # no full table for them to approach.
        settled = not (open.any() or problem.style_control)
        endless = filled.unasked[~self._table.finite].any()
        if (settled or endless) and np.diag(filled.error).max() <= (tolerance_of(problem) / 4) ** 2:
            return None
        if top:
            goal = goals.best_few(filled, edge, problem.delta)
        else:
            goal = goals.precision(filled, problem.delta, amended=self._amended)
        late = problem.slow and self._rounds.done >= len(BATCH_ROUNDS)
        return None if goal and late and goal.excess < _LEAST_EXCESS_FOR_ANOTHER_BATCH else goal

    def _choose(self, size: int | None) -> tuple[list[Cell], bool]:
        """The cells of the next round, and whether any more may be wanted."""
        table, random = self._table, self._random()
        wanting = [(one, goal) for one in self._filled if (goal := self._goal(one))]
        # One person can run far ahead of the colleagues whose votes each verdict also needs.
        far_ahead = size and len(self._pending) > 2 * table.size * max(table.prompts, 50)
        if not wanting or far_ahead:
            return [], False
        if all(view.together is not None for view in table.views):
            # Each call serves every criterion, so a round need only suit the one furthest behind.
            wanting = [max(wanting, key=lambda one: one[1].excess)]
        elif len(wanting) > 1 and wanting[0][0] is self._filled[0]:
            # Calls for the criteria's own boards serve the whole as well.
            del wanting[0]
        coming = [cell for cell in self._pending if cell not in self._overdue]
        plans = [self._rounds.plan(*one, coming, size, random) for one in wanting]
        chosen: dict[Cell, None] = {}

        def is_taken(cell: Cell) -> bool:
            return cell in chosen or cell in self._pending or self._is_known(cell)

        for cell in joined([slots for slots, _ in plans]).cells(table, is_taken, random):
            chosen |= {cell: None} if cell else {}
        need = np.max([goal.need for _, goal in wanting], axis=0)
        drawn = self._draw(sum(count for _, count in plans), need, random)
        # A prompt's calls go out together, which lets a provider cache what they share. Draws keep
        # their random order. A budget may cut the round anywhere, so the two are spread through it.
        by_sheet = defaultdict[int, list[Cell]](list)
        for cell in chosen:
            by_sheet[table.sheets(*cell[:3])[cell[3]]].append(cell)
        cells = [*chain.from_iterable(by_sheet.values()), *drawn]
        places = np.append(np.linspace(0, 1, len(chosen)), np.linspace(0, 1, len(drawn)))
        return [cells[place] for place in np.argsort(places, kind="stable").tolist()], True

    def _draw(self, count: float, need: Floats, random: np.random.Generator) -> list[Cell]:
        filled, cells = self._filled[0], []
        rates = self._rounds.draw_rates(filled, need, count)
        slots = at_random(filled, rates, random)
        for cell in slots.cells(self._table, self._is_known, random):
            assert cell
            if not self._table.finite[cell[0]]:
                cell = (*cell[:3], self._drawn[cell[:3]])
                self._drawn[cell[:3]] += 1
            cells.append(cell)
        self._rounds.done += 1
        if cells:
            self._draws.append(draws := Draws.of(filled, rates, cells, slots.value, self._amended))
            self._wealth.add(draws)
            self._memo += draws.model_dump_json() + "\n"
        return cells

    def _buy(self, cells: Iterable[Cell], *, wants_more: bool) -> Routine[bool]:
        """Waits for most of the round, but not for overdue calls. True if a person fell idle."""
        ask = [request_for(self._table, cell) for cell in self._register(cells)]
        # Some calls stay under way while the next are chosen, to keep the slots busy.
        overlap, fitted = 0 if self._problem.slow else len(ask) // 3, len(self._verdicts)
        while self._pending:
            memo, self._memo = self._memo, ""
            wait = len(self._pending) - overlap
            replies = yield Step(ask, wait, patient=False, memo=memo, has_more=wants_more)
            self._note_overtaken(replies)
            self._absorb(replies)
            if not replies or len(self._pending) - len(self._overdue) <= overlap:
                return not replies
            # People's replies come one by one. They update the standings, but start no new round.
            ask = []
            if len(self._verdicts) > 1.1 * fitted:
                fitted = len(self._verdicts)
                self._fit()
        return False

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
                if cell in self._held_back:
                    self._verdicts.add([self._held_back.pop(cell)])
                elif not (cell in self._verdicts or cell in self._pending):
                    self._pending[cell] = None
                    new.append(cell)
        return new

    def _absorb(self, replies: Sequence[Reply]) -> None:
        self._verdicts.add(replies)
        self._grades.note(replies)
        for cell in (cell_of(reply.request) for reply in replies):
            self._pending.pop(cell, None)
            self._overdue.discard(cell)

    def _note_overtaken(self, replies: Sequence[Reply]) -> None:
        """Replies come in the order asked, so a call that they have passed is overdue."""
        answered, oracles = {cell_of(reply.request) for reply in replies}, set()
        for cell in reversed(self._pending):
            if cell in answered:
                oracles.add(cell[0])
            elif cell[0] in oracles:
                self._overdue.add(cell)

    def _is_known(self, cell: Cell) -> bool:
        return cell in self._verdicts or self._grades.decide(cell)

    def _may_use(self, cell: Cell) -> bool:
        return bool(self._table.finite[cell[0]] or cell[3] < self._drawn[cell[:3]])

    def _random(self) -> np.random.Generator:
        state = self._problem.seed, self._rounds.done, len(self._verdicts)
        return np.random.default_rng(hash_seed("win-rate", *state))
