"""Which leaderboards a run has besides the whole one: one for each task, criterion and judge."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from rmo_async.protocol import OracleView
from rmo_async.stats.arrays import Floats

BoardKind: TypeAlias = Literal["criterion", "judge", "task"]

MOST_JUDGE_BOARDS = 32
"""Each board takes a pass over all the verdicts, so only the busiest judges get one."""


class BoardScope(NamedTuple):
    """Which verdicts count on one board."""

    kind: BoardKind
    weights: Floats
    """Each oracle's weight, which is 0 if it has no part in the board."""
    task: str | None = None


def board_scopes(
    views: Sequence[OracleView], verdict_counts: Floats, tasks: Iterable[str] = ()
) -> dict[str, BoardScope]:
    """The boards by name. `verdict_counts` has an entry for each oracle."""
    weights, by_criterion = np.array([view.weight for view in views]), criteria(views)
    named = [(task, BoardScope("task", weights, task)) for task in sorted(tasks)]
    named += [(name, BoardScope("criterion", own)) for name, own in by_criterion.items()]
    if len(judges := np.flatnonzero(weights)) > 1:
        busiest = judges[np.argsort(-verdict_counts[judges], kind="stable")[:MOST_JUDGE_BOARDS]]
        for oracle in np.sort(busiest).tolist():
            own = weights * (np.arange(len(weights)) == oracle)
            # A criterion's only judge has that board already.
            if not any((own == other).all() for other in by_criterion.values()):
                named.append((views[oracle].name, BoardScope("judge", own)))
    scopes: dict[str, BoardScope] = {}
    for name, scope in named:
        scopes[f"{scope.kind} {name}" if name in scopes else name] = scope
    return scopes


def criteria(views: Sequence[OracleView]) -> dict[str, Floats]:
    """If there are several criteria, the oracles' weights on the board of each."""
    names = dict.fromkeys(view.criterion for view in views if view.weight)
    return {
        name: np.array([view.weight * (view.criterion == name) for view in views])
        for name in names
        if name is not None and len(names) > 1
    }
