"""The tables above a list of prompts, which take it apart by task, judge and model.

Win rates come from the run's result, as in the report. They are never averaged from the verdicts
here, since a run buys mostly close calls, whose mean can put the models in any order.
"""

from collections.abc import Mapping
from typing import NamedTuple

from rmo_async.ranking import GateDecision, Ranking, RunResult
from rmo_async.report import table
from rmo_async.report.boards import KINDS, boards_of
from rmo_async.report.document import EVERY_VERDICT, Target
from rmo_async.results.findings import GateResult, Interval
from rmo_async.view.index import Dimension, Outcomes, VoteIndex

MOST_ROWS = 100


class WinRate(NamedTuple):
    title: str
    value: float
    interval: Interval | None = None


class BreakdownRow(NamedTuple):
    name: str
    win_rate: WinRate | None
    outcomes: Outcomes


class Breakdown(NamedTuple):
    by: Dimension
    rows: list[BreakdownRow]
    left_out: int


class WinRates:
    """The figures that a run's result has, by the verdicts that each is about."""

    def __init__(self, result: RunResult | None) -> None:
        self._rates: dict[Target, WinRate] = {}
        self._head_to_head: Mapping[str, Mapping[str, float]] = {}
        self._title, self.confidence = "Win rate", ""
        if isinstance(result, Ranking):
            self._add_leaderboard(result)
        elif isinstance(result, GateDecision) and result.gate:
            self._add_gate(result.gate)

    def get(self, filters: Target) -> WinRate | None:
        value = self._head_to_head.get(filters.model, {}).get(filters.opponent)
        if value is not None and filters == Target(filters.model, filters.opponent):
            return WinRate(self._title, value)
        return self._rates.get(filters)

    def _add_leaderboard(self, ranking: Ranking) -> None:
        self._head_to_head, self.confidence = ranking.head_to_head, table.confidence(ranking)
        on_boards = self._title
        if ranking.style_control:
            self._title, on_boards = "Controlled win rate", "Plain win rate"
        self._add_rows(ranking, EVERY_VERDICT, self._title)
        for kind in KINDS:
            for board in boards_of(ranking, kind):
                # A board with no standings has win rates, but no rows.
                for model, value in board.win_rates.items():
                    self._rates[board.target._replace(model=model)] = WinRate(on_boards, value)
                self._add_rows(board.ranking, board.target, on_boards)

    def _add_rows(self, ranking: Ranking, within: Target, title: str) -> None:
        rows = table.rows(ranking)
        with_intervals = table.have_intervals(rows)
        for row in rows:
            if row.win_rate:
                rate = WinRate(title, row.win_rate.value, row.win_rate if with_intervals else None)
                self._rates[within._replace(model=row.item)] = rate

    def _add_gate(self, gate: GateResult) -> None:
        pair = Target(gate.candidate, gate.baseline)
        self.confidence = f"{100 * gate.confidence:.4g}%"
        if gate.win_rate:
            self._rates[pair] = WinRate(self._title, gate.win_rate.value, gate.win_rate)
        for task, score in gate.tasks.items():
            self._rates[pair._replace(task=task)] = WinRate(self._title, score.win_rate)


def breakdowns(index: VoteIndex, filters: Target, rates: WinRates) -> list[Breakdown]:
    """One for each dimension that the filters leave open, and in which there is a choice."""
    useful: dict[Dimension, bool] = {"model": True}
    if filters.model:
        useful = {
            "task": len(index.tasks) > 1,
            "criterion": len(index.criteria) > 1,
            # With one judge for each criterion, a table of judges would say the same again.
            "judge": len(index.judges) > max(len(index.criteria), 1),
            "opponent": len(index.items) > 2,
        }
    left_open = [by for by in useful if useful[by] and not getattr(filters, by)]
    found = [_breakdown(index, filters, by, rates) for by in left_open]
    return [one for one in found if one.rows]


def _breakdown(index: VoteIndex, filters: Target, by: Dimension, rates: WinRates) -> Breakdown:
    outcomes = index.outcomes(filters, by)
    rows = []
    for name in filter(None, index.names(by)):
        narrowed = filters._replace(**{by: name})
        rate = rates.get(narrowed)
        # As in the report, two models that never met have no figure.
        if name in outcomes or (rate and not narrowed.opponent):
            rows.append(BreakdownRow(name, rate, outcomes.get(name, Outcomes(0, 0, 0))))

    def standing(row: BreakdownRow) -> float:
        lost, tied, won = row.outcomes
        return row.win_rate.value if row.win_rate else (won + tied / 2) / (lost + tied + won)

    # Models are listed best first, as on a leaderboard, and one model's results worst first.
    rows.sort(key=standing, reverse=by == "model")
    return Breakdown(by, rows[:MOST_ROWS], len(rows[MOST_ROWS:]))
