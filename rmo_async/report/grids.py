"""The report's coloured tables: items against each other, against tasks and against oracles."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rmo_async.ranking import Ranking
from rmo_async.report import table
from rmo_async.report.evidence import Evidence
from rmo_async.text import counted, short_names

MOST_ITEMS = 64
MOST_TASKS = 48
FEW_VERDICTS = 10
"""A score that rests on fewer is shown, but not coloured."""
# As many narrow columns as fit across A4 paper.
_PANEL_COLUMNS = 24
_LABEL_LENGTH = 32
_SHADES = 5


class Cell(NamedTuple):
    text: str = ""
    style: str = ""
    """CSS classes."""
    evidence: str = ""
    title: str = ""


class Panel(NamedTuple):
    """Some of a grid's columns, with all its rows. Each name comes with its label."""

    columns: list[tuple[str, str]]
    rows: list[tuple[str, str, list[Cell]]]


def items_shown(ranking: Ranking) -> list[str]:
    unranked = set(ranking.unranked)
    ranked = [item for item in (*ranking.order, *table.left_out(ranking)) if item not in unranked]
    # Of very many items, few pairs ever meet.
    return ranked[: _PANEL_COLUMNS if table.is_estimated(ranking) else MOST_ITEMS]


def head_to_head(ranking: Ranking, items: Sequence[str], evidence: Evidence) -> list[Panel]:
    def cell(row: str, column: str) -> Cell:
        if row == column:
            return Cell(style="self")
        mark = " above" if (row, column) in ranking.claims else ""
        total, verdicts = evidence.tally(row, column)
        if not verdicts:
            return Cell("–", f"few{mark}", title="They never met")
        score = ranking.head_to_head.get(row, {}).get(column, total / verdicts)
        style = _shade(score) if verdicts >= FEW_VERDICTS else "few"
        # Not the raw score: a run buys the close calls, so it would contradict the estimate.
        title = counted(verdicts, "verdict")
        return Cell(f"{100 * score:z.0f}", style + mark, _compact(verdicts), title)

    return _panels(items, items, cell) if len(items) > 1 else []


def by_task_and_oracle(ranking: Ranking, items: Sequence[str]) -> tuple[list[Panel], list[Panel]]:
    """`Ranking.tasks` also holds a board for each oracle, if there are several."""
    tasks, oracles = dict(ranking.tasks), {}
    for name in ranking.health if len(ranking.health) > 1 else ():
        if board := tasks.pop(f"oracle {name}", None) or tasks.pop(name, None):
            oracles[name] = board
    return _boards(tasks, items), _boards(oracles, items)


def _boards(boards: Mapping[str, Mapping[str, float]], items: Sequence[str]) -> list[Panel]:
    def cell(item: str, name: str) -> Cell:
        if (rate := boards[name].get(item)) is None:
            return Cell("–", "few")
        highest = rate == next(iter(boards[name].values()))
        return Cell(f"{100 * rate:z.0f}", _shade(rate) + " highest" * highest)

    return _panels(items, list(boards)[:MOST_TASKS], cell)


def _panels(
    rows: Sequence[str], columns: Sequence[str], cell: Callable[[str, str], Cell]
) -> list[Panel]:
    """Split evenly, so that no panel is wider than a screen or a sheet of paper."""
    if not columns:
        return []
    width = math.ceil(len(columns) / math.ceil(len(columns) / _PANEL_COLUMNS))
    across, down = short_names(columns, _LABEL_LENGTH), short_names(rows, _LABEL_LENGTH)
    return [
        Panel(
            [(column, across[column]) for column in part],
            [(row, down[row], [cell(row, column) for column in part]) for row in rows],
        )
        for part in (columns[start : start + width] for start in range(0, len(columns), width))
    ]


def _shade(score: float) -> str:
    return f"{'win' if score >= 0.5 else 'lose'} s{round(2 * _SHADES * abs(score - 0.5))}"


def _compact(count: int) -> str:
    for size, letter in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if count >= 10 * size:
            return f"{count // size}{letter}"
    return str(count)
