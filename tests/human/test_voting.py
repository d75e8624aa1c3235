"""Leases, skips and undoing, on a virtual clock."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import anyio
import pytest

from rmo_adapters.human.leases import OpenTask, Rules
from rmo_adapters.human.voting import MAX_HELD_BACK, SPARE_FAILURES, Voting
from rmo_async import NoVerdict, Query

pytestmark = pytest.mark.looptime

LEASE, UNDO = 100, 10
RULES = Rules((), (), votes_per_task=1, max_skips=3, lease_seconds=LEASE, undo_seconds=UNDO)


class Store:
    """What a journal keeps, and nothing else, passes from one `Open` to the next."""

    stopped, held_back, charged = None, 0, 0

    def __init__(self):
        self.state, self.verdicts, self.dead, self.kept = {}, [], False, {}
        self.tasks = []

    def load(self, oracle, key):
        return self.state.get(key)

    def save(self, oracle, key, value):
        self.state[key] = value

    def keep_handle(self, oracle, query, handle):
        self.kept[query] = handle

    def handles(self, oracle):
        return list(self.kept.values())

    def record(self, oracle, query, verdict, state):
        if not self.dead:
            self.verdicts.append((query.case, verdict))
            self.state |= state
            self.kept.pop(query, None)

    def charge(self, oracle, usd, state):
        self.charged += usd
        self.state |= state

    def calls_left(self, oracle):
        return None

    def spawn(self, task):
        self.tasks.append(asyncio.create_task(task()))

    async def ask_more(self, oracle):
        pass


class Open(Voting):
    def __init__(self, store, rules):
        super().__init__(SimpleNamespace(usd_per_call=1), store, rules)
        self.store, self.asks = store, {}

    async def ask(self, task):
        try:
            return await super().ask(task)
        except NoVerdict:
            self.store.kept.pop(task.query, None)
            raise

    async def add(self, *ids):
        for id in ids:
            asking = self.ask(OpenTask(id, Query("a", "b", id), id, swapped=False))
            self.asks[id] = asyncio.create_task(asking)
        await asyncio.sleep(0)

    async def gets(self, annotator):
        with anyio.move_on_after(0.001):
            return (await self.take(annotator)).id

    async def chooses(self, annotator, choice, **options):
        return await self.choose(annotator, await self.gets(annotator), choice, **options)

    async def closed(self, id, after=0.01):
        await asyncio.sleep(after)
        return self.asks[id].done()


@asynccontextmanager
async def voting_on(*ids, store=None, **rules):
    """Unless the store says why it stopped, it ends as a crash would, and stores nothing more."""
    voting = Open(store or Store(), replace(RULES, **rules))
    voting.store.dead = False
    await voting.add(*ids)
    yield voting
    voting.store.dead = not voting.store.stopped
    tasks = [*voting.store.tasks, *voting.asks.values()]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def test_two_annotators_get_different_tasks_and_one_that_is_abandoned_returns_first():
    async with voting_on("1", "2", "3") as voting:
        assert [await voting.gets(name) for name in ("ana", "ben", "ana")] == ["1", "2", "1"]
        await asyncio.sleep(LEASE - 1)
        await voting.keep("ben", "2", renew=True)
        await asyncio.sleep(3)
        assert [await voting.gets(name) for name in ("cho", "dev", "eli")] == ["1", "3", None]
        assert await voting.choose("ana", "1", "left") == "refused"


async def test_a_late_vote_is_still_allowed_if_nobody_took_the_task():
    async with voting_on("1") as voting:
        await voting.gets("ana")
        await asyncio.sleep(2 * LEASE)
        assert await voting.choose("ana", "1", "left") == "counted"


async def test_a_waiter_gets_the_task_when_its_lease_ends(looptime):
    async with voting_on("1") as voting:
        await voting.gets("ana")
        assert (await voting.take("ben")).id == "1"
        assert LEASE <= looptime <= LEASE + 1


async def test_a_burst_of_tasks_wakes_a_waiter_for_each():
    async with voting_on() as voting:
        waiters = [asyncio.create_task(voting.take(str(n))) for n in range(5)]
        await asyncio.sleep(0.5)
        await voting.add(*"abc")
        await asyncio.sleep(0.01)
        voting.end()
        assert sorted(task.id for task in await asyncio.gather(*waiters) if task) == [*"abc"]


async def test_a_skipped_task_waits_for_a_later_shift_while_there_is_other_work():
    team = {"store": Store(), "annotators": {"ana", "ben"}}
    async with voting_on("1", "2", **team) as voting:
        await voting.chooses("ana", "skip")
        assert not await voting.closed("1", after=3 * LEASE)
    async with voting_on("1", "2", **team) as voting:
        assert await voting.gets("ana") == "2"
        await voting.chooses("ben", "skip")
        assert await voting.closed("1") and not voting.store.verdicts
    async with voting_on("1", **team) as voting:
        assert await voting.gets("ana") == "1"


@pytest.mark.parametrize("annotators", [set(), {"ana", "ben", "cho"}])
async def test_the_last_skipped_task_waits_only_for_those_present(annotators):
    async with voting_on("1", "2", annotators=annotators) as voting:
        await voting.gets("ana")
        await voting.chooses("ben", "left")
        await voting.chooses("ana", "skip", undoable=True)
        await voting.leave("ana")
        assert not await voting.closed("1", after=LEASE / 2)
        assert await voting.closed("1", after=LEASE)


async def test_a_skipped_task_is_given_up_once_it_holds_back_many_verdicts():
    async with voting_on(*"1234", annotators={"ana", "ben"}) as voting:
        await voting.chooses("ana", "skip")
        for voting.store.held_back in (MAX_HELD_BACK - 1, MAX_HELD_BACK):
            assert not await voting.closed("1")
            await voting.chooses("ana", "left")
        assert await voting.closed("1")


async def test_one_who_skips_everything_leaves_the_tasks_to_the_others():
    ids = list(map(str, range(SPARE_FAILURES + 1)))
    async with voting_on(*ids, annotators={"ana", "ben"}) as voting:
        for _ in ids:
            await voting.chooses("ana", "skip")
        assert not await voting.closed("0", after=3 * LEASE)
        assert await voting.gets("ben") == "0"


async def test_a_task_does_not_go_round_a_whole_crowd():
    async with voting_on("1", annotators=set("abcdef")) as voting:
        for name in "abc":
            assert not await voting.closed("1")
            await voting.chooses(name, "skip")
        assert await voting.closed("1")


async def test_a_task_that_the_rest_skip_keeps_the_votes_that_it_has():
    async with voting_on("1", annotators={"ana", "ben"}, votes_per_task=2) as voting:
        await voting.chooses("ana", "right")
        await voting.chooses("ben", "skip")
        verdict = await voting.asks["1"]
    assert (verdict.score, verdict.usd) == (0, 1)


@pytest.mark.parametrize("slip", ["left", "skip"])
async def test_an_undone_choice_never_reaches_the_method(slip):
    async with voting_on("1", "2") as voting:
        await voting.chooses("ana", slip, undoable=True)
        assert (await voting.gets("ana"), await voting.gets("ben")) == ("2", None)
        assert not await voting.closed("1", after=UNDO - 1)
        assert voting.undo("ana", "1") and voting.undo("ana", "1")
        assert (await voting.gets("ana"), await voting.gets("ben")) == ("1", "2")
        await voting.chooses("ana", "right", undoable=True)
        assert await voting.closed("1", after=UNDO + 1)
        assert not voting.undo("ana", "1")
        ana = voting.log.voters()["ana"]
    assert [verdict.score for _, verdict in voting.store.verdicts] == [0]
    assert (ana.votes, ana.skips, ana.seconds) == (1, 0, pytest.approx(UNDO - 1, abs=0.1))


@pytest.mark.parametrize("votes_per_task", [1, 3])
async def test_a_hundred_crashes_lose_and_double_no_vote(votes_per_task):
    dice, store, names = random.Random(0), Store(), [f"person-{n}" for n in range(5)]
    ids, cast, reading = list(map(str, range(900))), {}, {}
    for _ in range(100):
        unjudged = sorted({*ids} - {id for id, _ in store.verdicts}, key=int)[:12]
        async with voting_on(*unjudged, store=store, votes_per_task=votes_per_task) as voting:
            for name in dice.choices(names, k=8):
                if not (id := reading.setdefault(name, await voting.gets(name))):
                    del reading[name]
                    continue
                choice = cast.setdefault((id, name), dice.choice(["left", "right"]))
                outcome = await voting.choose(name, id, choice, undoable=True)
                assert outcome in ("counted", "already-counted")
                if dice.random() < 0.2 and voting.undo(name, id):
                    del cast[id, name]
                # Otherwise the reply was lost, and the same vote is sent again.
                elif dice.random() < 0.8:
                    del reading[name]
    unjudged = {id for id, _ in cast} - {id for id, _ in store.verdicts}
    async with voting_on(*unjudged, store=store, votes_per_task=votes_per_task):
        store.stopped = "done"
    stored = Counter((id, x.voter, x.score) for id, one in store.verdicts for x in one.ballots)
    assert stored == Counter((*key, float(choice == "left")) for key, choice in cast.items())
    paid = store.charged + sum(verdict.usd for _, verdict in store.verdicts)
    assert paid == len(cast) > 400
