"""Dollars to settle every pair of two public tables, beside spreading the calls evenly."""

from contextlib import ExitStack
from itertools import permutations
from statistics import fmean
from unittest.mock import patch

import numpy as np

from benchmarks.papers.output import print_table, rounded
from benchmarks.shared_data import SHARED_DATA
from rmo_adapters import Replay
from rmo_async import Query
from rmo_async.methods.anytime import RmoAnytime
from rmo_async.methods.anytime.neighbours import Neighbours
from rmo_async.methods.anytime.oracle_choice import OracleChooser
from rmo_async.methods.anytime.table import DRAWN
from rmo_async.testing.simulation import Instance, simulate

SEEDS = 8
JA_PRICES = {"GPT-4-Turbo": 4, "GPT-4o": 1, "GPT-4.1": 1, "GPT-4.1-mini": 0.2}


def least_asked_oracle(chooser, rows, *_):
    table = chooser._table
    drawn = table.tally[rows, :, DRAWN] + chooser._random.random(table.cells[rows].shape)
    return np.where(table.open_arms(rows), drawn, np.inf).argmin(axis=1)


def every_open_pair(steering):
    ones, others = np.triu_indices(steering._size, 1)
    rows = steering._table.rows(ones, others)
    return rows[~steering._claims.settled(ones, others)]


# The rivals keep the bets and the closure, and pay for no audit. Only the steering differs.
_EVEN_ORACLES = patch.object(OracleChooser, "_choose", least_asked_oracle)
_EVEN_PAIRS = patch.object(Neighbours, "_open_neighbours", every_open_pair)
STRATEGIES = {
    "`rmo-anytime`": (RmoAnytime(), []),
    "`rmo-anytime`, `audit=False`": (RmoAnytime(audit=False), []),
    "even over judges": (RmoAnytime(audit=False), [_EVEN_ORACLES]),
    "even over judges and open pairs": (RmoAnytime(audit=False), [_EVEN_ORACLES, _EVEN_PAIRS]),
}


def judges(path, price):
    named = Replay.from_file(SHARED_DATA / path)
    for oracle in named:
        oracle.usd_per_call = price(oracle.name)
    return named


def margins(oracles, items):
    """For each ordered pair, each judge's summed margin over all its cells."""

    def total(oracle, left, right):
        cases = oracle.cases(left, right)
        return sum(2 * oracle.compare_now(Query(left, right, case)) - 1 for case in cases)

    totals = {pair: [total(one, *pair) for one in oracles] for pair in permutations(items, 2)}
    return {pair: np.subtract(totals[pair], totals[pair[::-1]]) for pair in totals}


def report(title, oracles, seeds):
    items = sorted({item for oracle in oracles for item in oracle.items})
    truth = margins(oracles, items)
    split = sum(one.max() > 0 > one.min() for one in truth.values()) // 2
    print(f"{title}: judges disagree on {split} of {len(truth) // 2} pairs.\n")
    instance = Instance(items, oracles, strengths=dict.fromkeys(items, 0))
    rows = []
    for name, (method, patches) in STRATEGIES.items():
        with ExitStack() as stack:
            for one in patches:
                stack.enter_context(one)
            run = simulate(method, instance, seeds=seeds)
        rankings = [trial.ranking for trial in run.trials]
        opposed = [sum(truth[pair].sum() < 0 for pair in one.proven) for one in rankings]
        rows.append(
            [
                name,
                rounded(run.usd),
                rounded(run.calls),
                f"{fmean(len(one.proven) for one in rankings):.1f}",
                f"{fmean(opposed):.1f}",
                f"{fmean(bool(one.conflicts) for one in rankings):.0%}",
            ]
        )
    header = [
        "Calls go",
        "Dollars",
        "Calls",
        "Pairs proven",
        "Against the pooled table",
        "Conflict",
    ]
    print_table(header, rows)


def main(first_seed):
    seeds = range(first_seed, first_seed + SEEDS)
    report("vicuna80_prd", judges("vicuna80_prd/battles.csv.gz", lambda _: 1), seeds)
    report("ja_mtbench", judges("ja_mtbench/scores.csv.gz", JA_PRICES.get), seeds)
