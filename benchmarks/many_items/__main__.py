"""python -m benchmarks.many_items [PART ...], where `PARTS` names the parts."""

import resource
import sys
import time
from functools import partial
from itertools import product
from statistics import fmean

import numpy as np

from benchmarks.many_items.coverage import coverage, covered, groups, pairs
from benchmarks.many_items.rivals import halving, heapsort
from benchmarks.many_items.tables import (
    VERDICTS,
    Lazy,
    Table,
    flan,
    found,
    run,
    simulated,
)
from benchmarks.many_items.waiting import timed
from benchmarks.papers.output import print_table
from rmo_async import rank_sync
from rmo_async.methods.win_rate import WinRate
from rmo_async.stats.seeds import nth_uniform

FIRST_SEED = 10_000
WORLDS = {
    "500 items": simulated,
    "200 items": partial(simulated, size=200),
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


def compare(world, budgets, seeds=20):
    methods = {"win-rate": seeds, "halving": seeds}
    rows = [
        [f"{calls:,}", *(mean_found(world, x, calls, count) for x, count in methods.items())]
        for calls in budgets
    ]
    print(f"{world}\n")
    print_table(["Calls", *methods], rows)
    sorts = [(scores, *heapsort(scores, 10, seed)) for seed, scores in tables(world, seeds)]
    count, calls = np.mean([(found(*sort[:2]), sort[2]) for sort in sorts], axis=0)
    print(f"Heapsort finds {count:.2f} in {calls:,.0f} calls.\n")


def seeds_from_first(count):
    return range(FIRST_SEED, FIRST_SEED + count)


def intervals_and_chances():
    worlds = [
        (kind, size, pairs(size, kind, noise), noise)
        for kind in VERDICTS
        for size, noise in ((2, 1), (5, 2), (16, 1), (60, 0.5))
    ]
    worlds += [("groups of 8", size, groups(size, 8, lean=2), 0.7) for size in (16, 60)]
    rows = []
    for kind, size, world, noise in worlds:
        whole = coverage(world, seeds_from_first(min(600 // size, 100)))
        best = coverage(world, seeds_from_first(min(1_500 // size, 100)), top=1)
        shares = *whole[1:4], best.chance_given, best.chance_true
        rows.append([kind, str(size), f"{noise:g}", *(f"{share:.0%}" for share in shares)])
    titles = ["Win rates", "Ranks", "Against baseline", "Leader's chance", "Leader is best"]
    print_table(["Verdicts", "Texts", "Noise", *titles], rows)


def real_judges(seeds=10):
    """With `top=10`, against each judge's own full table."""
    rows = []
    for model, soft in product(("base", "small"), (False, True)):
        scores, runs = flan(soft=soft, model=model), []
        for seed in seeds_from_first(seeds):
            ranking = run(scores, seed=seed, top=10)
            runs.append(
                (ranking.spent.calls, found(scores, ranking.order), covered(scores, ranking))
            )
        calls, count, share = np.mean(runs, axis=0)
        figures = f"{calls:,.0f}", f"{count:.1f}", f"{share:.0%}"
        rows.append([model, "probabilities" if soft else "choices", *figures])
    print_table(["flan-t5", "Verdicts", "Calls", "Found", "Covered"], rows)


def cliffs():
    sizes = (2, 4, 8, 12, 16, 19, 20, 21, 32, 64)
    calls = [f"{coverage(pairs(size), seeds_from_first(10)).calls:.0f}" for size in sizes]
    print_table(["Texts", *map(str, sizes)], [["Calls", *calls]])


def waits():
    def now_and_then(query):
        return 20 if nth_uniform(int(query.left), int(query.right)) < 0.01 else 1

    rows = []
    for world, how, options in [
        ("500 items", "direct", {}),
        ("200 items", "direct", {}),
        ("200 items", "in batches", {"slow": True}),
        ("200 items", "1% of calls take 20 times as long", {"delay": now_and_then}),
    ]:
        runs = []
        for seed, scores in tables(world, 16):
            items = [str(item) for item in range(len(scores))]
            one = timed(WinRate(), items, Table(scores), seed=seed, top=10, **options)
            runs.append((one.calls, one.round_trips, found(scores, one.ranking.order)))
        rows.append([world, how, *(f"{mean:,.1f}" for mean in np.mean(runs, axis=0))])
    print_table(["World", "Calls are", "Calls", "Round trips", "Found"], rows)


def group_calls(tokens_a_text=200):
    """The frames and replies are as long as the default templates' are."""
    rows = []
    for width in (2, 4, 8):
        runs = []
        for seed in seeds_from_first(16):
            oracles, means, _ = groups(500, width)(seed)
            ranking = run(means, oracles=oracles, seed=seed, top=10)
            runs.append((ranking.spent.calls, found(means, ranking.order)))
        calls, count = np.mean(runs, axis=0)
        frame = 155 if width == 2 else 157 + 7 * width
        tokens = calls * (frame + width * tokens_a_text + 100 + 75 * width)
        rows.append([str(width), f"{calls:,.0f}", f"{count:.1f}", f"{tokens:,.0f}"])
    print_table(["Texts in a call", "Calls", "Found", "Tokens"], rows)


def size(items=20_000):
    """Through `rank`, with its scheduler. Memory is the process's peak, so this part runs first."""
    scores, start = Lazy(FIRST_SEED, items), time.process_time()
    ranking = rank_sync([str(item) for item in range(items)], [Table(scores)], top=10)
    calls, seconds = ranking.spent.calls, time.process_time() - start
    strengths = scores.strengths[list(map(int, ranking.order))]
    count = (strengths >= np.sort(scores.strengths)[-10]).sum()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    row = [f"{items:,}", f"{calls:,}", str(count), f"{1e3 * seconds / calls:.2f}", f"{peak:.0f}"]
    print_table(["Items", "Calls", "Found", "ms of CPU a call", "MB"], [row])


PARTS = {
    "size": size,
    "found": lambda: compare("500 items", (1_000, 2_000)),
    "flan": lambda: [compare(world, (256, 1_024)) for world in list(WORLDS)[-2:]],
    "coverage": intervals_and_chances,
    "real": real_judges,
    "cliffs": cliffs,
    "waits": waits,
    "groups": group_calls,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
