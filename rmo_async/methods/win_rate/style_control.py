"""The leaderboard with length and Markdown taken out. See docs/proofs/style-control.md."""

from copy import copy
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from rmo_async.errors import InputError
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.joint_filled import JointFilled
from rmo_async.methods.win_rate.joint_model import JointModel, Slopes, suits_joint_model
from rmo_async.methods.win_rate.leaderboard import tiers, with_new_prompts
from rmo_async.methods.win_rate.prompt_variance import PromptVariance
from rmo_async.methods.win_rate.table import MAX_LISTED_CELLS, NONE, CellTable
from rmo_async.oracles.style import Style
from rmo_async.protocol import Estimate, Problem
from rmo_async.results.findings import Interval, Standing, StyleEffect
from rmo_async.stats.arrays import Floats, Ints
from rmo_async.stats.bradley_terry import ELO_PER_LOGIT, to_elo, win_chances
from rmo_async.stats.games import Games, style_covariates
from rmo_async.stats.rating_intervals import covariance_over_prompts

# As in `rmo fit`: one imaginary tie keeps an unbeaten item's rating finite.
_PRIOR = 1.0
_NOT_CONTROLLED = (
    "Length and Markdown are NOT taken out: the counts of some model's judged answers are unknown."
)


def check_style_control(problem: Problem, table: CellTable) -> None:
    if problem.style_control and not _can_control(table):
        raise InputError(
            "style_control needs answers to two or more prompts, since on one a model can't be "
            f"told from its style, and a table of at most {MAX_LISTED_CELLS:,} cells."
        )


def with_style(
    problem: Problem, estimate: Estimate, filled: FilledTable, for_claims: FilledTable
) -> Estimate:
    """Adds the controlled standings. With `style_control`, they take the plain ones' place."""
    known = _known_styles(problem, filled) if _can_control(filled.table) else None
    if known is None:
        return replace(estimate, notes=estimate.notes + [_NOT_CONTROLLED] * problem.style_control)
    games, judged = _games(filled, *known)
    controlled, coefficients = _controlled(problem, games, judged, for_claims)
    longer = _longer_scores(problem, filled.table.oracle[known[0]], games)
    effect = StyleEffect(estimate.standings, controlled.standings, coefficients, longer)
    if problem.style_control:
        estimate = replace(controlled, style_control=True, first_scores=estimate.first_scores)
    return replace(estimate, style=effect)


def _can_control(table: CellTable) -> bool:
    return len(table.labels.prompts) > 1 and bool((table.prompt != NONE)[table.weight > 0].all())


def _known_styles(problem: Problem, filled: FilledTable) -> tuple[Ints, Floats] | None:
    """The cells whose two answers are known, and their covariates. None if an item has none.

    An answer counts only once it has a verdict, since a live model's others come by chance.
    """
    table, answers = filled.table, filled.table.answers()
    judged = np.flatnonzero(filled.votes.count * table.weight)
    found, first = np.unique(answers[:, judged], return_index=True)
    side, cell = np.divmod(first, max(len(judged), 1))
    styles = np.full((answers.max() + 1, len(Style._fields)), np.nan)
    for answer, request, is_right in zip(found, table.requests(judged[cell]), side, strict=True):
        view, pair = problem.oracles[request.oracle], request.pair
        styles[answer] = view.style(pair[is_right], view.cases(*pair)[request.case or 0]) or np.nan
    known = np.isfinite(styles.sum(axis=1))[answers].all(axis=0) & (table.weight > 0)
    verdicts = filled.votes.count * known
    if not table.by_item(verdicts, verdicts).all():
        return None
    cells = np.flatnonzero(known)
    left, right = styles[answers[:, cells]]
    return cells, style_covariates(left, right, table.weight[cells])


def _games(filled: FilledTable, cells: Ints, covariates: Floats) -> tuple[Games, Floats]:
    """The rows to fit, and a 1 for each that is a verdict and not a prediction."""
    table, votes = filled.table, filled.votes
    judged, score = votes.count[cells], filled.means[cells]
    if not suits_joint_model(table):
        # Predictions that know nothing of style would hide its effect, so only verdicts count.
        kept = judged > 0
        cells, covariates, score, judged = cells[kept], covariates[kept], score[kept], judged[kept]
    elif not judged.all():
        model = JointModel(table, Slopes(table, cells, covariates))
        model.fit(votes)
        score = JointFilled(table, votes, model).means[cells]
    weight = table.weight[cells] / table.weight[cells].mean()
    sides = table.left[cells], table.right[cells]
    return Games(table.items, *sides, score, weight, table.prompt[cells], covariates), judged


def _longer_scores(problem: Problem, oracles: Ints, games: Games) -> dict[str, float]:
    """From predictions too: in the close calls that a run buys, the longer answer wins less."""
    if len(games.score) < len(oracles):
        return {}
    longer = np.sign(games.covariates[:, 0])
    leads, cells = (np.bincount(oracles, longer * x) for x in (games.score - 0.5, longer))
    return {
        problem.oracles[oracle].name: float(0.5 + leads[oracle] / cells[oracle])
        for oracle in np.flatnonzero(cells).tolist()
    }


def _controlled(
    problem: Problem, games: Games, judged: Floats, for_claims: FilledTable
) -> tuple[Estimate, dict[str, Interval]]:
    size, names, plain = problem.size, problem.items, PromptVariance(for_claims)
    parameters = games.fit(_PRIOR)
    of_prompts, of_predictions = _covariances(games, judged, parameters)
    covariance = of_prompts + _share_unexplained(games, judged, plain) * of_predictions
    scores = win_chances(parameters[:size])
    win_rates, slopes = (scores.sum(axis=1) - 0.5) / (size - 1), _win_rate_slopes(scores)
    over_prompts = copy(plain)
    over_prompts.covariance = slopes @ covariance[:size, :size] @ slopes.T
    over_prompts.variance = np.maximum(np.diag(over_prompts.covariance), 0)
    # Failed cells have as much more sway on the controlled rates as judged ones do.
    sway = np.sqrt(np.maximum(over_prompts.variance / np.maximum(plain.variance, 1e-12), 1))
    falls, rises = for_claims.slack()

    centring = np.eye(len(parameters))
    centring[:size, :size] -= 1 / size
    counts = np.pad(plain.observations, (0, len(parameters) - size), "minimum")
    reach = np.sqrt(np.maximum(np.diag(centring @ covariance @ centring), 0)) * ELO_PER_LOGIT
    reach *= stdtrit(np.maximum(counts - 1, 1), 1 - problem.delta / 2)
    points = np.append(to_elo(parameters[:size]), ELO_PER_LOGIT * parameters[size:])
    ratings = list(map(Interval, *np.stack((points, points - reach, points + reach)).tolist()))

    order, chances = np.argsort(-win_rates, kind="stable").tolist(), scores.tolist()
    estimate = Estimate(
        order,
        basis="win-rate",
        guarantee="Style control rests on a model of the judge, so no pair is proven.",
        standings={
            names[i]: Standing(Interval(float(win_rates[i]), 0, 1), ratings[i]) for i in order
        },
        head_to_head={names[i]: {names[j]: chances[i][j] for j in order if j != i} for i in order},
    )
    estimate = with_new_prompts(
        problem, estimate, over_prompts, win_rates, (sway * falls, sway * rises)
    )
    places = tiers(estimate.separated, order)
    standings = {
        name: replace(one, win_rate=one.new_prompts or one.win_rate, tier=tier)
        for (name, one), tier in zip(estimate.standings.items(), places, strict=True)
    }
    varying = np.flatnonzero(games.covariates.any(axis=0)).tolist()
    coefficients = {Style._fields[at]: ratings[size + at] for at in varying}
    return replace(estimate, standings=standings, leads_with="separated"), coefficients


def _covariances(games: Games, judged: Floats, parameters: Floats) -> tuple[Floats, Floats]:
    """The parameters' over samples of prompts; and what the predictions would add to that, if
    every verdict were a coin of its own."""
    chances = games.chances(parameters)
    of_all, of_judged, of_none = (
        games.information(chances * (1 - chances) * rows, parameters, _PRIOR)
        for rows in (1, judged, 0)
    )
    inverse = np.linalg.inv(of_all)
    # Where a model's style never varies, only the prior tells the two apart.
    of_prompts = covariance_over_prompts(games, parameters, _PRIOR) + inverse @ of_none @ inverse
    return of_prompts, np.linalg.inv(of_judged) - inverse @ of_judged @ inverse


def _share_unexplained(games: Games, judged: Floats, plain: PromptVariance) -> float:
    """How much of the coins' doubt is real: the share that gives the plain rates their own."""
    if judged.all():
        return 0.0
    games = replace(games, covariates=games.covariates[:, :0])
    strengths = games.fit(_PRIOR)
    slopes = _win_rate_slopes(win_chances(strengths))
    shown, coins = (np.trace(slopes @ x @ slopes.T) for x in _covariances(games, judged, strengths))
    return float(max(np.trace(plain.covariance) - shown, 0) / max(coins, 1e-300))


def _win_rate_slopes(scores: Floats) -> Floats:
    """[item, strength]."""
    slopes = scores * scores.T
    return np.asarray((np.diag(slopes.sum(axis=1)) - slopes) / (len(scores) - 1))
