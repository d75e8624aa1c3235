"""Intervals for a Bradley-Terry fit, by the sandwich estimator (Huber, 1967).

A fit's error is close to H⁻¹g, where H is the information and g the likelihood's slope at the
truth. So its variance is H⁻¹ Var(g) H⁻¹, and no resampling is needed. Var(g) is estimated twice,
with independent votes and with independent prompts, and each item gets the wider interval: votes
on one prompt agree with each other, but few prompts or one-sided votes understate the spread.

A prompt that holds many of the votes pulls the fit towards itself, and so hides its own slope.
Each prompt's slope is therefore taken at the fit that leaves it out, one Newton step away. That
is the jackknife over prompts (MacKinnon and White's HC3, for clusters).
"""

from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from rmo_async.stats.arrays import Codes, Floats
from rmo_async.stats.bradley_terry import information, win_chances
from rmo_async.stats.games import Games

# Under this share of every parameter's information, a prompt is left out by one factor, which is
# within 5% of the exact step. An item can have at most 20 prompts that need their own solve.
_HEAVY = 0.05


class RatingErrors(NamedTuple):
    """For each parameter. Strengths are taken less their mean."""

    half_widths: Floats
    prompts: Codes | None
    """How many it rests on, or None if no votes share a prompt."""


class _PromptTerms(NamedTuple):
    """What each prompt adds to g and to H."""

    slopes: Any
    """[prompt, parameter], dense or sparse."""
    shares: Any
    """[prompt, parameter]: the prompt's share of the information."""
    counts: Codes
    """How many prompts each parameter has."""
    part: Callable[[int], tuple[Codes, Floats, Floats]]
    """The parameters that a prompt touches, and its slope and information in them."""
    promptless: Floats | float = 0.0
    """Var(g) of the votes that name no prompt."""


def errors_of_games(
    games: Games, parameters: Floats, prior: float, confidence: float
) -> RatingErrors:
    """At the `parameters` that `games.fit(prior)` gives."""
    chances = games.chances(parameters)
    variances = chances * (1 - chances)
    binary, tied, played = (
        (totals := games.pair_totals(values)) + totals.T
        for values in (variances, games.score * (1 - games.score), np.ones(len(chances)))
    )
    noise = variances * _variance_share(binary, tied, played)[games.left, games.right]
    fisher = games.information(variances, parameters, prior)
    named = games.prompt >= 0
    shared = np.bincount(games.prompt[named], games.weight[named]).max(initial=0) > 1
    return _errors(
        games.size,
        fisher,
        games.information(noise, parameters, prior),
        _terms_of_games(games, chances, fisher) if shared else None,
        confidence,
    )


def covariance_over_prompts(games: Games, parameters: Floats, prior: float) -> Floats:
    """Of the parameters, by the jackknife alone."""
    chances = games.chances(parameters)
    fisher = games.information(chances * (1 - chances), parameters, prior)
    inverse = np.linalg.inv(fisher).astype(float, copy=False)
    slopes = _jackknife(_terms_of_games(games, chances, fisher), inverse)
    return np.asarray(inverse @ slopes @ inverse)


def errors_of_scores(
    scores: Floats,
    prompt: Codes,
    wins: Floats,
    ties: Floats,
    strengths: Floats,
    prior: float,
    confidence: float,
) -> RatingErrors:
    """`scores` is [item, column], and `prompt` gives each column's. No pair is ever listed."""
    played, chances = wins + wins.T, win_chances(strengths)
    binary = played * chances * chances.T
    fisher = information(binary, strengths, prior)
    by_votes = information(binary * _variance_share(binary, ties / 4, played), strengths, prior)
    prompts = _terms_of_scores(scores, prompt, chances, fisher)
    return _errors(len(strengths), fisher, by_votes, prompts, confidence)


def _variance_share(binary: Floats, tied: Floats, played: Floats) -> Floats:
    """Each pair's variance, as a share of what it would be if every score were 0 or 1.

    A score s with mean p has the variance p(1 − p) − E[s(1 − s)]. `binary` sums the first term over
    a pair's votes, and `tied` sums the second, which comes from ties and fractional scores.
    """
    reduction = tied / np.maximum(binary, 1e-300)
    # One imaginary vote of 0 or 1 keeps a few ties from reading as no variance at all.
    return np.asarray(np.maximum(1 - reduction * played / (played + 1), 1 / (played + 1)))


def _errors(
    size: int, fisher: Floats, by_votes: Floats, prompts: _PromptTerms | None, confidence: float
) -> RatingErrors:
    """`fisher` is H, and `by_votes` is Var(g) if the votes are independent."""
    inverse = np.linalg.inv(fisher).astype(float, copy=False)
    influence = inverse.copy()
    influence[:size] -= influence[:size].mean(axis=0)

    def error(slope_variance: Floats) -> Floats:
        variance = np.einsum("ij,ij->i", influence @ slope_variance, influence)
        return np.asarray(np.sqrt(np.maximum(variance, 0)))

    level = (1 + confidence) / 2
    widths = NormalDist().inv_cdf(level) * error(by_votes)
    if prompts is None:
        return RatingErrors(widths, None)
    from scipy.special import stdtrit

    freedom = np.maximum(prompts.counts - 1, 1)
    errors = np.sqrt(freedom / (freedom + 1)) * error(_jackknife(prompts, inverse))
    # Uneven prompts count as fewer even ones: Kish's effective sample size.
    unevenness = (prompts.shares**2).sum(axis=0)
    freedom = np.clip(1 / np.maximum(unevenness, 1e-300), 1, freedom)
    return RatingErrors(np.maximum(widths, stdtrit(freedom, level) * errors), prompts.counts)


def _jackknife(prompts: _PromptTerms, inverse: Floats) -> Floats:
    largest = prompts.shares.max(axis=1)
    largest = largest if isinstance(largest, np.ndarray) else largest.toarray()
    heavy = largest > _HEAVY
    light = prompts.slopes * (~heavy / (1 - np.minimum(largest, _HEAVY)))[:, None]
    variance = np.zeros_like(inverse) + light.T @ light + prompts.promptless
    for prompt in np.flatnonzero(heavy).tolist():
        touched, slope, own = prompts.part(prompt)
        # An item with no other prompt stays where it is: nothing says where it would go.
        own = own - np.diag(own.diagonal() * (prompts.counts[touched] == 1))
        block = np.ix_(touched, touched)
        # By Woodbury's identity, (H − own)⁻¹ slope = H⁻¹ (1 − own H⁻¹)⁻¹ slope.
        slope = np.linalg.solve((1 + 1e-9) * np.eye(len(own)) - own @ inverse[block], slope)
        variance[block] += np.outer(slope, slope)
    return np.asarray(variance)


def _terms_of_games(games: Games, chances: Floats, fisher: Floats) -> _PromptTerms:
    alone = games.prompt < 0
    promptless = games.products((games.score - chances) ** 2 * alone)
    promptless_counts = games.products(alone.astype(float)).diagonal()
    rows = np.flatnonzero(~alone)
    rows = rows[np.argsort(games.prompt[rows], kind="stable")]
    games, chances = games.take(rows), chances[rows]
    residuals, variances = games.score - chances, chances * (1 - chances)
    own = games.totals_by_prompt(variances, squared=True)

    def part(prompt: int) -> tuple[Codes, Floats, Floats]:
        span = np.arange(*games.prompt.searchsorted([prompt, prompt + 1]))
        its = games.take(span)
        items, places = np.unique([its.left, its.right], return_inverse=True)
        its = replace(its, size=len(items), left=places[0], right=places[1])
        touched = np.concatenate([items, np.arange(games.size, len(fisher))])
        return touched, its.totals(residuals[span]), its.products(variances[span])

    return _PromptTerms(
        games.totals_by_prompt(residuals),
        own * (1 / fisher.diagonal()),
        np.bincount(own.indices, minlength=len(fisher)) + promptless_counts.astype(np.intp),
        part,
        promptless,
    )


def _terms_of_scores(
    scores: Floats, prompt: Codes, chances: Floats, fisher: Floats
) -> _PromptTerms:
    order = np.argsort(prompt, kind="stable")
    scores, starts = scores[:, order], np.flatnonzero(np.diff(prompt[order], prepend=-1))
    present = ~np.isnan(scores)
    slopes = -(chances @ present)
    for column, marks in enumerate(scores.T):
        ordered = np.sort(marks)
        # Counts the item's tie with itself, as the expected wins above do.
        slopes[:, column] += (
            ordered.searchsorted(marks) + ordered.searchsorted(marks, "right")
        ) / 2
    slopes = np.add.reduceat(slopes * present, starts, axis=1).T
    variances = chances * chances.T
    np.fill_diagonal(variances, 0)
    own = np.add.reduceat(variances @ present * present, starts, axis=1).T
    ends = [*starts[1:], len(order)]

    def part(at: int) -> tuple[Codes, Floats, Floats]:
        touched = np.flatnonzero(own[at])
        its = present[touched, starts[at] : ends[at]].astype(float)
        pairs = its @ its.T * variances[np.ix_(touched, touched)]
        return touched, slopes[at, touched], np.diag(pairs.sum(axis=1)) - pairs

    return _PromptTerms(slopes, own / fisher.diagonal(), np.count_nonzero(own, axis=0), part)
