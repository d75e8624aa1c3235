"""Turns win rates and their errors into a leaderboard's rows and claims."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap
from math import ceil

import numpy as np
from scipy.special import expit, logit, stdtrit

from rmo_async.protocol import Estimate, Problem
from rmo_async.results.findings import Interval, Standing
from rmo_async.stats.arrays import Floats, Ints, Mask
from rmo_async.stats.bradley_terry import (
    ELO_MEAN,
    ELO_PER_LOGIT,
    fit_strengths,
    to_elo,
    win_chances,
)
from rmo_async.stats.closure import pairs_of
from rmo_async.stats.separation import Separation

# Every score is drawn this far towards a tie, so that an unbeaten item has a finite rating.
_TOWARDS_A_TIE = 1e-4
_LEAST_PROMPTS_TO_FORECAST = 8


def standings(
    names: Sequence[str], field: Ints, head_to_head: Floats, win_rates: Floats
) -> dict[str, Standing]:
    """Best first. `win_rates` has rows of values, low ends and high ends, for the field's items."""
    rows = list(map(Standing, intervals(win_rates), intervals(_ratings(head_to_head, win_rates))))
    return {names[field[i]]: rows[i] for i in np.argsort(-win_rates[0], kind="stable").tolist()}


def with_new_prompts(
    problem: Problem, estimate: Estimate, field: Ints, test: Separation, prompts: int | None
) -> Estimate:
    """`test` is among the field's items, and `estimate` has their standings."""
    names, top = [problem.items[item] for item in field], problem.top
    order = np.array([names.index(name) for name in estimate.standings])
    places = np.argsort(order)
    separated, withheld = (x & (places[:, None] < places) for x in (test.separated, test.withheld))
    values = np.array([estimate.standings[name].win_rate.value for name in names])
    low, high = test.intervals()
    ranges = intervals(np.stack((values, np.minimum(low, values), np.maximum(high, values))))
    chances = test.top_chances(top).tolist() if top else [None] * len(names)

    (leader, *rivals), needed = order[min(top or 1, len(order)) - 1 :], {}
    for rival in rivals if prompts and prompts >= _LEAST_PROMPTS_TO_FORECAST else ():
        if not separated[leader, rival]:
            growth = test.growth_needed(leader, rival)
            needed[names[rival]] = (growth and prompts and ceil(growth * prompts)) or None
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
    reach = errors * stdtrit(np.maximum(test.observations - 1, 1), 1 - delta / 2)
    reach += np.abs(slopes) @ np.maximum(*test.slack)
    ratings += ELO_MEAN - ratings[names.index(baseline)]
    shown = dict(zip(names, intervals(ratings + np.outer((0, -1, 1), reach)), strict=True))
    return {name: replace(row, rating=shown[name]) for name, row in rows.items()}


def win_rate_slopes(chances: Floats) -> Floats:
    """[item, strength], under Bradley-Terry."""
    slopes = chances * chances.T
    return np.asarray((np.diag(slopes.sum(axis=1)) - slopes) / (len(chances) - 1))


def tiers(apart: Mask, order: Ints) -> list[int]:
    """A new tier starts where everything above is apart from everything below."""
    ranked = apart[np.ix_(order, order)]
    starts: list[int] = np.cumsum([ranked[:at, at:].all() for at in range(len(order))]).tolist()
    return starts


def intervals(rows: Floats) -> list[Interval]:
    return list(starmap(Interval, rows.T.tolist()))


def _ratings(head_to_head: Floats, win_rates: Floats) -> Floats:
    """Bradley-Terry's fit to the estimated table, and each interval on the same scale."""
    size = win_rates.shape[1]
    fitted = (head_to_head.sum(axis=1) - np.diag(head_to_head)) / (size - 1)
    shift = (win_rates[0] - fitted) * (size - 1) / size
    scores = _softened(np.clip(head_to_head + shift[:, None] - shift, 0, 1))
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
