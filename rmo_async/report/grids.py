"""The report's coloured tables: items against each other, and against boards."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rmo_async.ranking import Ranking
from rmo_async.report import table
from rmo_async.report.boards import NamedBoard
from rmo_async.report.claims import ESTIMATE, claim_kind
from rmo_async.report.document import Target
from rmo_async.report.evidence import Evidence
from rmo_async.text import counted, short_names

MOST_ITEMS = 64
MOST_BOARDS = 48
FEW_VERDICTS = 10
"""A score that rests on fewer is shown, but not coloured."""
# As many narrow columns as fit across A4 paper.
_PANEL_COLUMNS = 24
_LABEL_LENGTH = 32
_SHADES = 5


class GridCell(NamedTuple):
    text: str = ""
    style: str = ""
    """CSS classes."""
    evidence: str = ""
    title: str = ""
    target: Target | None = None


class GridLabel(NamedTuple):
    """At the head of a row or a column."""

    name: str
    short: str
    target: Target
    evidence: str = ""


class Panel(NamedTuple):
    """Some of a grid's columns, with all its rows."""

    columns: list[GridLabel]
    rows: list[tuple[GridLabel, list[GridCell]]]


def items_shown(ranking: Ranking) -> list[str]:
    unranked = set(ranking.unranked)
    ranked = [item for item in (*ranking.order, *table.left_out(ranking)) if item not in unranked]
    # Of very many items, few pairs ever meet.
    return ranked[: _PANEL_COLUMNS if claim_kind(ranking) is ESTIMATE else MOST_ITEMS]


def head_to_head(ranking: Ranking, items: Sequence[str], evidence: Evidence) -> list[Panel]:
    def cell(row: str, column: str) -> GridCell:
        if row == column:
            return GridCell(style="self")
        mark = " above" if (row, column) in ranking.claims else ""
        total, verdicts = evidence.tallies.get((row, column), (0.0, 0))
        if not verdicts:
            return GridCell("–", f"few{mark}", title="They never met")
        score = ranking.head_to_head.get(row, {}).get(column, total / verdicts)
        style = _shade(score) if verdicts >= FEW_VERDICTS else "few"
        # Not the raw score: a run buys the close calls, so it would contradict the estimate.
        title = counted(verdicts, "verdict")
        figure = f"{100 * score:z.0f}"
        return GridCell(figure, style + mark, _compact(verdicts), title, Target(row, column))

    return _panels(items, _model_labels(items), cell) if len(items) > 1 else []


def by_board(boards: Sequence[NamedBoard], items: Sequence[str]) -> list[Panel]:
    named = {board.name: board for board in boards[:MOST_BOARDS]}

    def cell(item: str, name: str) -> GridCell:
        board = named[name]
        if (rate := board.win_rates.get(item)) is None:
            return GridCell("–", "few", title="No verdicts")
        style = "few" if 0 < (board.board.prompts or 0) < FEW_VERDICTS else _shade(rate)
        highest = " highest" if rate == next(iter(board.win_rates.values())) else ""
        return GridCell(
            f"{100 * rate:z.0f}", style + highest, target=board.target._replace(model=item)
        )

    short = short_names(named, _LABEL_LENGTH)
    columns = [
        GridLabel(name, short[name], one.target, _compact(one.board.prompts))
        for name, one in named.items()
    ]
    return _panels(items, columns, cell)


def _model_labels(items: Sequence[str]) -> list[GridLabel]:
    return [
        GridLabel(*names, Target(names[0])) for names in short_names(items, _LABEL_LENGTH).items()
    ]


def _panels(
    items: Sequence[str], columns: Sequence[GridLabel], cell: Callable[[str, str], GridCell]
) -> list[Panel]:
    """Split evenly, so that no panel is wider than a screen or a sheet of paper."""
    if not columns:
        return []
    width = math.ceil(len(columns) / math.ceil(len(columns) / _PANEL_COLUMNS))
    rows = _model_labels(items)
    return [
        Panel([*part], [(row, [cell(row.name, column.name) for column in part]) for row in rows])
        for part in (columns[start : start + width] for start in range(0, len(columns), width))
    ]


def _shade(score: float) -> str:
    return f"{'win' if score >= 0.5 else 'lose'} s{round(2 * _SHADES * abs(score - 0.5))}"


def _compact(count: int | None) -> str:
    if not count:
        return ""
    for size, letter in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if count >= 10 * size:
            return f"{count // size}{letter}"
    return str(count)
