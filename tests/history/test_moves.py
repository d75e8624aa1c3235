"""The error rate and the power of the test for moves, on tables whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from rmo_async import Ranking
from rmo_async.history.moves import moves
from rmo_async.results.findings import Interval, Standing

PROMPTS, PAIRS = 150, 300
EIGHT = dict(zip("abcdefgh", np.linspace(0.5, -0.5, 8), strict=True))


def leaderboard(strengths, random):
    """Of a full table on fresh prompts. Its intervals have no slack to hide a broken rule."""
    names, size = list(strengths), len(strengths)
    quality = np.array([*strengths.values()]) + random.normal(size=(PROMPTS, size))
    wins = quality[:, :, None] > quality[:, None]
    rates, table = wins.sum(axis=2) / (size - 1), wins.mean(axis=0).tolist()
    reach, rows = 1.96 * rates.std(axis=0, ddof=1) / PROMPTS**0.5, {}
    for i in np.argsort(-rates.mean(axis=0)):
        rate = Interval(*(rates[:, i].mean() + reach[i] * np.array([0, -1, 1])).tolist())
        rows[names[i]] = Standing(rate, Interval(1000, 1000, 1000), rate)
    scores = {
        x: {y: table[i][j] for j, y in enumerate(names) if y != x} for i, x in enumerate(names)
    }
    return Ranking(
        order=list(rows), proven=set(), rank_ranges={}, standings=rows, head_to_head=scores
    )


def real_moves(before, after, changed, pairs=PAIRS):
    random = np.random.default_rng(0)
    boards = ((leaderboard(before, random), leaderboard(after, random)) for _ in range(pairs))
    return [{x.item for x in moves(old, new, changed) if x.real} for old, new in boards]


@pytest.mark.parametrize(
    "after",
    [EIGHT, EIGHT | dict.fromkeys("stuvwxyz", 5.0), {x: EIGHT[x] for x in "abcd"}],
    ids=["the same field", "unbeatable models join", "the weaker half leaves"],
)
def test_a_move_is_called_real_in_at_most_delta_of_comparisons(after):
    assert sum(map(bool, real_moves(EIGHT, after, {}))) <= 0.05 * PAIRS


def test_a_model_that_improves_is_found_and_its_rivals_are_not_said_to_fall():
    changed = dict.fromkeys(EIGHT, 0) | {"e": PROMPTS}
    found = real_moves(EIGHT, EIGHT | {"e": EIGHT["e"] + 0.5}, changed, 100)  # About 13 points.
    assert sum("e" in real for real in found) >= 85
    leaps = real_moves(EIGHT, EIGHT | {"h": 9.0}, dict.fromkeys(EIGHT, 0) | {"h": PROMPTS}, 100)
    assert sum(real == {"h"} for real in leaps) >= 95


def test_an_interval_on_the_table_alone_tests_nothing():
    random = np.random.default_rng(0)
    old, new = (leaderboard({"a": gap, "b": 0}, random) for gap in (-1, 1))
    assert [move.real for move in moves(old, new, {})] == [True, True]
    rows = {item: replace(row, new_prompts=None) for item, row in old.standings.items()}
    found = moves(replace(old, standings=rows, cells=300), new, {})
    assert [move.real for move in found] == [None, None] and found[0].own_change > 0.4
