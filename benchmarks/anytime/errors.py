"""The share of runs with any false claim, where false claims are easiest to make."""

import numpy as np

from benchmarks.papers.output import print_table, rounded
from rmo_adapters import Bernoulli, Replay, families
from rmo_async import Budget, NoVerdict
from rmo_async.testing.simulation import Instance, simulate

RUNS = 500


def tied_tables(size=4, prompts=60, winner=lambda prompt: prompt % 2):
    """Two judges, each of whom splits every pair's prompts exactly evenly."""
    items = [f"item-{number}" for number in range(size)]
    rows = [
        (one, other, int(winner(prompt)), str(prompt))
        for place, one in enumerate(items)
        for other in items[:place]
        for prompt in range(prompts)
    ]
    oracles = [Replay.from_votes(name, rows) for name in ("one", "other")]
    return Instance(items, oracles, strengths=dict.fromkeys(items, 0))


class HidesLosses(Bernoulli):
    """One in `every` of the first item's losses comes back as a failure."""

    every = 5

    def compare_now(self, query):
        score = super().compare_now(query)
        loser = query.right if score else query.left
        if loser == self.items[0] and query.seed % self.every == 0:
            raise NoVerdict("a hidden loss")
        return score


def hidden_losses(size=3, every=5):
    items = [f"item-{number}" for number in range(size)]
    oracle = HidesLosses("judge", items, np.full((size, size), 0.5))
    oracle.every = every
    return Instance(items, [oracle], strengths=dict.fromkeys(items, 0))


def tied_leaders(seed, size=12):
    """Two equal items, which both beat the rest."""
    gaps = np.full((1, size, size), 0.3)
    gaps[0, 0, 1] = 0
    return families.from_gaps(gaps, seed)


def tiers(seed):
    """Three tiers of three equal items. The true wins between tiers must not fund false ones."""
    tier = np.arange(9) // 3
    return families.from_gaps([0.35 * (tier[:, None] != tier)], seed)


def specialists(seed):
    return families.specialists(6, seed=seed)


def equal(size, oracles=1, gap=0.0, **options):
    return lambda seed: families.equal(size, oracles, seed, gap=gap, **options)


_CAPPED = {"tolerance": 0, "budget": Budget(calls=3_000)}
WORLDS = {
    "2 equal items, default tolerance": (equal(2), {}),
    "8 equal items, 3 oracles, 3,000 calls": (equal(8, 3), _CAPPED),
    "8 items, gaps of 0.005, 3,000 calls": (equal(8, gap=0.005), _CAPPED),
    "5 equal items, 40% position bias": (equal(5, position_bias=0.4), {"tolerance": 0.1}),
    "6 items, specialists with gaps of 0.02 elsewhere": (specialists, {}),
    "3 tiers of 3 equal items": (tiers, {"tolerance": 0.1}),
    "4 items, exactly tied tables": (tied_tables(), {}),
    "3 equal items, one's losses fail": (hidden_losses(), {"tolerance": 0.05}),
    "top 1 of 8 equal items": (equal(8), {"top": 1, "tolerance": 0.1}),
    "top 1 of 12, two leaders tied": (tied_leaders, {"top": 1, "tolerance": 0.05}),
    "top 3 of 8, gaps of 0.005": (equal(8, gap=0.005), {"top": 3, "tolerance": 0.1}),
}


def main(first_seed):
    seeds = range(first_seed, first_seed + RUNS)
    rows = []
    for name, (build, options) in WORLDS.items():
        run = simulate("rmo-anytime", build, seeds=seeds, delta=0.05, **options)
        rows.append([name, f"{run.error_rate:.1%}", rounded(run.calls)])
    print_table(["World", "Runs with a false claim", "Calls"], rows)
