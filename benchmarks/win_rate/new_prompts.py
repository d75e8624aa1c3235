"""What default runs cost and claim, when their prompts are a sample from a known table."""

from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.stats import studentized_range

from benchmarks.win_rate.populations import Judge, ranked, recorded, sample, win_rates
from benchmarks.win_rate.rivals import RIVALS, Cells
from benchmarks.win_rate.sampled_traps import SAMPLED_TRAPS, rare_routs
from benchmarks.win_rate.tables import header, mean_and_error, row
from rmo_async import Ranking
from rmo_async.methods.win_rate import WinRate
from rmo_async.scheduler.job import Job
from rmo_async.stats.separation import Separation
from rmo_async.testing.simulation import Instance

TABLES = {
    "vicuna80_prd/gpt4": 80,
    "qlora_oasst": 200,
    "alpaca_eval": 200,
    "ja_mtbench/GPT-4-Turbo": 80,
}
OTHER_TABLES = {"vicuna80_prd/claude": 80, "vicuna80_prd/vicuna-13b": 80, "ja_mtbench/GPT-4.1": 80}
_COMPARED = ("uniform", "one baseline")
_USD_PER_CALL = 0.0045
"""The mean at gpt-4o's prices in `benchmarks.batches costs`."""
_SAMPLES = (20, 80, 400)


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


def _parts(scores) -> np.ndarray:
    """[prompt, item]: what the prompt adds to the win rate, beyond an average prompt."""
    both = np.stack((scores, 1 - scores.swapaxes(1, 2)))
    counts = np.maximum((~np.isnan(both)).sum(axis=(0, 1)), 1)
    means = np.nansum(both, axis=(0, 1)) / counts
    return np.nansum((both - means) / counts, axis=(0, 3)) / (len(counts) - 1)


def separable(scores, delta=0.05) -> int:
    """The pairs that the studentized range finds in a full table's paired differences."""
    (prompts, size, _), parts = scores.shape, _parts(scores)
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
    forecast_close: bool


def run(population, prompts, seed, failing=0.0, **options) -> Run:
    scores = sample(population, prompts, seed)
    fails = np.random.default_rng([seed, 1]).random(scores.shape) < failing
    judge = Judge(scores, fails=fails)
    ranking = ranked([judge], seed, **options)
    planned = WinRate().forecast(Job.checked(judge.items, [judge]).problem(None))
    return Run(
        ranking.spent.calls / prompts / scores.shape[1],
        ((estimates(ranking) - win_rates(scores)) ** 2).mean(),
        len(ranking.separated),
        separable(scores),
        1 / 1.5 <= planned.calls / ranking.spent.calls <= 1.5,
    )


def _rival_curve(rival, population, prompts, seeds):
    """Calls an answer, and the least squared error that a rival has reached by then."""
    answers, curves = prompts * population.shape[1], []
    rates = np.linspace(0.25, _most_calls("uniform", population), 24)
    for seed in seeds:
        scores = sample(population, prompts, seed)
        judge, truth = Judge(scores), win_rates(scores)
        cells = Cells(
            Instance(judge.items, [judge], win_rates=dict(zip(judge.items, truth, strict=True)))
        )
        found = RIVALS[rival](cells, (rates * answers).astype(int), seed)
        curves.append([((_implied(rival, each) - truth) ** 2).mean() for each in found])
    return rates, np.minimum.accumulate(np.mean(curves, axis=0))


def _rival_calls(rival, population, prompts, error, seeds) -> str:
    """The calls an answer at which a rival's squared error falls to ours."""
    rates, curve = _rival_curve(rival, population, prompts, seeds)
    if curve[-1] > error:
        return f"never: {curve[-1] / error:.0f}x ours at best"
    return f"{np.interp(-error, -curve, rates):.2f}"


def _implied(rival, scores) -> np.ndarray:
    """Win rates against the field, from Bradley-Terry strengths or win rates against a baseline."""
    strengths = scores / (1 - scores) if rival == "one baseline" else scores + 1e-300
    chances = strengths[:, None] / (strengths[:, None] + strengths)
    return (chances.sum(axis=1) - 0.5) / (len(scores) - 1)


def _means(runs) -> Run:
    return Run(*np.mean(runs, axis=0))


def cost(seeds: range) -> None:
    """Calls an answer at the default stop, beside the rivals' for the same error."""
    header(
        "Table", "Models x prompts", "Runs", "Calls an answer", "Extra variance", "Uniform",
        "One baseline", "Everything", "Separated", "Full table separates",
        "2% failing: calls", "2% failing: separated", "Forecast within 1.5x",
    )  # fmt: skip
    for name, prompts in (TABLES | OTHER_TABLES).items():
        population = recorded(name)
        size, variance = population.shape[1], variance_of_prompts(population, prompts)
        mine = range(seeds.start, seeds.start + len(seeds) * max(1, 20 // size))
        runs = [run(population, prompts, seed) for seed in mine]
        plain = _means(runs)
        failing = _means([run(population, prompts, seed, failing=0.02) for seed in mine])
        pairs = size * (size - 1) / 2
        row(
            name, f"{size} x {prompts}", len(mine), f"{plain.calls_an_answer:.2f}",
            mean_and_error(one.squared_error / variance for one in runs),
            *(_rival_calls(r, population, prompts, plain.squared_error, mine) for r in _COMPARED),
            f"{_most_calls('uniform', population):.1f}",
            f"{plain.separated / pairs:.1%}", f"{plain.separable / pairs:.1%}",
            f"{failing.calls_an_answer:.2f}", f"{failing.separated / pairs:.1%}",
            f"{plain.forecast_close:.0%}",
        )  # fmt: skip


def in_rounds(problem):
    """The default method, as it runs when its judge answers in batches."""
    problem.oracles = [replace(view, slow=True) for view in problem.oracles]
    return WinRate()(problem)


def dollars(seeds: range) -> None:
    """What each way costs at the default run's error on new prompts, with its own error."""
    header(
        "Table", "Models x prompts", "Default", "In batches", "Uniform", "One baseline",
        "Everything", "Everything, on fewer prompts",
    )  # fmt: skip
    for name, prompts in TABLES.items():
        population = recorded(name)
        row(name, f"{population.shape[1]} x {prompts}", *_dollars(population, prompts, seeds))


def _dollars(population, prompts, seeds) -> list[str]:
    size, variance = population.shape[1], variance_of_prompts(population, prompts)
    seeds = range(seeds.start, seeds.start + len(seeds) * max(1, 20 // size))

    def shown(calls_an_answer, extra):
        points = 100 * (variance + extra) ** 0.5
        return f"${calls_an_answer * size * prompts * _USD_PER_CALL:.2f} ({points:.2f})"

    ours, batched = (
        _means([run(population, prompts, seed, method=method) for seed in seeds])
        for method in ("win-rate", in_rounds)
    )
    cells = [
        shown(ours.calls_an_answer, ours.squared_error),
        shown(batched.calls_an_answer / 2, batched.squared_error),
    ]
    for rival in _COMPARED:
        rates, curve = _rival_curve(rival, population, prompts, seeds)
        error = max(ours.squared_error, curve[-1])
        enough = np.argmax(curve <= error) + 1
        calls = np.interp(-error, -curve[:enough], rates[:enough])
        cells.append(shown(min(calls, _most_calls(rival, population)), error))
    everything = _most_calls("uniform", population)
    # The variance from the choice of prompts goes as one over their number.
    fewer = everything * variance / (variance + ours.squared_error)
    return [*cells, shown(everything, 0), shown(fewer, ours.squared_error)]


def _most_calls(rival, population) -> float:
    """For each answer. One baseline meets 2 in every `size` of the cells."""
    prompts, size, _ = population.shape
    everything = (~np.isnan(population)).sum() / prompts / size
    return everything * 2 / size if rival == "one baseline" else everything


def false_pairs_on_tables(seeds: range) -> None:
    seeds = range(seeds.start, seeds.start + 10 * len(seeds))
    header("Table", "Runs", *(f"{prompts} prompts" for prompts in _SAMPLES))
    for name in TABLES:
        population, shares = recorded(name), []
        truth = win_rates(population)
        for prompts in _SAMPLES:
            runs = (ranked([Judge(sample(population, prompts, seed))], seed) for seed in seeds)
            shares.append(f"{fmean(any_false(ranking, truth) for ranking in runs):.1%}")
        row(name, len(seeds), *shares)


def false_pairs_on_traps(seeds: range) -> None:
    seeds = range(seeds.start, seeds.start + 10 * len(seeds))
    header("Instance", "Prompts", "Runs", "Any false pair", "Intervals that hold the truth")
    for name, trap in SAMPLED_TRAPS.items():
        for prompts in _SAMPLES if trap is rare_routs else (80,):
            runs = [trap(seed, prompts) for seed in seeds]
            intervals = [row.new_prompts for one in runs for row in one.standings.values()]
            false = fmean(bool(one.separated) for one in runs)
            held = fmean(each.low <= 0.5 <= each.high for each in intervals)
            row(name, prompts, len(seeds), f"{false:.1%}", f"{held:.1%}")


def prompts_needed(seeds: range) -> None:
    """The forecast, beside the prompts at which our test separates the pair on a full table."""
    header("Table", "Forecasts", "Within 2x, if the gap holds", "Within 2x of the truth")
    for name, prompts, runs in (
        ("vicuna80_prd/gpt4", 40, 3),
        ("alpaca_eval", 40, 0.5),
        ("ja_mtbench/GPT-4-Turbo", 80, 0.5),
    ):
        population, if_held, of_truth = recorded(name), [], []
        truth = _prompts_to_separate(population)
        for seed in range(seeds.start, seeds.start + int(runs * len(seeds))):
            scores = sample(population, prompts, seed)
            ranking, held = ranked([Judge(scores)], seed), _prompts_to_separate(scores)
            for rival, needed in ranking.prompts_needed.items():
                pair = int(ranking.order[0]), int(rival)
                if needed:
                    if_held.append(needed / held[pair])
                    of_truth.append(needed / truth[pair])
        close = (f"{fmean(0.5 <= x <= 2 for x in ratios):.0%}" for ratios in (if_held, of_truth))
        row(f"{name}, {prompts} prompts", len(if_held), *close)


def _prompts_to_separate(scores) -> np.ndarray:
    rates, covariance = win_rates(scores), np.cov(_parts(scores).T * len(scores))
    needed, none = np.full(covariance.shape, np.inf), np.zeros(len(rates))
    for prompts in np.geomspace(100_000, 4, 120):
        test = Separation(rates, covariance / prompts, none + prompts, (none, none), 0.05)
        needed[test.separated] = prompts
    return needed
