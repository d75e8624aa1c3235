"""The verdicts and failures in hand, with a row for each cell however it was come by."""

from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from rmo_async.methods.win_rate.table import Table
from rmo_async.protocol import Reply, Request
from rmo_async.stats.arrays import Floats, Ints, Mask, sums_at

Cell: TypeAlias = tuple[int, int, int, int]
"""An oracle, the left and right items, and a case's position or a fresh draw's number."""

MOST_FAILURES = 6
"""An item that has this many, and no verdict, is given up."""


def cell_of(request: Request) -> Cell:
    number = request.first_draw if request.case is None else request.case
    return request.oracle, request.left, request.right, number or 0


def request_for(table: Table, cell: Cell) -> Request:
    return Request(*cell) if table.views[cell[0]].finite else Request(*cell[:3], first_draw=cell[3])


class Rows(NamedTuple):
    """Sorted by sheet."""

    number: Ints
    """In the order of arrival."""
    oracle: Ints
    left: Ints
    right: Ints
    case: Ints
    sheet: Ints
    score: Floats
    """NaN for a failure."""
    retried: Mask
    """The verdict followed an attempt that may have hidden another, so no claim may rest on it."""

    def take(self, chosen: Ints | Mask | slice) -> "Rows":
        return Rows._make(column[chosen] for column in self)

    def on(self, sheets: Ints) -> tuple[Ints, Ints]:
        """The rows on these sheets, which are sorted; and the place of each one's sheet there."""
        start, stop = self.sheet.searchsorted((sheets[0], sheets[-1] + 1))
        places = sheets.searchsorted(self.sheet[start:stop])
        found = np.flatnonzero(sheets[places] == self.sheet[start:stop])
        return start + found, places[found]


class Verdicts:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._numbers: dict[Cell, int] = {}
        self._cells, self._scores, self._retried = array("q"), array("d"), array("b")
        self._rows: Rows | None = None

    def __len__(self) -> int:
        return len(self._scores)

    def __contains__(self, cell: Cell) -> bool:
        return cell in self._numbers

    def add(self, replies: Iterable[Reply]) -> None:
        for reply in replies:
            cell, count = cell_of(reply.request), reply.verdicts + reply.retried
            score = (reply.total + reply.retried_total) / count if count else np.nan
            self._rows = None
            if (number := self._numbers.setdefault(cell, len(self))) < len(self):
                self._scores[number], self._retried[number] = score, reply.retried > 0
                continue
            sheets = self._table.sheets(*cell[:3])
            self._cells.extend((*cell, sheets[reply.request.case or 0]))
            self._scores.append(score)
            self._retried.append(reply.retried > 0)

    def replies(self) -> Iterator[Reply]:
        for cell, score, retried in zip(self._numbers, self._scores, self._retried, strict=True):
            request = request_for(self._table, cell)
            if retried:
                yield Reply(request, 0, 0, 1, retried=1, retried_total=score)
            else:
                yield Reply(request, 0, 0, 1) if np.isnan(score) else Reply(request, score, 1, 0)

    def counts(self) -> tuple[Floats, Floats]:
        """Each item's verdicts and failures, from the oracles that count."""
        rows, size = self.rows, self._table.size
        counted = np.array([view.weight > 0 for view in self._table.views])[rows.oracle]
        slots = np.isnan(rows.score) * size + np.stack((rows.left, rows.right))
        verdicts, failures = sums_at(slots, np.stack((counted, counted)), (2, size))
        return verdicts, failures

    def trusted_score(self, cell: Cell) -> float:
        """NaN if the cell failed, or was retried."""
        number = self._numbers[cell]
        return np.nan if self._retried[number] else self._scores[number]

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            columns = np.array(self._cells, np.intp).reshape(-1, 5).T
            order = np.argsort(columns[-1], kind="stable")
            scores, retried = np.array(self._scores), np.array(self._retried, bool)
            self._rows = Rows._make((order, *columns[:, order], scores[order], retried[order]))
        return self._rows
