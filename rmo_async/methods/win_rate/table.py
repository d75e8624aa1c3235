"""The cells that judging everything would buy, in strata, and each one's part in the win rates."""

from collections.abc import Callable, Hashable, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rmo_async.protocol import OracleView, Problem, Request
from rmo_async.stats.arrays import Floats, Ints, Mask
from rmo_async.stats.seeds import hash_seed

MAX_LISTED_CELLS = 2_000_000
"""Up to this many cells with prompts are predicted and steered one by one."""

_BLOCK = 16_384

NONE = -1
"""In place of a case, a prompt or a task."""


class PromptLabels:
    """Numbers prompts and tasks as they are met."""

    def __init__(self) -> None:
        self.prompts: dict[Hashable, int] = {}
        self.tasks: dict[str, int] = {}

    def of(self, view: OracleView, case: Hashable) -> tuple[int, int]:
        prompt, task = view.prompt(case), view.task(case)
        return (
            NONE if prompt is None else self.prompts.setdefault(prompt, len(self.prompts)),
            NONE if task is None else self.tasks.setdefault(task, len(self.tasks)),
        )


class CellTable:
    """Arrays with an entry for each stratum: a set of cells with one prediction and one rate.

    A cell with a prompt is a stratum of its own. Where there are no prompts, or too many cells to
    list, a stratum is all that one oracle has for one ordered pair. An unlimited oracle's stratum
    is one cell that never runs out.
    """

    def __init__(self, problem: Problem) -> None:
        self.items, self.oracles = problem.size, len(problem.oracles)
        self.labels = PromptLabels()
        self._views = views = problem.oracles
        cells = np.zeros((self.oracles, self.items, self.items))
        for oracle, view in enumerate(views):
            for pair in permutations(range(self.items), 2):
                cells[oracle, *pair] = len(view.cases(*pair)) if view.finite else 1
        listed = np.array([_has_prompts(*both) for both in zip(views, cells, strict=True)])
        self.too_large = bool(cells[listed].sum() > MAX_LISTED_CELLS)
        listed &= not self.too_large

        routes = np.nonzero(cells)
        strata = np.where(listed[routes[0]], cells[routes], 1).astype(np.intp)
        self.oracle = _repeated(routes[0], strata)
        self.sides: Ints = np.repeat(routes[1:], strata, axis=1)
        self.left, self.right = self.sides
        self._first = np.zeros(cells.shape, np.intp)
        self._first[routes] = np.cumsum(strata) - strata
        self._listed = listed
        self.pair = self.left * self.items + self.right
        self.size = _repeated(cells[routes] / strata, strata)
        self.finite = np.array([view.finite for view in views])[self.oracle]
        self.cells = self.size.sum() if self.finite.all() else np.inf

        both_orders = cells + cells.swapaxes(1, 2)
        weights = np.array([view.weight for view in views], float)[:, None, None] * (
            both_orders > 0
        )
        present = weights.sum(axis=0)
        self.missing: Mask = (present == 0) & ~np.eye(self.items, dtype=bool)
        """Pairs that no oracle with a weight can judge."""
        share = 1 / (both_orders[routes] * (self.items - 1))
        self.share = _repeated(share, strata)
        """One cell's part in either item's win rate under its oracle alone."""
        weights /= np.where(present, present, 1)
        self.weight = _repeated(share * weights[routes], strata)
        """One cell's part in either item's win rate."""

        self.case, self.prompt, self.task = (np.full(len(self.size), NONE) for _ in range(3))
        self.key = np.zeros(len(self.size), np.uint64)
        """Hashed from names, never positions, so that it outlasts a new item or prompt."""
        self._name_strata(problem, routes, strata, listed)
        self.task = _repeated(self.task, 1)

    def _name_strata(
        self, problem: Problem, routes: tuple[Ints, ...], strata: Ints, listed: Mask
    ) -> None:
        described: dict[tuple[int, int], tuple[Ints, NDArray[np.uint64]]] = {}
        names, start = problem.items, 0
        for oracle, left, right, count in np.column_stack((*routes, strata)).tolist():
            view, part = problem.oracles[oracle], slice(start, start + count)
            start += count
            self.key[part] = hash_seed("clock", problem.seed, view.name, names[left], names[right])
            if listed[oracle]:
                cases = view.cases(left, right)
                if (oracle, id(cases)) not in described:
                    labels = np.array([self.labels.of(view, case) for case in cases]).T
                    described[oracle, id(cases)] = labels, _case_keys(cases)
                (self.prompt[part], self.task[part]), keys = described[oracle, id(cases)]
                self.case[part] = np.arange(count)
                self.key[part] ^= keys

    def strata_of(self, oracle: Ints, left: Ints, right: Ints, case: Ints) -> Ints:
        return np.asarray(self._first[oracle, left, right] + case * self._listed[oracle])

    def requests(self, listed: Ints) -> list[Request]:
        columns = self.oracle, self.left, self.right, self.case
        return list(map(Request, *(column[listed].tolist() for column in columns)))

    def answers(self) -> Ints:
        """[side, stratum]: a number for each oracle's case of each item, where cells are listed."""
        numbers: dict[tuple[int, Hashable], int] = {}
        numbered: dict[tuple[int, int], tuple[Sequence[Hashable], list[int]]] = {}
        case, starts = np.zeros_like(self.case), np.flatnonzero(self.case == 0)
        for start, (oracle, left, right, *_) in zip(starts, self.requests(starts), strict=True):
            cases = self._views[oracle].cases(left, right)
            if (shared := (oracle, id(cases))) not in numbered:
                codes = [numbers.setdefault((oracle, one), len(numbers)) for one in cases]
                numbered[shared] = cases, codes
            case[start : start + len(cases)] = numbered[shared][1]
        return np.asarray(case * self.items + self.sides)

    def labels_of(self, strata: Ints, cases: Ints) -> Ints:
        """Rows of prompts and tasks, for cells that are not listed."""
        routes = (column[strata].tolist() for column in (self.oracle, self.left, self.right))
        found = [
            self.labels.of(self._views[oracle], self._views[oracle].cases(left, right)[case])
            for oracle, left, right, case in zip(*routes, cases.tolist(), strict=True)
        ]
        return np.array(found, np.intp).reshape(-1, 2).T

    def in_blocks(self, rows_of: Callable[[slice], Sequence[Floats]]) -> Floats:
        """Rows with an entry for each stratum. Blocks keep the arrays on the way in the cache."""
        first = rows_of(slice(_BLOCK))
        rows = np.empty((len(first), len(self.size)))
        rows[:, :_BLOCK] = first
        for start in range(_BLOCK, len(self.size), _BLOCK):
            part = slice(start, start + _BLOCK)
            rows[:, part] = rows_of(part)
        return rows

    def by_pair(self, values: Floats, strata: Ints | slice = slice(None)) -> Floats:
        """Sums by [left, right]."""
        sums = np.bincount(self.pair[strata], values, self.items**2).astype(float)
        return sums.reshape(self.items, self.items)

    def by_item(self, left: Floats, right: Floats, strata: Ints | slice = slice(None)) -> Floats:
        """Sums of what falls to each stratum's left item and to its right one."""
        sums: Floats = np.bincount(self.left[strata], left, self.items).astype(float)
        return sums + np.bincount(self.right[strata], right, self.items)


def _repeated(values: NDArray[Any], counts: Ints | int) -> NDArray[Any]:
    """Read-only. A column is often constant, and then it takes no memory."""
    if len(values) and (values == values[0]).all():
        return np.broadcast_to(values[0], np.broadcast_to(counts, len(values)).sum())
    return np.repeat(values, counts)


def _has_prompts(view: OracleView, cells: Floats) -> bool:
    if not (view.finite and cells.any()):
        return False
    return view.prompt(view.cases(*np.argwhere(cells)[0].tolist())[0]) is not None


def _case_keys(cases: Sequence[Hashable]) -> NDArray[np.uint64]:
    keys = [hash_seed(case) for case in cases if isinstance(case, str | int | tuple)]
    # Other ids may print differently in another process, and equal keys would ring together.
    if len(set(keys)) < len(cases):
        keys = [hash_seed(position) for position in range(len(cases))]
    return np.array(keys, np.uint64)
