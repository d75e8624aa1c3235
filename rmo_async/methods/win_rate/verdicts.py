"""The verdicts and failures in hand. Each cell has one row, be it stored, chosen or drawn."""

from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.table import Cell, Table
from rmo_async.protocol import Reply
from rmo_async.stats.arrays import Floats, Ints, Mask, sums_at

MOST_FAILURES = 6
"""An item that has this many failed calls, and no verdict, is given up."""


class Rows(NamedTuple):
    """Arrays with an entry for each verdict or failure, sorted by sheet."""

    arrival: Ints
    """The row's number in the order of arrival, which never changes."""
    oracle: Ints
    left: Ints
    right: Ints
    case: Ints
    sheet: Ints
    score: Floats
    """The left item's, or NaN for a failure."""
    retried: Mask
    """Whether the verdict followed a time-out or the like. The first attempt might have said
    otherwise, so no claim may rest on it."""

    @property
    def size(self) -> int:
        return len(self.score)

    @property
    def failed(self) -> Mask:
        return np.isnan(self.score)

    @property
    def sides(self) -> Ints:
        """[side, row]: the left and the right items."""
        return np.stack((self.left, self.right))

    def take(self, chosen: Ints | Mask | slice) -> "Rows":
        return Rows._make(column[chosen] for column in self)

    def on(self, sheets: Ints) -> tuple[Ints, Ints]:
        """The rows that lie on these sorted sheets, and each one's position in `sheets`."""
        start, stop = self.sheet.searchsorted((sheets[0], sheets[-1] + 1))
        places = sheets.searchsorted(self.sheet[start:stop])
        found = np.flatnonzero(sheets[places] == self.sheet[start:stop])
        return start + found, places[found]


class Verdicts:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._arrivals: dict[Cell, int] = {}
        self._cells, self._scores, self._retried = array("q"), array("d"), array("b")
        self._rows: Rows | None = None

    def __len__(self) -> int:
        return len(self._scores)

    def __contains__(self, cell: Cell) -> bool:
        return cell in self._arrivals

    def add(self, replies: Iterable[Reply]) -> None:
        """A cell's new reply replaces its old one."""
        for reply in replies:
            cell, count = Cell.of(reply.request), reply.verdicts + reply.retried
            score = (reply.total + reply.retried_total) / count if count else np.nan
            self._rows = None
            if (row := self._arrivals.get(cell)) is not None:
                self._scores[row], self._retried[row] = score, reply.retried > 0
                continue
            self._arrivals[cell] = len(self)
            self._cells.extend((*cell, self._table.sheet_of(cell)))
            self._scores.append(score)
            self._retried.append(reply.retried > 0)

    def replies(self) -> Iterator[Reply]:
        for cell, score, retried in zip(self._arrivals, self._scores, self._retried, strict=True):
            request = self._table.request_for(cell)
            if retried:
                yield Reply(request, 0, verdicts=0, failed=1, retried=1, retried_total=score)
            elif np.isnan(score):
                yield Reply(request, 0, verdicts=0, failed=1)
            else:
                yield Reply(request, score, verdicts=1, failed=0)

    def trusted_score(self, cell: Cell) -> float:
        """NaN if the cell failed, or was retried."""
        row = self._arrivals[cell]
        return np.nan if self._retried[row] else self._scores[row]

    @property
    def rows(self) -> Rows:
        """The same object, until a reply is added."""
        if self._rows is None:
            columns = np.array(self._cells, np.intp).reshape(-1, 5).T
            order = np.argsort(columns[-1], kind="stable")
            scores, retried = np.array(self._scores), np.array(self._retried, bool)
            self._rows = Rows._make((order, *columns[:, order], scores[order], retried[order]))
        return self._rows


def counts_by_item(table: Table, rows: Rows) -> tuple[Floats, Floats]:
    """Each item's verdicts and failures, from the oracles that have a weight."""
    weighted = table.weights[rows.oracle] > 0
    verdicts, failures = (
        sums_at(rows.sides, np.tile(weighted & chosen, 2), (table.size,))
        for chosen in (~rows.failed, rows.failed)
    )
    return verdicts, failures
