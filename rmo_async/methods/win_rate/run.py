"""The loop: fit what is known, choose some cells, buy them, and stop when that is enough."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from rmo_async.methods.win_rate.boards import criteria
from rmo_async.methods.win_rate.choice import at_random, joined
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.goals import Goal, precision_goal, proof_goal, top_goal
from rmo_async.methods.win_rate.grades import KnownGrades, cells_to_grade_every_answer
from rmo_async.methods.win_rate.leaderboard import final_estimate, live_estimate, prompts_in_sample
from rmo_async.methods.win_rate.model import Model
from rmo_async.methods.win_rate.proofs import BetLedger, Draws, Proofs, tolerance_of
from rmo_async.methods.win_rate.rounds import USUAL_BATCHES, Rounds
from rmo_async.methods.win_rate.scope import Scope
from rmo_async.methods.win_rate.style_control import check_style_control
from rmo_async.methods.win_rate.table import Cell, Table
from rmo_async.methods.win_rate.verdicts import MOST_FAILURES, Verdicts, counts_by_item
from rmo_async.protocol import Estimate, Problem, Reply, Routine, RunEnded, Step
from rmo_async.stats.arrays import Floats, Mask, ranks
from rmo_async.stats.seeds import hash_seed

_CALLS_FOR_AN_IDLE_VOTER = 8
"""When people are the oracle and one of them has nothing to do, a round this small is added."""
_LEAST_EXCESS_FOR_ANOTHER_BATCH = 1.75
"""After the usual rounds of batches, another needs an error this many times too large."""


class Run:
    def __init__(self, problem: Problem, look_ahead: float, *, stored_is_own: bool = False) -> None:
        """`stored_is_own` says that this job bought `problem.stored`, as it does in `Groups`."""
        self._problem = problem
        self._table = table = Table(problem)
        self._verdicts, self._grades = Verdicts(table), KnownGrades(table)
        self._model = Model(table)
        self._field: Mask = table.has_cells
        self._boards: list[FilledTable] = []
        """The whole leaderboard, and then each criterion's."""
        self._pending: dict[Cell, None] = {}
        """The cells that have been asked for and not answered, in the order asked."""
        self._overdue: set[Cell] = set()

        # Each line of a memo in the journal holds one round's random draws.
        lines = chain.from_iterable(memo.splitlines() for memo in problem.memos)
        self._draws = [Draws.model_validate_json(line) for line in lines]
        self._unsaved_draws = ""
        self._rounds = Rounds(problem, look_ahead, done=len(self._draws))
        began_with_verdicts = bool(problem.stored) and not stored_is_own
        self._amended = self._draws[0].amended if self._draws else began_with_verdicts
        """A *job* is all the runs with the same items, prompts, oracles and settings. An *amended*
        one began with another job's verdicts, and may stop a bit sooner."""

        # A bet is fair only if the prediction has not seen the verdict. So an unlimited oracle's
        # stored verdicts stay hidden from the model until this job draws that call itself.
        self._calls_drawn = Counter(cell.route for one in self._draws for cell in one.cells)
        self._hidden = {Cell.of(reply.request): reply for reply in problem.stored}
        visible = list(filter(self._is_visible, self._hidden))
        self._absorb([self._hidden.pop(cell) for cell in visible])

    def play(self) -> Routine[None]:
        check_style_control(self._problem, self._table)
        unfinished = filter(self._is_visible, map(Cell.of, self._problem.unfinished))
        earlier_draws = (cell for one in self._draws for cell in one.cells)
        to_grade = cells_to_grade_every_answer(self._table, self._random())
        cells, wants_more = [*unfinished, *earlier_draws, *to_grade], True
        try:
            while wants_more or self._pending:
                voter_is_idle = yield from self._buy(cells, wants_more=wants_more)
                self._fit()
                cells, wants_more = self._choose(for_an_idle_voter=voter_is_idle)
        except RunEnded as ended:
            self._absorb(ended.replies)

    def so_far(self) -> Estimate:
        if not self._boards:
            prompts = prompts_in_sample(self._problem, self._table)
            return Estimate(range(self._problem.size), basis="win-rate", prompts=prompts)
        return live_estimate(self._problem, self._boards[0], self._proofs)

    def conclude(self, late: Sequence[Reply] = ()) -> Estimate:
        """The final result. Timing chose the `late` replies, but that can't bias the bets, which
        settle in the order drawn and stop at the first draw that has no reply."""
        self._absorb([*late, *self._hidden.values()])
        # Slow verdicts may differ from fast ones, so an overdue call counts as failed, not unasked.
        lost = map(self._table.request_for, sorted(self._overdue))
        self._absorb([Reply(request, 0, verdicts=0, failed=1) for request in lost])
        self._fit(final=True)
        return final_estimate(self._problem, self._boards[0], self._proofs)

    def excesses(self) -> list[float]:
        """How many times too large the error is, on the whole leaderboard and then on each
        criterion's. Only items that have verdicts count. It is 0 where the goal is met."""
        self._fit(final=True)
        return [goal.excess if (goal := self._goal(one)) else 0 for one in self._boards]

    def replies(self) -> list[Reply]:
        return [*self._verdicts.replies(), *self._hidden.values()]

    # 1. Fit

    def _fit(self, *, final: bool = False) -> None:
        """An item with no verdict leaves the field: at the end, or sooner if its calls all fail."""
        table, rows = self._table, self._verdicts.rows
        verdicts, failures = counts_by_item(table, rows)
        field = verdicts > 0
        if not final:
            field |= table.has_cells & (failures < MOST_FAILURES)
        scopes = [board.scope for board in self._boards]
        if not scopes or (self._field != field).any():
            self._field = field
            weights = [table.weights, *criteria(table.views).values()]
            scopes = [Scope(table, own, opponents=np.outer(field, field)) for own in weights]
            same_scope = [one for one in self._draws if one.about == scopes[0].fingerprint]
            self._ledger = BetLedger(self._problem, same_scope)
        elif self._boards[0].rows is rows:  # Nothing new has come.
            return
        self._ledger.settle(self._verdicts)
        self._boards.clear()  # They are large, so the old ones go before the new are made.
        self._model.fit(rows)
        self._boards = [FilledTable(scope, self._model, rows, self._grades) for scope in scopes]
        self._proofs = Proofs(self._boards[0], self._ledger.bounds, tolerance_of(self._problem))

    # 2. Stop?

    def _goal(self, board: FilledTable) -> Goal | None:
        """What this board's next calls should achieve. None if it needs no more."""
        problem = self._problem
        if not board.unasked.any():
            return None
        # The best `top` items under style control need not be those with the best plain win rates.
        top = None if problem.style_control or problem.top == problem.size else problem.top
        to_prove = problem.until == "proven" and not problem.style_control
        pairs = board.scope.opponents
        if top:
            in_top = ranks(board.win_rates) < top
            pairs = pairs & np.outer(in_top, ~in_top)
        open_pairs = self._proofs.open & pairs
        if to_prove or not problem.finite:
            wanted = board is self._boards[0] and open_pairs.any()
            return proof_goal(board, open_pairs, for_the_top=bool(top)) if wanted else None

        # If `Proofs` has no pair left open, or an unlimited oracle keeps the table from filling, it
        # is enough that each win rate ± 2 standard errors is no wider than the tolerance.
        decided = not open_pairs.any() and not problem.style_control
        unlimited = board.unasked[~self._table.finite].any()
        precise = np.diag(board.error_covariance).max() <= (tolerance_of(problem) / 4) ** 2
        if (decided or unlimited) and precise:
            return None

        if top:
            goal = top_goal(board, pairs, problem.delta)
        else:
            goal = precision_goal(board, problem.delta, amended=self._amended)
        # Another round of batches can take a day, which a near miss is not worth.
        past_the_usual = problem.slow and self._rounds.done >= USUAL_BATCHES
        if goal and past_the_usual and goal.excess < _LEAST_EXCESS_FOR_ANOTHER_BATCH:
            return None
        return goal

    # 3. Choose

    def _choose(self, *, for_an_idle_voter: bool) -> tuple[list[Cell], bool]:
        """The cells of the next round, and whether any more may be wanted after it."""
        table, random = self._table, self._random()
        goals = {board: goal for board in self._boards if (goal := self._goal(board))}
        # Where a verdict needs several people's votes, a fast voter could pile up half-voted cells.
        # So an idle voter gets no more once this many are pending.
        far_ahead = len(self._pending) > 2 * table.size * max(table.prompts, 50)
        if not goals or (for_an_idle_voter and far_ahead):
            return [], False
        if all(view.together is not None for view in table.views):
            # Each call serves every criterion, so a round need only suit the one furthest behind.
            furthest_behind = max(goals, key=lambda board: goals[board].excess)
            goals = {furthest_behind: goals[furthest_behind]}
        elif len(goals) > 1:
            # Calls for the criteria's own boards serve the whole as well.
            goals.pop(self._boards[0], None)

        calls = _CALLS_FOR_AN_IDLE_VOTER if for_an_idle_voter else None
        in_flight = [cell for cell in self._pending if cell not in self._overdue]
        plans = [
            self._rounds.plan(board, goals[board], in_flight, calls, random) for board in goals
        ]
        chosen: dict[Cell, None] = {}

        def is_taken(cell: Cell) -> bool:
            return cell in chosen or cell in self._pending or self._is_known(cell)

        for cell in joined([plan.chosen for plan in plans]).cells(table, is_taken, random):
            if cell:
                chosen[cell] = None
        priority = np.max([goal.draw_priority for goal in goals.values()], axis=0)
        drawn = self._draw(sum(plan.draws for plan in plans), priority, random)
        self._rounds.done += 1

        # A prompt's calls go out together, which lets a provider cache what they share.
        by_sheet = defaultdict[int, list[Cell]](list)
        for cell in chosen:
            by_sheet[table.sheet_of(cell)].append(cell)
        return _interleaved([*chain.from_iterable(by_sheet.values())], drawn), True

    def _draw(self, count: float, priority: Floats, random: np.random.Generator) -> list[Cell]:
        """About `count` cells at random, with a bet on each."""
        whole, cells = self._boards[0], []
        rates = self._rounds.draw_rates(whole, priority, count)
        slots, predictions = at_random(whole, rates, random)
        for cell in slots.cells(self._table, self._is_known, random):
            assert cell
            if not self._table.finite[cell.oracle]:
                cell = cell._replace(number=self._calls_drawn[cell.route])
                self._calls_drawn[cell.route] += 1
            cells.append(cell)
        if cells:
            draws = Draws.of(whole, rates, cells, predictions, self._amended)
            self._draws.append(draws)
            self._ledger.add(draws)
            self._unsaved_draws += draws.model_dump_json() + "\n"
        return cells

    # 4. Buy

    def _buy(self, cells: Iterable[Cell], *, wants_more: bool) -> Routine[bool]:
        """Wait for most of the round, but not for overdue calls.

        Returns whether it stopped early because a voter has nothing to do.
        """
        ask = list(map(self._table.request_for, self._mark_pending(cells)))
        # Some calls stay in flight while the next are chosen, so that the oracles stay busy.
        left_in_flight = 0 if self._problem.slow else len(ask) // 3
        verdicts_at_fit = len(self._verdicts)
        while self._pending:
            memo, self._unsaved_draws = self._unsaved_draws, ""
            wait = len(self._pending) - left_in_flight
            replies = yield Step(ask, wait, patient=False, memo=memo, has_more=wants_more)
            if not replies:
                return True
            self._note_overdue(replies)
            self._absorb(replies)
            if len(self._pending) - len(self._overdue) <= left_in_flight:
                break
            # Too little of the round is in, as when people reply one by one. So go on waiting, and
            # refit now and then to keep the standings fresh.
            ask = []
            if len(self._verdicts) > 1.1 * verdicts_at_fit:
                verdicts_at_fit = len(self._verdicts)
                self._fit()
        return False

    def _mark_pending(self, cells: Iterable[Cell]) -> list[Cell]:
        """Returns the newly pending cells, with those of any criteria that share their calls. A
        cell that has a hidden verdict is not asked again: the verdict is revealed."""
        views, new = self._table.views, []
        sharing = [
            [index for index, other in enumerate(views) if other.together == view.together]
            if view.together is not None and view.finite
            else [oracle]
            for oracle, view in enumerate(views)
        ]
        for oracle, left, right, number in cells:
            for cell in (Cell(other, left, right, number) for other in sharing[oracle]):
                if cell in self._hidden:
                    self._verdicts.add([self._hidden.pop(cell)])
                elif not (cell in self._verdicts or cell in self._pending):
                    self._pending[cell] = None
                    new.append(cell)
        return new

    def _absorb(self, replies: Sequence[Reply]) -> None:
        self._verdicts.add(replies)
        self._grades.note(replies)
        for cell in (Cell.of(reply.request) for reply in replies):
            self._pending.pop(cell, None)
            self._overdue.discard(cell)

    def _note_overdue(self, replies: Sequence[Reply]) -> None:
        """A call is overdue once a later call to the same oracle has been answered."""
        answered = {Cell.of(reply.request) for reply in replies}
        answered_later: set[int] = set()
        for cell in reversed(self._pending):
            if cell in answered:
                answered_later.add(cell.oracle)
            elif cell.oracle in answered_later:
                self._overdue.add(cell)

    def _is_known(self, cell: Cell) -> bool:
        return cell in self._verdicts or self._grades.has_both(cell)

    def _is_visible(self, cell: Cell) -> bool:
        """Whether the model may see the cell's stored verdict."""
        return self._table.views[cell.oracle].finite or cell.number < self._calls_drawn[cell.route]

    def _random(self) -> np.random.Generator:
        state = self._problem.seed, self._rounds.done, len(self._verdicts)
        return np.random.default_rng(hash_seed("win-rate", *state))


def _interleaved(chosen: Sequence[Cell], drawn: Sequence[Cell]) -> list[Cell]:
    """Each list keeps its order, and is spread evenly, since a budget may cut a round anywhere."""
    cells = [*chosen, *drawn]
    places = np.append(np.linspace(0, 1, len(chosen)), np.linspace(0, 1, len(drawn)))
    return [cells[index] for index in np.argsort(places, kind="stable").tolist()]
