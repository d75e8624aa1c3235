"""python -m benchmarks.many_items [found] [others] [flan] [stopping] [size]"""

import resource
import sys
import time
from functools import partial
from statistics import fmean

import numpy as np
from scipy.stats import spearmanr

from benchmarks.many_items.rivals import halving, heapsort
from benchmarks.many_items.tables import (
    Lazy,
    Table,
    belonging,
    flan,
    found,
    run,
    simulated,
    win_rates,
)
from benchmarks.papers.output import print_table
from rmo_async import Budget, rank_sync

FIRST_SEED = 10_000
WORLDS = {
    "500 items": simulated,
    "100 items": partial(simulated, size=100),
    "2,000 items": partial(simulated, size=2_000),
    "200 items, sharpness 1": partial(simulated, size=200, sharpness=1),
    "200 items, sharpness 8": partial(simulated, size=200, sharpness=8),
    "200 items, a few far ahead": partial(simulated, size=200, spread="exponential"),
    "200 items, evenly spread": partial(simulated, size=200, spread="uniform"),
    "flan-t5-base, choices": lambda _: flan(soft=False),
    "flan-t5-base, probabilities": lambda _: flan(soft=True),
}


def tables(world, count):
    return ((seed, WORLDS[world](seed)) for seed in range(FIRST_SEED, FIRST_SEED + count))


def mean_found(world, method, calls, seeds):
    def chosen(seed, scores):
        if method == "halving":
            return halving(scores, 10, calls, seed)[0]
        return run(scores, method, seed=seed, calls=calls, top=10).order

    counts = [found(scores, chosen(seed, scores)) for seed, scores in tables(world, seeds)]
    return f"{fmean(counts):.2f} ± {np.std(counts) / np.sqrt(seeds):.2f}"


def compare(world, budgets, seeds=50):
    methods = {"win-rate": seeds, "halving": seeds, "top": 20, "rmo-anytime": 10}
    rows = [
        [f"{calls:,}", *(mean_found(world, x, calls, count) for x, count in methods.items())]
        for calls in budgets
    ]
    print(f"{world}\n")
    print_table(["Calls", *methods], rows)
    sorts = [(scores, *heapsort(scores, 10, seed)) for seed, scores in tables(world, seeds)]
    count, calls = np.mean([(found(*sort[:2]), sort[2]) for sort in sorts], axis=0)
    print(f"Heapsort finds {count:.2f} in {calls:,.0f} calls.\n")


def others():
    rows = []
    for world in list(WORLDS)[1:-2]:
        size = len(WORLDS[world](0))
        plays = [("win-rate", 3), ("halving", 3), ("halving", 6)]
        seeds = 20 if size < 1_000 else 8
        rows.append([world, *(mean_found(world, x, each * size, seeds) for x, each in plays)])
    print_table(["World", "win-rate", "halving", "halving, twice the calls"], rows)


def stopping():
    rows = []
    for world, seeds in {"500 items": 20, **dict.fromkeys(list(WORLDS)[3:], 10)}.items():
        tops, likely, orders, covered = [], [], [], []
        for seed, scores in tables(world, seeds):
            truth, rates = belonging(scores, 10), win_rates(scores)
            steady = run(scores, seed=seed, top=10)
            tops.append((steady.spent.calls, found(scores, steady.order)))
            for ranking in (steady, run(scores, seed=seed, top=10, calls=3 * len(scores))):
                for item, standing in ranking.standings.items():
                    rate = standing.win_rate
                    covered.append(rate.low - 1e-3 <= rates[int(item)] <= rate.high + 1e-3)
                    if 0.8 <= standing.top_chance <= 0.95:
                        likely.append((standing.top_chance, truth[int(item)]))
            if len(orders) < 3:
                whole = run(scores, seed=seed)
                correlation = -spearmanr(rates[list(map(int, whole.order))], range(len(rates)))[0]
                orders.append((whole.spent.calls, correlation))
        rows.append(
            [
                world,
                "{1:.1f} in {0:,.0f}".format(*np.mean(tops, axis=0)),
                "{:.0%}: {:.0%} of {}".format(*np.mean(likely, axis=0), len(likely)),
                f"{fmean(covered):.0%}",
                "{1:.3f} in {0:,.0f}".format(*np.mean(orders, axis=0)),
            ]
        )
    print_table(["World", "Best 10", "Chances", "Intervals", "Whole order"], rows)


def size():
    """Through `rank`, with its scheduler. Memory is the process's peak, so sizes only grow."""
    rows = []
    for items, top, calls in [(20_000, 10, 60_000), (50_000, 10, 150_000), (50_000, None, 250_000)]:
        scores, start = Lazy(FIRST_SEED, items), time.process_time()
        names = [str(item) for item in range(items)]
        ranking = rank_sync(names, [Table(scores)], top=top, budget=Budget(calls=calls))
        each = (time.process_time() - start) / ranking.spent.calls
        strengths = scores.strengths[list(map(int, ranking.order))]
        quality = (
            f"{(strengths >= np.sort(scores.strengths)[-top]).sum()} of the {top} strongest"
            if top
            else f"correlation {-spearmanr(strengths, range(items))[0]:.3f}"
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        calls = ranking.spent.calls
        rows.append([f"{items:,}", f"{calls:,}", quality, f"{1e3 * each:.2f}", f"{peak:.0f}"])
    print_table(["Items", "Calls", "Result", "ms of CPU a call", "MB"], rows)


PARTS = {
    "size": size,
    "found": lambda: compare("500 items", (1_000, 2_000, 4_000)),
    "others": others,
    "flan": lambda: [compare(world, (128, 256, 512, 1_024)) for world in list(WORLDS)[-2:]],
    "stopping": stopping,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
