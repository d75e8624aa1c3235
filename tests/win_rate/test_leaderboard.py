from dataclasses import replace
from itertools import pairwise, permutations

import evalica
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.win_rate.populations import Judge
from benchmarks.win_rate.recorded import full_table
from benchmarks.win_rate.traps import Scores, failed_losses
from rmo_adapters import Bernoulli, Replay, families
from rmo_async import Budget, InputError, rank_sync, simulate
from rmo_async.methods.win_rate import WinRate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def ranked(instance, seed=0, **options):
    return simulate("win-rate", instance, seeds=[seed], **options).trials[0].ranking


def scored(scores, **options):
    items = [f"m{number}" for number in range(len(scores))]
    return full_table(items, [Replay.from_scores("judge", items, scores, **options)])


def test_the_lean_to_the_first_answer_is_that_of_the_whole_table():
    errors, missed = [], 0
    for seed in range(8):
        random = np.random.default_rng(seed)
        quality = random.normal(0, 1, (40, 5))
        lead = quality[:, :, None] - quality[:, None] + random.normal(1, 0.3, (40, 5, 5))
        scores = np.where(np.eye(5), np.nan, np.where(abs(lead) < 0.15, 0.5, lead > 0))
        true = (scores == 1).sum() / np.isin(scores, (0, 1)).sum()
        judge = Judge(scores)
        found = rank_sync(judge.items, [judge], seed=seed).health["judge"].first_wins
        errors.append(found.value - true)
        missed += not found.low <= true <= found.high
    assert abs(np.mean(errors)) < 0.02 and missed <= 1
    always = Judge(np.where(np.eye(3), np.nan, np.ones((12, 3, 3))))
    briefly = rank_sync(always.items, [always], budget=Budget(calls=12))
    assert briefly.health["judge"].first_wins.value == 1


@pytest.mark.parametrize("items", [[], ["only"]])
def test_fewer_than_two_items_cost_nothing(items):
    ranking = rank_sync(items, lambda query: 1)
    assert (ranking.order, ranking.spent.calls, ranking.stopped) == (items, 0, "done")
    assert list(ranking.standings) == items


def test_a_clean_sweep_is_proven_quickly_and_has_finite_ratings():
    ranking = ranked(families.uniform_noise(2, p=1))
    assert ranking.share_proven == 1
    assert ranking.spent.calls < 60
    assert all(0 < row.rating.value < 2_000 for row in ranking.standings.values())


def test_ratings_have_sane_intervals_when_each_item_beats_all_below_it():
    ranking = ranked(families.uniform_noise(5, p=1), budget=Budget(calls=300))
    assert all(
        -9_000 < row.rating.low < row.rating.high < 9_000 for row in ranking.standings.values()
    )


def test_two_items_rating_intervals_follow_the_elo_scale():
    for row in ranked(families.uniform_noise(2, p=0.7)).standings.values():
        odds = np.array([rate / (1 - rate) for rate in vars(row.win_rate).values()])
        assert list(vars(row.rating).values()) == pytest.approx(1000 + 200 * np.log10(odds), abs=1)


def test_no_budget_at_all_ranks_nothing():
    ranking = ranked(scored(np.eye(3)), budget=Budget(calls=0))
    assert not ranking.proven
    assert (ranking.unranked, ranking.standings) == (["m0", "m1", "m2"], {})


def test_a_top_that_leaves_nobody_out_is_still_put_in_order():
    assert ranked(families.uniform_noise(3, p=1), top=3).share_proven == 1


def test_equal_items_end_as_too_close():
    ranking = ranked(families.equal(3, 1, gap=0), tolerance=0.1)
    assert (ranking.stopped, len(ranking.too_close), ranking.proven) == ("done", 3, set())


@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    size=st.integers(2, 5),
    prompts=st.integers(1, 6),
    levels=st.sampled_from([1, 2, 10]),
    weights=st.lists(st.sampled_from([0, 0.1, 1, 7]), max_size=2),
)
def test_tolerance_zero_gives_the_full_tables_order(seed, size, prompts, levels, weights):
    random = np.random.default_rng(seed)
    oracles = [
        Scores(f"o{n}", random.integers(levels + 1, size=(size, size, prompts)) / levels, weight=w)
        for n, w in enumerate([1, *weights])
    ]
    instance = full_table(oracles[0].items, oracles)
    truth, ranking = instance.win_rates, ranked(instance, seed, tolerance=0, delta=1e-6)
    pairs = list(permutations(instance.items, 2))
    assert ranking.proven == {(a, b) for a, b in pairs if truth[a] > truth[b] + 1e-9}
    assert ranking.too_close == {
        (a, b) for a, b in pairs if a < b and abs(truth[a] - truth[b]) < 1e-9
    }
    assert ranking.spent.calls <= len(oracles) * len(pairs) * prompts
    for item, row in ranking.standings.items():
        assert row.win_rate.low - 1e-9 <= truth[item] <= row.win_rate.high + 1e-9
        assert row.rating.low <= row.rating.value <= row.rating.high
    rows = [ranking.standings[item] for item in ranking.order]
    assert all(a.win_rate.value >= b.win_rate.value for a, b in pairwise(rows))
    assert all(
        a.rating.value >= b.rating.value - 1e-6 and a.tier <= b.tier for a, b in pairwise(rows)
    )


def test_a_judged_table_has_evalicas_ratings_and_exact_tasks():
    scores = np.random.default_rng(3).integers(4, size=(4, 6))
    tasks = {str(prompt): "early" if prompt < 2 else "late" for prompt in range(6)}
    ranking = ranked(scored(scores, tasks=tasks), tolerance=0)
    assert ranking.spent.calls == 36
    outcomes = {1: evalica.Winner.X, -1: evalica.Winner.Y, 0: evalica.Winner.Draw}
    votes = [
        (f"m{i}", f"m{j}", outcomes[sign])
        for i, j in permutations(range(4), 2)
        for sign in np.sign(scores[i] - scores[j])
    ]
    logs = np.log10(evalica.bradley_terry(*map(list, zip(*votes, strict=True))).scores)
    ratings = {item: row.rating.value for item, row in ranking.standings.items()}
    assert ratings == pytest.approx((1000 + 400 * (logs - logs.mean())).to_dict(), abs=0.1)
    assert ranking.tasks["early"] == pytest.approx(scored(scores[:, :2]).win_rates)
    assert ranking.head_to_head["m0"]["m1"] == pytest.approx(
        0.5 + np.sign(scores[0] - scores[1]).mean() / 2
    )


def test_weights_decide_between_oracles_that_disagree():
    one = Bernoulli("one", ["a", "b"], [[0.5, 0.9], [0.1, 0.5]])
    other = Bernoulli("other", ["a", "b"], [[0.5, 0.3], [0.7, 0.5]], weight=6)
    ranking = rank_sync(["a", "b"], [one, other], delta=0.01)
    assert ranking.proven == {("b", "a")}
    assert [next(iter(board)) for board in ranking.tasks.values()] == ["a", "b"]
    assert ranking.spent.oracles["other"].calls > 3 * ranking.spent.oracles["one"].calls


def test_each_task_has_a_board_with_claims_of_its_own():
    scores = np.outer([0, 1, 2], [1] * 50 + [-1] * 45)
    tasks = {str(prompt): "maths" if prompt < 50 else "poems" for prompt in range(95)}
    ranking = ranked(scored(scores, tasks=tasks))
    maths, poems = ranking.boards["maths"], ranking.boards["poems"]
    assert maths.order == ["m2", "m1", "m0"] == poems.order[::-1]
    assert ("m2", "m0") in maths.separated and ("m0", "m2") in poems.separated
    assert (maths.kind, maths.prompts, ranking.separated) == ("task", 50, set())
    reach = ranking.standings["m0"].new_prompts
    assert reach.high - reach.low == pytest.approx(2 * 1.99 * 0.5 / np.sqrt(95), rel=0.25)


def test_a_lead_on_these_prompts_alone_does_not_part_tiers():
    scores = np.array([[1] * 22 + [0] * 18, [0] * 22 + [1] * 18, [-1] * 40])
    ranking = ranked(scored(scores), tolerance=0)
    assert ("m0", "m1") in ranking.proven
    assert [row.tier for row in ranking.standings.values()] == [1, 1, 2]


def test_failures_leave_pairs_undecidable():
    ranking = ranked(failed_losses(0), tolerance=0.2)
    assert ranking.stopped == "done"
    assert {("a", "b"), ("a", "c")} <= ranking.undecidable
    assert "undecidable" in ranking.notes[0]


def test_a_pair_with_no_cells_counts_against_every_claim():
    rows = [("a", "b", 1), ("b", "c", 1), ("a", "d", 1), ("b", "d", 1), ("c", "d", 1)] * 5
    ranking = rank_sync(list("abcd"), Replay.from_votes("votes", rows), tolerance=0)
    assert ranking.order == list("abcd")
    # Had c beaten a, the three would tie.
    assert ranking.proven == {("a", "d"), ("b", "d"), ("c", "d")}
    assert len(ranking.undecidable) == 3
    assert "No oracle can judge 1 pair" in ranking.notes[0]


def test_items_that_never_meet_are_undecidable():
    oracle = Replay.from_votes("votes", [("a", "x", 1), ("b", "x", 1)])
    ranking = rank_sync(["a", "b"], oracle)
    assert (ranking.spent.calls, ranking.undecidable) == (0, {("a", "b")})


def test_a_seed_repeats_exactly_however_often_progress_is_read():
    instance = scored(np.random.default_rng(0).normal(size=(5, 60)))

    def watched(problem):
        routine, replies = WinRate()(problem), None
        try:
            while True:
                step = routine.send(replies)
                assert len(problem.best_so_far().standings) == 5
                replies = yield step
        except StopIteration as stop:
            return stop.value

    again = simulate(watched, instance, seeds=1).trials[0].ranking
    assert vars(replace(again, method="win-rate")) == vars(ranked(instance))


def test_bad_settings_are_refused():
    with pytest.raises(InputError, match="look_ahead"):
        WinRate(look_ahead=-1)
    with pytest.raises(InputError, match="up to 1,024 items"):
        rank_sync([str(number) for number in range(1_025)], lambda query: 1, until="proven")
