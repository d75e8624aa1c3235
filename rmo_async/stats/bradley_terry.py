"""Bradley and Terry (1952): i beats j with chance 1 / (1 + exp(strength j - strength i))."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from rmo_async.stats.arrays import Floats

ELO_MEAN = 1000.0
ELO_PER_LOGIT = 400 / math.log(10)
_MAX_STEPS = 200
_MAX_STEP = 4.0


def fit_strengths(
    wins: ArrayLike, *, prior: float = 0.0, start: ArrayLike | None = None, tolerance: float = 1e-9
) -> Floats:
    """The likeliest log strengths, by Newton's method. `wins[i, j]` is i's wins over j.

    A tie is half a win each, and the diagonal is ignored. `prior` gives each item that many
    imaginary ties with an opponent of strength 0, which keeps every strength finite. With no
    prior their mean is 0, and they mean something only if all items lie on a cycle of wins.
    """
    won = np.array(wins, dtype=float)
    np.fill_diagonal(won, 0)
    games, total = won + won.T, won.sum(axis=1)

    def slope(strengths: Floats) -> tuple[Floats, Floats]:
        chances = win_chances(strengths)
        expected = np.einsum("ij,ij->i", games, chances)
        return total - expected + prior_slope(strengths, prior), chances

    def curvature(strengths: Floats, chances: Floats) -> Floats:
        return information(games * chances * chances.T, strengths, prior)

    start = np.zeros(len(won)) if start is None else np.array(start, dtype=float)
    strengths = newton(slope, curvature, start, tolerance)
    return strengths if prior else strengths - strengths.mean()


def newton(
    slope: Callable[[Floats], tuple[Floats, Floats]],
    curvature: Callable[[Floats, Floats], Floats],
    point: Floats,
    tolerance: float,
) -> Floats:
    """The top of a log likelihood. `slope` also gives the chances, which `curvature` reuses."""
    gradient, chances = slope(point)
    for _ in range(_MAX_STEPS):
        step = np.linalg.solve(curvature(point, chances), gradient)
        longest = np.abs(step).max(initial=0)
        if longest < tolerance:
            break
        step *= min(1, _MAX_STEP / longest)
        # Far from the top a full step can overshoot. The slope shows that more exactly than the
        # likelihood, whose changes are lost in rounding among millions of votes.
        rise = gradient @ step
        gradient, chances = slope(point + step)
        while gradient @ step < -rise / 2 and np.abs(step).max() > tolerance:
            step, rise = step / 2, rise / 2
            gradient, chances = slope(point + step)
        point = point + step
        if rise < tolerance**2:
            break
    return point


def prior_slope(strengths: Floats, prior: float) -> Floats:
    return prior * (0.5 - sigmoid(strengths))


def information(variances: Floats, strengths: Floats, prior: float) -> Floats:
    """Fisher's information, from the variance of each pair's total score.

    With no prior a common shift changes nothing, so that direction is pinned to keep it regular.
    """
    totals = variances.sum(axis=1)
    matrix = -variances if prior else totals.mean() / len(totals) - variances
    anchor = prior * sigmoid(strengths) * sigmoid(-strengths)
    matrix.flat[:: len(totals) + 1] += totals * (1 + 1e-13) + anchor + 1e-12
    return matrix


def win_chances(strengths: Floats) -> Floats:
    """The chance that the row's item beats the column's."""
    odds = np.exp(np.clip(strengths - strengths.mean(), -350, 350))[:, None]
    return np.asarray(odds / (odds + odds.T))


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def to_elo(strengths: Floats) -> Floats:
    """Ratings with a mean of 1000, on which 400 points are odds of 10 to 1."""
    return np.asarray(ELO_MEAN + ELO_PER_LOGIT * (strengths - strengths.mean()))
