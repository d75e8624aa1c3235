"""Oracles that grade each answer alone. Their comparisons are free, so all of them are used."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from rmo_async.methods.win_rate.table import Table, cases_by_item
from rmo_async.methods.win_rate.verdicts import Cell
from rmo_async.protocol import Reply
from rmo_async.stats.arrays import Floats, Ints


class KnownGrades:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._by_sheet: defaultdict[int, dict[tuple[int, Hashable], Floats]] = defaultdict(dict)
        """For an oracle and a case, each item's grade or NaN."""

    def note(self, replies: Iterable[Reply]) -> None:
        for reply in replies:
            oracle, left, right, position = reply.request.cell
            view = self._table.views[oracle]
            if view.grades and position is not None and reply.has_verdict:
                case = view.cases(left, right)[position]
                known = self._by_sheet[self._table.sheets(oracle, left, right)[position]]
                row = known.setdefault((oracle, case), np.full(self._table.size, np.nan))
                row[[left, right]] = [view.grades.of(item, case) for item in (left, right)]

    def decide(self, cell: Cell) -> bool:
        """Whether both of the cell's answers have their grades."""
        oracle, left, right, position = cell
        if not (view := self._table.views[oracle]).grades:
            return False
        known = self._by_sheet.get(self._table.sheets(oracle, left, right)[position], {})
        row = known.get((oracle, view.cases(left, right)[position]))
        return row is not None and bool(np.isfinite(row[[left, right]]).all())

    def write(self, sheets: Ints, counts: Floats, seen: Floats, won: Floats) -> None:
        """Put every comparison of two known grades into a block's arrays."""
        for place, sheet in enumerate(sheets.tolist() if self._by_sheet else ()):
            cells: defaultdict[int, list[Floats]] = defaultdict(list)
            for (oracle, _), row in self._by_sheet.get(sheet, {}).items():
                grades = self._table.views[oracle].grades
                assert grades
                gaps = row[:, None] - row
                cells[oracle].append(
                    np.where(np.isnan(gaps), np.nan, grades.verdicts(np.nan_to_num(gaps)))
                )
            for oracle, scores in cells.items():
                known = np.isfinite(scores).sum(axis=0) * (counts[place, oracle] > 0)
                # Two identical answers tie without being graded, and keep that verdict.
                better = known >= seen[place, oracle]
                seen[place, oracle][better] = known[better]
                won[place, oracle][better] = (np.nansum(scores, axis=0) * (known > 0))[better]


def rings(table: Table, random: np.random.Generator) -> Iterator[Cell]:
    """Enough cells to have every answer graded: on each case, a ring through the items.

    Whole prompts come in a random order, so that a budget leaves a fair sample of them.
    """
    for oracle, view in enumerate(table.views):
        if view.grades and view.finite:
            items_of, position_of = cases_by_item(view, table.size)
            cases = list(items_of)
            for case in map(cases.__getitem__, random.permutation(len(cases))):
                ring = random.permutation(items_of[case]).tolist()
                for left, right in zip(ring, [*ring[1:], ring[0]], strict=True):
                    if (position := position_of(left, right, case)) is not None:
                        yield oracle, left, right, position
