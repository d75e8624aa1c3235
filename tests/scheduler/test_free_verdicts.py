"""Ties of identical answers cost nothing, and must not crowd out the verdicts that are paid for."""

import asyncio

import pytest

from rmo_adapters import HumanQueue
from rmo_async import Budget, load_dataset, rank, rank_sync
from rmo_async.data import AnswerOracle


def answers(best="dddd"):
    """A fifth of the prompts have identical answers. The longest wins the rest: a score of 0.9."""
    return load_dataset(
        {"prompt": f"p{n}", "model": model, "response": f"{n} {'x' * length * (n % 5 > 0)}"}
        for n in range(200)
        for length, model in enumerate(("a", "bb", "ccc", best), 1)
    )


class Longer(AnswerOracle):
    async def compare(self, query):
        left, right = self.lengths(query)
        return float(left > right)


def tie_share(ranking):
    [health] = ranking.health.values()
    return health.free_ties / health.verdicts


@pytest.mark.looptime
async def test_a_person_with_a_small_budget_is_not_outvoted(tmp_path):
    async def vote(people):
        while task := await people.take("ana"):
            await asyncio.sleep(1)
            left, right = (len(turns[0]) for turns in (task.left, task.right))
            await people.vote("ana", task.id, "left" if left > right else "right")

    for _ in range(2):
        people = HumanQueue("people", data := answers(), usd_per_call=1)
        run = rank(data.models, [people], budget=Budget(usd=40), journal=tmp_path / "run.db")
        ranking, _ = await asyncio.gather(run, vote(people))
        best = ranking.standings["dddd"].new_prompts
        assert 0.5 < best.low <= 0.9 <= best.high


@pytest.mark.parametrize(
    ("name", "version", "best", "reuses"),
    [
        ("judge", "2", "dddd", False),
        ("other", "2", "dddd", False),
        ("judge", "1", "renamed", True),
    ],
)
def test_an_edit_leaves_the_ties_their_share(tmp_path, name, version, best, reuses):
    journal, data = tmp_path / "run.db", answers()
    first = rank_sync(data.models, Longer("judge", data, version="1"), journal=journal)
    data, calls = answers(best), first.spent.calls
    # The last of these resumes a job whose journal holds the ties of two judges.
    for more in (60, 120):
        judge, budget = Longer(name, data, version=version), Budget(calls=calls + more)
        ranking = rank_sync(data.models, judge, journal=journal, budget=budget)
        assert (ranking.spent.reused >= calls) == reuses
        assert tie_share(ranking) == pytest.approx(0.2, abs=0.09)
