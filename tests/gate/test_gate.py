import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.gate import PAIR, Dropping, Table, Task, Templates, decide, noisy
from benchmarks.many_items.waiting import timed
from rmo_adapters import Bernoulli, Scorer, SimulatedJudge
from rmo_async import Budget, InputError, NoVerdict, Ordering, load_dataset, rank
from rmo_async.methods.gate import Gate
from rmo_async.methods.gate.bets import LineBets


def always(score, prompts=80, name="judge", **options):
    return Table(name, np.full((prompts, 2), score), **options)


def coin(chance, **options):
    return Bernoulli("coin", PAIR, [[0.5, chance], [1 - chance, 0.5]], **options)


@pytest.mark.parametrize(
    ("score", "decision", "order"), [(1.0, "better", PAIR), (0.0, "worse", PAIR[::-1])]
)
def test_a_clear_case_is_decided_on_a_few_prompts(score, decision, order):
    ranking = decide([always(score)])
    assert (ranking.decision, ranking.order, ranking.proven) == (decision, order, {tuple(order)})
    assert ranking.spent.calls <= 2 * 15
    assert "new prompts" in ranking.guarantee


def test_no_worse_by_a_margin_is_never_proven_better():
    ranking = decide([always(0.48)], margin=0.1)
    assert (ranking.decision, ranking.proven, ranking.order) == ("better", set(), ["old", "new"])
    assert "above 40%" in ranking.guarantee


@pytest.mark.parametrize("margin", [0, 0.1])
@pytest.mark.parametrize("first", [1.0, 0.6, 0.0])
def test_a_judge_that_goes_by_position_passes_nothing(first, margin):
    ranking = decide([Table("judge", np.tile([first, 1 - first], (80, 1)))], margin=margin)
    assert (ranking.decision, ranking.gate.position_hides_worse) == ("undecided", True)
    assert not ranking.prompts_needed and not any("Too few" in note for note in ranking.notes)


def test_position_does_not_block_a_judge_that_mostly_ties_or_has_a_fair_partner():
    by_position = np.tile([1.0, 0.0], (80, 1))
    mostly_ties = np.where(np.arange(80)[:, None] % 4, 0.5, by_position)
    for judges in [Table("judge", mostly_ties)], [Table("biased", by_position), always(0.5)]:
        assert decide(judges, margin=0.1).decision == "better"


def test_worse_with_a_margin_means_behind_by_more_than_it():
    assert decide([always(0.2)], margin=0.1).proven == {("old", "new")}


def test_too_few_prompts_cost_nothing_however_many_judges_agree():
    ranking = decide([always(1.0, prompts=5, name=f"judge-{n}") for n in range(20)])
    assert (ranking.decision, ranking.spent.calls) == ("undecided", 0)
    assert "Too few prompts" in ranking.notes[0]


def test_it_stops_when_the_rest_could_not_decide():
    ranking = decide([always(math.nan)])
    assert ranking.decision == "undecided"
    assert ranking.spent.calls < 2 * 70


def test_failures_count_against_either_claim():
    for score in (0.0, 1.0):
        scores = np.full((80, 2), score)
        scores[:, 0] = np.nan
        ranking = decide([Table("judge", scores)])
        assert ranking.decision == "undecided"
        assert any("50.0% of the verdicts failed" in note for note in ranking.notes)


def test_oracles_count_by_weight_and_helpers_are_not_asked():
    oracles = [always(1.0, weight=4), always(0.0, name="b"), always(0.0, name="c", weight=0)]
    ranking = decide(oracles)
    assert ranking.decision == "better"
    assert ranking.gate.win_rate.value == pytest.approx(0.8)
    assert ranking.spent.oracles["c"].calls == 0


def test_weights_hold_between_judges_of_different_prompts():
    class Shifted(Table):
        def prompt(self, case):
            return case + 1000

    losses = Shifted("light", np.zeros((100, 2)))
    assert decide([always(1.0, prompts=60, weight=10), losses]).decision == "better"


def test_prompts_count_equally_however_many_judges_see_them():
    scores = np.repeat([1.0, 0.0], 20).reshape(-1, 2)[np.arange(20) % 2 * 10]
    panel = [Task(f"judge-{n}", scores, range(0, 20, 2)) for n in range(3)]
    ranking = decide([*panel, Task("alone", scores, range(1, 20, 2))], tolerance=0)
    assert (ranking.gate.judged, ranking.gate.win_rate.value) == (20, pytest.approx(0.5))


def test_the_parts_of_one_judge_count_as_that_judge():
    scores = np.tile([[1.0, 1.0], [0.0, 0.0]], (10, 1))
    parts = [Task(f"part-{n}", scores, range(0, 20, 2), weight=0.5) for n in range(2)]
    parts[0].part = parts[1].part = 0.5
    ranking = decide([*parts, Task("whole", scores, range(1, 20, 2))], tolerance=0)
    assert ranking.gate.win_rate.value == pytest.approx(0.5)


def test_an_unlimited_oracle_has_its_weights_share_of_the_whole():
    halves = [Task(f"half-{n}", np.ones((80, 2)), range(n, 80, 2)) for n in range(2)]
    assert decide([*halves, coin(0.0)]).gate.win_rate.value == pytest.approx(2 / 3)


def test_a_cluster_is_one_observation_and_is_counted_in_prompts():
    def run(clusters):
        return decide([Templates("judge", np.ones((100, 2)), np.arange(100) % clusters)])

    assert (run(5).decision, run(5).spent.calls) == ("undecided", 0)
    assert run(5).notes[0].startswith("The 100 prompts form 5 clusters")
    enough = run(20)
    assert (enough.decision, enough.gate.available, enough.prompts % 5) == ("better", 100, 0)


def test_missing_answers_count_against_either_decision():
    def run(score, dropped):
        return decide([Dropping("judge", np.full((80, 2), score), range(dropped))])

    assert (run(1.0, 8).decision, run(0.0, 8).decision) == ("better", "worse")
    assert run(1.0, 40).decision == run(0.0, 40).decision == "undecided"
    hidden = run(0.55, 30)
    assert hidden.gate.failures_hide_worse and hidden.gate.available == 80
    assert hidden.gate.win_rate.low < 0.55 * 50 / 80 and hidden.gate.win_rate.high > 0.7
    assert hidden.notes[0].startswith("An answer is missing on 30 of the 80 prompts")


def test_a_gate_that_judged_every_prompt_speaks_of_no_others():
    whole = decide([Table("judge", *noisy(np.random.default_rng(0), 0.5, 30))])
    assert (whole.gate.judged, whole.notes) == (
        30,
        ["Too few prompts to decide: there are 30."],
    )


@pytest.mark.parametrize("mean", [0.5, 0.7, 0.9])
def test_it_waits_seldom_and_batches_buy_little_more(mean):
    judge = Table("judge", *noisy(np.random.default_rng(0), mean, 300))
    direct = timed(Gate(*PAIR), PAIR, judge, concurrency=64)
    batched = timed(Gate(*PAIR), PAIR, judge, slow=True)
    assert direct.ranking.decision == batched.ranking.decision
    assert direct.round_trips <= 13 and batched.round_trips <= 7
    assert batched.calls <= 1.3 * direct.calls


def test_votes_without_prompts_are_observations_of_their_own():
    class Votes(Table):
        def prompt(self, case):
            return None

    ranking = decide([Votes("crowd", np.ones((5, 2)))])
    assert ranking.decision == "better"
    assert ranking.gate.available == 10


def test_an_unlimited_oracle_decides_or_ends_by_the_tolerance():
    assert decide([coin(0.7)]).decision == "better"
    assert decide([coin(0.3)]).decision == "worse"
    for judge in (coin(0.5), coin(0.5, failures=0.3)):
        ranking = decide([judge], tolerance=0.1)
        assert (ranking.decision, ranking.stopped) == ("undecided", "done")
        assert "tolerance" in ranking.notes[-1]


def test_verdicts_that_arrived_before_the_budget_ended_are_used():
    ranking = decide([always(1.0)], budget=Budget(calls=7))
    assert (ranking.decision, ranking.stopped) == ("undecided", "budget")
    assert (ranking.prompts, ranking.gate.judged, ranking.gate.available) == (3, 4, 80)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("new", "new"), "both 'new'"),
        (("new", "old", 5), "margin"),
        (("new", "old", math.nan), "margin"),
        (("new", "olde"), "Did you mean 'old'"),
    ],
)
async def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        await rank(PAIR, [coin(0.9)], method=Gate(*arguments))


def test_a_pair_with_no_prompt_in_common_is_refused():
    with pytest.raises(InputError, match="No oracle has a prompt"):
        decide([always(1.0, prompts=0)])


async def test_the_scheduler_gives_the_offline_answer_at_any_concurrency():
    [scores] = noisy(np.random.default_rng(1), 0.75, 80)
    expected = decide([Table("judge", scores)])
    for concurrency in (1, 64):
        judge = Table("judge", scores, concurrency=concurrency)
        ranking = await rank(["other", *PAIR], [judge], method=Gate("new", "old"))
        assert (ranking.decision, ranking.notes) == ("better", expected.notes)


async def test_it_asks_pairs_of_oracles_that_order_groups_share_calls_or_grade():
    class Both(Table):
        together = "one call"

        async def compare(self, query):
            return Ordering(dict.fromkeys("ab", await super().compare(query)))

    items = [*PAIR, "other"]
    qualities = np.repeat([[5.0], [0.0], [0.0]], 40, axis=1)
    rows = [
        {"id": n, "prompt": f"Question {n}", "model": item, "response": "word " * (3 - place)}
        for n in range(40)
        for place, item in enumerate(items)
    ]
    scorer = Scorer("length", load_dataset(rows), lambda batch: [len(x) for _, x in batch])
    groups = SimulatedJudge("judge", items, qualities, answers_per_call=3)
    for oracles in [groups], [Both(name, np.ones((40, 2))) for name in "ab"], [scorer]:
        ranking = await rank(items, oracles, method=Gate(*PAIR))
        assert ranking.decision == "better"
        assert ranking.spent.calls <= 2 * ranking.gate.judged


async def test_failed_cells_are_asked_again_in_the_next_run(tmp_path):
    class Flaky(Table):
        broken = True

        async def compare(self, query):
            if self.broken and query.left == "new":
                raise NoVerdict("unreadable")
            return await super().compare(query)

    judge = Flaky("judge", np.ones((12, 2)))
    judge.repeatable = True
    settings = {"method": Gate("new", "old"), "journal": tmp_path / "run.db"}
    assert (await rank(PAIR, [judge], **settings)).decision == "undecided"
    judge.broken = False
    second = await rank(PAIR, [judge], **settings)
    assert (second.decision, second.spent.reused > 0) == ("better", True)


@given(
    st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), max_size=30),
    st.floats(0.05, 0.95),
    st.sampled_from([31, math.inf]),
)
def test_a_bet_is_fair_and_solvent_after_any_history(history, line, observations):
    def after(*more):
        bets = LineBets(np.array([line]), np.array([1e-3]), least_stake=0.02)
        for number, (score, weight) in enumerate((*history, *more)):
            if number % 8 == 0 and (not number or number < len(history)):
                bets.aim(observations + number)
            bets.observe(np.array([score]), weight)
        return bets.wealth.item()

    win, loss = after((1.0, 1.0)), after((0.0, 1.0))
    assert loss > 0
    assert line * win + (1 - line) * loss == pytest.approx(after())
