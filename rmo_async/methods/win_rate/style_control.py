"""The leaderboard with length and Markdown taken out. See docs/proofs/style-control.md."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from rmo_async.errors import InputError
from rmo_async.methods.win_rate.calibration import LEAST_VARIANCE
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.standings import (
    anchored,
    by_names,
    centred_intervals,
    intervals,
    win_rate_slopes,
    with_new_prompts,
)
from rmo_async.methods.win_rate.table import Table
from rmo_async.methods.win_rate.verdicts import Rows
from rmo_async.oracles.style import Style
from rmo_async.protocol import Estimate, Problem
from rmo_async.results.findings import Interval, Standing, StyleEffect
from rmo_async.stats.arrays import Floats, Ints, Mask, sums_at
from rmo_async.stats.bradley_terry import ELO_MEAN, ELO_PER_LOGIT, to_elo, win_chances
from rmo_async.stats.games import Games, style_covariates
from rmo_async.stats.rating_intervals import covariance_over_prompts
from rmo_async.stats.separation import Separation, t_quantile

# As in `rmo fit`: one imaginary tie keeps an unbeaten item's rating finite.
_PRIOR = 1.0
_MOST_PREDICTED_CELLS = 100_000
_NOT_CONTROLLED = (
    "Length and Markdown are NOT taken out: they are unknown for some model's judged answers."
)


def check_style_control(problem: Problem, table: Table) -> None:
    if problem.style_control and not _can_control(table):
        raise InputError(
            "style_control needs answers to two or more prompts, since on one a model can't be "
            "told from its style. For sparse votes, use `rmo fit --style`."
        )


def _can_control(table: Table) -> bool:
    return table.prompts > 1 and all(view.finite for view in table.views if view.weight)


def with_style(problem: Problem, estimate: Estimate, filled: FilledTable) -> Estimate:
    """Adds the controlled standings. With `style_control`, they take the plain ones' place."""
    field = np.flatnonzero(filled.scope.field)
    found = _games(filled, field) if _can_control(filled.table) else None
    if found is None:
        notes = [_NOT_CONTROLLED] if problem.style_control else []
        return replace(estimate, notes=[*estimate.notes, *notes])
    games, oracles, styles = found
    lengths = styles[..., 0]
    controlled = _controlled(problem, filled, field, _with_length_curves(games, lengths))
    longer = np.sign(lengths[0] - lengths[1]) * games.weight
    leads, weights = (np.bincount(oracles, x) for x in (longer * (games.score - 0.5), abs(longer)))
    effect = StyleEffect(
        estimate.standings,
        controlled.standings,
        _coefficients(problem, games, filled.sample.effective_counts[field].min()),
        {
            problem.oracles[oracle].name: float(
                np.clip(0.5 + leads[oracle] / weights[oracle], 0, 1)
            )
            for oracle in np.flatnonzero(weights).tolist()
        },
    )
    if problem.style_control:
        kept = "unranked", "first_scores", "boards", "prompts", "baseline", "answer_score", "notes"
        estimate = replace(
            controlled,
            order=[*controlled.order, *estimate.order[len(field) :]],
            style_control=True,
            **{name: getattr(estimate, name) for name in kept},
        )
    return replace(estimate, style=effect)


def _games(filled: FilledTable, field: Ints) -> tuple[Games, Ints, Floats] | None:
    """The filled table as weighted votes, each vote's oracle, and the `Style`s by [side, vote].

    The predictions know nothing of style, so its effect is left in the verdicts' residuals. Each
    residual is therefore weighted up to stand for the unseen cells like it, as in augmented
    inverse-probability weighting. A vote's score can then lie outside 0 to 1.

    It returns None if some item has no known style.
    """
    table, size = filled.table, filled.table.size
    judged = np.flatnonzero(filled.counted)
    judged = judged[~table.pooled[filled.rows.sheet[judged]]]
    rows = filled.rows.take(judged)
    # Many oracles know no styles at all, which a spread of the rows shows quickly.
    if np.isnan(_styles(table, rows.take(slice(None, None, 1 + rows.size // (20 * size))))).all():
        return None
    styles = _styles(table, rows)
    known = np.asarray(np.isfinite(styles).all(axis=(0, 2)))
    judged, rows, styles = judged[known], rows.take(known), styles[:, known]
    if not np.isin(field, (rows.left, rows.right)).all():
        return None

    # Only judged answers' styles are used. Whether the others have arrived depends on timing.
    answers, shape = rows.sheet * size + rows.sides, (table.sheet_count, size)
    times = sums_at(answers, np.ones(answers.shape), shape)
    per_answer = np.stack([sums_at(answers, x, shape) for x in styles.transpose(2, 0, 1)], axis=-1)
    per_answer /= np.maximum(times, 1)[..., None]
    parts = _other_cells(filled, times > 0, judged)
    sheet, oracle, left, right = parts[:4].astype(np.intp)
    weight, score, unseen_slope = parts[4:]

    _, variance, slope = (column[judged] for column in filled.held_out)
    # The residuals estimate a shift in each oracle's leads, which moves its unseen cells as well.
    regression_weight = slope / (variance + LEAST_VARIANCE)
    information = np.bincount(rows.oracle, regression_weight * slope)[rows.oracle]
    shift = regression_weight * (rows.score - filled.held_out.mean[judged]) / (information + 1e-300)
    augmentation = shift * np.bincount(oracle, unseen_slope, len(table.views))[rows.oracle]
    weight = np.append(filled.row_weight[judged], weight)
    styles = np.concatenate((styles, per_answer[sheet, np.stack((left, right))]), axis=1)
    places = np.cumsum(filled.scope.field) - 1
    games = Games(
        len(field),
        places[np.append(rows.left, left)],
        places[np.append(rows.right, right)],
        np.append(rows.score + augmentation / filled.row_weight[judged], score),
        weight / filled.row_weight[judged].mean(),
        np.unique(table.observation[np.append(rows.sheet, sheet)], return_inverse=True)[1],
        style_covariates(styles[0], styles[1], weight),
    )
    return games, np.append(rows.oracle, oracle), styles


def _styles(table: Table, rows: Rows) -> Floats:
    """[side, row, feature]: the `Style` of each row's two answers, or NaN where it is unknown."""
    unknown, styles = (np.nan,) * len(Style._fields), list[tuple[float, ...]]()
    for oracle, left, right, position in np.transpose(
        (rows.oracle, *rows.sides, rows.case)
    ).tolist():
        view = table.views[oracle]
        case = view.cases(left, right)[position]
        styles += view.style(left, case) or unknown, view.style(right, case) or unknown
    return np.reshape(styles, (rows.size, 2, len(unknown))).swapaxes(0, 1)


def _other_cells(filled: FilledTable, known: Mask, judged: Ints) -> Floats:
    """The slots with cells besides the `judged` rows, as seven arrays: sheet, oracle, left, right,
    weight, score, and weight times slope. If there are very many, a sample stands for all."""
    share = min(_MOST_PREDICTED_CELLS / filled.scope.counts.sum(), 1)
    random, parts = np.random.default_rng(0), []
    for block in filled.blocks():
        rows, sheet = filled.rows.take(judged).on(block.sheets)
        own = filled.rows.take(judged[rows])
        slots = np.ravel_multi_index((sheet, own.oracle, own.left, own.right), block.won.shape)
        count = block.counts - sums_at(slots, np.ones(len(slots)), block.won.shape)
        total = (
            block.won
            + block.unseen * block.prediction.mean
            - sums_at(slots, own.score, count.shape)
        )
        both = known[block.sheets, None, :, None] & known[block.sheets, None, None]
        at = np.nonzero((count * block.weight * both > 0) & (random.random(count.shape) < share))
        weight = block.weight[at] / share
        slope = weight * block.unseen[at] * block.prediction.slope[at]
        parts.append(
            (block.sheets[at[0]], *at[1:], weight * count[at], total[at] / count[at], slope)
        )
    return np.hstack(parts)


def _with_length_curves(games: Games, lengths: Floats) -> Games:
    """A taste for length may level off: past some length, or past some ratio of the two."""
    lengths = np.log1p(lengths)
    knots = np.quantile(lengths, (0.2, 0.5, 0.8))
    above = np.maximum(lengths[..., None] - knots, 0)
    ratios = np.tanh(np.outer(games.covariates[:, 0], (1, 4)))
    curves = np.hstack((above[0] - above[1], ratios))
    curves /= np.sqrt((curves**2).mean(axis=0)) + 1e-12
    return replace(games, covariates=np.hstack((games.covariates, curves)))


def _fit(games: Games) -> tuple[Floats, Floats]:
    """The parameters, and their covariance over samples of prompts."""
    parameters = games.fit(_PRIOR)
    chances = games.chances(parameters)
    information, from_prior = (
        games.information(chances * (1 - chances) * x, parameters, _PRIOR) for x in (1, 0)
    )
    inverse = np.linalg.inv(information)
    # Where a model's style never varies, only the prior tells the two apart.
    unidentified = inverse @ from_prior @ inverse
    return parameters, covariance_over_prompts(games, parameters, _PRIOR) + unidentified


def _coefficients(problem: Problem, games: Games, prompts: float) -> dict[str, Interval]:
    parameters, covariance = _fit(games)
    half_widths = np.sqrt(np.diag(covariance).clip(0)) * t_quantile(prompts, problem.delta)
    found = centred_intervals(ELO_PER_LOGIT * parameters, ELO_PER_LOGIT * half_widths)[games.size :]
    return {Style._fields[at]: found[at] for at in np.flatnonzero(games.covariates.any(axis=0))}


def _controlled(problem: Problem, filled: FilledTable, field: Ints, games: Games) -> Estimate:
    size, names = len(field), [problem.items[item] for item in field]
    parameters, covariance = _fit(games)
    centring = np.eye(size) - 1 / size
    covariance = centring @ covariance[:size, :size] @ centring
    # That covariance takes the predicted cells for data, so it misses how far few verdicts overfit.
    sandwich, modelled = map(np.trace, filled.sample.covariances)
    leverage = min(len(parameters) / filled.counted.sum(), 0.5)
    covariance *= max(modelled / max(sandwich, 1e-300), 1) / (1 - leverage) ** 2
    chances = win_chances(parameters[:size])
    win_rates, slopes = (chances.sum(axis=1) - 0.5) / (size - 1), win_rate_slopes(chances)
    rate_covariance = slopes @ covariance @ slopes.T
    # What failed cells could do to the plain rates is scaled by the ratio of the standard errors.
    plain = np.diag(filled.sample.covariances[0])[field]
    error_ratio = np.sqrt(np.maximum(np.diag(rate_covariance) / np.maximum(plain, 1e-12), 1))
    falls, rises = (error_ratio * x[field] for x in filled.worst_shifts())
    counts = filled.sample.effective_counts[field]
    influence = filled.sample.influence[:, field]
    test = Separation(
        win_rates, [rate_covariance], counts, (falls, rises), problem.delta, influence
    )

    errors = ELO_PER_LOGIT * np.sqrt(np.diag(covariance).clip(0))
    ratings = centred_intervals(
        to_elo(parameters[:size]), errors * t_quantile(counts, problem.delta)
    )
    rates = intervals(np.vstack((win_rates, test.intervals())))
    order = np.argsort(-win_rates, kind="stable").tolist()
    rows = {names[i]: Standing(rates[i], ratings[i]) for i in order}
    if problem.baseline in field:
        baseline = field.tolist().index(problem.baseline)
        rows = anchored(rows, names, names[baseline], test, problem.delta)
        for name, row in rows.items():
            points = np.array([row.rating.value, row.rating.low, row.rating.high])
            against = Interval(*expit((points - ELO_MEAN) / ELO_PER_LOGIT).tolist())
            rows[name] = replace(row, against_baseline=None if name == names[baseline] else against)
    estimate = Estimate(
        field[order].tolist(),
        basis="win-rate",
        leads_with="separated",
        guarantee="Style control rests on a model of the judge, so no pair is proven.",
        standings=rows,
        head_to_head=by_names(names, order, chances),
    )
    return with_new_prompts(problem, estimate, field, test, filled.sample.observations)
