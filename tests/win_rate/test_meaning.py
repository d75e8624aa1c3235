"""What a win rate means, and the boards and ratings that are built on it."""

import numpy as np
import pytest

from benchmarks.win_rate.costs import FirstPrompts
from benchmarks.win_rate.populations import Judge, Population, ranked
from benchmarks.win_rate.sampled_traps import equal, failed_losses, judged
from rmo_adapters import Bernoulli, Scorer, SimulatedJudge, families
from rmo_async import (
    Budget,
    FunctionOracle,
    Gate,
    Instance,
    NoVerdict,
    load_dataset,
    rank_sync,
    simulate,
)
from rmo_async.stats.separation import Separation

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def graded(prompts, means, seed=0, noise=0.3):
    random = np.random.default_rng(seed)
    return judged(random.normal(size=(prompts, len(means))) + means, random, noise)


def rates(standings):
    return [standings[item].win_rate.value for item in sorted(standings)]


def test_prompts_count_equally_whichever_judge_has_them():
    chat, code = graded(200, [0.8, 0]), graded(200, [-3, 0], 1)
    chat[180:] = code[:180] = np.nan
    judges = [Judge(chat, name="chat"), Judge(code, name="code")]
    whole = Population(np.stack((chat, code), axis=1), np.ones(2)).win_rates
    ranking = ranked(judges, 0)
    assert whole[0] > 0.6 and rates(ranking.standings) == pytest.approx(whole, abs=0.03)
    assert rank_sync(["0", "1"], judges, method=Gate("0", "1")).decision == "better"
    judges[1].weight = 20
    assert ranked(judges, 0).order == ["1", "0"]


def test_a_judge_split_into_criteria_still_counts_as_one():
    chat, code = graded(40, [3, 0]), graded(40, [-3, 0], 1)
    chat[20:] = code[:20] = np.nan
    parts = [Judge(chat, name=name, weight=1 / 3) for name in "abc"]
    for one in parts:
        one.part = 1 / 3
    found = ranked([*parts, Judge(code, name="code")], 0).standings["0"].win_rate.value
    assert found == pytest.approx(0.5, abs=0.06)


def test_each_criterion_is_bought_to_its_own_precision():
    tables = {"correct": graded(80, [0, 1, 2]), "safe": graded(80, [2, 1, 0], 1)}
    judges = [Judge(scores, name=f"judge {name}") for name, scores in tables.items()]
    for judge, name in zip(judges, tables, strict=True):
        judge.criterion = name
    boards = ranked(judges, 0).boards
    assert {name: board.kind for name, board in boards.items()} == dict.fromkeys(
        tables, "criterion"
    )
    assert ("2", "0") in boards["correct"].separated and ("0", "2") in boards["safe"].separated
    for name, scores in tables.items():
        alone, here = ranked([Judge(scores)], 0).standings["1"], boards[name].standings["1"]
        widths = [row.new_prompts.high - row.new_prompts.low for row in (here, alone)]
        assert widths[0] < 1.15 * widths[1]


def test_ratings_against_a_baseline_stay_put_and_hold_the_truth():
    means, covered = np.array([0, 0.5, 1, -1.5, -2]), []
    world = Population(graded(4_000, means)[:, None], np.ones(1))
    against = np.nanmean(np.append(world.scores[:, 0, 2, 0], 1 - world.scores[:, 0, 0, 2]))
    for seed in range(10):
        (judge,) = world.sample(60, seed).oracles()
        row = ranked([judge], seed, baseline="0").standings["2"]
        covered.append(row.against_baseline.low < against < row.against_baseline.high)
        covered.append(
            row.rating.low < 1000 + 400 * np.log10(against / (1 - against)) < row.rating.high
        )
    assert np.mean(covered) >= 0.85
    few = rank_sync(["0", "1", "2"], judge, baseline="0").standings
    assert few["0"].rating.value == 1000 and few["0"].against_baseline is None
    assert row.rating.low < few["2"].rating.value < row.rating.high


def test_failures_count_against_the_chance_of_being_best():
    chances = [failed_losses(seed, 100, top=1).standings["0"].top_chance for seed in range(5)]
    assert np.mean(chances) < 0.3


def test_ignoring_missing_answers_would_be_caught():
    strengths = (random := np.random.default_rng(0)).normal(size=(400, 3))
    lost = strengths[:, 0] < -0.8
    judge = Judge(np.where(lost[:, None, None], np.nan, judged(strengths, random)))
    assert ("0", "1") in ranked([judge], 0).separated
    judge.missing = [("0", prompt) for prompt in np.flatnonzero(lost).tolist()]
    ranking = ranked([judge], 0, until="proven")
    assert not ranking.separated and not any("0" in pair for pair in ranking.proven)
    assert ranking.standings["0"].new_prompts.low < 0.5


def test_with_two_items_the_claim_and_the_intervals_agree():
    random = np.random.default_rng(0)
    for _ in range(300):
        count, slack = random.integers(3, 80), np.full(2, random.choice([0, 0.03]))
        wins = random.random(count) < random.uniform(0.5, 1)
        scores = np.stack((wins, ~wins), axis=1) * random.choice([1, 0.1])
        scores += 0.5 - scores.mean()
        covariance, counts = np.cov(scores.T) / count, np.full(2, count)
        influence = (scores - scores.mean(0)) / count
        test = Separation(scores.mean(0), [covariance], counts, (slack, slack), 0.05, influence)
        assert test.separated[0, 1] == (test.intervals()[0, 0] > 0.5)


def test_intervals_hold_near_one_on_few_prompts():
    random, covered = np.random.default_rng(0), []
    for _ in range(1_000):
        wins = (random.random(20) < 0.89).astype(float)
        none, variance = np.zeros(1), np.array([[wins.var(ddof=1) / 20]])
        mean, influence = np.array([wins.mean()]), (wins - wins.mean())[:, None] / 20
        test = Separation(mean, [variance], none + 20, (none, none), 0.05, influence)
        covered.append(test.intervals()[0, 0] <= 0.89 <= test.intervals()[1, 0])
    assert np.mean(covered) > 0.94


def test_a_steady_lead_that_a_rare_rout_would_undo_is_withheld():
    scores = np.full((40, 3, 3), 0.5) + 0.02 * np.sign(np.arange(3) - np.arange(3)[:, None])
    ranking = ranked([Judge(np.where(np.eye(3), np.nan, scores))], 0)
    assert not ranking.separated and ("0", "2") in ranking.withheld
    assert "rare" in str(ranking)


def test_a_scorer_has_each_answer_scored_once_and_all_its_comparisons_used():
    rewards = np.random.default_rng(0).normal(size=(30, 7))
    rows = [
        {"prompt": f"p{prompt}", "model": f"m{model}", "response": repr(reward.item())}
        for (prompt, model), reward in np.ndenumerate(rewards)
    ]
    data = load_dataset(rows)
    scorer = Scorer("reward", data, lambda batch: [float(answer) for _, answer in batch], scale=1)
    ranking = rank_sync(data.models, scorer)
    exact = (1 / (1 + np.exp(rewards[:, None] - rewards[:, :, None]))).mean(axis=0).sum(axis=1)
    assert ranking.spent.calls == rewards.size
    assert rates(ranking.standings) == pytest.approx((exact - 0.5) / 6)


@pytest.mark.parametrize(("size", "lean"), [(4, [1.5, 0, 0, 0]), (9, [0, 0, 0, 1.5])])
def test_groups_with_a_strong_lean_separate_no_equal_items(size, lean):
    items, false, covered = [str(item) for item in range(size)], 0, []
    for seed in range(12):
        qualities = np.random.default_rng(seed).normal(size=(size, 30))
        judge = SimulatedJudge("judge", items, qualities, answers_per_call=4, place_bias=lean)
        ranking = ranked([judge], seed, delta=0.1)
        false += bool(ranking.separated)
        covered += [
            x.new_prompts.low < 0.5 < x.new_prompts.high for x in ranking.standings.values()
        ]
        assert not ranking.proven and ranking.spent.calls <= 2 * 30 * -(-size // 4)
    assert false <= 2 and np.mean(covered) >= 0.85
    assert size > 4 or np.argmax(ranking.place_scores["judge"]) == 0


def test_a_resumed_run_keeps_its_proofs_and_buys_no_verdict_twice(tmp_path):
    judge, options = Judge(graded(600, [0, 0.2, 1.4, 1.6])), {"journal": tmp_path / "run.db"}
    first = rank_sync(judge.items, judge, until="proven", budget=Budget(calls=700), **options)
    # With nothing left to spend, all that it knows comes from the journal.
    again = rank_sync(judge.items, judge, until="proven", budget=Budget(calls=700), **options)
    assert first.stopped == "budget" and again.proven == first.proven != set()
    last = rank_sync(judge.items, judge, until="proven", budget=Budget(calls=9_999), **options)
    assert (last.share_proven, last.spent.reused) == (1, 700)


def test_another_item_reuses_an_unlimited_oracles_draws(tmp_path):
    case, options = families.uniform_noise(5, p=0.8), {"journal": tmp_path / "run.db"}
    first = rank_sync(case.items, case.oracles, **options)
    stricter = rank_sync(case.items, case.oracles, delta=0.04, **options)
    assert stricter.share_proven == 1 and stricter.spent.calls < first.spent.calls / 2


def test_equal_items_on_one_sparse_table_are_pooled_and_not_separated(monkeypatch):
    monkeypatch.setattr("rmo_async.methods.win_rate.table._LARGE_TABLE", 0)
    monkeypatch.setattr("rmo_async.methods.win_rate.table._MOST_SLOTS_PER_CELL", 0)
    runs = [ranked([Judge(equal(seed, 40, noise=0.1))], seed, delta=0.1) for seed in range(8)]
    assert sum(bool(ranking.separated) for ranking in runs) <= 2
    assert runs[0].prompts == 40


def test_missing_answers_count_by_their_prompts_weight_and_on_their_tasks_board():
    chat, code = graded(100, [4, 0]), graded(100, [4, 0], 1)
    chat[80:] = code[:95] = np.nan
    tasks = np.arange(100) >= 80
    judges = [Judge(chat, name="chat", tasks=tasks), Judge(code, weight=20, tasks=tasks)]
    judges[1].missing = [("0", prompt) for prompt in range(80, 95)]
    ranking = ranked(judges, 0, until="proven")
    assert not (ranking.proven or ranking.separated or ranking.boards["task True"].separated)
    assert ranking.boards["task False"].separated


def test_prompts_with_no_verdict_are_no_evidence(tmp_path):
    judge, options = FirstPrompts(graded(300, [0, 3, 6, 9])), {"journal": tmp_path / "run.db"}
    judge.count = 3
    first = rank_sync(judge.items, judge, tolerance=0, **options)
    judge.count = 300
    more = rank_sync(judge.items, judge, budget=Budget(calls=first.spent.calls), **options)
    assert (more.spent.calls, more.prompts, more.separated) == (0, 3, set())


def test_an_item_that_always_fails_does_not_stop_the_others_being_proven():
    def judge(query):
        if "d" in query[:2]:
            raise NoVerdict("unreadable")
        return query.left < query.right

    instance = Instance(list("abcd"), [FunctionOracle(judge)], win_rates=dict.fromkeys("abcd", 0))
    (run,) = simulate("win-rate", instance, seeds=1, budget=Budget(calls=3_000)).trials
    assert (run.ranking.unranked, len(run.ranking.proven)) == (["d"], 3)
    assert run.ranking.spent.calls < 500


def test_a_table_beside_an_unlimited_judge_with_a_cycle_ends():
    ring = 0.5 + 0.4 * np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]])
    oracles = [Judge(equal(0, 30, 3)), Bernoulli("dice", list("012"), ring, weight=9)]
    ranking = ranked(oracles, 0, tolerance=0.08, budget=Budget(calls=20_000))
    assert ranking.stopped == "done" and ranking.spent.calls < 5_000


def test_a_pair_that_nobody_can_judge_is_predicted_from_stored_verdicts_too(tmp_path):
    scores = np.full((3, 3, 3), np.nan)
    scores[:, [0, 1], [1, 2]], scores[:, [1, 2], [0, 1]] = 1, 0
    judge, options = Judge(scores), {"journal": tmp_path / "run.db", "until": "proven"}
    for delta in (0.05, 0.04):
        ranking = rank_sync(judge.items, judge, delta=delta, **options)
        assert ranking.head_to_head["0"]["2"] > 0.8
    assert ranking.spent.calls == 0
