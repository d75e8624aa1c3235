"""Puts what a run has found into an `Estimate`."""

import numpy as np

from rmo_async.methods.anytime.claims import Claims
from rmo_async.methods.anytime.sharpness import Sharpness
from rmo_async.methods.anytime.table import DRAWN, FAILED, FIRST, SECOND, PairTable
from rmo_async.methods.guarantees import chained_wins, direct_wins
from rmo_async.protocol import Estimate, Pair, Problem
from rmo_async.results.findings import Conflict, OracleInsight
from rmo_async.stats.arrays import Ints
from rmo_async.stats.closure import pairs_of
from rmo_async.text import counted


def estimate(
    problem: Problem, table: PairTable, model: Sharpness, claims: Claims, order: Ints
) -> Estimate:
    rows = np.flatnonzero(table.closed)
    rows = rows[~claims.contested[table.ends[rows, 0], table.ends[rows, 1]]]
    close = table.within[rows].all(axis=(1, 2)) & (table.drawn(rows) > 0)
    conflicts = _conflicts(problem, table, claims)
    stuck = rows[~close]
    stuck = stuck[~claims.decided(*table.ends[stuck].T)]
    return Estimate(
        order=order.tolist(),
        proven=claims.proven(),
        too_close=_pairs(table, rows[close]),
        undecidable=[*_pairs(table, stuck), *pairs_of(np.triu(claims.contested, 1))],
        guarantee=_guarantee(problem, claims),
        insights=_insights(table, model),
        conflicts=conflicts,
        head_to_head=head_to_head(problem, table),
        notes=_notes(conflicts, len(stuck)),
    )


def _pairs(table: PairTable, rows: Ints) -> list[Pair]:
    return [(first, second) for first, second in table.ends[rows].tolist()]


def _guarantee(problem: Problem, claims: Claims) -> str:
    if not claims.chained:
        return direct_wins(problem.delta)
    words = chained_wins(problem.delta)
    if claims.top is not None:
        words += f" Only items proven to be among the best {claims.top} have claims."
    return words


def _insights(table: PairTable, model: Sharpness) -> dict[str, OracleInsight]:
    """An oracle that has given no verdict is left out: nothing was learned of it."""
    return {
        view.name: OracleInsight(gap, calls / table.calls, calls * (view.price or 0))
        for view, gap, (failed, calls) in zip(
            table.oracles,
            model.mean_gaps().tolist(),
            table.totals[:, [FAILED, DRAWN]].tolist(),
            strict=True,
        )
        if calls > failed
    }


def head_to_head(problem: Problem, table: PairTable) -> dict[str, dict[str, float]]:
    """The mean of the verdicts bought, for the pairs that have any."""
    tally = table.tally[: table.count].sum(axis=1)
    verdicts = tally[:, DRAWN] - tally[:, FAILED]
    rows = np.flatnonzero(verdicts)
    means = (1 + (tally[rows, FIRST] - tally[rows, SECOND]) / verdicts[rows]) / 2
    scores: dict[str, dict[str, float]] = {}
    for (first, second), mean in zip(_pairs(table, rows), means.tolist(), strict=True):
        scores.setdefault(problem.items[first], {})[problem.items[second]] = mean
        scores.setdefault(problem.items[second], {})[problem.items[first]] = 1 - mean
    return scores


def _conflicts(problem: Problem, table: PairTable, claims: Claims) -> list[Conflict]:
    def backers(wins: list[Pair]) -> list[str]:
        return list(dict.fromkeys(table.oracles[table.backer(*win)].name for win in wins))

    conflicts = []
    cycles: dict[int, list[Pair]] = {}
    for win in claims.withdrawn:
        if win[::-1] in claims.wins:
            if win[0] < win[1]:
                items = [problem.items[item] for item in win]
                conflicts.append(Conflict("disagreement", items, backers([win, win[::-1]])))
        else:
            cycles.setdefault(int(claims.contested[win[0]].argmax()), []).append(win)
    for member, wins in cycles.items():
        items = [problem.items[item] for item in np.flatnonzero(claims.contested[member]).tolist()]
        conflicts.append(Conflict("cycle", items, backers(wins)))
    return conflicts


def _notes(conflicts: list[Conflict], undecidable: int) -> list[str]:
    notes = []
    if conflicts:
        first, more = conflicts[0], len(conflicts) - 1
        what = (
            f"{' and '.join(first.oracles)} provably disagree on {' and '.join(first.items)}"
            if first.kind == "disagreement"
            else f"the proven wins among {', '.join(first.items)} form a cycle"
        )
        notes.append(
            f"The assumptions of rmo-anytime are false here: {what}"
            + (f" ({more:,} more in `conflicts`). " if more else ". ")
            + "The claims that rest on those pairs are withdrawn, and the rest may hold for some "
            'oracles only. Use method="win-rate", which allows for cycles and disagreement.'
        )
    if undecidable:
        notes.append(
            f"Failed calls or missing verdicts leave {counted(undecidable, 'pair')} undecidable."
        )
    return notes
