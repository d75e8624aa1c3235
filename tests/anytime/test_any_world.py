"""Whatever the oracles do, a run ends, and what it says holds together."""

from itertools import combinations

import numpy as np
import pytest

from rmo_async import Budget, NoVerdict
from rmo_async.methods.anytime import RmoAnytime
from rmo_async.stats.closure import pairs_of, reachable
from rmo_async.stats.seeds import nth_uniform
from tests.anytime.cases import Scripted, ranked


def random_oracle(name, items, random):
    shape = (len(items), len(items))
    gaps = np.triu(random.choice([-0.4, 0, 0.2, 0.5, 0.5], shape), 1)
    failing = random.choice([0, 0, 0, 0, 0.2, 1], shape)
    cells = random.choice([0, 0, 1, 5, 30], shape)
    softness = random.choice([0, 0, 0.5, 1])

    def score(query):
        pair = items.index(query.left), items.index(query.right)
        if nth_uniform(query.seed, 0) < failing[pair]:
            raise NoVerdict("a failure")
        win = nth_uniform(query.seed, 1) < 0.5 + (gaps - gaps.T)[pair]
        return softness / 2 + (1 - softness) * win

    def cases(left, right):
        return range(cells[items.index(left), items.index(right)])

    price = random.choice([None, 0, 1, 30])
    return Scripted(score, name, cases if random.random() < 0.6 else None, usd_per_call=price)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(30))
def test_a_random_world(seed):
    random = np.random.default_rng(seed)
    items = "abcdefg"[: random.integers(2, 8)]
    oracles = [random_oracle(name, items, random) for name in "xyz"[: random.integers(1, 4)]]
    top = random.choice([None, int(random.integers(1, len(items) + 1))])
    method = RmoAnytime(ordered=bool(random.integers(2)))
    budget = Budget(calls=100_000) if random.integers(2) else None
    ranking = ranked(items, *oracles, method=method, top=top, tolerance=0.15, budget=budget)

    assert ranking.stopped == "done" or "gave no verdict" in ranking.cause
    place = {item: rank for rank, item in enumerate(ranking.order)}
    chains = reachable(len(items), [tuple(map(items.index, pair)) for pair in ranking.proven])
    assert all(place[better] < place[worse] for better, worse in ranking.proven if worse in place)
    if top is None:
        proven = {tuple(sorted((items[i], items[j]))) for i, j in pairs_of(chains)}
        assert proven | ranking.too_close | ranking.undecidable == set(combinations(items, 2))
    for oracle in oracles:
        cells = [query[:3] for query in oracle.queries if query.case is not None]
        assert len(set(cells)) == len(cells)
