"""The claims on new prompts, and the default stop. The benchmarks run each of these at length."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm, sem, studentized_range, t

from benchmarks.judge_throughput import every_cell
from benchmarks.win_rate import sampled_traps
from benchmarks.win_rate.populations import Judge, one_judge, ranked
from benchmarks.win_rate.sampled_traps import SAMPLED_TRAPS, judged
from rmo_adapters import families
from rmo_async import Budget, rank_sync, simulate
from rmo_async.methods.win_rate import WinRate, filled, goals
from rmo_async.oracles.faults import NoVerdict
from rmo_async.stats import separation

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DELTA = 0.2


def false_runs(trap, prompts, runs, **options):
    return sum(bool(trap(seed, prompts, delta=DELTA, **options).separated) for seed in range(runs))


def graded(prompts, size=4, spread=1.5, seed=0):
    random = np.random.default_rng(seed)
    return judged(random.normal(size=(prompts, size)) + np.linspace(0, spread, size), random, 0.3)


def test_false_pairs_are_within_delta():
    false = {
        name: sum(bool(trap(10 * number + run, 20, delta=DELTA).separated) for run in range(4))
        for number, (name, trap) in enumerate(SAMPLED_TRAPS.items())
    }
    # The rule may use all of delta, so allow two standard errors. The benchmark has more runs.
    runs = 4 * len(false)
    assert sum(false.values()) <= DELTA * runs + 2 * (DELTA * runs) ** 0.5
    assert max(false.values()) < 4, false


def error_rate(size, count, draw, slack=0.0, runs=1_000):
    """Of the test alone, on `draw(random, shape)`, whose columns have equal means."""
    random, errors = np.random.default_rng(0), 0
    for _ in range(runs):
        scores = draw(random, (count, size))
        blur, means, counts = np.full(size, slack), scores.mean(0), np.full(size, count)
        test = separation.Separation(
            means, [np.cov(scores.T) / count], counts, (blur, blur), 0.05, (scores - means) / count
        )
        errors += test.separated.any()
    return errors / runs


def uniform(random, shape):
    return random.random(shape)


def rare_routs(random, shape):
    scores = np.full(shape, 0.5)
    scores[:, 0] = np.where(random.random(shape[0]) < 0.05, 1, 0.5 - 0.5 / 19)
    scores[:, 1] = 1 - scores[:, 0]
    return scores


def tilted_by_failures(random, shape):
    return 0.9 * random.random(shape) + 0.05 + 0.02 * (-1) ** np.arange(shape[1])


@pytest.mark.parametrize(
    ("size", "count", "draw", "slack"),
    [
        (8, 200, uniform, 0),
        (3, 5, uniform, 0),
        (2, 20, rare_routs, 0),
        (2, 60, rare_routs, 0),
        (2, 80, rare_routs, 0),
        (2, 200, rare_routs, 0),
        (2, 400, tilted_by_failures, 0.02),
        (6, 400, tilted_by_failures, 0.02),
    ],
)
def test_the_rule_errs_within_delta(size, count, draw, slack):
    # The rule uses all of delta, so allow two standard errors of the count.
    assert error_rate(size, count, draw, slack) <= 0.05 + 0.014


def test_a_level_for_one_pair_would_be_caught(monkeypatch):
    monkeypatch.setattr(separation, "tukey_level", lambda size, delta: delta / 2)
    assert error_rate(8, 200, uniform) > 0.1


def test_leaving_out_the_skew_would_be_caught(monkeypatch):
    monkeypatch.setattr(separation, "_skews", lambda influence: (np.zeros(2), np.zeros((2, 2))))
    assert error_rate(2, 80, rare_routs) > 0.05 + 0.014


def test_leaving_out_the_slack_would_be_caught():
    assert error_rate(2, 400, tilted_by_failures, slack=0) > 0.3


@pytest.mark.parametrize("size", [2, 5, 23, 500])
def test_the_level_is_tukeys(size):
    expected = norm.sf(studentized_range.isf(0.05, size, np.inf) / np.sqrt(2))
    assert separation.tukey_level(size, 0.05) == pytest.approx(expected, rel=1e-3)


def test_trusting_failures_would_be_caught(monkeypatch):
    assert false_runs(sampled_traps.failed_losses, 300, 4) <= 1
    monkeypatch.setattr(filled.FilledTable, "worst_shifts", lambda self: (np.zeros(5), np.zeros(5)))
    assert false_runs(sampled_traps.failed_losses, 300, 4) >= 3


def test_counting_copies_as_prompts_would_be_caught():
    def unmarked(seed, prompts, **options):
        return ranked([Judge(sampled_traps.equal(seed, 6).repeat(4, axis=0))], seed, **options)

    assert false_runs(unmarked, 24, 10) >= 6


class LosesItsLosses(Judge):
    failing = True

    def compare_now(self, query):
        score = super().compare_now(query)
        if self.failing and score == (query.left != "0") and query.case % 2:
            raise NoVerdict("unreadable")
        return score


def test_a_new_job_allows_for_the_failures_among_its_stored_verdicts(tmp_path):
    judge = LosesItsLosses(sampled_traps.equal(0, 300, 2))
    options = {"journal": tmp_path / "run.db", "budget": Budget(calls=9999)}
    failed = rank_sync(judge.items, judge, tolerance=0, **options).spent.failures
    judge.failing = False
    other = rank_sync(judge.items, judge, delta=DELTA, **options)
    assert (other.separated, other.spent.calls) == (set(), 0)
    mended = rank_sync(judge.items, judge, delta=DELTA, retry_failed=True, **options)
    assert (mended.spent.calls, mended.health[judge.name].failures) == (failed, 0)


def test_a_new_job_uses_the_verdicts_that_another_has_bought(tmp_path):
    judge = Judge(sampled_traps.equal(0, 20, 4))
    whole, again = (
        rank_sync(judge.items, judge, journal=tmp_path / "run.db", **options)
        for options in ({"method": every_cell}, {})
    )
    found = [again.standings[item].win_rate.value for item in judge.items]
    assert whole.spent.calls and not again.spent.calls
    assert found == pytest.approx(one_judge(judge.scores).win_rates)


def test_a_few_prompts_give_no_forecast_of_more():
    judge = Judge(sampled_traps.equal(0, 3, 4))
    ranking = rank_sync(judge.items, judge)
    assert not ranking.prompts_needed and "so few prompts" in str(ranking).lower()


def test_a_verdict_that_follows_a_hidden_one_counts_for_estimates_and_not_claims(tmp_path):
    class Forgetful(Judge):
        """Item 0's losses go unread, and then come out as wins."""

        first_try = True

        def compare_now(self, query):
            score = super().compare_now(query)
            if score == (query.left != "0") and query.case % 2:
                if self.first_try:
                    raise NoVerdict("unreadable")
                return 1 - score
            return score

    judge = Forgetful(sampled_traps.equal(0, 150, 2))
    options = {"journal": tmp_path / "run.db", "tolerance": 0}
    first = rank_sync(judge.items, judge, **options)
    judge.first_try = False
    second = rank_sync(judge.items, judge, **options)
    assert second.standings["0"].win_rate.value > first.standings["0"].win_rate.value > 0.5
    assert second.standings["0"].new_prompts.low < 0.5
    assert not second.separated


def test_votes_with_no_prompts_stop_before_the_table_runs_out(monkeypatch):
    judge = Judge(sampled_traps.equal(0, 400, 3, noise=1e9), prompts=[None] * 400)
    stable = ranked([judge], 0, tolerance=0.001)
    monkeypatch.setattr(goals, "MEAN_RATIO", 1e-9)
    assert stable.spent.calls < ranked([judge], 0, tolerance=0.001).spent.calls
    assert (stable.prompts, stable.leads_with) == (None, "separated")


def test_a_table_that_is_judged_in_full_has_finite_intervals():
    ranking = sampled_traps.rare_routs(0, 20)
    assert all(0 <= row.new_prompts.low < 0.5 for row in ranking.standings.values())


def test_a_full_tables_intervals_are_students_over_its_prompts():
    scores = graded(60, spread=0)
    ranking = ranked([Judge(scores)], 0, method=WinRate(look_ahead=100), delta=0.05)
    by_prompt = (np.nanmean(scores, axis=2) + 1 - np.nanmean(scores, axis=1)) / 2
    for item, rates in enumerate(by_prompt.T):
        found = ranking.standings[str(item)].new_prompts
        assert 0.97 <= (found.high - found.low) / (2 * t.ppf(0.975, 59) * sem(rates)) <= 1.15


def test_one_prompt_and_unlimited_oracles_lead_with_proofs():
    lone = ranked([Judge(graded(1))], 0)
    assert (lone.leads_with, lone.separated) == ("proven", set())
    endless = simulate("win-rate", families.uniform_noise(3, p=0.9), seeds=1).trials[0].ranking
    assert endless.leads_with == "proven"
    assert endless.separated == endless.proven != set()


def test_an_item_that_always_fails_costs_no_more_than_the_others():
    scores = graded(60, size=6)
    fails = np.zeros(scores.shape, bool)
    fails[:, 0] = fails[:, :, 0] = True
    ranking = ranked([Judge(scores, fails=fails)], 0)
    assert (ranking.unranked, ranking.order[0]) == (["0"], "5")
    assert ranking.spent.calls < 1.3 * ranked([Judge(scores)], 0).spent.calls


def test_adding_a_model_keeps_the_leaderboard_and_buys_mostly_its_verdicts(tmp_path):
    judge, journal = Judge(graded(60, size=7, spread=3)), tmp_path / "run.db"
    first = rank_sync(judge.items[1:], judge, journal=journal)
    spent = rank_sync(judge.items, judge, journal=journal, budget=Budget(calls=first.spent.calls))
    assert (spent.spent.calls, spent.unranked, spent.order) == (0, ["0"], [*first.order, "0"])
    # A fit from nothing can put a pair at the very threshold on its other side.
    assert len(spent.separated ^ first.separated) <= 1 < len(first.separated)
    for item, row in first.standings.items():
        assert spent.standings[item].win_rate.value == pytest.approx(row.win_rate.value, abs=0.005)

    added, again = (rank_sync(judge.items, judge, journal=journal) for _ in range(2))
    assert 0 < added.spent.calls < first.spent.calls / 2
    assert not added.unranked
    assert (again.spent.calls, again.standings) == (0, added.standings)


def test_slow_oracles_are_asked_in_four_rounds():
    rounds = []

    def batched(problem):
        problem.oracles = [replace(view, slow=True) for view in problem.oracles]
        routine, replies = WinRate()(problem), None
        try:
            while True:
                rounds.append(routine.send(replies))
                replies = yield rounds[-1]
        except StopIteration as stop:
            return stop.value

    judge = Judge(graded(100, size=6))
    slow, direct = ranked([judge], 0, method=batched), ranked([judge], 0)
    assert [step.wait for step in rounds] == [len(step.ask) for step in rounds]
    assert len(rounds) <= 4
    assert slow.spent.calls == pytest.approx(direct.spent.calls, rel=0.2)


def test_the_forecast_of_prompts_is_where_the_pair_parts():
    scores = np.full((80, 2, 2), np.nan)
    scores[:, 0, 1] = np.arange(80) % 20 < 12
    (needed,) = ranked([Judge(scores)], 0).prompts_needed.values()
    fewer, more = (np.resize(scores, (int(needed * k / 20) * 20, 2, 2)) for k in (0.3, 1))
    assert not ranked([Judge(fewer)], 0).separated
    assert ranked([Judge(more)], 0).separated == {("0", "1")}
