"""Tiny jobs that mix every kind of oracle and option must end, with a result that makes sense."""

from itertools import pairwise

import numpy as np
import pytest

from benchmarks.style import LengthJudge
from benchmarks.win_rate.populations import Judge, ranked
from rmo_adapters import Bernoulli, SimulatedJudge
from rmo_async import Budget, Ranking

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def any_oracle(random, number, size, prompts):
    name, items = f"oracle {number}", [str(item) for item in range(size)]
    options = {"weight": random.choice([0, 1, 3]) if number else 1}
    kind = random.choice(["table", "table", "sparse", "no prompts", "unlimited", "groups"])
    if kind == "unlimited":
        return Bernoulli(
            name, items, 0.5 + 0.4 * np.sign(np.arange(size) - np.c_[:size]), **options
        )
    if kind == "groups":
        qualities = random.normal(size=(size, prompts))
        return SimulatedJudge(name, items, qualities, answers_per_call=3, **options)
    levels = random.choice([1, 2, 50])
    scores = random.integers(levels + 1, size=(prompts, size, size)) / levels
    if random.random() < 0.2:
        scores[:] = random.choice([0.5, 1])
    scores[(random.random(scores.shape) < 0.7 * (kind == "sparse")) | np.eye(size, dtype=bool)] = (
        np.nan
    )
    judge = LengthJudge(number, size, prompts)
    Judge.__init__(
        judge,
        scores,
        name=name,
        fails=random.random(scores.shape) < random.choice([0, 0, 0.2]),
        prompts=[None] * prompts
        if kind == "no prompts"
        else random.integers(2 * prompts, size=prompts).tolist(),
        tasks=random.integers(3, size=prompts) if random.random() < 0.4 else None,
        variants=random.choice([1, 1, 3]),
        **options,
    )
    judge.criterion = random.choice([None, "right", "safe"])
    return judge


@pytest.mark.parametrize("seed", range(40))
def test_a_tiny_job_ends_with_a_sane_result(seed):
    random = np.random.default_rng(seed)
    size, prompts = random.integers(2, 6), random.choice([1, 2, 3, 9])
    oracles = [any_oracle(random, number, size, prompts) for number in range(random.integers(1, 4))]
    ranking = ranked(
        oracles,
        seed,
        top=random.choice([None, None, 1, size]),
        until=["stable", "proven"][random.random() < 0.3],
        tolerance=0.3,
        baseline=random.choice([None, "0"]),
        budget=Budget(calls=random.choice([0, 1, 5, 40, 5_000, 5_000]).item()),
    )
    assert ranking.spent.calls < 5_000
    assert Ranking.from_dict(ranking.to_dict()) == ranking and str(ranking)
    for board in (ranking, *ranking.boards.values()):
        rows = list(board.standings.values())
        assert all(a.win_rate.value >= b.win_rate.value for a, b in pairwise(rows))
        for row in rows:
            for one in filter(None, (row.win_rate, row.new_prompts, row.against_baseline)):
                assert 0 <= one.low <= one.value <= one.high <= 1
            assert row.rating.low <= row.rating.value <= row.rating.high
