"""How often a run notices that its assumptions are false, and what the looking costs."""

from dataclasses import replace

import numpy as np

from benchmarks.papers.output import print_table, rounded
from rmo_adapters import families
from rmo_async.methods.anytime import RmoAnytime
from rmo_async.testing.simulation import simulate

RUNS = 100


def world(size, oracles, reversed_arms):
    """Gaps of 0.3 everywhere, but for the (oracle, better, worse) that go the other way."""

    def build(seed):
        gaps = np.full((oracles, size, size), 0.3)
        gaps[reversed_arms] *= -1
        instance = families.from_gaps(gaps, seed)
        return replace(instance, strengths=instance.win_rates)

    return build


WORLDS = {
    "8 items, 3 oracles that agree": world(8, 3, np.s_[:0]),
    "one of the three is wholly reversed": world(8, 3, np.s_[0]),
    "one of the three reverses all of the best item's pairs": world(8, 3, np.s_[0, 0]),
    "one of the three reverses one pair of neighbours": world(8, 3, np.s_[0, 3, 4]),
    "3 items in a cycle": world(3, 1, np.s_[0, 0, 2]),
    "8 items, and the worst beats the best": world(8, 1, np.s_[0, 0, 7]),
}


def main(first_seed):
    seeds = range(first_seed, first_seed + RUNS)
    rows = []
    for name, build in WORLDS.items():
        row = [name]
        for audit in (True, False):
            run = simulate(RmoAnytime(audit=audit), build, seeds=seeds)
            found = sum(bool(trial.ranking.conflicts) for trial in run.trials)
            row += [f"{found / RUNS:.0%}", rounded(run.calls)]
        rows.append(row)
    print_table(["World", "Conflict found", "Calls", "With `audit=False`", "Calls"], rows)
