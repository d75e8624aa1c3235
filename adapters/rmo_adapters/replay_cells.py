"""Finds the recorded cells of a pair. A case is a tuple that starts with its prompt."""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from rmo_async.data import ScoreTable, Votes
from rmo_async.plugins import Codes, Floats, Style, hash_seed

Case: TypeAlias = tuple[str | None, Hashable]


class VoteCells:
    """A case is a prompt and a number that counts the pair's earlier votes on it."""

    def __init__(self, votes: Votes) -> None:
        self._votes = votes = votes.compact()
        self.items = votes.items
        self._index = {item: position for position, item in enumerate(votes.items)}
        slots = len(votes.prompts) + 1
        groups = (votes.left * len(self.items) + votes.right) * slots + votes.prompt + 1
        rows = np.argsort(groups, kind="stable")
        rows = np.repeat(rows, votes.count[rows].astype(np.intp))
        groups, positions = groups[rows], np.arange(len(rows))
        starts = np.maximum.accumulate(positions * (np.diff(groups, prepend=-1) != 0))
        pairs, prompts = np.divmod(groups, slots)
        distinct, self._codes = np.unique(
            (positions - starts) * slots + prompts, return_inverse=True
        )
        self._cases = [
            (votes.prompts[code % slots - 1] if code % slots else None, code // slots)
            for code in distinct.tolist()
        ]
        self._scores = votes.score[rows]
        firsts = np.flatnonzero(np.diff(pairs, prepend=-1))
        spans = map(slice, firsts.tolist(), [*firsts[1:].tolist(), len(rows)])
        self._spans = dict(zip(pairs[firsts].tolist(), spans, strict=True))
        self._shared: dict[bytes, Sequence[Case]] = {}
        self._by_case: dict[tuple[str, str], dict[Case, float]] = {}
        self._styles = votes.answer_styles()

    def style(self, item: str, case: Case) -> Style | None:
        return self._styles.get((item, case[0] or ""))

    def _span(self, left: str, right: str) -> slice:
        pair = self._index[left] * len(self.items) + self._index[right]
        return self._spans.get(pair, slice(0))

    def cases(self, left: str, right: str) -> Sequence[Case]:
        if left not in self._index or right not in self._index:
            return ()
        codes = self._codes[self._span(left, right)]
        if (key := codes.tobytes()) not in self._shared:
            self._shared[key] = tuple(map(self._cases.__getitem__, codes.tolist()))
        return self._shared[key]

    def score(self, left: str, right: str, case: Case) -> float:
        scores = self._by_case.get((left, right))
        if scores is None:
            recorded = self._scores[self._span(left, right)].tolist()
            scores = dict(zip(self.cases(left, right), recorded, strict=True))
            self._by_case[left, right] = scores
        return scores[case]

    def wins(self) -> Floats:
        return self._votes.games().wins()


class ScoreCells:
    """A case is a prompt and its judge. Memory follows the scores, never the pairs."""

    def __init__(self, table: ScoreTable) -> None:
        self._table = table
        self.items = table.items
        self._index = {item: position for position, item in enumerate(table.items)}
        self._cases: Sequence[Case] = tuple(table.columns)
        self._columns = {case: column for column, case in enumerate(self._cases)}
        self._present = ~np.isnan(table.scores)
        patterns: dict[bytes, int] = {}
        self._pattern = [
            patterns.setdefault(row.tobytes(), item) for item, row in enumerate(self._present)
        ]
        self._coin = [hash_seed(item) & 1 for item in table.items]
        self._shared: dict[tuple[int, int], Sequence[Case]] = {}
        self._both = lru_cache(maxsize=64)(self._columns_of_both)

    def style(self, item: str, case: Case) -> Style | None:
        styles = self._table.styles
        return None if styles is None else Style(*styles[self._index[item], self._columns[case]])

    def _columns_of_both(self, one: int, other: int) -> Codes:
        return np.flatnonzero(self._present[one] & self._present[other])

    def cases(self, left: str, right: str) -> Sequence[Case]:
        i, j = self._index.get(left), self._index.get(right)
        # The two names alone pick the order, and put each model first about half the time.
        if i is None or j is None or i == j or (left < right) == (self._coin[i] ^ self._coin[j]):
            return ()
        one, other = sorted((self._pattern[i], self._pattern[j]))
        if (one, other) not in self._shared:
            size = int(np.count_nonzero(self._present[one] & self._present[other]))
            whole = size == len(self._cases)
            self._shared[one, other] = self._cases if whole else _Subset(self, one, other, size)
        return self._shared[one, other]

    def score(self, left: str, right: str, case: Case) -> float:
        column, scores = self._columns[case], self._table.scores
        ours, theirs = (
            scores.item(self._index[left], column),
            scores.item(self._index[right], column),
        )
        if ours == theirs:
            return 0.5
        if ours > theirs or ours < theirs:
            return float(ours > theirs)
        raise KeyError(case)

    def wins(self) -> Floats:
        return self._table.wins()[0]


class _Subset(Sequence[Case]):
    """The cases that two items share, worked out when needed."""

    __slots__ = ("_cells", "_items", "_size")

    def __init__(self, cells: ScoreCells, one: int, other: int, size: int) -> None:
        self._cells, self._items, self._size = cells, (one, other), size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, position: Any) -> Any:
        columns = self._cells._both(*self._items)[position]
        cases = self._cells._cases
        return [cases[one] for one in columns] if isinstance(position, slice) else cases[columns]

    def __iter__(self) -> Iterator[Case]:
        return map(self._cells._cases.__getitem__, self._cells._both(*self._items).tolist())
