import numpy as np

from rmo_async.view.scores import VoteScores, changed_with_order, grouped, mean_scores


def verdicts(*rows):
    """Each row is (group, judge, shown first, score, draws)."""
    group, judge, first, score, draws = map(np.array, zip(*rows, strict=True))
    return grouped(group), VoteScores(judge, first, score.astype(float), draws.astype(float))


def test_repeats_are_averaged_then_orders_then_judges_by_weight():
    won_three_times, lost_once = [(0, 0, True, 1, 1)] * 3, (0, 0, False, 0, 1)
    given = verdicts(*won_three_times, lost_once, (0, 1, True, 1, 1), (0, 1, False, 0, 0))
    assert mean_scores(*given, np.array([3.0, 1.0])).tolist() == [(3 * 0.5 + 1) / 4]
    assert changed_with_order(*given).tolist() == [True] * 4 + [False] * 2


def test_a_judge_of_weight_zero_counts_only_alone_and_a_failure_never():
    given = verdicts(
        (0, 0, True, 0.5, 1), (0, 1, True, 0, 1), (1, 1, True, 1, 1), (2, 0, True, 0, 0)
    )
    np.testing.assert_equal(mean_scores(*given, np.array([1.0, 0.0])), [0.5, 1, np.nan])
