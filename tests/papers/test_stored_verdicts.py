"""What the head-to-head methods make of verdicts that their own tests never read."""

import shutil

import pytest

from rmo_async import Budget, FunctionOracle, rank, rank_sync
from rmo_async.methods.registry import METHODS
from rmo_async.methods.unread import UnreadVerdicts
from rmo_async.protocol import OracleView, Problem, Reply, Request


def alphabetical(query):
    return query.left < query.right


@pytest.fixture(scope="module", params=[range(4), None])
def earlier_run(request, tmp_path_factory):
    judge = FunctionOracle(alphabetical, cases=request.param)
    journal = tmp_path_factory.mktemp("earlier") / "run.db"
    rank_sync(list("dbec"), [judge], method="copeland", budget=Budget(calls=48), journal=journal)
    return judge, journal


@pytest.mark.parametrize("method", [name for name in METHODS if name != "win-rate"])
async def test_an_item_added_with_no_budget_is_unranked_and_the_rest_keep_their_order(
    method, earlier_run, tmp_path
):
    judge, journal = earlier_run[0], shutil.copy(earlier_run[1], tmp_path)
    broke = Budget(calls=0, per="run")
    ranking = await rank(
        ["d", "a", "b", "e", "c"], [judge], method=method, budget=broke, journal=journal
    )
    assert (ranking.order, ranking.unranked) == (list("bcdea"), ["a"])


def test_each_verdict_is_counted_once_and_a_retried_one_too():
    draws, cell = Request(0, 0, 1), Request(1, 0, 1, 0)
    views = [OracleView(name, 1, None, name == "b", None, None, None) for name in "ab"]
    stored = [Reply(draws, 3, 5, 0), Reply(cell, 0, 0, 1, retried=1, retried_total=1)]
    unread = UnreadVerdicts(Problem("xy", views, stored=stored))
    unread.note([Reply(draws, 2, 2, 0), stored[1]])
    assert [reply[:3] for reply in unread.replies([])] == [(draws, 1, 3), (cell, 1, 1)]
