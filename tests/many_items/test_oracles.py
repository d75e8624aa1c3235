"""Oracles that grade alone, order groups, or judge several criteria."""

import numpy as np
import pytest

from benchmarks.many_items.coverage import coverage, groups
from benchmarks.many_items.tables import Table, found, run, simulated, win_rates
from rmo_adapters import Scorer, SimulatedJudge
from rmo_async import Budget, Dataset, Ordering, rank
from rmo_async.methods.win_rate import WinRate

TEXTS = ["a" * length for length in range(1, 42)]


async def rank_by_length(score=lambda batch: [len(text) for _, text in batch], *others, **options):
    estimates = []

    def method(problem):
        estimates.append((yield from WinRate()(problem)))
        estimates.append(problem.final_answer([]))
        return estimates[0]

    scorer = Scorer("length", Dataset.from_texts(TEXTS), score)
    return await rank(TEXTS, [scorer, *others], method=method, **options), estimates[-1]


async def test_a_scorer_grades_each_text_once_and_every_comparison_counts():
    ranking, estimate = await rank_by_length(baseline=TEXTS[20])
    assert (ranking.order, ranking.spent.calls) == (TEXTS[::-1], 41)
    rates = [ranking.standings[text].win_rate for text in TEXTS]
    assert [rate.value for rate in rates] == pytest.approx(np.arange(41) / 40)
    assert all(rate.high - rate.low > 0.02 for rate in rates)
    assert ranking.standings[TEXTS[-1]].against_baseline.value == 1
    assert estimate.answer_score(0, 30, "1") == pytest.approx(0.75)
    assert "can't show how noisy" in ranking.notes[-1]


async def test_a_text_with_no_grade_takes_no_other_with_it():
    ranking, _ = await rank_by_length(
        lambda batch: [len(text) if len(text) % 8 else None for _, text in batch]
    )
    assert ranking.unranked == TEXTS[7::8]


def test_each_criterion_and_judge_has_a_board_from_its_own_verdicts():
    scores = np.triu(np.ones((8, 8)))
    judges = [Table(scores, "a", weight=2), Table(1 - scores, "b")]
    judges[0].criterion, judges[1].criterion = "clear", "brief"
    boards = run(scores, oracles=judges).boards
    assert [board.kind for board in boards.values()] == ["criterion"] * 2
    assert boards["clear"].order[0] in "01" and boards["brief"].order[0] in "67"
    judges[1].criterion = "clear"
    boards = run(scores, oracles=judges).boards
    assert [board.kind for board in boards.values()] == ["judge"] * 2
    assert boards["a"].order[0] in "01" and boards["b"].order[0] in "67"


def test_criteria_that_share_a_call_cost_what_one_does():
    class Both(Table):
        together = "one call"

        async def compare(self, query):
            return Ordering(dict.fromkeys("ab", await super().compare(query)))

    scores = simulated(0, 20)
    both, one = run(scores, oracles=[Both(scores, "a"), Both(scores, "b")]), run(scores)
    assert both.spent.calls < 1.5 * one.spent.calls
    widths = [
        np.mean([row.win_rate.high - row.win_rate.low for row in ranking.standings.values()])
        for ranking in (both, one)
    ]
    assert widths[0] > 0.85 * widths[1]


def test_groups_find_the_top_in_few_calls():
    oracles, means, _ = groups(200, 8)(0)
    ranking = run(means, oracles=oracles, top=10)
    assert found(means, ranking.order) >= 8 and ranking.spent.calls < 250


@pytest.mark.parametrize("lean", [3, -3])
def test_a_strong_lean_is_reported_and_favours_no_text(lean):
    oracles, means, _ = groups(24, 4, lean)(0)
    ranking = run(means, oracles=oracles)
    places = ranking.place_scores["judge"][:: np.sign(lean)]
    assert len(places) == 4 and places[0] > 0.6 and places[-1] < 0.4
    assert np.corrcoef(win_rates(means)[list(map(int, ranking.order))], range(24))[0, 1] < -0.9


async def test_a_run_of_groups_goes_on_from_its_stored_calls(tmp_path):
    judge = SimulatedJudge("judge", TEXTS, np.arange(41.0)[:, None], answers_per_call=8)
    settings = {"top": 5, "journal": tmp_path / "run.db"}
    assert (await rank(TEXTS, [judge], budget=Budget(calls=12), **settings)).stopped == "budget"
    stored = await rank(TEXTS, [judge], budget=Budget(calls=0, per="run"), **settings)
    assert set(stored.order) <= set(TEXTS[-12:])
    assert set((await rank(TEXTS, [judge], **settings)).order) <= set(TEXTS[-6:])


def test_the_judgments_of_one_call_are_not_counted_as_independent():
    assert coverage(groups(16, 8), range(12)).win_rates >= 0.9
