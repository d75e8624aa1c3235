"""One run on a sample of a population's prompts, measured against the truth."""

import time
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.stats import studentized_range

from benchmarks.win_rate.populations import Population, ranked
from benchmarks.win_rate.worlds import draw_features, population
from rmo_async import Budget, Ranking
from rmo_async.methods.win_rate import WinRate
from rmo_async.scheduler.job import Job


class Trial(NamedTuple):
    calls_an_answer: float
    """Of the judges that count."""
    helper_calls_an_answer: float
    share: float
    """Of the table's cells."""
    extra_variance: float
    """The squared distance from our win rates to the sample's full table, over the expected
    squared distance from that table to the population."""
    covered: float
    """The share of intervals that hold the truth."""
    leader_covered: float
    false_pair: float
    wrong_winner: float
    separated: float
    separable: float
    """By the paired test on the sample's full table."""
    forecast_close: float
    cpu_ms_a_call: float
    observations: float


def trial(world: Population, prompts, seed, failing=0.0, budget=None, **options) -> Trial:
    """`budget` is in calls for each answer."""
    sample = world.sample(prompts, seed)
    prompts, _, size, _ = sample.scores.shape
    fails = np.random.default_rng([seed, 3]).random((prompts, size, size)) < failing
    oracles = sample.oracles(fails)
    if budget:
        options["budget"] = Budget(calls=round(budget * prompts * size))
    started = time.process_time()
    ranking = ranked(oracles, seed, **options)
    seconds, truth = time.process_time() - started, world.win_rates

    rows = {int(item): row for item, row in ranking.standings.items()}
    covered = {i: x.new_prompts.low <= truth[i] <= x.new_prompts.high for i, x in rows.items()}
    # A budget can end a run before it ranks anything.
    covered = covered or {-1: True}
    error = np.mean(
        [(x.win_rate.value - sample.win_rates[i]) ** 2 for i, x in rows.items()] or [np.nan]
    )
    helped = ranking.spent.oracles["helper"].calls if "helper" in ranking.spent.oracles else 0
    calls, leader = ranking.spent.calls - helped, int(ranking.order[0])
    problem = Job.checked(oracles[0].items, oracles).problem(None)
    forecast = WinRate().forecast(problem)
    return Trial(
        calls / prompts / size,
        helped / prompts / size,
        calls / np.isfinite(sample.scores[:, world.weights > 0]).sum(),
        error / np.diag(world.covariance).mean() * (prompts // world.variants),
        np.mean(list(covered.values())),
        covered.get(truth.argmax(), True),
        any_false(ranking, truth),
        ranking.separated_ranks[str(leader)][1] == 1 and truth[leader] < truth.max(),
        len(ranking.separated),
        separable(sample).sum(),
        bool(forecast) and 1 / 1.5 <= forecast.calls / ranking.spent.calls <= 1.5,
        1_000 * seconds / ranking.spent.calls,
        prompts // world.variants,
    )


def in_random_world(seed, **fixed) -> Trial:
    features = draw_features(seed, **fixed)
    world = population(features, seed)
    return trial(
        world, features.prompts, seed, features.failing, features.budget, **features.options
    )


def mean_of(trials) -> Trial:
    return Trial(*np.nanmean(list(trials), axis=0))


def any_false(ranking: Ranking, truth) -> bool:
    return any(truth[int(a)] <= truth[int(b)] + 1e-9 for a, b in ranking.separated)


def separable(sample: Population, delta=0.05) -> np.ndarray:
    """The pairs that the studentized range finds in a full table's paired differences."""
    count, rates = len(sample.scores) // sample.variants, sample.win_rates
    own = np.diag(sample.covariance)
    errors = np.sqrt(np.maximum(own[:, None] + own - 2 * sample.covariance, 0) / count)
    return rates[:, None] - rates > _quantile(len(rates), count, delta) * errors


@cache
def _quantile(size, count, delta):
    return studentized_range.isf(delta, size, count - 1) / np.sqrt(2)
