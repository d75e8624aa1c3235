"""The recorded verdicts, as instances whose truth is the full table."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import permutations

import numpy as np

from benchmarks.shared_data import SHARED_DATA
from rmo_adapters import Replay
from rmo_async import Instance, Oracle, Query


def full_table(items: Sequence[str], oracles: Sequence[Oracle]) -> Instance:
    """Judges every cell, with none of the method's own arithmetic."""
    means, weights = defaultdict(float), defaultdict(float)
    for oracle in oracles:
        scores = defaultdict(list)
        for left, right in permutations(items, 2):
            for case in oracle.cases(left, right) if oracle.weight else ():
                score = oracle.compare_now(Query(left, right, case))
                scores[left, right].append(score)
                scores[right, left].append(1 - score)
        for pair, values in scores.items():
            means[pair] += oracle.weight * np.mean(values)
            weights[pair] += oracle.weight
    win_rates = {
        one: round(np.mean([means[one, b] / weights[one, b] for b in items if b != one]), 12)
        for one in items
    }
    return Instance(items, oracles, win_rates=win_rates)


def judges(folder: str, *, pooled: bool = False) -> list[Replay]:
    verdicts = SHARED_DATA / folder / "battles.csv.gz"
    prompts = verdicts.with_name("prompts.csv")
    return Replay.from_file(
        verdicts if verdicts.exists() else verdicts.with_name("scores.csv.gz"),
        pooled=pooled,
        prompts=prompts if prompts.exists() else None,
    )


def tasks_of(folder: str) -> dict[str, str]:
    path = SHARED_DATA / folder / "prompts.csv"
    return dict(csv.reader(path.read_text().splitlines())) if path.exists() else {}


def _without_signal(oracle: Replay) -> Replay:
    """The same verdicts, dealt to each pair's prompts at random."""
    random, rows = np.random.default_rng(0), []
    for pair in permutations(oracle.items, 2):
        cases = oracle.cases(*pair)
        scores = random.permutation([oracle.compare_now(Query(*pair, case)) for case in cases])
        rows += [
            (*pair, y, oracle.prompt(case)) for y, case in zip(scores.tolist(), cases, strict=True)
        ]
    return Replay.from_votes(oracle.name, rows)


@cache
def instances(name: str) -> list[Instance]:
    """A data set's instances: one for each judge, unless the name says otherwise."""
    folder, _, how = name.partition(", ")
    oracles = judges(folder, pooled=how == "pooled")
    if how == "four judges together":
        return [full_table(oracles[0].items, oracles)]
    if how == "prompts shuffled":
        oracles = [_without_signal(oracle) for oracle in oracles]
    return [Instance(one.items, [one], win_rates=one.win_rates()) for one in oracles]
