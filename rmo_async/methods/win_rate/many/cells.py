"""What each oracle can judge, and what has been asked. Nothing here is kept for every pair."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import combinations, count
from statistics import fmean

import numpy as np

from rmo_async.errors import InputError
from rmo_async.protocol import OracleView, Problem, Request
from rmo_async.stats.arrays import Floats
from rmo_async.stats.seeds import hash_seed, nth_seed

_SAMPLED_PAIRS = 128
# Pairs are chosen before their cells are looked up, so a fair share of them must have one.
_LEAST_COVERED = 0.2


def on_one_prompt(problem: Problem) -> bool:
    """Whether every verdict that counts is about the same one prompt."""
    views = [view for view in problem.oracles if view.weight]
    if problem.size < 2 or not all(view.finite for view in views):
        return False
    prompts = {prompt for view in views for _, prompt in view.missing}
    for view in views:
        for prompt in _sampled_prompts(view, problem.size):
            prompts.add(prompt)
            if prompt is None or len(prompts) > 1:
                return False
    return _judge_enough_pairs(problem)


class OracleCells:
    def __init__(self, problem: Problem) -> None:
        self._views, self._seed = problem.oracles, hash_seed(problem.seed, "cells")
        views, size = problem.oracles, problem.size
        self.cases = [_mean_cases(view, size) if view.weight else 0 for view in views]
        """For each oracle, the mean number that an ordered pair has if it has any."""
        if not _judge_enough_pairs(problem):
            raise InputError(
                f"With {size:,} items, win-rate needs oracles that can judge most pairs. "
                "For votes that were recorded on only a few of them, use `rmo fit`."
            )
        prompts = {
            oracle: set(_sampled_prompts(view, size))
            for oracle, view in enumerate(views)
            if 0 < self.cases[oracle] < math.inf
        }
        self.weights = _shares_of_win_rate(views, prompts)
        self.missing = _shares_missing(problem, set().union(*prompts.values()))
        """For each item, the share of its prompts on which it can't be judged."""
        self.graders = [x for x in prompts if views[x].grades and self.cases[x] <= 1]
        calls: defaultdict[Hashable, list[int]] = defaultdict(list)
        for oracle in np.flatnonzero(self.weights).tolist():
            if oracle not in self.graders:
                together = views[oracle].together
                calls[oracle if together is None else (together,)].append(oracle)
        self.panels = list(calls.values())
        """The other oracles that count. Those in one panel answer in one call."""
        self.widths = [min(max(view.answers_per_call, 2), size) for view in views]
        """How many items each oracle is shown at once."""
        self._asked: set[tuple[int, tuple[int, ...], int]] = set()

    def exclude(self, requests: Iterable[Request]) -> None:
        for request in requests:
            first = (request.first_draw or 0) if request.case is None else request.case
            for number in range(first, first + request.draws):
                self._asked.add((request.oracle, request.shown or request.pair, number))

    def take(self, panel: Sequence[int], shown: tuple[int, ...]) -> list[Request]:
        """The requests of a new call that shows these items in this order, if one is left."""
        view = self._views[panel[0]]
        cases = view.cases(*shown[:2]) if view.finite else ()
        # Each pair starts at a case of its own.
        start = nth_seed(nth_seed(self._seed, shown[0]), shown[1])
        numbers = ((start + x) % len(cases) for x in range(len(cases))) if view.finite else count()
        number = next((x for x in numbers if (panel[0], shown, x) not in self._asked), None)
        if number is None:
            return []
        self._asked.add((panel[0], shown, number))
        group, requests = shown if len(shown) > 2 else (), []
        for left, right in combinations(shown, 2):
            if not view.finite:
                request = Request(0, left, right, first_draw=None if group else number)
            elif (own := view.cases(left, right)) is cases:
                request = Request(0, left, right, number)
            elif cases[number] in own:
                request = Request(0, left, right, own.index(cases[number]))
            else:
                return []
            requests += [request._replace(oracle=oracle, shown=group) for oracle in panel]
        return requests


def _shares_of_win_rate(views: Sequence[OracleView], prompts: dict[int, set[Hashable]]) -> Floats:
    """A prompt counts by the mean weight of its oracles. An unlimited one has its own share."""
    weights = np.array([view.weight * (not view.finite) for view in views])
    judges: defaultdict[Hashable, float] = defaultdict(float)
    for oracle, some in prompts.items():
        for prompt in some:
            judges[prompt] += views[oracle].part
    totals = {x: views[x].weight * sum(1 / judges[p] for p in some) for x, some in prompts.items()}
    for oracle, total in totals.items():
        weights[oracle] = sum(views[x].weight for x in totals) * total / sum(totals.values())
    return np.asarray(weights / weights.sum())


def _shares_missing(problem: Problem, judged: set[Hashable]) -> Floats:
    missing = {one for view in problem.oracles if view.weight for one in view.missing}
    dropped = {prompt for _, prompt in missing} - judged
    items = np.array([item for item, prompt in missing if prompt in judged], dtype=np.intp)
    counts = np.bincount(items, minlength=problem.size) + len(dropped)
    return counts / max(len(judged) + len(dropped), 1)


def _sampled_cases(view: OracleView, size: int) -> Iterator[Sequence[Hashable]]:
    for number in range(_SAMPLED_PAIRS):
        left, step = divmod(nth_seed(0, number) % (size * (size - 1)), size - 1)
        yield view.cases(left, (left + 1 + step) % size)


def _sampled_prompts(view: OracleView, size: int) -> Iterator[Hashable]:
    # Most pairs share one list of cases.
    lists = {id(cases): cases for cases in _sampled_cases(view, size)}
    return (view.prompt(case) for cases in lists.values() for case in cases)


def _mean_cases(view: OracleView, size: int) -> float:
    if not view.finite:
        return math.inf
    return fmean([len(cases) for cases in _sampled_cases(view, size) if len(cases)] or [0])


def _judge_enough_pairs(problem: Problem) -> bool:
    return any(
        not view.finite
        or fmean(len(cases) > 0 for cases in _sampled_cases(view, problem.size)) >= _LEAST_COVERED
        for view in problem.oracles
        if view.weight
    )
