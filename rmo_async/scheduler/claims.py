"""Turns a method's estimate into a result: by name, with its claims chained and checked."""

from collections.abc import Collection
from dataclasses import fields, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from rmo_async.protocol import Estimate, Pair, Problem
from rmo_async.ranking import Ranking, RunResult
from rmo_async.results.findings import Board, LeaderboardFindings, RunFindings
from rmo_async.results.ranks import rank_ranges


def ranking_of(value: Estimate | RunResult, problem: Problem, method: str) -> RunResult:
    if isinstance(value, Estimate):
        value = _leaderboard(value, problem)
    return replace(value, method=method, delta=problem.delta)


def _leaderboard(estimate: Estimate, problem: Problem) -> Ranking:
    names = problem.items
    # A real table of head-to-head verdicts has cycles, so its wins can't be chained.
    chained = estimate.basis == "win-rate" or not problem.finite
    proven, on_cycle = _sound(estimate.proven, chained=chained)
    if on_cycle:
        cycle = ", ".join(names[item] for item in on_cycle)
        note = f"The claims about {cycle} contradict each other, and are withdrawn."
        estimate = replace(estimate, notes=[*estimate.notes, note])
    separated = _sound(estimate.separated, chained=True)[0] if problem.finite else proven
    tasks = {
        name: {item: board.standings[item].win_rate.value for item in board.order}
        for name, board in estimate.boards.items()
    }
    # A user's method may give only the win rates.
    boards = estimate.boards or {name: Board(kind="task") for name in estimate.tasks}
    estimate = replace(estimate, tasks=estimate.tasks or tasks, boards=boards)

    def still_open(pairs: Collection[Pair]) -> set[tuple[str, str]]:
        return {
            (min(names[i], names[j]), max(names[i], names[j]))
            for i, j in pairs
            if (i, j) not in proven and (j, i) not in proven
        }

    named_proven = {(names[i], names[j]) for i, j in proven}
    named_separated = {(names[i], names[j]) for i, j in separated}
    return Ranking(
        **_fields(estimate, RunFindings),
        **_fields(estimate, LeaderboardFindings),
        order=[names[item] for item in estimate.order][: problem.top],
        proven=named_proven,
        rank_ranges=rank_ranges(names, named_proven),
        separated=named_separated,
        separated_ranks=rank_ranges(names, named_separated),
        too_close=still_open(estimate.too_close),
        undecidable=still_open(estimate.undecidable),
        top=problem.top,
    )


def _fields(estimate: Estimate, part: type[RunFindings | LeaderboardFindings]) -> dict[str, Any]:
    return {field.name: getattr(estimate, field.name) for field in fields(part)}


def _sound(claims: Collection[Pair], *, chained: bool) -> tuple[set[Pair], list[int]]:
    """The claims that lie on no cycle, with what follows if `chained`; and the items on one."""
    beats: dict[int, set[int]] = {}
    for better, worse in claims:
        beats.setdefault(int(better), set()).add(int(worse))
    on_cycle = []
    try:
        worst_first = list(TopologicalSorter(beats).static_order())
    except CycleError:
        on_cycle = _on_cycles(beats)
        beats = {i: below - set(on_cycle) for i, below in beats.items() if i not in on_cycle}
        worst_first = list(TopologicalSorter(beats).static_order())
    if chained:
        place = {item: number for number, item in enumerate(worst_first)}
        for item in filter(beats.__contains__, worst_first):
            # Best first, since one that is already reached brings nothing new.
            reached: set[int] = set()
            for worse in sorted(beats[item], key=place.__getitem__, reverse=True):
                if worse not in reached:
                    reached.update(beats.get(worse, ()), [worse])
            beats[item] = reached
    return {(better, worse) for better, below in beats.items() for worse in below}, on_cycle


def _on_cycles(beats: dict[int, set[int]]) -> list[int]:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    better, worse = np.array([(i, j) for i, below in beats.items() for j in below]).T
    size = 1 + max(better.max(), worse.max())
    graph = coo_array((np.ones(len(better)), (better, worse)), shape=(size, size))
    _, group = connected_components(graph, connection="strong")
    return sorted(set(better[group[better] == group[worse]].tolist()))
