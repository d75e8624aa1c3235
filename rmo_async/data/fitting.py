"""A leaderboard from recorded verdicts alone: Bradley-Terry ratings with intervals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, connected_components

from rmo_async.budget import check_amount
from rmo_async.data.cells import quoted_list
from rmo_async.data.clusters import cluster_note
from rmo_async.data.columns import OwnColumns
from rmo_async.data.readers import judged_answers
from rmo_async.data.readers.sources import Source
from rmo_async.data.recorded import Scores, ScoreTable, Votes
from rmo_async.data.verdicts import read_verdicts
from rmo_async.errors import InputError
from rmo_async.oracles.style import Style
from rmo_async.results.findings import Interval
from rmo_async.stats.arrays import Codes, Floats, Mask
from rmo_async.stats.bradley_terry import ELO_PER_LOGIT, fit_strengths, to_elo
from rmo_async.stats.games import Games, style_covariates
from rmo_async.stats.rating_intervals import RatingErrors, errors_of_games, errors_of_scores

_MOST_PAIRS_OF_SCORES = 10_000_000


@dataclass(frozen=True)
class Rating:
    rating: float
    """On the Elo scale, with a mean of 1000."""
    low: float
    high: float
    strength: float
    """The same as odds: i beats j with chance sᵢ / (sᵢ + sⱼ). They add up to 1."""
    votes: float
    group: int
    """From 1. Ratings in different groups cannot be compared, because the groups never met."""


@dataclass(frozen=True)
class Fit:
    ratings: dict[str, Rating]
    """Best first, within each group."""
    votes: float
    judges: int
    confidence: float
    prior: float
    intervals_over: str
    """What the intervals take to be a random sample: "clusters", "prompts" or "votes"."""
    notes: list[str]
    plain: dict[str, Rating] | None = None
    """With `style`, the same votes' ratings with length and Markdown left in."""
    coefficients: dict[str, Interval] | None = None
    """With `style`, the points that one standard deviation more of each count is worth."""

    @property
    def order(self) -> list[str]:
        return list(self.ratings)

    def to_dict(self) -> dict[str, Any]:
        return {"order": self.order, **asdict(self)}


def fit(
    source: Source,
    *,
    judge: str | Sequence[str] | None = None,
    columns: OwnColumns | None = None,
    prior: float = 1.0,
    confidence: float = 0.95,
    style: bool = False,
) -> Fit:
    """Rate the models in a file, a DataFrame or a list of dicts.

    `judge` picks some of the judges. `prior` gives each model that many imaginary ties with an
    average one. With 0 the fit is plain maximum likelihood, and is refused if that is infinite.
    `columns` gives your own headings, such as `{"winner": "choice"}`.
    `style` takes out the effect of length and Markdown, from the files' answers or counts.
    """
    prior = prior or 0.0
    check_amount("prior", prior)
    if not (isinstance(confidence, Real) and 0 < confidence < 1):
        raise InputError(f"confidence must be between 0 and 1, not {confidence!r}.")
    recorded = read_verdicts(source, columns, styles=style).of_judges(judge)
    if not style:
        return _plain_fit(recorded, prior, confidence)
    recorded = _with_known_styles(recorded)
    return _controlled(_plain_fit(recorded, prior, confidence), recorded)


def _plain_fit(recorded: Votes | Scores, prior: float, confidence: float) -> Fit:
    if isinstance(recorded, Votes):
        votes = recorded.compact()
        items, rows = votes.items, votes.games()
        wins, errors_at = rows.wins(), partial(errors_of_games, rows)
    else:
        table = recorded.table()
        items, (wins, ties) = table.items, table.wins()
        prompt = _observations(recorded, table)
        errors_at = partial(errors_of_scores, table.scores, prompt, wins, ties)
    games = wins + wins.T
    if not games.any():
        raise InputError("No two models have a score on the same prompt.")
    groups = sorted(_groups(games > 0), key=lambda group: -group.sum())
    if not prior:
        _refuse_infinite(items, wins, groups)
    strengths = fit_strengths(wins, prior=prior)
    errors = errors_at(strengths, prior, confidence)
    widths = ELO_PER_LOGIT * errors.half_widths
    judges = recorded.judges_present
    notes = [*recorded.notes, *_cautions(items, wins, groups, errors)]
    if clusters := recorded.details.clusters:
        notes.append(cluster_note(clusters))
    if len(judges) > 1:
        notes.append(f"The votes of {len(judges):,} judges are pooled: {quoted_list(judges)}.")
    sampled = "clusters" if clusters else "prompts"
    return Fit(
        ratings=_ratings(items, strengths, widths, games.sum(axis=1), groups),
        votes=round(float(wins.sum()), 3),
        judges=len(judges),
        confidence=confidence,
        prior=prior,
        intervals_over="votes" if errors.prompts is None else sampled,
        notes=notes,
    )


def _observations(recorded: Scores, table: ScoreTable) -> Codes:
    """For each column, a number for its prompt or cluster."""
    return recorded.details.codes((id for id, _ in table.columns), by_cluster=True)


def _with_known_styles(recorded: Votes | Scores) -> Votes | Scores:
    styles = np.full(len(recorded.score), np.nan) if recorded.style is None else recorded.style
    known = np.isfinite(styles.reshape(len(styles), -1).sum(axis=1))
    if not known.any():
        raise InputError(recorded.why_no_style or judged_answers.EXPECTED)
    if known.all():
        return recorded
    note = f"Rows with no text or counts for an answer, left out: {(~known).sum():,}."
    return replace(recorded.take(known), notes=(*recorded.notes, note))


def _controlled(plain: Fit, recorded: Votes | Scores) -> Fit:
    """With the effect of each of `Style`'s counts fitted beside the strengths."""
    notes = list(plain.notes)
    if isinstance(recorded, Votes):
        votes = recorded.compact()
        items, games, styles = votes.items, votes.games(), np.asarray(votes.style)
        if (votes.sampling_weight != 1).any():
            notes.append(
                "These are a run's close calls, which can hide part of the effect of length. "
                "The run's own leaderboard has a controlled rating that allows for that."
            )
    else:
        table = recorded.table()
        items, (games, styles) = table.items, _games_of_scores(recorded, table)
    games = replace(games, covariates=style_covariates(styles[:, 0], styles[:, 1], games.weight))
    parameters, size = games.fit(plain.prior), len(items)
    errors = errors_of_games(games, parameters, plain.prior, plain.confidence)
    points, widths = (ELO_PER_LOGIT * parameters).tolist(), ELO_PER_LOGIT * errors.half_widths
    coefficients = {
        name: Interval(points[at], points[at] - widths.item(at), points[at] + widths.item(at))
        for at, name in enumerate(Style._fields, size)
        if games.covariates[:, at - size].any()
    }
    counts, group = np.transpose([(plain.ratings[x].votes, plain.ratings[x].group) for x in items])
    groups = [group == number for number in np.unique(group)]
    ratings = _ratings(items, parameters[:size], widths[:size], counts, groups)
    return replace(
        plain, ratings=ratings, notes=notes, plain=plain.ratings, coefficients=coefficients
    )


def _games_of_scores(recorded: Scores, table: ScoreTable) -> tuple[Games, Floats]:
    """A vote for each two scores in a column, and the styles of each vote's two answers."""
    present = [np.flatnonzero(~np.isnan(marks)) for marks in table.scores.T]
    sizes = [math.comb(len(items), 2) for items in present]
    if sum(sizes) > _MOST_PAIRS_OF_SCORES:
        raise InputError(
            f"Style control compares every two scores on a prompt, and {sum(sizes):,} such pairs "
            f"are over the limit of {_MOST_PAIRS_OF_SCORES:,}."
        )
    pairs = np.hstack([items[np.array(np.triu_indices(len(items), 1))] for items in present])
    column = np.repeat(np.arange(len(sizes)), sizes)
    score = (1 + np.sign(np.subtract(*table.scores[pairs, column]))) / 2
    prompt = _observations(recorded, table)[column]
    none = np.empty((len(score), 0))
    games = Games(len(table.items), pairs[0], pairs[1], score, np.ones(len(score)), prompt, none)
    return games, np.asarray(table.styles)[pairs.T, column[:, None]]


def _ratings(
    items: Sequence[str], strengths: Floats, widths: Floats, votes: Floats, groups: list[Mask]
) -> dict[str, Rating]:
    odds = np.exp(strengths - strengths.max())
    elo, group = to_elo(strengths), np.argmax(groups, axis=0) + 1
    columns = elo, elo - widths, elo + widths, odds / odds.sum(), votes.round(3), group
    rows: list[Any] = list(zip(*(column.tolist() for column in columns), strict=True))
    # Rounded so that equal models are listed by name, and not by rounding error.
    order = np.lexsort((-elo.round(6), group))
    return {items[at]: Rating(*rows[at]) for at in order}


def _groups(met: Mask) -> list[Mask]:
    count, group = connected_components(met, directed=False)
    return [group == number for number in range(count)]


def _names(items: Sequence[str], chosen: Mask) -> str:
    return quoted_list([items[at] for at in np.flatnonzero(chosen).tolist()])


def _split(items: Sequence[str], groups: list[Mask]) -> str:
    listed = " and ".join(f"({_names(items, group)})" for group in groups[:3])
    return (
        f"The models fall into {len(groups)} groups that never met, such as {listed}. "
        "Ratings from different groups cannot be compared."
    )


def _one_sided(items: Sequence[str], wins: Floats, group: Mask) -> str | None:
    """Says which part of a group has no finite maximum-likelihood ratings (Ford, 1957)."""
    for edges, verb, opposite in ((wins > 0, "beat", "lost to"), (wins.T > 0, "lost to", "beat")):
        reached = breadth_first_order(edges, int(group.argmax()), return_predecessors=False)
        closed = np.isin(np.arange(len(items)), reached)
        rest = group & ~closed
        if rest.any():
            part, verb = (closed, verb) if closed.sum() <= rest.sum() else (rest, opposite)
            return f"{_names(items, part)} never {verb} or tied with the other models"
    return None


def _refuse_infinite(items: Sequence[str], wins: Floats, groups: list[Mask]) -> None:
    if len(groups) > 1:
        raise InputError(f"{_split(items, groups)} Use a prior above 0 to rate each group.")
    if cause := _one_sided(items, wins, groups[0]):
        raise InputError(f"With no prior the ratings are infinite: {cause}. Use a prior above 0.")


def _cautions(
    items: Sequence[str], wins: Floats, groups: list[Mask], errors: RatingErrors
) -> Iterator[str]:
    if len(groups) > 1:
        yield _split(items, groups)
    for group in groups[:3]:
        if cause := _one_sided(items, wins, group):
            yield f"{cause}, so the prior sets the size of that gap."
    if errors.prompts is not None and (lone := errors.prompts[: len(items)] == 1).any():
        yield f"One prompt or cluster cannot show how {_names(items, lone)} would do on others."
