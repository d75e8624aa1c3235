"""People who are never there at the same time, and one who never comes, under the real methods."""

import json
import random
from itertools import cycle

import pytest

from rmo_adapters import HumanQueue
from rmo_async import Budget, Gate, rank
from rmo_async.report.outputs import write_outputs
from tests.human.runs import MODELS, better, dataset, running, votes_in

TEAM, ABSENT = ["ana", "ben", "cho"], "dev"
METHODS = {"leaderboard": "win-rate", "gate": Gate(*MODELS[:2])}

pytestmark = pytest.mark.looptime


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal.db"


def people(data, **options):
    team = {"annotators": [*TEAM, ABSENT], "on_links": lambda links: None, "usd_per_call": 1}
    return HumanQueue("people", data, **team | options)


async def shift(queue, name, length, choose, patience=20):
    """Returns the choices made, by task. It is shorter than `length` if the tasks ran out."""
    choices = {}
    while len(choices) < length and (task := await queue.take(name, timeout=patience)):
        choice = choose(task)
        if await queue.vote(name, task.id, choice) != "refused":
            choices[task.id] = choice
    await queue.leave(name)
    return choices


def careful(task):
    return better(task.left, task.right)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("votes_per_task", [1, 2, 3])
async def test_three_in_shifts_with_skips_are_never_blocked(method, votes_per_task):
    """Votes are close to a toss of a coin, so only the budget ends the run."""
    dice, tasks, seen, cast = random.Random(1), 40, set(), 0
    usd = tasks * votes_per_task
    queue = people(dataset(200), votes_per_task=votes_per_task)

    def choose(task):
        return "skip" if dice.random() < 0.15 else dice.choice(["left", "right"])

    options = {"method": METHODS[method], "budget": Budget(usd=usd)}
    async with running(queue, **options) as run:
        for name in cycle(TEAM):
            # Until the whole budget is given out as tasks, there must always be another.
            length = min(30, tasks - len(seen))
            choices = await shift(queue, name, length or 30, choose, 20 if length else 1)
            assert len(choices) >= length
            seen |= choices.keys() if length else set()
            cast += sum(choice != "skip" for choice in choices.values())
            if queue.ended:
                break
        ranking = await run
    assert ranking.stopped == "budget"
    assert usd - votes_per_task < ranking.spent.usd == cast <= usd
    assert ranking.health["people"].voters[ABSENT].votes == 0


@pytest.mark.parametrize("method", [*METHODS.values(), "rmo-anytime"], ids=str)
async def test_one_person_who_skips_finishes_alone(method):
    dice, queue = random.Random(2), people(dataset(60, MODELS[:2]))
    async with running(queue, method=method, budget=Budget(usd=600)) as run:
        choices = await shift(
            queue, "ana", 600, lambda task: "skip" if dice.random() < 0.1 else careful(task)
        )
        assert queue.ended and "skip" in choices.values()
        ranking = await run
    assert (ranking.stopped, ranking.order) == ("done", MODELS[:2])
    # A skip must not make a method that can stop early wait until every prompt has been judged.
    assert method == "win-rate" or len(choices) < 100


@pytest.mark.parametrize(("method", "cap"), [("leaderboard", "usd"), ("gate", "calls")])
async def test_an_exclusion_after_the_budget_is_spent_keeps_every_good_vote(journal, method, cap):
    def ballots():
        return sorted(
            (*vote[:4], *ballot) for vote in votes_in(journal, method) for ballot in vote.ballots
        )

    def numbers():
        write_outputs(journal.parent)
        lines = (journal.parent / "battles.jsonl").read_text().splitlines()
        return {json.loads(line)["voter"] for line in lines}

    data, budget = dataset(100), Budget(usd=60) if cap == "usd" else Budget(calls=30)
    options = {"method": METHODS[method], "budget": budget, "journal": journal}
    queue = people(data, votes_per_task=2)
    async with running(queue, **options) as run:
        await shift(queue, "ana", 30, lambda task: better(task.right, task.left))
        await shift(queue, "ben", 15, careful)
        await shift(queue, "cho", 15, careful)
        assert (await run).stopped == "budget"
    good = [ballot for ballot in ballots() if ballot[4] != "ana"]

    for _ in range(2):
        queue = people(data, votes_per_task=2, exclude=["ana"], annotators=TEAM[1:])
        ranking = await rank(MODELS, [queue], **options)
        assert (ranking.order[0], ranking.spent.calls, ranking.spent.usd) == (MODELS[0], 0, 0)
        assert ballots() == good and len(good) == 30
    assert list(ranking.health["people"].voters) == [*TEAM, ABSENT]
    assert method == "gate" or numbers() == {"voter 2", "voter 3"}


@pytest.mark.parametrize(("method", "votes_per_task"), [("leaderboard", 2), ("gate", 1)])
async def test_excluded_votes_are_replaced_as_far_as_the_budget_goes(
    journal, method, votes_per_task
):
    data, options = dataset(100), {"method": METHODS[method], "journal": journal}
    queue = people(data, votes_per_task=votes_per_task)
    async with running(queue, budget=Budget(calls=20), **options) as run:
        await shift(queue, "ana", 10, lambda task: "tie")
        await shift(queue, "ben", 20, careful)
        await shift(queue, "cho", 20, careful)
        await run
    queue = people(data, votes_per_task=votes_per_task, exclude=["ana"])
    async with running(queue, budget=Budget(calls=24), **options) as run:
        assert len(await shift(queue, "cho", 20, careful)) == 4
        await run
    voters = [ballot.voter for vote in votes_in(journal, method) for ballot in vote.ballots]
    assert len(voters) == 20 * votes_per_task - 10 + 4 and "ana" not in voters


@pytest.mark.parametrize("method", METHODS)
async def test_half_voted_tasks_count_at_a_stop_and_are_finished_by_the_next_run(journal, method):
    data, options = dataset(100), {"method": METHODS[method], "journal": journal}
    queue = people(data, votes_per_task=2)
    async with running(queue, budget=Budget(usd=100, seconds=1), **options) as run:
        first = await shift(queue, "ana", 12, careful)
        ranking = await run
    assert ranking.health["people"].voters["ana"].votes == len(first) > 0
    assert len(votes_in(journal, method)) == ranking.spent.usd == len(first)

    queue = people(data, votes_per_task=2)
    async with running(queue, budget=Budget(usd=2 * len(first)), **options) as run:
        assert (await shift(queue, "ben", 100, careful)).keys() == first.keys()
        ranking = await run
    assert [len(vote.ballots) for vote in votes_in(journal, method)] == [2] * len(first)
    assert ranking.spent_in_journal.calls == len(first)
