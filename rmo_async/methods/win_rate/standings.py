"""Turns win rates and their errors into a leaderboard's rows and claims."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap
from math import ceil

import numpy as np
from scipy.special import expit, logit

from rmo_async.protocol import Estimate, Problem
from rmo_async.results.findings import Interval, Standing
from rmo_async.stats.arrays import Floats, Ints, Mask, laplacian
from rmo_async.stats.bradley_terry import (
    ELO_MEAN,
    ELO_PER_LOGIT,
    fit_strengths,
    to_elo,
    win_chances,
)
from rmo_async.stats.closure import pairs_of
from rmo_async.stats.separation import Separation, t_quantile

# Every score is drawn this far towards a tie, so that an unbeaten item has a finite rating.
_TOWARDS_A_TIE = 1e-4
_LEAST_PROMPTS_TO_FORECAST = 8


def standings(
    names: Sequence[str], field: Ints, head_to_head: Floats, win_rates: Floats
) -> dict[str, Standing]:
    """The field's items, best first. `win_rates` has three rows: values, low ends and high ends."""
    rows = list(map(Standing, intervals(win_rates), intervals(_ratings(head_to_head, win_rates))))
    return {names[field[i]]: rows[i] for i in np.argsort(-win_rates[0], kind="stable").tolist()}


def by_names(
    names: Sequence[str], order: Sequence[int], head_to_head: Floats
) -> dict[str, dict[str, float]]:
    scores = head_to_head.tolist()
    return {names[i]: {names[j]: scores[i][j] for j in order if j != i} for i in order}


def with_new_prompts(
    problem: Problem, estimate: Estimate, field: Ints, test: Separation, prompts: int | None
) -> Estimate:
    """Add what `test` says about new prompts. It is among the items that have standings."""
    names, top = [problem.items[item] for item in field], problem.top
    order = np.array([names.index(name) for name in estimate.standings])
    places = np.argsort(order)
    separated, withheld = (x & (places[:, None] < places) for x in (test.separated, test.withheld))
    values = np.array([estimate.standings[name].win_rate.value for name in names])
    low, high = test.intervals()
    ranges = intervals(np.stack((values, np.minimum(low, values), np.maximum(high, values))))
    chances = test.top_chances(top).tolist() if top else [None] * len(names)

    last_in_top, *rivals = order[min(top or 1, len(order)) - 1 :]
    needed = {}
    if prompts and prompts >= _LEAST_PROMPTS_TO_FORECAST:
        for rival in rivals:
            if not separated[last_in_top, rival]:
                growth = test.growth_needed(last_in_top, rival)
                needed[names[rival]] = None if growth is None else ceil(growth * prompts)
    return replace(
        estimate,
        separated=[(field[i].item(), field[j].item()) for i, j in pairs_of(separated)],
        withheld=[(names[i], names[j]) for i, j in pairs_of(withheld)],
        prompts_needed=needed,
        standings={
            names[i]: replace(
                estimate.standings[names[i]],
                new_prompts=ranges[i],
                top_chance=chances[i],
                tier=tier,
            )
            for i, tier in zip(order.tolist(), tiers(separated, order), strict=True)
        },
    )


def anchored(
    rows: dict[str, Standing], names: Sequence[str], baseline: str, test: Separation, delta: float
) -> dict[str, Standing]:
    """Ratings on which the baseline has 1000, with intervals on new prompts.

    Bradley-Terry's strengths are a function of the win rates, so the delta method applies.
    """
    ratings = np.array([rows[name].rating.value for name in names])
    slopes = np.linalg.pinv(win_rate_slopes(win_chances(ratings / ELO_PER_LOGIT)), hermitian=True)
    slopes = ELO_PER_LOGIT * (slopes - slopes[names.index(baseline)])
    errors = np.sqrt(
        np.einsum("ij,jk,ik->i", slopes, test.covariance, slopes, optimize=True).clip(0)
    )
    half_widths = errors * t_quantile(test.counts, delta)
    half_widths += np.abs(slopes) @ np.maximum(*test.worst_shifts)
    ratings += ELO_MEAN - ratings[names.index(baseline)]
    shown = dict(zip(names, centred_intervals(ratings, half_widths), strict=True))
    return {name: replace(row, rating=shown[name]) for name, row in rows.items()}


def win_rate_slopes(chances: Floats) -> Floats:
    """[i, j]: how i's win rate moves with j's strength, under Bradley-Terry."""
    return laplacian(chances * chances.T / 2) / (len(chances) - 1)


def tiers(apart: Mask, order: Ints) -> list[int]:
    """A new tier starts where everything above is apart from everything below."""
    ranked = apart[np.ix_(order, order)]
    starts: list[int] = np.cumsum([ranked[:at, at:].all() for at in range(len(order))]).tolist()
    return starts


def intervals(rows: Floats) -> list[Interval]:
    return list(starmap(Interval, rows.T.tolist()))


def centred_intervals(values: Floats, half_widths: Floats) -> list[Interval]:
    return intervals(values + np.outer((0, -1, 1), half_widths))


def _ratings(head_to_head: Floats, win_rates: Floats) -> Floats:
    """Bradley-Terry's fit to the estimated table, and each interval on the same scale."""
    size = win_rates.shape[1]
    # The proofs may have moved the win rates, so the table is first shifted to agree with them.
    row_means = (head_to_head.sum(axis=1) - np.diag(head_to_head)) / (size - 1)
    shift = (win_rates[0] - row_means) * (size - 1) / size
    scores = _softened(np.clip(head_to_head + shift[:, None] - shift, 0, 1))
    logits = logit(_softened(win_rates))
    strengths = fit_strengths(scores, start=logits[0], tolerance=1e-7)
    # Ratings and win rates have the same order in theory, and rounding must not change that.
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
