"""People's replies come one by one, and each must not start a new round of tasks."""

import asyncio

import pytest

from rmo_adapters import HumanQueue
from rmo_async import rank
from rmo_async.data import AnswerOracle
from tests.human.runs import MODELS, better, dataset


class Judge(AnswerOracle):
    async def compare(self, query):
        return float(better(*self.answers(query)) == "left")


@pytest.mark.looptime
async def test_a_person_is_asked_about_as_much_as_any_other_judge():
    data = dataset(300)
    people = HumanQueue("people", data)

    async def vote():
        while task := await people.take("ana"):
            await people.vote("ana", task.id, better(task.left, task.right))
            await asyncio.sleep(0.01)

    by_judge = await rank(MODELS, [Judge("judge", data)])
    by_people, _ = await asyncio.gather(rank(MODELS, [people]), vote())
    assert by_people.spent.calls < 1.3 * by_judge.spent.calls
