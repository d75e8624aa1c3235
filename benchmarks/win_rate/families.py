"""Whether default runs are right: in random worlds, with real judges, and under sabotage."""

from contextlib import contextmanager
from itertools import combinations
from statistics import fmean
from unittest.mock import patch

import numpy as np

from benchmarks.win_rate.populations import ranked, recorded
from benchmarks.win_rate.tables import header, mean_and_error, row
from benchmarks.win_rate.trials import in_random_world, mean_of, separable, trial
from benchmarks.win_rate.worlds import FAMILIES, LARGE_FAMILIES, draw_features, population
from rmo_async.methods.win_rate.model import Model
from rmo_async.stats.separation import Separation

PANELS = {
    "vicuna80_prd": ("gpt4", "claude", "gpt35", "bard", "vicuna-13b"),
    "ja_mtbench": ("GPT-4-Turbo", "GPT-4o", "GPT-4.1", "GPT-4.1-mini"),
}
_COLUMNS = (
    "Runs", "Calls an answer", "Extra variance", "Intervals that hold", "The leader's",
    "Any false pair", "Wrong winner", "Separated, of the paired test's", "Forecast within 1.5x",
)  # fmt: skip


def _report(name, runs) -> None:
    mean, telling = mean_of(runs), [one for one in runs if one.observations >= 50]
    power = sum(x.separated for x in telling) / (sum(x.separable for x in telling) or np.nan)
    row(
        name, len(runs), f"{mean.calls_an_answer:.2f}",
        mean_and_error(one.extra_variance for one in runs),
        *(f"{x:.1%}" for x in (mean.covered, mean.leader_covered, mean.false_pair)),
        f"{mean.wrong_winner:.1%}", f"{power:.0%}", f"{mean.forecast_close:.0%}",
    )  # fmt: skip


def random_worlds(seeds: range) -> None:
    """Pairs separated are counted from 50 prompts up. Each family has worlds of its own."""
    header("Family", *_COLUMNS)
    for number, (name, fixed) in enumerate((FAMILIES | LARGE_FAMILIES).items()):
        count = 3 * len(seeds) if name in FAMILIES else len(seeds) // 2
        start = seeds.start + 1_000 * number
        _report(name, [in_random_world(seed, **fixed) for seed in range(start, start + count)])


def real_panels(seeds: range) -> None:
    """Every subset of the judges, with the prompts' categories; then each cut off by a budget."""
    header("Judges", *_COLUMNS)
    for folder, names in PANELS.items():
        whole, cut, each = [], [], max(len(seeds) // (5 if len(names) == 5 else 10), 1)
        for size in range(1, len(names) + 1):
            for judges in combinations(names, size):
                world = recorded(f"{folder}/{'+'.join(judges)}")
                for seed in range(seeds.start + len(whole), seeds.start + len(whole) + each):
                    whole.append(trial(world, 80, seed))
                    share = np.random.default_rng(seed).uniform(0.05, 0.95)
                    cut.append(trial(world, 80, seed, budget=share * whole[-1].calls_an_answer))
        _report(folder, whole)
        _report(f"{folder}, cut off", cut)


def _halved(lead, left, right, random):
    return lead / 2


def _shifted(lead, left, right, random):
    return lead + 0.6 * ((left == 0) * 1 - (right == 0))


def _at_random(lead, left, right, random):
    return random.normal(size=lead.shape)


SABOTAGE = {"margins halved": _halved, "one model shifted": _shifted, "at random": _at_random}


@contextmanager
def sabotaged(spoil):
    """Every prediction that leaves the model is spoiled, for seen and unseen cells alike."""
    leads, random = Model.leads, np.random.default_rng(0)

    def spoiled(model, beliefs):
        lead, variance = leads(model, beliefs)
        return spoil(lead, *np.indices(lead.shape[2:]), random), variance

    with patch.object(Model, "leads", spoiled):
        yield


def sabotage(seeds: range) -> None:
    header("Predictions", *_COLUMNS)
    seeds = range(seeds.start, seeds.start + 2 * len(seeds))
    for name, spoil in SABOTAGE.items():
        with sabotaged(spoil):
            for world in ("wins and ties", "equal models", "a budget ends it"):
                runs = [in_random_world(seed, **FAMILIES[world]) for seed in seeds]
                _report(f"{name}; {world}", runs)


def twins(seeds: range) -> None:
    """Two checkpoints give the same answer on 75% of 80 prompts, among six other models."""
    fixed = {"twins": True, "models": 8, "prompts": 80, "judges": 1, "helper": None}
    found = []
    for seed in range(seeds.start, seeds.start + 10 * len(seeds)):
        sample = population(draw_features(seed, **fixed), seed).sample(80, seed)
        ranking, none = ranked(sample.oracles(), seed), np.zeros(8)
        test = Separation(sample.win_rates, [sample.covariance / 80], none + 80, (none, none), 0.05)
        ours = ("1", "0") in ranking.separated
        found.append((ours, test.separated[1, 0], separable(sample)[1, 0]))
    header("Runs", "A default run", "Our test on the full table", "The paired test")
    row(len(found), *(f"{fmean(column):.1%}" for column in zip(*found, strict=True)))
