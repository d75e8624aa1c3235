"""A call that shows several answers, or answers for several oracles."""

from itertools import combinations

import anyio
import pytest

from rmo_async import Budget, Dataset, Instance, NoVerdict, Ordering, TooLong, rank, simulate
from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.data.dataset import Prompt
from rmo_async.errors import BadVerdict, MethodError
from rmo_async.journal.reader import read_spend, read_votes
from rmo_async.protocol import Request
from rmo_async.testing import check_oracle
from tests.scheduler.parts import Probe, Script
from tests.scheduler.test_hooks import Writer
from tests.scheduler.test_stored import Witness

pytestmark = pytest.mark.looptime

ITEMS = list("abcdef")


def alphabetical(query):
    return Ordering([-ord(item) for item in query.items], usd=0.01, reason="In order.")


def orderer(name="judge", act=alphabetical, together=None, cases="pq"):
    oracle = Probe(name, cases=cases, act=act, delay=1, usd_per_call=0.01)
    oracle.answers_per_call, oracle.together = 6, together
    return oracle


def pairs_of(*shown, oracle=0, case=0):
    return [Request(oracle, *pair, case, shown=shown) for pair in combinations(shown, 2)]


def right(replies):
    return all(one.total == (one.request.left < one.request.right) for one in replies)


def run(oracles, method, journal=None, **options):
    options |= {"budget": Budget(usd=1), "journal": journal}
    return rank(ITEMS, oracles, method=method, **options)


@pytest.mark.parametrize("cases", ["pq", None])
async def test_one_call_answers_every_pair_and_is_stored_once(tmp_path, cases):
    asked = pairs_of(3, 0, 2, 1, case=cases and 0)
    for calls in 1, 0:
        ranking = await run(orderer(cases=cases), script := Script(asked), tmp_path / "j")
        assert [reply.request for reply in script.seen] == asked and right(script.seen)
        assert (ranking.spent.calls, ranking.spent_in_journal.usd) == (calls, 0.01)
    votes = list(read_votes(tmp_path / "j"))
    assert len(votes) == 6
    assert {(vote.call, vote.shown, vote.text) for vote in votes} == {
        (1, ("d", "a", "c", "b"), "In order.")
    }


async def test_judgments_that_nobody_asked_for_come_late_and_then_as_stored(tmp_path):
    first, *rest = asked = pairs_of(2, 0, 1)
    await run(orderer(), method := Witness([first]), tmp_path / "j")
    assert [reply.request for reply in method.late] == rest
    plain = Request(0, 2, 0, 0)
    ranking = await run(orderer(), method := Witness([plain]), tmp_path / "j", seed=1)
    assert [reply.request for reply in method.problem.stored] == asked
    assert ranking.spent.calls == 1  # A pair alone is another call than a pair in a group.


async def test_oracles_that_answer_together_share_a_call_and_fail_apart(tmp_path):
    def both(query):
        return Ordering({"style": [1, 2], "facts": None if query.case == "q" else 0.75}, usd=0.01)

    def oracles():
        return [orderer(name, both, together="judge") for name in ("facts", "style")]

    asked = [Request(oracle, 0, 1, case) for oracle in (1, 0) for case in (0, 1)]
    for calls in 2, 0:
        ranking = await run(oracles(), script := Script(asked), tmp_path / "j")
        assert [reply[1:4] for reply in script.seen] == [
            (0, 1, 0),
            (0, 1, 0),
            (0.75, 1, 0),
            (0, 0, 1),
        ]
        assert ranking.spent.calls == ranking.spent.oracles["facts"].calls == calls


@pytest.mark.parametrize("fits", [2, 4])
async def test_a_group_that_is_too_long_is_split_and_fails_no_cell(tmp_path, fits):
    def act(query):
        if len(query.items) > fits:
            raise TooLong("context")
        return alphabetical(query)

    asked = pairs_of(5, 1, 4, 0, 2, 3)
    ranking = await run(orderer(act=act), script := Script(asked), tmp_path / "j")
    assert len(script.seen) == 15 and right(script.seen)
    assert fits == 2 or ranking.spent.calls == 1 + 3
    assert ranking.spent.failures == read_spend(tmp_path / "j").failures == 0
    again = await run(orderer(act=act), method := Witness(asked), tmp_path / "j", seed=1)
    assert again.spent.calls == 0 and {one.request for one in method.problem.stored} >= {*asked}


@pytest.mark.parametrize("cases", ["pq", None])
async def test_groups_that_are_cut_down_to_one_call_give_its_verdict_once(tmp_path, cases):
    def act(query):
        if query.shown:
            raise TooLong("context")
        return 1.0

    def asked(*others):
        return [Request(0, 0, 1, cases and 0, shown=(0, 1, other)) for other in others]

    # Each fresh draw has a seed of its own, and so a call of its own.
    later = 0 if cases else 1
    await run(orderer(act=act, cases=cases), script := Script(asked(2, 3)), tmp_path / "j")
    assert [(one.verdicts, one.failed) for one in script.seen] == [(1, 0), (later, 0)]
    assert len(list(read_votes(tmp_path / "j"))) == 1 + later

    script = Script(asked(4))
    script.replays = False
    await run(orderer(act=act, cases=cases), script, tmp_path / "j")
    assert [(one.verdicts, one.failed) for one in script.seen] == [(later, 0)]


@pytest.mark.parametrize("prepares", [False, True])
@pytest.mark.parametrize("slots", [1, 3])
async def test_a_budget_that_runs_out_among_split_groups_ends_the_run(tmp_path, prepares, slots):
    """The smaller calls are owed money before younger ones, so they must get the workers first."""

    def act(query):
        if query.shown:
            raise TooLong("context")
        return 1.0

    asked = [one for case in range(9) for one in pairs_of(*range(6), case=case)]
    for calls in (2, 7, 20, 45):
        oracle, script = orderer(act=act, cases=range(9)), Script(asked)
        oracle.prepares, oracle.concurrency = prepares, slots
        with anyio.fail_after(1000):
            ranking = await rank(
                ITEMS, oracle, method=script, budget=Budget(calls=calls), journal=tmp_path / "j"
            )
        assert (ranking.stopped, ranking.spent_in_journal.calls) == ("budget", calls)
    assert script.seen


async def test_one_failed_call_is_one_failure_and_taints_all_its_pairs(tmp_path):
    def act(query):
        if query.case == "p":
            raise NoVerdict("unreadable")
        return alphabetical(query)

    asked = [*pairs_of(*range(6)), *pairs_of(*range(6), case=1), *pairs_of(5, 4, case=1)]
    ranking = await run(orderer(act=act), Script(asked), tmp_path / "j")
    assert (ranking.stopped, ranking.spent.failures) == ("done", 1)
    ranking = await run(orderer(), script := Script(asked), tmp_path / "j", retry_failed=True)
    assert ranking.spent.calls == 1
    assert [reply.retried for reply in script.seen] == [1] * 15 + [0] * 16


async def test_a_group_leaves_out_a_live_answer_that_failed(tmp_path):
    class ByLength(AnswerOracle):
        answers_per_call = 4

        async def compare(self, query):
            return [len(self.answer(item, query.case)[0]) for item in query.items]

    def attempt(method, seed):
        prompts = {id: Prompt(id, (f"Question {id}",)) for id in "01"}
        answers = {name: dict.fromkeys(prompts, (name,)) for name in ("a", "bb", "ccc")}
        data = Dataset(prompts, answers, {"live": Writer("live", refuses="0")})
        options = {"budget": Budget(calls=9), "journal": tmp_path / "j", "seed": seed}
        return rank(["a", "live", "bb", "ccc"], ByLength("judge", data), method=method, **options)

    asked = [*pairs_of(0, 1, 2, 3), *pairs_of(0, 1, 2, 3, case=1)]
    ranking = await attempt(script := Script(asked), 0)
    assert [one.failed for one in script.seen] == [1, 0, 0, 1, 1, 0] + [0] * 6
    assert ranking.spent.oracles["judge"].calls == 2
    await attempt(method := Witness(), 1)
    assert sorted(method.problem.stored) == sorted(script.seen)


def test_simulate_settles_a_group_as_rank_does():
    oracle, script = orderer(), Script(pairs_of(3, 0, 2, 1))
    oracle.compare_now = alphabetical
    instance = Instance(ITEMS, [oracle], dict.fromkeys(ITEMS, 0))
    assert simulate(script, instance, seeds=1).calls == 1
    assert len(script.seen) == 6 and right(script.seen)


@pytest.mark.parametrize("nonsense", [1.0, ["a", "b", "c"], [1, 2], [1, 2, float("nan")]], ids=repr)
async def test_anything_but_a_number_for_each_item_is_an_error(nonsense):
    with pytest.raises(BadVerdict, match="a number for each"):
        await run(orderer(act=lambda query: nonsense), Script(pairs_of(0, 1, 2)))


@pytest.mark.parametrize("shown", [(1, 0, 2), (0, 2, 3), (0, 1, 1), (0, 1, 9)])
async def test_a_group_must_hold_its_pair_in_order(shown):
    with pytest.raises(MethodError):
        await run(orderer(), Script([Request(0, 0, 1, 0, shown=shown)]))


async def test_the_contract_check_asks_one_whole_group():
    await check_oracle(oracle := orderer(), ITEMS)
    assert tuple(ITEMS) in [query.shown for query in oracle.queries]
