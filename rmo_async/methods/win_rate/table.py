"""The table: every cell that judging everything would buy, and what each counts for.

Cells are grouped into sheets. A sheet is one prompt, with a count of cells for each oracle and
ordered pair. Cells that have no prompt, and the draws of unlimited oracles, share a *pooled* sheet.
Nothing is kept for each cell: arrays over cells are made for a block of sheets at a time.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, permutations

import numpy as np
from scipy.sparse import csr_array

from rmo_async.protocol import OracleView, Problem
from rmo_async.stats.arrays import Floats, Ints, Mask

NONE = -1
"""In place of a task or an observation."""

_CELLS_IN_A_BLOCK = 2**16
# A sheet costs time for every pair, judged or not, and helps only where verdicts share answers. So
# a large table is pooled if its prompts hold very few of the pairs, or the budget buys very few.
_LARGE_TABLE, _MOST_SLOTS_FOR_A_CELL, _MOST_SLOTS_FOR_A_CALL = 10**7, 50, 1_000


class Table:
    def __init__(self, problem: Problem) -> None:
        self.size, self.views = problem.size, problem.oracles
        self.finite = np.array([view.finite for view in self.views])
        self.tasks: dict[str, int] = {}
        self._observations: dict[Hashable, int] = {}

        # Most pairs share one list of cases, which is read once. List 0 is empty.
        self._list = np.zeros((len(self.views), self.size, self.size), np.intp)
        lists = self._number_lists()
        lengths = np.array([len(cases) for _, cases in lists])
        self.cells: Floats = np.where(self.finite, lengths[self._list].sum(axis=(1, 2)), np.inf)
        """For each oracle."""
        counting = self._list[[view.weight > 0 for view in self.views]] > 0
        self.has_cells: Mask = np.asarray((counting | counting.swapaxes(1, 2)).any(axis=(0, 1)))
        """For each item."""
        self._number_sheets(lists, by_prompt=True)
        slots = len(self.pooled) * self.size**2
        most = _MOST_SLOTS_FOR_A_CELL * lengths[self._list].sum()
        if problem.planned_calls is not None and not problem.style_control:
            most = min(most, _MOST_SLOTS_FOR_A_CALL * (problem.planned_calls + len(problem.stored)))
        if slots > max(_LARGE_TABLE, most):
            self._number_sheets(lists, by_prompt=False)

        places = np.concatenate(self._sheets), np.repeat(np.arange(len(lists)), lengths)
        self._counts = csr_array((np.ones(lengths.sum()), places), (len(self.pooled), len(lists)))
        self.layout = _number_equal_rows(self._counts, self.pooled)
        """For each sheet, the first one that has the same counts. Most tables have one layout."""
        self._sorted = lru_cache(2**16)(self._sort_by_sheet)

    def _number_lists(self) -> list[tuple[OracleView, Sequence[Hashable]]]:
        lists: list[tuple[OracleView, Sequence[Hashable]]] = [(self.views[0], ())]
        for oracle, view in enumerate(self.views):
            numbers: dict[Hashable, int] = {}
            for left, right in permutations(range(self.size), 2):
                cases = view.cases(left, right) if view.finite else range(1)
                if len(cases):
                    key = _identity(cases)
                    self._list[oracle, left, right] = numbers.setdefault(key, len(lists))
                    if numbers[key] == len(lists):
                        lists.append((view, cases))
        return lists

    def _number_sheets(
        self, lists: Sequence[tuple[OracleView, Sequence[Hashable]]], *, by_prompt: bool
    ) -> None:
        numbers: dict[Hashable, int] = {}
        self.numbers = numbers
        """Each sheet's, by (prompt,)."""
        labels: list[tuple[bool, int, int]] = []

        def sheet(view: OracleView, case: Hashable) -> int:
            prompt = view.prompt(case) if view.finite and by_prompt else None
            key = (None, view.finite and view.task(case)) if prompt is None else (prompt,)
            if key not in numbers:
                numbers[key], task = len(numbers), view.task(case) if view.finite else None
                number = NONE if task is None else self.tasks.setdefault(task, len(self.tasks))
                alone = prompt is None
                labels.append((alone, number, NONE if alone else self.observation_of(view, case)))
            return numbers[key]

        self._sheets = [np.array([sheet(view, x) for x in cases], np.intp) for view, cases in lists]
        self.pooled: Mask = np.array([label[0] for label in labels], bool)
        self.task: Ints = np.array([label[1] for label in labels], np.intp)
        self.observation: Ints = np.array([label[2] for label in labels], np.intp)

    @property
    def prompts(self) -> int:
        return int((~self.pooled).sum())

    def observation_of(self, view: OracleView, case: Hashable) -> int:
        """A number for the case's cluster, or else its prompt. `NONE` if it stands alone."""
        cluster, prompt = view.cluster(case), view.prompt(case)
        if cluster is None and prompt is None:
            return NONE
        key = ("prompt", prompt) if cluster is None else ("cluster", cluster)
        return self._observations.setdefault(key, len(self._observations))

    def sheets(self, oracle: int, left: int, right: int) -> Ints:
        """The sheet of each of the pair's cases."""
        return self._sheets[int(self._list[oracle, left, right])]

    def positions(self, sheet: int, oracle: int, left: int, right: int) -> Ints:
        """Those of the pair's cases that lie on the sheet."""
        order, sheets = self._sorted(self._list[oracle, left, right])
        start, stop = sheets.searchsorted((sheet, sheet + 1)).tolist()
        return np.asarray(order[start:stop])

    def _sort_by_sheet(self, number: int) -> tuple[Ints, Ints]:
        order = np.argsort(self._sheets[number], kind="stable")
        return order, self._sheets[number][order]

    def counts(self, sheets: Ints) -> Floats:
        """[sheet, oracle, left, right]. An unlimited oracle has one cell that never runs out."""
        return np.asarray(self._counts[sheets].toarray()[:, self._list])

    def blocks(self, sheets: Ints) -> Iterator[Ints]:
        step = max(_CELLS_IN_A_BLOCK // self._list.size, 1)
        return (sheets[start : start + step] for start in range(0, len(sheets), step))


class Scope:
    """One leaderboard's share of the table, and each cell's weight in its win rates.

    A pair's score on a prompt averages its repeats, then the two orders of display, then the
    oracles by weight. Prompts count by the mean weight of their oracles, so equally by default.
    An unlimited oracle takes its weight's share of the whole. Opponents count equally.
    """

    def __init__(
        self,
        table: Table,
        oracles: Floats | None = None,
        task: str | None = None,
        opponents: Mask | None = None,
    ) -> None:
        """`oracles` are weights, and `opponents[i, j]` says whether the pair counts."""
        self.table = table
        self.oracles = np.array([x.weight for x in table.views]) if oracles is None else oracles
        self.task, self.sheets = task, np.arange(len(table.pooled))
        if task is not None:
            self.sheets = np.flatnonzero(table.task == table.tasks[task])
        self.opponents: Mask = ~np.eye(table.size, dtype=bool) & (
            True if opponents is None else opponents
        )
        # Beside a baseline each item has one opponent, though the baseline itself has all.
        self.pair_weight = 1 / self.opponents.sum(axis=1).min(where=self.field, initial=table.size)
        self._of_layouts = lru_cache(4)(self._weigh_layouts)

        raw, cells = np.zeros((2, len(self.oracles), table.size, table.size))
        layouts, repeats = np.unique(table.layout[self.sheets], return_counts=True)
        for block in table.blocks(np.arange(len(layouts))):
            counts = table.counts(layouts[block])
            raw += np.tensordot(repeats[block], counts * self._raw(layouts[block], counts), 1)
            cells += np.tensordot(repeats[block], counts, 1)
        totals = raw + raw.swapaxes(1, 2)
        finite = table.finite[:, None, None]
        present = self.oracles[:, None, None] * (totals > 0)
        shares = np.where(finite, (present * finite).sum(axis=0), present)
        sums = np.where(finite, (totals * finite).sum(axis=0), totals) * present.sum(axis=0)
        self._scale = self.opponents * self.pair_weight * shares / np.maximum(sums, 1e-300)
        self.totals: Floats = raw * self._scale
        """[oracle, left, right]: the weight of all cells."""
        self.counts: Floats = np.where(finite, cells, 1e12 * cells)[self.oracles > 0].sum(axis=0)
        """[left, right]: how many cells count."""
        self.unmet: Mask = self.opponents & ~present.any(axis=0)
        """The pairs that count, and that no oracle with a weight can judge."""
        shares = self._missing_shares((totals * finite).sum(axis=0), task)
        self.missing: Floats = np.where(self.unmet, 1, shares) * self.opponents
        """[i, j]: the share of the pair's score that nobody can judge, as answers are missing."""

    def _missing_shares(self, present: Floats, task: str | None) -> Floats:
        """`present` is the weight of each pair's prompts. A prompt that was dropped for a third
        item's sake says nothing of the pair."""
        lacking = defaultdict[Hashable, set[int]](set)
        judges = defaultdict[Hashable, set[int]](set)
        for oracle in np.flatnonzero(self.oracles).tolist():
            view = self.table.views[oracle]
            for item, prompt in view.missing:
                if task is None or view.task(prompt) == task:
                    lacking[prompt].add(item)
                    judges[prompt].add(oracle)
        answered, weights = np.ones((len(lacking), self.table.size)), np.zeros(len(lacking))
        for row, (prompt, items) in enumerate(lacking.items()):
            answered[row, list(items)] = 0
            parts = sum(self.table.views[oracle].part for oracle in judges[prompt])
            weights[row] = self.oracles[list(judges[prompt])].sum() / parts
        lost = (weights.sum() - answered.T * weights @ answered).clip(0)
        return np.asarray(lost / np.maximum(lost + present, 1e-300))

    @property
    def field(self) -> Mask:
        return np.asarray(self.opponents.any(axis=1))

    @property
    def identity(self) -> list[int]:
        """All that can change the win rates' meaning within a job: pooling, and who is left out."""
        return [len(self.sheets), *np.flatnonzero(~self.field).tolist()]

    def cells(self, sheets: Ints) -> tuple[Floats, Floats]:
        """[sheet, oracle, left, right]: the count of cells, and one's weight in a win rate."""
        layouts, places = np.unique(self.table.layout[sheets], return_inverse=True)
        counts, weights = self._of_layouts(tuple(layouts.tolist()))
        return counts[places], weights[places]

    def _weigh_layouts(self, layouts: tuple[int, ...]) -> tuple[Floats, Floats]:
        counts = self.table.counts(np.array(layouts))
        return counts, self._raw(np.array(layouts), counts) * self._scale

    def _raw(self, sheets: Ints, counts: Floats) -> Floats:
        weights = self.oracles[:, None, None] * (counts > 0)
        orders = np.sign(weights) + np.sign(weights).swapaxes(2, 3)
        parts = np.array([view.part for view in self.table.views])[:, None, None]
        oracles = (np.sign(orders) * parts).sum(axis=1, keepdims=True)
        alike = np.where(self.table.pooled[sheets, None, None, None], 1, counts * orders * oracles)
        return np.asarray(weights / np.where(alike, alike, 1))


def cases_by_item(
    view: OracleView, size: int
) -> tuple[dict[Hashable, list[int]], Callable[[int, int, Hashable], int | None]]:
    """The items that have answered each case, and a way to find a case's position for a pair."""
    items: defaultdict[Hashable, list[int]] = defaultdict(list)
    lists: dict[Hashable, tuple[Sequence[Hashable], dict[Hashable, int]]] = {}

    def positions(left: int, right: int) -> dict[Hashable, int]:
        cases = view.cases(left, right)
        if _identity(cases) not in lists:
            lists[_identity(cases)] = cases, {case: place for place, case in enumerate(cases)}
        return lists[_identity(cases)][1]

    for item in range(size):
        own = {id(x): x for other in range(size) if other != item for x in [positions(item, other)]}
        for case in dict.fromkeys(chain.from_iterable(own.values())):
            items[case].append(item)
    return items, lambda left, right, case: positions(left, right).get(case)


def _identity(cases: Sequence[Hashable]) -> Hashable:
    """It holds only while the list is kept."""
    return cases if isinstance(cases, range) else id(cases)


def _number_equal_rows(counts: csr_array, pooled: Mask) -> Ints:
    first: dict[tuple[bytes, bytes, bool], int] = {}
    spans = map(slice, counts.indptr[:-1].tolist(), counts.indptr[1:].tolist())
    keys = (
        (counts.indices[span].tobytes(), counts.data[span].tobytes(), alone)
        for span, alone in zip(spans, pooled.tolist(), strict=True)
    )
    return np.array([first.setdefault(key, row) for row, key in enumerate(keys)], np.intp)
