from itertools import permutations

import numpy as np
import pytest
from pydantic import ValidationError

from rmo_adapters import SimulatedJudge
from rmo_adapters.simulated_settings import SimulatedSettings
from rmo_async import Dataset, InputError, Query, rank
from rmo_async.testing import check_oracle

ITEMS = ("a", "b", "c")


def draws(judge, shown=ITEMS):
    queries = (Query(*shown[:2], None, seed, shown=shown) for seed in range(2_000))
    return np.array([judge.compare_now(query) for query in queries])


def test_ratings_and_leans_in_the_settings_are_on_the_elo_scale():
    ratings = {"a": 1000, "b": 1200, "c": 1000}
    settings = SimulatedSettings(ratings=ratings, answers_per_call=3, place_bias=[200])
    seen = draws(*settings.build(Dataset()))
    wins = (seen[:, :, None] > seen[:, None, :]).mean(axis=0)
    assert (wins[0, 1], wins[1, 2], wins[0, 2]) == pytest.approx((0.5, 0.76, 0.76), abs=0.03)
    with pytest.raises(ValidationError, match="ties does not go with"):
        SimulatedSettings(ratings=ratings, answers_per_call=3, ties=0.1)


def test_with_prompts_each_arrangement_has_its_own_fixed_reply():
    judge = SimulatedJudge("j", ITEMS, np.zeros((3, 2)), answers_per_call=3)
    replies = {
        tuple(judge.compare_now(Query(*shown[:2], 0, seed, shown=shown)))
        for shown in permutations(ITEMS)
        for seed in range(3)
    }
    assert len(replies) == 6


@pytest.mark.parametrize("qualities", [[0, 1], [0, 1, np.nan], np.zeros((3, 2, 2))])
def test_qualities_must_fit_the_items(qualities):
    with pytest.raises(InputError, match="for each item"):
        SimulatedJudge("j", ITEMS, qualities)


async def test_it_ranks_with_no_prompts_and_keeps_the_contract():
    judge = SimulatedJudge("j", ITEMS, [0, 4, 8], answers_per_call=3)
    assert (await rank(ITEMS, [judge])).order == ["c", "b", "a"]
    await check_oracle(judge, better=("c", "a"))
