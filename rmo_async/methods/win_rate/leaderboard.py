"""Turns a view of the table into an estimate: standings, tiers, boards and notes."""

from collections.abc import Collection
from dataclasses import replace
from itertools import starmap
from math import ceil

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from rmo_async.methods.win_rate.breakdown import Breakdown, GroupRates
from rmo_async.methods.win_rate.filled import FilledTable, FitSummary
from rmo_async.methods.win_rate.joint_model import LEAST_PROMPTS
from rmo_async.methods.win_rate.prompt_variance import PromptVariance
from rmo_async.methods.win_rate.proofs import Proofs
from rmo_async.methods.win_rate.table import MAX_LISTED_CELLS, CellTable
from rmo_async.protocol import Estimate, Pair, Problem
from rmo_async.results.findings import Interval, Standing
from rmo_async.stats.arrays import Floats
from rmo_async.stats.bradley_terry import (
    ELO_MEAN,
    ELO_PER_LOGIT,
    fit_strengths,
    to_elo,
)
from rmo_async.stats.closure import pairs_of
from rmo_async.stats.separation import Separation
from rmo_async.text import counted

# Every score is drawn this far towards a tie, so that an unbeaten item has a finite rating.
_TOWARDS_A_TIE = 1e-4
_MOST_NAMED = 3
_CHANCE_DRAWS = 2_000


def lone_estimate(problem: Problem) -> Estimate:
    """With fewer than two items there is nothing to ask."""
    standing = Standing(Interval(0.5, 0, 1), Interval(ELO_MEAN, ELO_MEAN, ELO_MEAN), tier=1)
    return Estimate(
        range(problem.size),
        basis="win-rate",
        guarantee=_guarantee(problem),
        standings=dict.fromkeys(problem.items, standing),
    )


def live_estimate(problem: Problem, fitted: FitSummary, proofs: Proofs) -> Estimate:
    """From the latest fit. It changes nothing, and passes over no cells."""
    win_rates = proofs.reconciled(fitted.win_rates)
    order = np.argsort(-win_rates, kind="stable").tolist()
    shown = np.stack(
        (win_rates, np.minimum(proofs.low, win_rates), np.maximum(proofs.high, win_rates))
    )
    shown = np.clip(shown, 0, 1)
    rows = list(map(Standing, _intervals(shown), _intervals(_ratings(fitted, shown))))
    return Estimate(
        order,
        list(pairs_of(proofs.proven)),
        list(pairs_of(np.triu(proofs.too_close))),
        list(pairs_of(np.triu(proofs.undecidable))),
        basis="win-rate",
        guarantee=_guarantee(problem),
        standings={problem.items[item]: rows[item] for item in order},
    )


def final_estimate(
    problem: Problem, filled: FilledTable, for_claims: FilledTable, proofs: Proofs
) -> Estimate:
    """`for_claims` is `filled` without the verdicts that came from retries."""
    estimate, names = live_estimate(problem, filled.summary, proofs), problem.items
    if problem.finite:
        estimate = with_new_prompts(
            problem, estimate, PromptVariance(for_claims), for_claims.win_rates, for_claims.slack()
        )
    order = list(estimate.order)
    sampled = any(standing.new_prompts for standing in estimate.standings.values())
    apart = estimate.separated if sampled else estimate.proven
    breakdown, judges = Breakdown(filled), [view.name for view in problem.oracles]
    boards, oracles = breakdown.tasks(), breakdown.oracles(judges)
    boards |= {f"oracle {n}" if n in boards else n: board for n, board in oracles.items()}
    scores = filled.head_to_head.tolist()
    return replace(
        estimate,
        standings={
            name: replace(standing, tier=tier)
            for (name, standing), tier in zip(
                estimate.standings.items(), tiers(apart, order), strict=True
            )
        },
        head_to_head={names[i]: {names[j]: scores[i][j] for j in order if j != i} for i in order},
        tasks={
            name: {
                names[item]: float(board.win_rates[item])
                for item in np.argsort(-board.win_rates, kind="stable")
                if not np.isnan(board.win_rates[item])
            }
            for name, board in boards.items()
        },
        first_scores=breakdown.first_scores(judges),
        notes=[*_disagreements(problem, boards), *_gaps_in_the_table(filled.table, proofs)],
    )


def with_new_prompts(
    problem: Problem,
    estimate: Estimate,
    over_prompts: PromptVariance,
    win_rates: Floats,
    slack: tuple[Floats, Floats],
) -> Estimate:
    names, order = problem.items, list(estimate.order)
    if over_prompts.prompts == 1:
        return estimate
    observations, (falls, rises) = over_prompts.observations, slack
    test = Separation(
        win_rates, over_prompts.covariance, observations, (falls, rises), problem.delta
    )
    places = np.argsort(order)
    separated = test.separated & (places[:, None] < places)

    # The last term is one more prompt gone the other way, so that a clean sweep has a width.
    error = np.sqrt(over_prompts.variance + 1 / (observations + 1) ** 2)
    reach = error * stdtrit(np.maximum(observations - 1, 1), 1 - problem.delta / 2)
    values = np.array([estimate.standings[name].win_rate.value for name in names])
    low = np.minimum(values, win_rates - falls) - reach
    high = np.maximum(values, win_rates + rises) + reach
    intervals = _intervals(np.clip((values, low, high), 0, 1))
    chances = _top_chances(problem, values, over_prompts.covariance)

    settled = over_prompts.once_stable() / over_prompts.variance
    leader, needed, prompts = order[(problem.top or 1) - 1], {}, over_prompts.prompts or 0
    for rival in order[problem.top or 1 :]:
        if prompts >= LEAST_PROMPTS and not separated[leader, rival]:
            growth = test.growth_needed(leader, rival, min(settled[[leader, rival]].mean(), 1))
            needed[names[rival]] = None if growth is None else ceil(growth * prompts)
    return replace(
        estimate,
        separated=list(pairs_of(separated)),
        leads_with="separated" if problem.until == "stable" else "proven",
        prompts=over_prompts.prompts,
        prompts_needed=needed,
        standings={
            names[item]: replace(
                estimate.standings[names[item]],
                new_prompts=intervals[item],
                top_chance=chances[item],
            )
            for item in order
        },
    )


def _top_chances(problem: Problem, values: Floats, covariance: Floats) -> list[float | None]:
    if problem.top is None:
        return [None] * problem.size
    draws = np.random.default_rng(0).multivariate_normal(
        values, covariance, _CHANCE_DRAWS, check_valid="ignore", method="eigh"
    )
    best = np.argpartition(-draws, problem.top - 1, axis=1)[:, : problem.top]
    chances: list[float | None] = (
        np.bincount(best.ravel(), minlength=problem.size) / _CHANCE_DRAWS
    ).tolist()
    return chances


def _guarantee(problem: Problem) -> str:
    return (
        "Each proven pair has the higher win rate first if every cell is judged: on these prompts, "
        f"by these oracles. The chance that any is false is at most {100 * problem.delta:g}%."
    )


def _intervals(rows: Floats) -> list[Interval]:
    return list(starmap(Interval, rows.T.tolist()))


def _ratings(fitted: FitSummary, win_rates: Floats) -> Floats:
    """Bradley-Terry's fit to the estimated table, and each interval on the same scale."""
    size = win_rates.shape[1]
    shift = (win_rates[0] - fitted.win_rates) * (size - 1) / size
    scores = _softened(np.clip(fitted.head_to_head + shift[:, None] - shift, 0, 1))
    logits = logit(_softened(win_rates))
    strengths = fit_strengths(scores, start=logits[0], tolerance=1e-7)
    # The two orders agree in theory, and rounding must not part them.
    strengths[np.argsort(win_rates[0])] = np.sort(strengths)
    # The strength at which an item would have each win rate against the others as they stand.
    grid = np.linspace(strengths.min() - 10, strengths.max() + 10, 300)
    chances = expit(grid - strengths[:, None])
    curves = logit((chances.sum(axis=0) - chances) / (size - 1))
    needed = np.array([np.interp(*both, grid) for both in zip(logits.T, curves, strict=True)]).T
    # As one item rises the others fall, since the mean rating is fixed.
    moves = (needed - needed[0]) * (size - 1) / size
    return np.asarray(to_elo(strengths) + ELO_PER_LOGIT * moves)


def _softened(scores: Floats) -> Floats:
    return 0.5 + (scores - 0.5) * (1 - _TOWARDS_A_TIE)


def tiers(claims: Collection[Pair], order: list[int]) -> list[int]:
    """A new tier starts where everything above is apart from everything below."""
    apart = np.zeros((len(order), len(order)), bool)
    for pair in claims:
        apart[pair] = True
    ranked = apart[np.ix_(order, order)]
    return np.cumsum([ranked[:place, place:].all() for place in range(len(order))]).tolist()  # type: ignore[no-any-return]


def _disagreements(problem: Problem, boards: dict[str, GroupRates]) -> list[str]:
    """Pairs that one board has clearly one way round, and another clearly the other."""
    if len(boards) < 2:
        return []
    names, size = problem.items, problem.size
    clear = -ndtri(problem.delta / (len(boards) * size))
    strongest, where = np.zeros((size, size)), np.zeros((size, size), np.intp)
    for number, (win_rates, variance) in enumerate(boards.values()):
        lead = (win_rates[:, None] - win_rates) / np.sqrt(variance[:, None] + variance)
        where[lead > strongest] = number
        strongest = np.fmax(strongest, lead)
    both_ways = np.triu(np.minimum(strongest, strongest.T))
    pairs = sorted(pairs_of(both_ways > clear), key=lambda pair: -both_ways[pair])
    if not pairs:
        return []
    labels = list(boards)
    examples = "; ".join(
        f"{names[i]} leads {names[j]} on {labels[where[i, j]]} and trails on {labels[where[j, i]]}"
        for i, j in pairs[:_MOST_NAMED]
    )
    return [f"Tasks or oracles disagree on {counted(len(pairs), 'pair')}: {examples}."]


def _gaps_in_the_table(table: CellTable, proofs: Proofs) -> list[str]:
    notes = []
    if missing := table.missing.sum() // 2:
        notes.append(
            f"No oracle can judge {counted(missing, 'pair')}. The win rates use predictions "
            "there, and the claims hold whatever those verdicts would be."
        )
    if undecidable := proofs.undecidable.sum() // 2:
        notes.append(
            f"Failed or missing verdicts leave {counted(undecidable, 'pair')} undecidable, since "
            "a proof counts each against its claim."
        )
    if table.too_large:
        notes.append(
            f"The table has over {MAX_LISTED_CELLS:,} cells, so prompts were drawn evenly, and "
            "only the pairs were steered."
        )
    return notes
