import math
from dataclasses import dataclass

import numpy as np
import pytest

from rmo_adapters import Bernoulli, families
from rmo_async import Budget, InputError, Instance, Oracle, Query, rank, simulate
from tests.scheduler.parts import PAIR, Probe, draws

COIN = [[0.5, 0.5], [0.5, 0.5]]


class Blocking(Oracle):
    def compare(self, query):
        return 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"items": ["a", "a"]}, "2 items are named 'a'"),
        ({"items": [1, 2]}, "must be strings"),
        ({"items": "ab"}, "not one string"),
        ({"items": map(str, range(10**12))}, "limit is 200,000"),
        ({"oracles": []}, "At least one oracle"),
        ({"oracles": [Probe(weight=0)]}, "weight above 0"),
        ({"oracles": [Probe(), Probe()]}, "2 oracles are named"),
        ({"oracles": [lambda left, right: 1]}, "function of one argument"),
        ({"oracles": [Bernoulli("coin", ["a", "bb"], COIN)]}, "knows the item 'b'.*'bb'"),
        ({"oracles": [Blocking("x")]}, "compare must be async"),
        ({"oracles": [Probe(cases=[{"id": 1}])]}, "cases must be ids"),
        ({"oracles": [Probe(cases={"p": 1})]}, "must return a list"),
        ({"method": "winrate"}, "Did you mean 'win-rate'"),
        ({"delta": 0}, "delta"),
        ({"delta": math.nan}, "delta"),
        ({"top": 3}, "only 2 items"),
        ({"top": 0}, "top"),
        ({"seed": -1}, "seed"),
        ({"budget": 500}, "must be a Budget"),
        ({"tolerance": 0}, "for ever"),
        ({"tolerance": 0, "oracles": [Probe(usd_per_call=0)], "budget": Budget(usd=1)}, "for ever"),
    ],
)
async def test_a_bad_argument_is_refused_before_the_journal_is_made(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        await rank(**{"items": PAIR, "oracles": [Probe()], **arguments}, journal=tmp_path / "j")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "build",
    [
        lambda: Budget(usd=-1),
        lambda: Budget(usd=math.nan),
        lambda: Budget(calls=1.5),
        lambda: Budget(per="week"),
        lambda: Oracle(""),
        lambda: Oracle("x", budget=100),
        lambda: Oracle("x", concurrency=0),
        lambda: Oracle("x", concurrency=10_001),
        lambda: Oracle("x", weight=-1),
        lambda: Bernoulli("x", PAIR, [[0.5, 0.9], [0.9, 0.5]]),
        lambda: Bernoulli("x", PAIR, [0.5]),
        lambda: Bernoulli("x", PAIR, COIN, ties=2),
    ],
)
def test_a_bad_setting_is_refused(build):
    with pytest.raises(InputError):
        build()


def test_simulate_refuses_an_oracle_that_waits():
    with pytest.raises(InputError, match="needs an event loop"):
        simulate(draws(1), Instance(PAIR, [Probe(delay=1)]))


def test_single_and_bulk_draws_have_the_stated_mean():
    oracle = Bernoulli("x", PAIR, [[0.5, 0.8], [0.2, 0.5]], ties=0.2, position_bias=0.25)
    for left, right, p in (("a", "b", 0.8), ("b", "a", 0.2)):
        mean = 0.2 * 0.5 + 0.8 * (0.25 + 0.75 * p)
        scores = [oracle.compare_now(Query(left, right, seed=seed)) for seed in range(10_000)]
        assert sum(scores) / 10_000 == pytest.approx(mean, abs=0.015)
        assert scores.count(0.5) / 10_000 == pytest.approx(0.2, abs=0.015)
        assert oracle.compare_many(Query(left, right), 10**8) / 10**8 == pytest.approx(mean, 1e-3)


@pytest.mark.parametrize(
    "family", ["paper", "neighbours_only", "specialists", "needle", "equal", "logistic"]
)
def test_every_oracle_of_a_family_agrees_with_its_truth(family):
    case = getattr(families, family)(9, seed=4)
    assert len(set(case.strengths.values())) == 9
    assert sorted(case.items, key=case.strengths.get) not in (case.items, case.items[::-1])
    for oracle in case.oracles:
        for i, one in enumerate(case.items):
            for j, other in enumerate(case.items):
                assert (oracle.matrix[i, j] > 0.5) == (case.strengths[one] > case.strengths[other])


def test_a_cycle_has_win_rates_but_no_strengths():
    case = families.from_gaps([[[0, 0.3, -0.1], [0, 0, 0.2], [0, 0, 0]]])
    assert case.strengths is None
    assert sorted(case.win_rates.values()) == pytest.approx([0.45, 0.45, 0.6])


async def test_numpy_numbers_and_dataclass_oracles_are_taken_as_they_come(tmp_path):
    @dataclass
    class Fair(Oracle):
        def __post_init__(self):
            super().__init__("fair", usd_per_call=np.float32(0.25), weight=np.int64(2))

        async def compare(self, query):
            return np.float32(0.5)

    budget, delta = Budget(usd=np.float32(1)), np.float32(0.1)
    ranking = await rank(PAIR, Fair(), budget=budget, delta=delta, journal=tmp_path / "j")
    assert ranking.to_dict()["spent"]["calls"] == 4
