"""The table: every verdict that judging everything would buy, and what each counts for.

With 3 items, 10 prompts and 1 oracle, the table has 60 cells: each ordered pair on each prompt.

- A *case* is one thing that a pair can be judged on, such as a prompt or one sample of it. An
  *unlimited* oracle has no cases, and can be asked about a pair any number of times.
- A *cell* is one verdict that could be bought.
- A *sheet* holds the cells of one prompt. Cells that have no prompt go on *pooled* sheets: one for
  each task, and one for the unlimited oracles.
- A *slot* is one oracle and ordered pair on one sheet. It holds several cells if the prompt has
  several samples, or the sheet is pooled.
- Sheets have the same *layout* if their slots hold the same numbers of cells.
- The *field* is the items that a leaderboard ranks.
- A *helper* is an oracle of weight 0. Its verdicts improve the predictions, and count for nothing.

Nothing is kept for each cell. Arrays over slots are made for a block of sheets at a time.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, permutations
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from rmo_async.protocol import OracleView, Problem, Request
from rmo_async.stats.arrays import Floats, Ints, Mask

NONE = -1
"""The index of a task or an observation, where there is none."""

_SLOTS_IN_A_BLOCK = 2**16
# A prompt's sheet costs time for every slot, and improves predictions only if its verdicts share
# answers. So a large table is all pooled if most slots are empty, or the budget can buy very few.
_LARGE_TABLE = 10**7
_MOST_SLOTS_PER_CELL = 50
_MOST_SLOTS_PER_PLANNED_CALL = 1_000

_CaseList: TypeAlias = tuple[OracleView, Sequence[Hashable]]


class Cell(NamedTuple):
    oracle: int
    left: int
    right: int
    number: int
    """The case's position among the pair's. For an unlimited oracle, the call's number."""

    @classmethod
    def of(cls, request: Request) -> "Cell":
        number = request.first_draw if request.case is None else request.case
        return cls(request.oracle, request.left, request.right, number or 0)

    @property
    def route(self) -> tuple[int, int, int]:
        """The oracle and the ordered pair."""
        return self[:3]


class Table:
    def __init__(self, problem: Problem) -> None:
        self.size, self.views = problem.size, problem.oracles
        self.finite = np.array([view.finite for view in self.views])
        self.weights: Floats = np.array([view.weight for view in self.views], float)
        self.tasks: dict[str, int] = {}
        self._observations: dict[Hashable, int] = {}

        # Most pairs share one list of cases, which is read once. List 0 is empty.
        self._list_of = np.zeros((len(self.views), self.size, self.size), np.intp)
        """[oracle, left, right]: the index of the pair's list of cases."""
        lists = self._index_case_lists()
        lengths = np.array([len(cases) for _, cases in lists])
        cells = lengths[self._list_of].sum(axis=(1, 2))
        self.cell_counts: Floats = np.where(self.finite, cells, np.inf)
        """For each oracle."""
        weighted = self._list_of[self.weights > 0] > 0
        self.has_cells: Mask = np.asarray((weighted | weighted.swapaxes(1, 2)).any(axis=(0, 1)))
        """For each item, whether an oracle with a weight can judge it."""

        self._index_sheets(lists, by_prompt=True)
        most_slots = _MOST_SLOTS_PER_CELL * cells.sum()
        if problem.planned_calls is not None and not problem.style_control:
            calls = problem.planned_calls + len(problem.stored)
            most_slots = min(most_slots, _MOST_SLOTS_PER_PLANNED_CALL * calls)
        if self.sheet_count * self.size**2 > max(_LARGE_TABLE, most_slots):
            self._index_sheets(lists, by_prompt=False)

        places = np.concatenate(self._case_sheets), np.repeat(np.arange(len(lists)), lengths)
        self._counts = csr_array((np.ones(lengths.sum()), places), (self.sheet_count, len(lists)))
        """[sheet, list]: how many of the list's cases lie on the sheet."""
        self.layout = _first_equal_rows(self._counts, self.pooled)
        """For each sheet, the first sheet that has its layout. Most tables have only one."""
        self._sorted = lru_cache(2**16)(self._sort_by_sheet)

    def _index_case_lists(self) -> list[_CaseList]:
        lists: list[_CaseList] = [(self.views[0], ())]
        for oracle, view in enumerate(self.views):
            indexes: dict[Hashable, int] = {}
            for left, right in permutations(range(self.size), 2):
                cases = view.cases(left, right) if view.finite else range(1)
                if len(cases):
                    index = indexes.setdefault(_list_key(cases), len(lists))
                    self._list_of[oracle, left, right] = index
                    if index == len(lists):
                        lists.append((view, cases))
        return lists

    def _index_sheets(self, lists: Sequence[_CaseList], *, by_prompt: bool) -> None:
        by_key: dict[Hashable, int] = {}
        pooled, tasks, observations = [], [], []

        def sheet(view: OracleView, case: Hashable) -> int:
            key: Hashable = "unlimited"
            prompt = view.prompt(case) if view.finite and by_prompt else None
            if view.finite:
                key = ("task", view.task(case)) if prompt is None else ("prompt", prompt)
            if key not in by_key:
                by_key[key] = len(by_key)
                task = view.task(case) if view.finite else None
                pooled.append(prompt is None)
                tasks.append(NONE if task is None else self.tasks.setdefault(task, len(self.tasks)))
                observations.append(NONE if prompt is None else self.observation_of(view, case))
            return by_key[key]

        self._case_sheets = [
            np.array([sheet(view, x) for x in cases], np.intp) for view, cases in lists
        ]
        """For each list, the sheet of each of its cases."""
        self._sheet_by_key, self.sheet_count = by_key, len(by_key)
        # These three have an entry for each sheet.
        self.pooled: Mask = np.array(pooled, bool)
        self.task: Ints = np.array(tasks, np.intp)
        self.observation: Ints = np.array(observations, np.intp)

    @property
    def prompts(self) -> int:
        return int((~self.pooled).sum())

    def observation_of(self, view: OracleView, case: Hashable) -> int:
        """An index for the case's cluster, or else for its prompt. `NONE` if it has neither."""
        cluster, prompt = view.cluster(case), view.prompt(case)
        if cluster is None and prompt is None:
            return NONE
        key = ("prompt", prompt) if cluster is None else ("cluster", cluster)
        return self._observations.setdefault(key, len(self._observations))

    def request_for(self, cell: Cell) -> Request:
        if self.views[cell.oracle].finite:
            return Request(*cell)
        return Request(*cell.route, first_draw=cell.number)

    def sheet_of(self, cell: Cell) -> int:
        position = cell.number if self.views[cell.oracle].finite else 0
        sheet: int = self._case_sheets[self._list_of.item(cell.route)].item(position)
        return sheet

    def sheet_of_prompt(self, prompt: Hashable) -> int | None:
        return self._sheet_by_key.get(("prompt", prompt))

    def positions(self, sheet: int, oracle: int, left: int, right: int) -> Ints:
        """The positions, among the pair's cases, of those that lie on this sheet."""
        order, sheets = self._sorted(self._list_of[oracle, left, right])
        start, stop = sheets.searchsorted((sheet, sheet + 1)).tolist()
        return np.asarray(order[start:stop])

    def _sort_by_sheet(self, index: int) -> tuple[Ints, Ints]:
        order = np.argsort(self._case_sheets[index], kind="stable")
        return order, self._case_sheets[index][order]

    def counts(self, sheets: Ints) -> Floats:
        """[sheet, oracle, left, right]: the cells in each slot.

        An unlimited oracle's slot counts as one cell, which stays unseen however often it is asked.
        """
        return np.asarray(self._counts[sheets].toarray()[:, self._list_of])

    def blocks(self, sheets: Ints) -> Iterator[Ints]:
        step = max(_SLOTS_IN_A_BLOCK // self._list_of.size, 1)
        return (sheets[start : start + step] for start in range(0, len(sheets), step))


def cases_by_item(
    view: OracleView, size: int
) -> tuple[dict[Hashable, list[int]], Callable[[int, int, Hashable], int | None]]:
    """The items that have answered each case, and a way to find a case's position for a pair."""
    items: defaultdict[Hashable, list[int]] = defaultdict(list)
    lists: dict[Hashable, tuple[Sequence[Hashable], dict[Hashable, int]]] = {}

    def positions(left: int, right: int) -> dict[Hashable, int]:
        cases = view.cases(left, right)
        if _list_key(cases) not in lists:
            lists[_list_key(cases)] = cases, {case: place for place, case in enumerate(cases)}
        return lists[_list_key(cases)][1]

    for item in range(size):
        against_each = (positions(item, other) for other in range(size) if other != item)
        distinct = {id(cases): cases for cases in against_each}
        for case in dict.fromkeys(chain.from_iterable(distinct.values())):
            items[case].append(item)
    return items, lambda left, right, case: positions(left, right).get(case)


def _list_key(cases: Sequence[Hashable]) -> Hashable:
    """An id is unique only while its list is alive, so the caller must keep the list."""
    return cases if isinstance(cases, range) else id(cases)


def _first_equal_rows(counts: csr_array, pooled: Mask) -> Ints:
    first: dict[tuple[bytes, bytes, bool], int] = {}
    spans = map(slice, counts.indptr[:-1].tolist(), counts.indptr[1:].tolist())
    keys = (
        (counts.indices[span].tobytes(), counts.data[span].tobytes(), is_pooled)
        for span, is_pooled in zip(spans, pooled.tolist(), strict=True)
    )
    return np.array([first.setdefault(key, row) for row, key in enumerate(keys)], np.intp)
