import math
from functools import partial

import pytest
from scipy.stats import binom

from benchmarks.papers.false_claims import drive, fair_coin
from rmo_adapters import families
from rmo_async import Budget, InputError, simulate
from rmo_async.methods.papers import Braverman, Copeland, ProbeRank, RmoSst, RmoWst, Select, Top
from rmo_async.methods.papers.sorters.probe import probe_sort
from rmo_async.methods.papers.sorters.state import SortState
from rmo_async.scheduler.job import Job
from tests.papers.cases import every_method, run, truth


def problem_of(instance, planned_calls=None, **options):
    return Job.checked(instance.items, instance.oracles, **options).problem(planned_calls)


def test_algorithm_4_draws_n0_times_m_in_its_first_try():
    # δ = 0.05/2 · 6/π² / (10 ln 6), s = 3: m = 2^⌈log₂(26 ln(1/δ) · 2)⌉ = 512.
    assert run(RmoWst(), families.paper(2, 6)).spent.calls == 64 * 512


def test_probe_rank_draws_two_log_over_epsilon_squared():
    expected = math.ceil(8 * math.log(2 / 0.05 * math.pi**2 / 6))
    assert run(ProbeRank(), families.uniform_noise(2, 1.0)).spent.calls == expected


def test_accumulating_saves_calls():
    instance = families.uniform_noise(8, 0.6)
    fresh, kept = (simulate(ProbeRank(accumulate=on), instance, seeds=3) for on in (False, True))
    assert kept.calls < 0.9 * fresh.calls


@pytest.mark.parametrize("practical", [False, True])
def test_compare_turns_to_the_one_sharp_oracle(practical):
    instance = families.from_gaps([[[0, gap], [0, 0]] for gap in [0.25] + [0] * 31])
    sharp = max(instance.oracles, key=lambda oracle: oracle.matrix.max()).name
    ranking = run(RmoWst(practical=practical), instance)
    calls = {name: spend.calls for name, spend in ranking.spent.oracles.items()}
    assert ranking.order == truth(instance)
    assert calls[sharp] > 1.5 * ranking.spent.calls / 32


@pytest.mark.parametrize("method", [RmoWst(), RmoWst(practical=True), ProbeRank()], ids=repr)
def test_probing_needs_only_neighbours(method):
    outcome = simulate(method, partial(families.neighbours_only, 7), seeds=2)
    assert (outcome.success_rate, outcome.error_rate) == (1, 0)


def test_probing_skips_what_transitivity_implies():
    ranking = run(RmoWst(), families.paper(64, 2))
    assert ranking.share_proven == 1
    assert ranking.spent.calls < 64 * 6 * 65_536


def test_duels_side_by_side_that_close_a_cycle_are_withdrawn():
    def round_the_ring(match, precision, delta):
        yield from ()
        first, second = match.pair
        if (second - first) % 2:
            return first if second - first == 1 else second
        match.ending = "too-close"
        return None

    def sort(problem):
        state = SortState(problem)
        yield from probe_sort(state, round_the_ring)
        return state.estimate("", [], proves=True)

    estimates = [drive(sort, fair_coin, size=4, oracles=1, seed=seed) for seed in range(10)]
    assert all(sorted(estimate.order) == [0, 1, 2, 3] for estimate in estimates)
    cyclic = [estimate for estimate in estimates if estimate.conflicts]
    assert cyclic
    assert all(len(one.conflicts[0].items) == len(one.proven) == 4 for one in cyclic)


@pytest.mark.parametrize("method", [RmoWst(), ProbeRank(), Select(), Top(), Copeland()], ids=repr)
def test_independent_pairs_are_asked_in_one_step(method):
    step = next(method(problem_of(families.paper(16, 2), top=2)))
    assert len({frozenset(request[1:3]) for request in step.ask}) >= 8


def test_select_succeeds_as_often_as_theory_says():
    outcome = simulate(Select(m=11), families.uniform_noise(16), seeds=300, top=1)
    assert outcome.calls == 15 * 11
    assert outcome.success_rate == pytest.approx(binom.sf(5, 11, 0.65) ** 4, abs=0.08)


def test_an_even_m_favours_neither_item():
    instance = families.equal(2, 1, gap=0)
    trials = simulate(Select(m=2), instance, seeds=300, top=1).trials
    assert 120 < sum(trial.ranking.order == instance.items[:1] for trial in trials) < 180


@pytest.mark.parametrize("size", range(1, 14))
def test_top_is_right_and_within_its_budget_for_every_k(size):
    instance = families.uniform_noise(size, 1.0)
    for top in range(1, size + 1):
        ranking = run(Top(), instance, top, top=top, budget=Budget(calls=700))
        assert (ranking.order, ranking.stopped) == (truth(instance)[:top], "done")


@pytest.mark.parametrize("kind", [Select, Top, Braverman])
def test_m_from_a_known_gap_meets_delta(kind):
    outcome = simulate(kind(gap=0.15), families.uniform_noise(20), seeds=30, top=3, delta=0.1)
    assert outcome.success_rate >= 0.9


def test_partitioning_needs_only_the_gap_at_the_border():
    instance = families.btl([3, 2.99, 2.98, 1, 0.99, 0.98, 0.97])
    outcome = simulate(Top(gap=0.24), instance, seeds=30, top=3)
    assert all(trial.right_set for trial in outcome.trials)
    assert outcome.success_rate < 0.5


def test_m_comes_from_the_option_the_gap_the_budget_or_the_tolerance():
    large = partial(problem_of, families.uniform_noise(64), top=1)
    assert Select(m=4).votes(large(100))[0] == 4
    assert Select(gap=0.15).votes(large(100))[0] == 107
    assert Select().votes(large(63 * 62))[0] == 61
    assert Select().votes(large(10**9, tolerance=0.15))[0] == 107


def test_select_without_top_plays_one_knock_out():
    instance = families.uniform_noise(9, 1.0)
    ranking = run(Select(m=3), instance)
    assert (ranking.order[0], len(ranking.order)) == (truth(instance)[0], 9)
    assert ranking.spent.calls == 8 * 3
    assert "Only first place" in ranking.notes[-1]


def test_copeland_compares_a_share_p_of_its_rounds():
    instance = families.uniform_noise(10)
    assert run(Copeland(rounds=20), instance).spent.calls == 45 * 20
    assert run(Copeland(rounds=20, p=0.6), instance).spent.calls == pytest.approx(540, abs=50)


@every_method
def test_appetite_is_near_the_calls_made(method):
    instance = families.equal(4, 2)
    sentence = method.appetite(problem_of(instance))
    forecast = int(sentence.split("about ")[1].split()[0].replace(",", ""))
    assert 1 / 4 < forecast / run(method, instance).spent.calls < 4


@every_method
@pytest.mark.parametrize("size", [0, 1])
def test_appetite_for_no_pair_is_nothing(method, size):
    assert "about 0 calls" in method.appetite(problem_of(families.equal(size, 1)))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (RmoWst, {"practical": True, "n0": 0}, "n0 must be a number above 0"),
        (RmoSst, {"n0": 8}, "set practical"),
        (Select, {"m": 2.5}, "m must be a whole number"),
        (Select, {"m": 10**30}, "limit"),
        (Top, {"gap": 0.65}, "less ½"),
        (Top, {"m": 3, "gap": 0.1}, "not both"),
        (Copeland, {"rounds": 3, "p": 2}, "at most 1"),
        (Copeland, {"p": 0.5}, "set rounds"),
    ],
)
def test_bad_options_are_refused(kind, options, message):
    with pytest.raises(InputError, match=message):
        kind(**options)
