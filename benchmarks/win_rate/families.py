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
        f"{mean.wrong_winner:.1%}", "" if np.isnan(power) else f"{power:.0%}",
        f"{mean.forecast_close:.0%}",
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


SABOTAGE = {
    "margins halved": (0.5, 0.0, 0.0),
    "one model shifted": (1.0, 0.6, 0.0),
    "at random": (0.0, 0.0, 1.0),
}
"""A factor on each predicted lead, a shift for the first model, and the spread of added noise."""


@contextmanager
def sabotaged(spoil):
    """Every prediction that leaves the model is spoiled, for unseen and held-out cells alike."""
    (factor, shift, noise), random = spoil, np.random.default_rng(0)
    leads, held_out, predict = Model.leads, Model.held_out, Model.predict

    def of_all_cells(model, beliefs):
        lead, variance = leads(model, beliefs)
        left, right = np.indices(lead.shape[2:])
        return lead + shift * ((left == 0) * 1 - (right == 0)), variance

    def of_rows(model, rows, lead, variance):
        offset = shift * ((rows.left == 0) * 1 - (rows.right == 0))
        lead, *rest = held_out(model, rows, lead - offset, variance)
        return lead + offset, *rest

    def predicted(model, oracle, sheets, lead, variance):
        lead = factor * lead + noise * random.normal(size=lead.shape)
        return predict(model, oracle, sheets, lead, variance)

    def fit(model, *arguments, fit=Model.fit):
        with patch.object(Model, "held_out", held_out):
            fit(model, *arguments)

    with patch.multiple(Model, leads=of_all_cells, held_out=of_rows, predict=predicted, fit=fit):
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
        test = Separation(
            sample.win_rates,
            [sample.covariance / 80],
            none + 80,
            (none, none),
            0.05,
            sample.influence,
        )
        ours = ("1", "0") in ranking.separated
        found.append((ours, test.separated[1, 0], separable(sample)[1, 0]))
    header("Runs", "A default run", "Our test on the full table", "The paired test")
    row(len(found), *(f"{fmean(column):.1%}" for column in zip(*found, strict=True)))
