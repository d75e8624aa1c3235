"""Errors and proofs against calls, on recorded verdicts and beside the rivals."""

from typing import NamedTuple

import numpy as np

from benchmarks.win_rate.recorded import instances
from benchmarks.win_rate.rivals import RIVALS, Cells
from benchmarks.win_rate.tables import header, mean_and_error, row
from rmo_async import Budget, Instance, simulate


class Plan(NamedTuple):
    budgets: tuple[int, ...]
    runs: float
    """As a multiple of the seeds asked for: sets with few errors need more."""


class Marks(NamedTuple):
    misordered: float
    right_top_3: float
    share_proven: float = 0.0
    false_claims: float = 0.0


WHOLE_ORDER = {
    "ja_mtbench": Plan((4_000, 8_000), 1),
    "qlora_oasst, pooled": Plan((4_000,), 2),
    "arena_20240814": Plan((16_000,), 1),
    "vicuna80_prd": Plan((400,), 6),
}
TOP_3 = {
    "ja_mtbench": Plan((2_000,), 4),
    "qlora_oasst, pooled": Plan((4_000,), 5),
    "arena_20240814": Plan((2_000,), 10),
}


def marks(instance: Instance, scores) -> Marks:
    """Ties in the scores fall in the items' order, as a leaderboard's would."""
    truth = np.array([instance.win_rates[item] for item in instance.items])
    ranked = truth[np.argsort(-scores, kind="stable")]
    misordered = np.triu(ranked[:, None] < ranked - 1e-11).sum()
    return Marks(misordered, ranked[:3].min() >= ranked[3:].max(initial=0) - 1e-11)


def proving(instance: Instance, calls: int, seed: int, **options) -> Marks:
    options |= {"seeds": [seed], "until": "proven", "budget": Budget(calls=calls)}
    (trial,) = simulate("win-rate", instance, **options).trials
    rows = trial.ranking.standings
    found = marks(instance, np.array([rows[item].win_rate.value for item in instance.items]))
    return found._replace(
        share_proven=trial.ranking.share_proven, false_claims=bool(trial.false_claims)
    )


def _results(name, runner, budgets, seeds, runs) -> np.ndarray:
    """[budget, mark, run]. The runs take the data set's judges in turn."""
    count = len(instances(name))
    seeds = range(seeds.start, seeds.start + count * max(round(len(seeds) * runs / count), 1))
    results = [runner(seed % count, budgets, seed) for seed in seeds]
    return np.array(results, float).transpose(1, 2, 0)


def _ours(name, **options):
    return lambda judge, budgets, seed: [
        proving(instances(name)[judge], calls, seed, **options) for calls in budgets
    ]


def _rival(name, cells, rival):
    return lambda judge, budgets, seed: [
        marks(instances(name)[judge], scores)
        for scores in RIVALS[rival](cells[judge], budgets, seed)
    ]


def whole_order(seeds: range) -> None:
    """The figures are misordered pairs."""
    header("Data", "Calls", "win-rate", *RIVALS, "uniform, 2×", "Proven, %", "False proofs")
    for name, (budgets, runs) in WHOLE_ORDER.items():
        cells = [Cells(instance) for instance in instances(name)]
        ours = _results(name, _ours(name), budgets, seeds, runs)
        rivals = [_results(name, _rival(name, cells, x), budgets, seeds, runs) for x in RIVALS]
        uniform = _rival(name, cells, "uniform")
        rivals.append(_results(name, uniform, np.multiply(budgets, 2), seeds, runs))
        for place, budget in enumerate(budgets):
            wrong = (mean_and_error(one[place, 0]) for one in (ours, *rivals))
            proven, false = mean_and_error(ours[place, 2], 1, 100), ours[place, 3]
            row(name, f"{budget:,}", *wrong, proven, f"{false.sum():.0f} of {len(false)}")


def top_3(seeds: range) -> None:
    header("Data", "Calls", "win-rate", "uniform", "uniform, 2×", "uniform, 3×")
    for name, (budgets, runs) in TOP_3.items():
        uniform = _rival(name, [Cells(instance) for instance in instances(name)], "uniform")
        results = [_results(name, _ours(name, top=3), budgets, seeds, runs)] + [
            _results(name, uniform, np.multiply(budgets, n), seeds, runs * 3) for n in (1, 2, 3)
        ]
        for place, budget in enumerate(budgets):
            row(name, f"{budget:,}", *(mean_and_error(r[place, 1], 0, 100) for r in results))
