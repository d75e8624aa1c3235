"""What default runs cost and claim, when their prompts are a sample from a known table."""

from functools import cache
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.stats import studentized_range

from benchmarks.win_rate.populations import Judge, ranked, recorded, sample, win_rates
from rmo_async import Ranking

TABLES = {
    "vicuna80_prd/gpt4": 80,
    "qlora_oasst": 200,
    "alpaca_eval": 200,
    "ja_mtbench/GPT-4-Turbo": 80,
}


def estimates(ranking: Ranking) -> np.ndarray:
    rows = sorted(ranking.standings.items(), key=lambda row: int(row[0]))
    return np.array([standing.win_rate.value for _, standing in rows])


def any_false(ranking: Ranking, truth) -> bool:
    return any(truth[int(a)] <= truth[int(b)] + 1e-9 for a, b in ranking.separated)


def variance_of_prompts(population, prompts) -> float:
    """The mean squared distance from a sample's full table to the population."""
    truth = win_rates(population)
    return fmean(
        ((win_rates(sample(population, prompts, seed)) - truth) ** 2).mean() for seed in range(400)
    )


def separable(scores, delta=0.05) -> int:
    """The pairs that the studentized range finds in a full table's paired differences."""
    prompts, size, _ = scores.shape
    both = np.stack((scores, 1 - scores.swapaxes(1, 2)))
    counts = (~np.isnan(both)).sum(axis=(0, 1))
    means = np.nansum(both, axis=(0, 1)) / np.maximum(counts, 1)
    parts = np.nansum((both - means) / np.maximum(counts, 1), axis=(0, 3)) / (size - 1)
    errors = np.sqrt(((parts[:, :, None] - parts[:, None]) ** 2).sum(0) * prompts / (prompts - 1))
    rates = win_rates(scores)
    return int((rates[:, None] - rates > _quantile(size, prompts, delta) * errors).sum())


@cache
def _quantile(size, prompts, delta):
    return studentized_range.isf(delta, size, prompts - 1) / np.sqrt(2)


class Run(NamedTuple):
    calls_an_answer: float
    squared_error: float
    separated: int
    separable: int
    false_pair: bool


def run(population, prompts, seed, failing=0.0, **options) -> Run:
    scores = sample(population, prompts, seed)
    fails = np.random.default_rng([seed, 1]).random(scores.shape) < failing
    ranking = ranked([Judge(scores, fails=fails)], seed, **options)
    return Run(
        ranking.spent.calls / prompts / scores.shape[1],
        ((estimates(ranking) - win_rates(scores)) ** 2).mean(),
        len(ranking.separated),
        separable(scores),
        any_false(ranking, win_rates(population)),
    )
