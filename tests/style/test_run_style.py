from dataclasses import replace

import numpy as np
import pytest

from benchmarks.style import (
    CONCISE,
    VERBOSE,
    LengthJudge,
    alpaca_run,
    gaps_in_run,
    share_separating,
)
from benchmarks.win_rate.populations import Judge, ranked
from rmo_async import Budget, Gate, InputError, Ranking, rank_sync
from rmo_async.methods.win_rate import style_control
from tests.kit.methods import ask_everything


def test_length_alone_separates_no_models_and_would_with_too_little_doubt(monkeypatch):
    world = {"models": 3, "prompts": 40}
    assert share_separating(range(15), **world) <= 1 / 15
    assert share_separating(range(2), style_control=False, **world) == 1
    fit = style_control._fit
    monkeypatch.setattr(style_control, "_fit", lambda games: (fit(games)[0], fit(games)[1] / 100))
    assert share_separating(range(4), **world) >= 0.5


def test_a_run_that_stops_early_allows_for_the_error_of_its_predictions():
    """With a twelfth of the cells judged, most of the doubt is in the predictions."""
    options = {"style_control": True, "delta": 0.2, "budget": Budget(calls=60)}
    runs = [ranked([LengthJudge(seed, 4, 60)], seed, **options) for seed in range(25)]
    ratings = [row.rating for ranking in runs for row in ranking.standings.values()]
    assert np.mean([not rating.low < 1000 < rating.high for rating in ratings]) <= 0.2
    assert np.mean([bool(ranking.separated) for ranking in runs]) <= 0.2


@pytest.mark.parametrize("options", [{}, {"top": 1}, {"until": "proven"}])
def test_a_better_but_briefer_model_leads_once_length_is_out(options):
    judge = LengthJudge(1, 4, 150, better=0.9, luck=0.1)
    ranking = ranked([judge], 0, style_control=True, **options)
    assert ranking.order[0] == "0" and next(iter(ranking.style.plain)) == "3"
    assert ranking.standings == ranking.style.controlled and not ranking.proven
    assert ("0", "1") in ranking.separated and ranking.style.coefficients["characters"].low > 0
    assert Ranking.from_dict(ranking.to_dict()) == ranking


def test_knowing_the_styles_changes_nothing_else_in_a_plain_run():
    judge = LengthJudge(1, 4, 100, better=0.9, luck=0.1)
    styled, bare = ranked([judge], 0), ranked([Judge(judge.scores)], 0)
    assert replace(styled, style=None, seconds=0, health=bare.health) == replace(bare, seconds=0)
    assert (next(iter(styled.style.controlled)), styled.order[0]) == ("0", "3")


class MeasuredJudge(LengthJudge):
    def lengths(self, query):
        return tuple(self.sizes[query.case, int(item)] for item in query[:2])


def test_the_longer_answers_win_rate_is_that_of_the_whole_table():
    errors, missed = [], 0
    for seed in range(8):
        judge = MeasuredJudge(seed, 6, 40)
        first_longer = judge.sizes[:, :, None] > judge.sizes[:, None]
        true = np.nanmean(np.where(first_longer, judge.scores, 1 - judge.scores))
        ranking = rank_sync(judge.items, [judge], seed=seed)
        found = ranking.health[judge.name].longer_wins
        errors.append(found.value - true)
        missed += not found.low <= true <= found.high
    assert abs(np.mean(errors)) < 0.015 and missed <= 1
    assert list(ranking.style.coefficients) == ["characters"]


def test_with_no_estimate_it_is_given_only_if_everything_was_judged():
    def found(**options):
        judge = MeasuredJudge(0, 3, 4)
        ranking = rank_sync(judge.items, [judge], method=ask_everything, **options)
        return ranking.health[judge.name].longer_wins

    assert found(budget=Budget(calls=12)) is None and found().value > 0.5


def test_where_length_never_varies_nothing_is_claimed():
    judge = LengthJudge(0, 2, 200)
    judge.sizes[:] = 100, 300
    assert not ranked([judge], 0, style_control=True).separated


def test_sparse_tables_and_spent_budgets_still_give_a_result():
    scores = LengthJudge(0, 4, 40).scores
    scores[:, 0, 1] = scores[:, 1, 0] = np.nan
    judge = LengthJudge(0, 4, 40)
    Judge.__init__(judge, scores)
    for budget in (None, Budget(calls=12)):
        ranking = ranked([judge], 0, style_control=True, budget=budget)
        assert ranking.style_control and not ranking.separated


def test_several_judges_failed_cells_and_an_item_with_no_verdict():
    judges = [LengthJudge(2, 4, 40) for _ in range(3)]
    for judge, name in zip(judges, "abc", strict=True):
        judge.fails = np.zeros((40, 4, 4), bool)
        judge.fails[:2] = True
        judge.scores[:, 3] = judge.scores[:, :, 3] = np.nan
        Judge.__init__(judge, judge.scores, name=name, fails=judge.fails, weight=float(name != "c"))
    ranking = ranked(judges, 0, style_control=True)
    assert ranking.style_control and ranking.unranked == ["3"] and not ranking.separated
    assert ranking.style.controlled.keys() == {"0", "1", "2"}


@pytest.mark.parametrize(
    ("judge", "method", "cause"),
    [
        (Judge(LengthJudge(0, 2, 9).scores), "win-rate", "needs the answers' texts"),
        (LengthJudge(0, 2, 1), "win-rate", "two or more prompts"),
        (LengthJudge(0, 2, 9), "rmo-anytime", "Only win-rate"),
        (LengthJudge(0, 2, 9), Gate("0", "1"), "Only win-rate"),
    ],
)
def test_what_cannot_be_controlled_is_refused(judge, method, cause):
    with pytest.raises(InputError, match=cause):
        rank_sync(judge.items, [judge], method=method, style_control=True)


def test_alpaca_evals_verbose_variant_loses_half_its_lead(shared_data):
    plain, controlled = gaps_in_run(alpaca_run([VERBOSE, CONCISE, "gpt4_1106_preview"]))
    assert plain > 50 and abs(controlled) < plain / 2


def test_the_notes_stay_when_style_is_taken_out():
    judge = LengthJudge(0, 3, 12)
    judge.scores[:, 0, 2] = judge.scores[:, 2, 0] = np.nan
    Judge.__init__(judge, judge.scores)
    ranking = ranked([judge], 0, style_control=True)
    assert ranking.style_control and "No oracle can judge 1 pair" in " ".join(ranking.notes)
