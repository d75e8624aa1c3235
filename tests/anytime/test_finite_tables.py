"""Real tables have cycles and failures, and every method's claims must survive both."""

import numpy as np
import pytest

from rmo_adapters import Replay
from rmo_async import Budget, NoVerdict, Query
from rmo_async.methods.anytime import RmoAnytime, bets
from rmo_async.methods.anytime.table import FAILED
from rmo_async.stats.seeds import nth_uniform
from tests.anytime.cases import Scripted, ranked
from tests.error_rates import errs_too_often

HEAD_TO_HEAD = [RmoAnytime(audit=False), "rmo-wst", "rmo-sst", "binary-search", "probe-rank", "iir"]


def noisy_table(size, seed):
    """One prompt, and a judge whose noise is fixed for each pair."""
    random = np.random.default_rng(seed)
    strengths, noise = random.normal(size=size), np.triu(random.logistic(size=(size, size)), 1)
    wins = strengths[:, None] - strengths + noise - noise.T > 0
    judge = Scripted(lambda query: float(wins[int(query.left), int(query.right)]))
    judge._cases = lambda *_: [0]
    return [str(item) for item in range(size)], judge, wins


@pytest.mark.parametrize("top", [None, 2])
@pytest.mark.parametrize("method", HEAD_TO_HEAD)
def test_every_proven_pair_is_a_win_in_the_table(method, top):
    items, judge, wins = noisy_table(14, seed=1)
    ranking = ranked(items, judge, method=method, top=top)
    assert len(ranking.proven) >= 8
    assert all(wins[int(better), int(worse)] for better, worse in ranking.proven)
    assert "only pairs that met" in ranking.guarantee


def test_the_best_few_of_a_tied_table_have_false_wins_within_delta():
    """With no true ranking to lean on, all items' losses must share delta."""
    judge = Scripted(lambda query: query.case % 2, cases=lambda *_: range(400))
    options = {"top": 1, "delta": 0.3, "tolerance": 0.25, "budget": Budget(calls=600)}

    def errs(seed):
        return ranked("abcdefghijklmnop", judge, seed=seed, **options).proven

    assert not errs_too_often(errs, allowed=0.15, broken=0.55)


def test_a_recorded_judge_never_contradicts_what_it_proved(shared_data):
    judge = Replay.from_file(shared_data / "ja_mtbench" / "scores.csv.gz")[0]

    def lead(left, right):
        cases = judge.cases(left, right)
        return sum(judge.compare_now(Query(left, right, case)) - 0.5 for case in cases)

    proven = ranked(sorted(judge.items), judge, delta=0.01).proven
    assert len(proven) >= 22
    assert all(lead(better, worse) > lead(worse, better) for better, worse in proven)


@pytest.mark.parametrize("top", [None, 1])
def test_a_clear_winner_over_a_few_prompts_is_never_too_close(top):
    def score(query):
        if "c" in query[:2]:
            return float(query.left != "c")
        return float((query.case < 7 - (query.left == "b")) == (query.left == "a"))

    judge = Scripted(score, cases=lambda *_: range(10))
    for seed in range(10):
        assert not ranked("abc", judge, top=top, seed=seed).too_close


def test_failures_make_no_pair_too_close(monkeypatch):
    """The true chance is 0.61, just beyond the tolerance, and the failures hide wins."""

    def score(query):
        luck = nth_uniform(query.seed, 0)
        if luck < 0.08:
            raise NoVerdict("a hidden win")
        return float((luck < 0.61) == (query.left == "a"))

    def errs(seed):
        return ranked("ab", Scripted(score), seed=seed, tolerance=0.1, delta=0.1).too_close

    assert not errs_too_often(errs, allowed=0.03, broken=0.25)
    lenient = bets._PAYOFFS.copy()
    lenient[FAILED, 2:4] = 1
    monkeypatch.setattr(bets, "_PAYOFFS", lenient)
    assert errs_too_often(errs, allowed=0.03, broken=0.25)


def test_equal_items_with_a_few_failures_are_still_too_close():
    def score(query):
        if nth_uniform(query.seed, 0) < 0.02:
            raise NoVerdict("a failure")
        return 0.5

    assert ranked("ab", Scripted(score), tolerance=0.1).too_close == {("a", "b")}
