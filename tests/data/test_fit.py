import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.fit import WORLDS, coverage, reference_gap
from rmo_async import InputError, fit
from rmo_async.cli.main import main
from rmo_async.stats import rating_intervals
from rmo_async.stats.bradley_terry import fit_strengths, sigmoid, to_elo, win_chances


def counts(*rows):
    return [dict(zip(("left", "right", "wins_a", "wins_b"), row, strict=True)) for row in rows]


def assert_finite_and_inside(result):
    for one in result.ratings.values():
        assert -1e5 < one.low < one.rating < one.high < 1e5


@given(st.integers(0, 2**32), st.integers(2, 12), st.sampled_from([1, 1e3, 1e9]))
def test_exact_chances_give_back_their_strengths_from_any_start(seed, size, games):
    random = np.random.default_rng(seed)
    strengths = random.normal(0, 2, size)
    found = fit_strengths(win_chances(strengths) * games, start=random.normal(0, 10, size))
    assert found == pytest.approx(strengths - strengths.mean(), abs=1e-6)


@given(st.integers(0, 2**32), st.sampled_from([1e-3, 1, 50]))
def test_with_a_prior_expected_wins_equal_actual_ones_on_any_table(seed, prior):
    random = np.random.default_rng(seed)
    wins = np.triu(10.0 ** random.integers(7, size=(8, 8)) * (random.random((8, 8)) < 0.4), 1)
    found = fit_strengths(wins, prior=prior)
    surplus = wins * win_chances(found).T
    assert surplus.sum(1) - surplus.sum(0) == pytest.approx(
        prior * (sigmoid(found) - 0.5), abs=1e-5
    )


def test_400_points_are_odds_of_ten_to_one():
    assert to_elo(fit_strengths([[0, 10], [1, 0]])) == pytest.approx([1200, 800])


def test_two_models_get_the_textbook_interval_for_a_log_odds():
    best = fit(counts(("x", "y", 300, 100)), prior=0).ratings["x"]
    scale = 400 / math.log(10) / 2
    assert best.rating == pytest.approx(1000 + scale * math.log(3))
    assert best.high - best.rating == pytest.approx(scale * 1.959964 * math.sqrt(1 / 300 + 1 / 100))
    assert (best.strength, best.votes) == (pytest.approx(0.75), 400)


@pytest.mark.parametrize("prompts", [6, 40])
def test_votes_that_agree_within_a_prompt_get_students_interval_over_prompts(prompts):
    wins = np.resize([10, 1, 9, 2, 8, 3], prompts)
    rows = [
        {"prompt_id": prompt, "left": "x", "right": "y", "wins_a": won, "wins_b": 10 - won}
        for prompt, won in enumerate(wins.tolist())
    ]
    found, shares = fit(rows, prior=0).ratings["x"], wins / 10
    points_per_share = 400 / math.log(10) / 2 / (shares.mean() * (1 - shares.mean()))
    reach = stats.t.ppf(0.975, prompts - 1) * stats.sem(shares) * points_per_share
    # Prompts with a small share of the votes are left out by an approximate step.
    assert found.high - found.rating == pytest.approx(reach, rel=0.02)


def test_a_mean_of_many_votes_is_as_uncertain_as_the_votes():
    mean = [{"left": "x", "right": "y", "score_a": 0.75, "count": 400}]
    assert fit(mean) == fit(counts(("x", "y", 300, 100)))


def test_scores_fit_as_the_votes_that_they_imply():
    marks = np.random.default_rng(1).integers(4, size=(2, 12, 5)) + np.arange(5) // 2
    cells = [at for at in np.ndindex(marks.shape) if sum(at) % 7]
    scores = [
        {"judge": j, "prompt_id": p, "model": m, "score": marks[j, p, m]} for j, p, m in cells
    ]
    votes = [
        {
            "prompt_id": a[1],
            "left": a[2],
            "right": b[2],
            "score_a": np.sign(marks[a] - marks[b]) / 2 + 0.5,
        }
        for a in cells
        for b in cells
        if a[:2] == b[:2] and a < b
    ]
    expected = fit(votes).ratings
    for name, one in fit(scores).ratings.items():
        assert vars(one) == pytest.approx(vars(expected[name]))


@pytest.mark.parametrize("many", [1, 10**6])
def test_a_model_that_never_wins_or_never_loses(many):
    table = counts(("top", "x", many, 0), ("x", "y", 5, 5), ("y", "bottom", many, 0))
    result = fit(table)
    assert_finite_and_inside(result)
    assert (result.order[0], result.order[-1]) == ("top", "bottom")
    assert "'bottom' never beat" in result.notes[0]
    with pytest.raises(InputError, match="infinite: 'top' never lost to"):
        fit(table[:2], prior=0)


def test_two_groups_that_never_met():
    table = counts(("a", "b", 9, 1), ("x", "y", 3, 2), ("y", "z", 2, 2))
    result = fit(table)
    assert_finite_and_inside(result)
    assert [one.group for one in result.ratings.values()] == [1, 1, 1, 2, 2]
    assert "never met, such as ('x', 'y' and 'z') and ('a' and 'b')" in result.notes[0]
    with pytest.raises(InputError, match="never met"):
        fit(table, prior=0)


def test_a_few_ties_leave_room_for_doubt():
    one = fit([{"left": "x", "right": "y", "winner": "tie"}] * 3, prior=0).ratings["x"]
    assert one.rating == 1000 and one.high > 1050


@pytest.mark.parametrize("world", ["sparse", "many ties", "10 prompts", "scores, 30 prompts"])
def test_intervals_hold_the_truth_about_as_often_as_they_say(world):
    assert 0.92 <= coverage(range(80), **WORLDS[world]) <= 0.99


def test_treating_votes_on_one_prompt_as_independent_would_fail(monkeypatch):
    monkeypatch.setattr(rating_intervals, "_terms_of_games", lambda *_: None)
    assert coverage(range(20), **WORLDS["10 prompts"]) < 0.7


def test_copies_would_narrow_the_intervals_if_their_texts_did_not_give_them_away():
    world = WORLDS["40 prompts, each under 5 ids"]
    assert coverage(range(30), **world) >= 0.92
    assert coverage(range(30), **world, texts=False) < 0.75


def test_intervals_hold_when_one_prompt_has_half_the_votes(monkeypatch):
    world = {"models": 4, "votes": 600, "prompts": 80, "skew": 0.5}
    assert coverage(range(60), **world) >= 0.94
    jackknife = rating_intervals._terms_of_games

    def blind_to_shares(*arguments):
        prompts = jackknife(*arguments)
        return prompts._replace(shares=prompts.shares * 0)

    monkeypatch.setattr(rating_intervals, "_terms_of_games", blind_to_shares)
    assert coverage(range(60), **world) < 0.9


@pytest.mark.parametrize(
    "options", [{"prior": -1}, {"prior": math.nan}, {"confidence": 95}, {"judge": "nobody"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        fit(counts(("x", "y", 1, 1)), **options)


def test_the_command_prints_a_table_or_json(write, capsys):
    path = str(write("v.csv", "judge,left,right,winner\nj,\x1b[2Jx,y,left\nk,\x1b[2Jx,y,right\n"))
    assert main(["fit", path]) == 0
    table = capsys.readouterr().out
    assert "\x1b" not in table and "2 judges are pooled" in table
    assert main(["fit", path, "--judge", "k", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["order"] == ["y", "\x1b[2Jx"]
    assert main(["fit", path, "--judge", "k", "--prior", "0"]) != 0
    assert "infinite" in capsys.readouterr().err


def test_matches_evalica_on_llmfao(shared_data):
    assert max(reference_gap()) < 1e-6


def test_reads_mt_bench_judgments_and_arena_counts(shared_data):
    result = fit(shared_data / "native" / "mt_bench" / "model_judgment" / "gpt-4_pair.jsonl")
    assert (result.order, result.votes) == (["phi-3-dpo", "phi-3"], 147)
    result = fit(shared_data / "arena_20240814" / "counts_all.csv.gz")
    assert (len(result.order), result.votes) == (129, 1_670_250)
    assert_finite_and_inside(result)
