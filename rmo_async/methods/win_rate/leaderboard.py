"""Reads the result off a filled table: the leaderboard, its boards, and its notes."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from rmo_async.methods.win_rate.boards import BoardKind, board_scopes
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.proofs import Proofs
from rmo_async.methods.win_rate.scope import Scope
from rmo_async.methods.win_rate.standings import (
    anchored,
    by_names,
    intervals,
    standings,
    tiers,
    with_new_prompts,
)
from rmo_async.methods.win_rate.style_control import with_style
from rmo_async.methods.win_rate.table import Table
from rmo_async.methods.win_rate.verdicts import MOST_FAILURES, counts_by_item
from rmo_async.protocol import Estimate, Problem
from rmo_async.results.findings import Board, Interval, Standing
from rmo_async.stats.arrays import Floats, Ints, Mask, sums_at
from rmo_async.stats.bradley_terry import ELO_MEAN
from rmo_async.stats.closure import pairs_of
from rmo_async.stats.separation import Separation
from rmo_async.text import counted


def lone_estimate(problem: Problem) -> Estimate:
    """With fewer than two items there is nothing to ask."""
    standing = Standing(Interval(0.5, 0, 1), Interval(ELO_MEAN, ELO_MEAN, ELO_MEAN), tier=1)
    return Estimate(
        range(problem.size),
        basis="win-rate",
        guarantee=_guarantee(problem),
        standings=dict.fromkeys(problem.items, standing),
    )


def live_estimate(problem: Problem, filled: FilledTable, proofs: Proofs) -> Estimate:
    """The standings so far. It is cheap and has no side effects. Unjudged items come last."""
    field, values = np.flatnonzero(filled.scope.field), proofs.reconciled(filled.win_rates)
    shown = np.clip((values, np.minimum(proofs.low, values), np.maximum(proofs.high, values)), 0, 1)
    scores = filled.head_to_head[np.ix_(field, field)]
    return Estimate(
        np.argsort(-np.where(filled.scope.field, values, -1), kind="stable").tolist(),
        list(pairs_of(proofs.proven)),
        list(pairs_of(np.triu(proofs.too_close))),
        list(pairs_of(np.triu(proofs.undecidable))),
        basis="win-rate",
        guarantee=_guarantee(problem),
        prompts=prompts_in_sample(problem, filled.table),
        standings=standings(problem.items, field, scores, shown[:, field]) if len(field) else {},
    )


def prompts_in_sample(problem: Problem, table: Table) -> int | None:
    """None unless the run's aim is a claim about new prompts."""
    return table.prompts if table.prompts > 1 and problem.until == "stable" else None


def final_estimate(problem: Problem, filled: FilledTable, proofs: Proofs) -> Estimate:
    """The whole result. By now the field holds only the items that have a verdict."""
    names, field = problem.items, np.flatnonzero(filled.scope.field)
    estimate = live_estimate(problem, filled, proofs)
    order = estimate.order[: len(field)]
    estimate = replace(
        estimate,
        unranked=[names[item] for item in estimate.order[len(field) :]],
        undecidable=[*estimate.undecidable, *pairs_of(np.triu(_never_judged(filled)))],
    )
    if not len(field):
        return estimate
    test, prompts = _separation(filled, problem.delta), filled.sample.observations
    if problem.finite and (filled.table.prompts > 1 or filled.table.pooled.any()):
        estimate = with_new_prompts(problem, estimate, field, test, prompts)
        estimate = replace(
            estimate, leads_with="proven" if problem.until == "proven" else "separated"
        )
    else:
        rows = zip(estimate.standings.items(), tiers(proofs.proven, np.array(order)), strict=True)
        estimate = replace(estimate, standings={x: replace(row, tier=n) for (x, row), n in rows})
    shows_proofs = estimate.leads_with == "proven" and not problem.style_control
    estimate = replace(
        estimate,
        prompts=prompts,
        head_to_head=by_names(names, order, filled.head_to_head),
        boards=_boards(problem, filled),
        first_scores=dict(_first_scores(filled)),
        notes=_notes_on_missing_cells(filled, proofs if shows_proofs else None),
        answer_score=_AnswerScores(filled),
    )
    return with_style(problem, _with_baseline(problem, estimate, filled, test), filled)


def _separation(filled: FilledTable, delta: float, items: Ints | None = None) -> Separation:
    items = np.flatnonzero(filled.scope.field) if items is None else items
    falls, rises = filled.worst_shifts()
    return Separation(
        filled.win_rates[items].clip(0, 1),
        [one[np.ix_(items, items)] for one in filled.sample.covariances],
        filled.sample.effective_counts[items],
        (falls[items], rises[items]),
        delta,
        filled.sample.influence[:, items],
    )


def _with_baseline(
    problem: Problem, estimate: Estimate, filled: FilledTable, test: Separation
) -> Estimate:
    baseline, field, names = problem.baseline, np.flatnonzero(filled.scope.field), problem.items
    if baseline is None:
        return estimate
    if baseline not in field:
        note = f"The baseline, {names[baseline]}, has no verdict, so the ratings average 1000."
        return replace(estimate, notes=[*estimate.notes, note])
    rows = anchored(
        estimate.standings, [names[i] for i in field.tolist()], names[baseline], test, problem.delta
    )
    is_baseline = np.arange(problem.size) == baseline
    opponents = filled.scope.opponents & (is_baseline[:, None] | is_baseline)
    against = filled.for_scope(
        Scope(filled.table, filled.scope.weights, filled.scope.task, opponents)
    )
    others = field[field != baseline]
    ranges = np.vstack(
        (against.win_rates[others], _separation(against, problem.delta, others).intervals())
    )
    for item, one in zip(others.tolist(), intervals(ranges), strict=True):
        rows[names[item]] = replace(rows[names[item]], against_baseline=one)
    return replace(estimate, standings=rows, baseline=names[baseline])


def _boards(problem: Problem, filled: FilledTable) -> dict[str, Board]:
    table = filled.table
    verdicts = sums_at(filled.rows.oracle, filled.counted, (len(table.views),))
    scopes = board_scopes(table.views, verdicts, table.tasks)
    return {name: _board(problem, filled, *scope) for name, scope in scopes.items()}


def _board(
    problem: Problem, whole: FilledTable, kind: BoardKind, weights: Floats, task: str | None
) -> Board:
    rows, table = whole.rows, whole.table
    on_board = ~rows.failed & (weights[rows.oracle] > 0)
    if task is not None:
        on_board &= table.task[rows.sheet] == table.tasks[task]
    field = np.unique(rows.sides[:, on_board])
    if not len(field):
        return Board(kind=kind)
    judged = np.isin(np.arange(table.size), field)
    scope = Scope(table, weights, task, np.outer(judged, judged))
    filled = whole.for_scope(
        scope, None if task is None else whole.model.for_task(rows, scope.sheets)
    )
    test = _separation(filled, problem.delta)
    shown = np.vstack((test.means, test.intervals()))
    ranked = standings(problem.items, field, filled.head_to_head[np.ix_(field, field)], shown)
    estimate = with_new_prompts(
        replace(problem, top=None), Estimate([], standings=ranked), field, test, None
    )
    if problem.baseline in field:
        estimate = _with_baseline(problem, estimate, filled, test)
    return Board(
        kind=kind,
        order=list(ranked),
        standings=estimate.standings,
        separated=[(problem.items[i], problem.items[j]) for i, j in estimate.separated],
        prompts=filled.sample.observations,
    )


class _AnswerScores:
    def __init__(self, filled: FilledTable) -> None:
        self._table, self._scores = filled.table, filled.answer_scores()

    def __call__(self, oracle: int, item: int, case: Hashable) -> float | None:
        sheet = self._table.sheet_of_prompt(self._table.views[oracle].prompt(case))
        return None if sheet is None or np.isnan(x := self._scores.item(sheet, item)) else x


def _first_scores(filled: FilledTable) -> Iterator[tuple[str, float]]:
    """Each oracle's mean score for the answer shown first, over the pairs that it has both ways
    round. Predictions are included, because the verdicts alone would hide its lean: near ties are
    chosen, and those often have the weaker answer in the place that the oracle favours."""
    for view, scores in zip(filled.table.views, filled.mean_scores(), strict=True):
        both = scores[np.isfinite(scores + scores.T)]
        if len(both) and filled.table.prompts:
            yield view.name, float(both.mean().clip(0, 1))


def _never_judged(filled: FilledTable) -> Mask:
    """The pairs with an item that no call can give a verdict."""
    table, outside = filled.table, ~filled.scope.field
    _, failures = counts_by_item(table, filled.rows)
    hopeless = outside & ((failures >= MOST_FAILURES) | ~table.has_cells)
    return np.asarray((hopeless[:, None] | hopeless) & ~np.eye(table.size, dtype=bool))


def _notes_on_missing_cells(filled: FilledTable, proofs: Proofs | None) -> list[str]:
    notes = []
    if unmet := filled.scope.unjudgeable.sum() // 2:
        notes.append(
            f"No oracle can judge {counted(unmet, 'pair')}. The win rates use predictions "
            "there, and the claims hold whatever those verdicts would be."
        )
    if proofs and (undecidable := proofs.undecidable.sum() // 2):
        notes.append(
            f"Failed or missing verdicts leave {counted(undecidable, 'pair')} undecidable, since "
            "a proof counts each against its claim."
        )
    return notes


def _guarantee(problem: Problem) -> str:
    return (
        "Each proven pair has the higher win rate first if every cell is judged: on these prompts, "
        f"by these oracles. The chance that any is false is at most {100 * problem.delta:g}%."
    )
