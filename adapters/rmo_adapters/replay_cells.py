"""Finds the recorded cells of a pair. A case is a tuple that starts with its prompt."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from rmo_async.data import PromptDetails, ScoreTable, Votes
from rmo_async.plugins import Codes, Floats, Style, hash_seed

Case: TypeAlias = tuple[str | None, Hashable]


class VoteCells:
    """A case is a prompt and a number that counts the pair's earlier votes on it."""

    def __init__(self, votes: Votes) -> None:
        self._votes = votes = votes.compact()
        self.items = votes.items
        self._index = {item: position for position, item in enumerate(votes.items)}
        # Sorted by pair and then by prompt, with a row repeated for each vote that it counts.
        slots = len(votes.prompts) + 1
        groups = (votes.left * len(self.items) + votes.right) * slots + votes.prompt + 1
        rows = np.argsort(groups, kind="stable")
        rows = np.repeat(rows, votes.count[rows].astype(np.intp))
        groups, positions = groups[rows], np.arange(len(rows))
        starts = np.maximum.accumulate(positions * (np.diff(groups, prepend=-1) != 0))
        pairs, prompts = np.divmod(groups, slots)
        earlier_votes = positions - starts
        distinct, self._codes = np.unique(earlier_votes * slots + prompts, return_inverse=True)
        self._cases = [
            (votes.prompts[code % slots - 1] if code % slots else None, code // slots)
            for code in distinct.tolist()
        ]
        self._rows = rows
        firsts = np.flatnonzero(np.diff(pairs, prepend=-1))
        spans = map(slice, firsts.tolist(), [*firsts[1:].tolist(), len(rows)])
        self._spans = dict(zip(pairs[firsts].tolist(), spans, strict=True))
        self._shared: dict[bytes, Sequence[Case]] = {}
        """Pairs with the same cases share one list."""
        self._by_case: dict[tuple[str, str], dict[Case, int]] = {}
        self._styles = votes.by_answer(votes.style)

    def style(self, item: str, case: Case) -> Style | None:
        counts = self._styles.get((item, case[0]))
        return Style(*counts) if counts else None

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

    def _row(self, left: str, right: str, case: Case) -> int:
        rows = self._by_case.get((left, right))
        if rows is None:
            own = self._rows[self._span(left, right)].tolist()
            rows = self._by_case[left, right] = dict(zip(self.cases(left, right), own, strict=True))
        return rows[case]

    def score(self, left: str, right: str, case: Case) -> float:
        return self._votes.score.item(self._row(left, right, case))

    def reason(self, left: str, right: str, case: Case) -> str | None:
        reasons = self._votes.reason
        return None if reasons is None else reasons[self._row(left, right, case)]

    def head_to_head(self, prompts: PromptDetails) -> Floats:
        """[i, j] is i's mean score against j, over repeats, then orders, then prompts."""
        votes, size = self._votes, len(self.items)
        named = np.append(prompts.codes(votes.prompts), -1)[votes.prompt]
        # A row with no prompt stands for `count` prompts of its own.
        alone = named < 0
        prompt = np.where(alone, len(votes.prompts) + np.arange(len(named)), named)
        swapped = votes.left > votes.right
        low, high = np.sort(votes.judged, axis=1).T
        keys = (prompt * size**2 + low * size + high) * 2 + swapped
        score = np.where(swapped, 1 - votes.score, votes.score)
        keys, score, count = _means(keys, score, votes.count)
        weight = np.where(keys // (2 * size**2) < len(votes.prompts), 1, count)
        keys, score, count = _means(keys // 2, score, weight)
        weight = np.where(keys // size**2 < len(votes.prompts), 1, count)
        keys, score, _ = _means(keys % size**2, score, weight)
        table = np.full((size, size), np.nan)
        low, high = np.divmod(keys, size)
        table[low, high], table[high, low] = score, 1 - score
        return table


def _means(keys: Codes, values: Floats, weights: Floats) -> tuple[Codes, Floats, Floats]:
    """Each distinct key, the weighted mean of its values, and their total weight."""
    keys, group = np.unique(keys, return_inverse=True)
    totals = np.asarray(np.bincount(group, weights), float)
    return keys, np.bincount(group, values * weights) / totals, totals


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
        """For each item, the first that has scores in just the same columns."""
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
        ours = scores.item(self._index[left], column)
        theirs = scores.item(self._index[right], column)
        if math.isnan(ours) or math.isnan(theirs):
            raise KeyError(case)
        return 0.5 if ours == theirs else float(ours > theirs)

    def reason(self, left: str, right: str, case: Case) -> str | None:
        column, reasons = self._columns[case], self._table.reasons
        sides = {"first": self._index[left], "second": self._index[right]}
        given = [
            f"On the {side} answer: {reasons[item, column]}"
            for side, item in sides.items()
            if (item, column) in reasons
        ]
        return "\n\n".join(given) or None

    def head_to_head(self, prompts: PromptDetails) -> Floats:
        """[i, j] is i's mean score against j, over a prompt's columns and then over prompts."""
        prompt = prompts.codes(id for id, _ in self._table.columns)
        order = np.argsort(prompt, kind="stable")
        scores, starts = self._table.scores[:, order], np.unique(prompt[order], True)[1]
        table = np.empty((len(scores), len(scores)))
        for item, own in enumerate(scores):
            signs = np.sign(own - scores)
            played = np.add.reduceat(~np.isnan(signs), starts, axis=1, dtype=float)
            means = np.add.reduceat(np.nan_to_num(signs), starts, axis=1) / np.maximum(played, 1)
            table[item] = (1 + means.sum(axis=1) / np.count_nonzero(played, axis=1)) / 2
        np.fill_diagonal(table, np.nan)
        return table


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
