"""Oracles that grade each answer alone. Their comparisons are free, so all of them are used."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.table import Cell, Table, cases_by_item
from rmo_async.protocol import Pair, Reply
from rmo_async.stats.arrays import Floats, Ints


class _Case(NamedTuple):
    grades: Floats
    """For each item, or NaN."""
    verdicts: dict[Pair, float]
    """Those that were reached without grading, such as the tie between identical answers."""


class KnownGrades:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._cases = defaultdict[tuple[int, int], dict[Hashable, _Case]](dict)
        """By sheet and oracle."""

    def note(self, replies: Iterable[Reply]) -> None:
        for reply in replies:
            oracle, left, right, position = reply.request.cell
            view = self._table.views[oracle]
            if view.grades and position is not None and reply.has_verdict:
                case = view.cases(left, right)[position]
                cases = self._cases[self._table.sheet_of(Cell.of(reply.request)), oracle]
                known = cases.setdefault(case, _Case(np.full(self._table.size, np.nan), {}))
                known.grades[[left, right]] = [view.grades.of(x, case) for x in (left, right)]
                if np.isnan(known.grades[[left, right]]).any():
                    known.verdicts[left, right] = reply.with_retried().total

    def has_both(self, cell: Cell) -> bool:
        """Whether both of the cell's answers have their grades."""
        oracle, left, right, position = cell
        if not (view := self._table.views[oracle]).grades:
            return False
        cases = self._cases[self._table.sheet_of(cell), oracle]
        known = cases.get(view.cases(left, right)[position])
        return known is not None and bool(np.isfinite(known.grades[[left, right]]).all())

    def write(self, sheets: Ints, counts: Floats, seen: Floats, won: Floats) -> None:
        """Put every comparison of two known grades into a block's arrays."""
        for oracle, view in enumerate(self._table.views):
            if not view.grades:
                continue
            # The grades reproduce the verdicts that were asked for, so those are written afresh.
            seen[:, oracle] = won[:, oracle] = 0
            for place, sheet in enumerate(sheets.tolist()):
                for grades, verdicts in self._cases[sheet, oracle].values():
                    gaps = grades[:, None] - grades
                    scores = np.where(
                        np.isnan(gaps), np.nan, view.grades.verdicts(np.nan_to_num(gaps))
                    )
                    for pair, score in verdicts.items():
                        scores[pair] = score
                    has_cell = seen[place, oracle] < counts[place, oracle]
                    known = np.isfinite(scores) & has_cell
                    seen[place, oracle] += known
                    won[place, oracle] += np.where(known, scores, 0)


def cells_to_grade_every_answer(table: Table, random: np.random.Generator) -> Iterator[Cell]:
    """On each case, the cells that form a ring through the items.

    Whole prompts come in a random order, so that a budget leaves a fair sample of them.
    """
    for oracle, view in enumerate(table.views):
        if view.grades and view.finite and view.weight:
            items_of, position_of = cases_by_item(view, table.size)
            cases = list(items_of)
            for case in map(cases.__getitem__, random.permutation(len(cases))):
                ring = random.permutation(items_of[case]).tolist()
                for left, right in zip(ring, [*ring[1:], ring[0]], strict=True):
                    if (position := position_of(left, right, case)) is not None:
                        yield Cell(oracle, left, right, position)
