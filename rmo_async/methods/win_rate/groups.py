"""Oracles that put several answers in order in one call.

A *read* is one showing of an answer. One or two reads of each answer tell about as much as a whole
pairwise run does, so the groups are simply drawn at random. Every answer is read once. On a few
prompts each is read again, in the mirrored *place* (first becomes last), which measures the
oracle's noise. If the noise is large, more prompts are read twice.

The judgments in hand then stand as that oracle's whole table. A prompt is one observation, so the
judgments of one call never count as independent.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from math import ceil
from random import Random
from statistics import fmean, variance
from typing import TypeAlias

from rmo_async.methods.win_rate.goals import MEAN_RATIO
from rmo_async.methods.win_rate.run import Run
from rmo_async.methods.win_rate.style_control import check_style_control
from rmo_async.methods.win_rate.table import Table, cases_by_item
from rmo_async.protocol import (
    Estimate,
    OracleView,
    Problem,
    Reply,
    Request,
    Routine,
    RunEnded,
    Step,
)
from rmo_async.stats.seeds import hash_seed

Group: TypeAlias = tuple[int, ...]

_ANSWERS_READ_TWICE = 60
"""At least this many. They give the noise's variance to within about 20%."""
_LEAST_GROUP = 4
"""An item that joins later is shown in groups of at least this size."""
_GUARANTEE = (
    "Each call showed several answers, and a verdict depends on the others, so no pair is proven."
)


def orders_groups(problem: Problem, view: OracleView) -> bool:
    """Whether the oracle is asked for groups. Proofs need a fixed table, which only pairs give."""
    return (
        view.answers_per_call > 2 and view.finite and view.weight > 0 and problem.until == "stable"
    )


class Groups:
    def __init__(self, problem: Problem, look_ahead: float) -> None:
        self._problem, self._look_ahead = problem, look_ahead
        self._oracles = [k for k, x in enumerate(problem.oracles) if orders_groups(problem, x)]
        self._judgments: dict[Request, Reply] = {}
        self._pairwise_replies: list[Reply] = []
        self._so_far: Estimate | None = None
        self._note(problem.stored)

    def play(self) -> Routine[Estimate]:
        """The groups are bought first, and then what the oracles that judge pairs should add."""
        problem = self._problem
        if problem.style_control:
            check_style_control(problem, Table(problem))
        problem.conclude_with(self._conclude)
        problem.publish(self._estimate_so_far)
        try:
            yield from self._buy(share_read_twice=0)
            yield from self._buy(self._share_to_read_twice())
        except RunEnded as ended:
            self._note(ended.replies)
        else:
            if any(x.weight and k not in self._oracles for k, x in enumerate(problem.oracles)):
                pairwise = self._as_pairwise_problem()
                run = Run(pairwise, self._look_ahead, stored_is_own=not problem.stored)
                problem.publish(lambda: replace(run.so_far(), proven=(), too_close=()))
                yield from run.play()
                self._pairwise_replies = [
                    x for x in run.replies() if x.request.oracle not in self._oracles
                ]
        # A placeholder. The result comes from `_conclude`, which also sees the late replies.
        return Estimate(range(problem.size), basis="win-rate")

    def _buy(self, share_read_twice: float) -> Routine[None]:
        ask = [one for one in self._requests(share_read_twice) if one not in self._judgments]
        # All are asked at once. The replies are taken a piece at a time, so that progress shows.
        piece = len(ask) if self._problem.slow else ceil(len(ask) / 20)
        for start in range(0, len(ask), piece or 1):
            self._note((yield Step([] if start else ask, min(piece, len(ask) - start))))
            self._so_far = None

    def _requests(self, share: float) -> Iterator[Request]:
        """Whole prompts in a random order, so that a budget leaves a fair sample of them. That
        `share` of them is read twice."""
        problem, stored = self._problem, defaultdict[tuple[int, Hashable], set[Group]](set)
        for request in self._judgments:
            stored[request.oracle, self._case(request)].add(request.shown or request.pair)
        found = {
            oracle: cases_by_item(problem.oracles[oracle], problem.size) for oracle in self._oracles
        }
        seeds = {case: hash_seed(problem.seed, case) for one, _ in found.values() for case in one}
        twice = max(share * len(seeds), _ANSWERS_READ_TWICE / problem.size)
        for number, case in enumerate(sorted(seeds, key=seeds.__getitem__)):
            for oracle, (items_of, position_of) in found.items():
                most, reads = problem.oracles[oracle].answers_per_call, 1 + (number < twice)
                # One shuffle serves `size` cases, rotated by one each time, to even out the places.
                shuffle, turn = divmod(number, problem.size)
                items = sorted(
                    items_of.get(case, []), key=lambda x: hash_seed(problem.seed, shuffle, x)
                )
                items = [*items[turn:], *items[:turn]]
                for group in _groups(items, most, reads, stored[oracle, case], Random(seeds[case])):
                    for left, right in combinations(group, 2):
                        if (position := position_of(left, right, case)) is not None:
                            shown = group if len(group) > 2 else ()
                            yield Request(oracle, left, right, position, shown=shown)

    def _share_to_read_twice(self) -> float:
        """Enough that the noise adds no more to the variance than unseen pairs are allowed to."""
        by_answer, by_item = defaultdict(list), defaultdict(list)
        for (oracle, case, _, item), scores in self._scores_in_calls().items():
            by_answer[oracle, case, item].append(fmean(scores))
            by_item[oracle, item].append(fmean(scores))
        noise, total = (
            [variance(x) for x in one.values() if len(x) > 1] for one in (by_answer, by_item)
        )
        if not (noise and total and any(noise)):
            return 0
        # A second read halves a prompt's noise.
        allowed = MEAN_RATIO * max(fmean(total) - fmean(noise), 0)
        return min(max(2 * (1 - allowed / fmean(noise)), 0), 1)

    def _scores_in_calls(self) -> dict[tuple[int, Hashable, Group, int], list[float]]:
        """By oracle, case, group and item: its score against each of the others."""
        scores = defaultdict(list)
        for request, reply in self._judgments.items():
            if reply.verdicts:
                call = request.oracle, self._case(request), request.shown or request.pair
                scores[*call, request.left].append(reply.total)
                scores[*call, request.right].append(1 - reply.total)
        return scores

    def _note(self, replies: Sequence[Reply]) -> None:
        for reply in replies:
            if reply.request.oracle in self._oracles:
                self._judgments[reply.request] = reply
            else:
                self._pairwise_replies.append(reply)

    def _case(self, request: Request) -> Hashable:
        return self._problem.oracles[request.oracle].cases(*request.pair)[request.case or 0]

    def _as_pairwise_problem(self) -> Problem:
        """The same problem, in which each judgment in hand is one cell of a pairwise oracle."""
        problem, stored = self._problem, list(self._pairwise_replies)
        cases = defaultdict[tuple[int, ...], list[Hashable]](list)
        # A group that ended as the same call as another has an empty reply.
        judged = (request for request, x in self._judgments.items() if x.verdicts or x.failed)
        for request in sorted(judged, key=lambda one: (one.cell, one.shown)):
            own = cases[request[:3]]
            stored.append(
                self._judgments[request]._replace(request=Request(*request[:3], len(own)))
            )
            own.append(self._case(request))

        def cases_of(oracle: int) -> Callable[[int, int], list[Hashable]]:
            return lambda left, right: cases[oracle, left, right]

        views = list(problem.oracles)
        for oracle in self._oracles:
            views[oracle] = replace(views[oracle], cases=cases_of(oracle), together=None)
        unfinished = [one for one in problem.unfinished if one.oracle not in self._oracles]
        return replace(problem, oracles=views, stored=stored, unfinished=unfinished)

    def _estimate_so_far(self) -> Estimate:
        self._so_far = self._so_far or self._conclude(())
        return self._so_far

    def _conclude(self, late: Sequence[Reply]) -> Estimate:
        self._note(late)
        estimate = Run(self._as_pairwise_problem(), self._look_ahead).conclude()
        by_place = defaultdict[int, dict[int, list[float]]](lambda: defaultdict(list))
        for (oracle, _, group, item), scores in self._scores_in_calls().items():
            # The item's own win rate is taken away, which leaves the effect of the place.
            usual = estimate.standings[self._problem.items[item]].win_rate.value
            by_place[oracle][group.index(item)].append(0.5 + fmean(scores) - usual)
        return replace(
            estimate,
            proven=(),
            too_close=(),
            undecidable=(),
            guarantee=_GUARANTEE,
            standings={
                name: replace(row, win_rate=row.new_prompts or row.win_rate)
                for name, row in estimate.standings.items()
            },
            place_scores={
                self._problem.oracles[oracle].name: [fmean(x) for _, x in sorted(places.items())]
                for oracle, places in by_place.items()
            },
        )


def _groups(
    items: list[int], most: int, reads: int, stored: set[Group], random: Random
) -> list[Group]:
    """The calls that give each of one case's answers its reads, with those already `stored`."""
    if len(items) < 2:
        return []
    count = ceil(len(items) / most)
    # The first `count` items are each shown first in a group, the next `count` second, and so on.
    # Which group an item joins is random, so that every pair comes to meet.
    by_place = (items[start : start + count] for start in range(0, len(items), count))
    items = [item for peers in by_place for item in random.sample(peers, len(peers))]
    first = [items[start::count] for start in range(count)]
    # For the second read the places are mirrored, and the answer in place p moves on by p groups,
    # so that it meets other answers.
    second: list[list[int]] = [[] for _ in first]
    for place in reversed(range(len(first[0]))):
        for number, group in enumerate(first):
            second[(number + place) % count] += group[place : place + 1]
    design = [tuple(group) for group in (*first, *second)]
    if stored <= set(design):
        return design[: reads * count]

    # The items have changed, so only those that lack reads get more, beside a few others.
    times, calls = Counter(item for group in stored for item in group), sorted(stored)
    while lacking := [item for item in items if times[item] < reads][:most]:
        others = [item for item in items if item not in lacking]
        size = min(max(len(lacking), _LEAST_GROUP), most, len(items))
        random.shuffle(group := lacking + random.sample(others, size - len(lacking)))
        calls.append(tuple(group if tuple(group) not in calls else reversed(group)))
        times.update(group)
    return calls
