import asyncio
import itertools
import time

import pytest

from rmo_adapters import Bernoulli
from rmo_async import Cost, InputError, NoVerdict, Oracle, Verdict
from rmo_async.oracles.service import Service
from rmo_async.testing import ContractError, check_oracle, check_oracle_sync

ITEMS = ["a", "b", "c"]


class Sound(Oracle):
    calls = 0
    closed = False

    def cases(self, left, right):
        return ["p", "q", "r"]

    async def compare(self, query):
        self.calls += 1
        await asyncio.sleep(0)
        return float(query.left < query.right)

    async def close(self):
        self.closed = True


def but(**hooks):
    return type("Broken", (Sound,), hooks)("broken")


def returning(outcome):
    async def compare(self, query):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return compare


async def blocks(self, query):
    time.sleep(0.025)
    return float(query.left < query.right)


async def swallows(self, query):
    try:
        await asyncio.sleep(0.001)
    except BaseException:
        return 0.5
    return float(query.left < query.right)


async def hangs(self, query):
    await asyncio.Event().wait()


async def inverted(self, query):
    return float(query.left > query.right)


async def overspends(self, query):
    return Verdict(float(query.left < query.right), usd=0.5)


async def fails(self, *_):
    raise OSError("no socket")


async def buys_from_a_stranger(self, query):
    async def send():
        return "text", Cost(0.0)

    await self.context.buy(Service("stranger"), "key", Cost(0.0), send)


async def keeps_context(self, context):
    self.context = context


async def spawns_a_failure(self, context):
    context.spawn(lambda: fails(self))


ticks = itertools.count()

BROKEN = [
    ("construction", but(__init__=lambda self, name: None), "super().__init__"),
    ("construction", but(compare=lambda self, query: 1.0), "must be async"),
    ("close", but(close=lambda self: None), "async def close"),
    ("compare", but(compare=Oracle.compare), "must define compare"),
    ("compare", but(compare=returning(KeyError("choices"))), "KeyError('choices')"),
    ("compare", but(compare=returning(NoVerdict("unreadable"))), "No call gave a verdict"),
    ("compare", but(compare=hangs), "took over"),
    ("score", but(compare=returning(7)), "returned 7"),
    ("score", but(compare=returning(None)), "returned None"),
    ("direction", but(compare=inverted), "'a' is better"),
    ("direction", but(compare=returning(1.0)), "with 'b' on the left"),
    ("blocking", but(compare=blocks), "holds the event loop"),
    ("cancellation", but(compare=swallows), "goes on when cancelled"),
    ("worst_case", but(compare=overspends, worst_case=lambda self, q: Cost(0.1)), "$0.5"),
    ("worst_case", but(price=0.1), "no worst case"),
    ("construction", but(cases=lambda self, left, right: {"p", "q"}), "cases() must return"),
    ("cases", but(cases=lambda self, left, right: ["p", "p"]), "repeated"),
    ("cases", but(cases=lambda self, left, right: [next(ticks)]), "different cases"),
    ("cases", but(cases=lambda self, left, right: []), "No pair"),
    ("cases", but(cases=lambda self, left, right: None if left == "a" else [1]), "every pair"),
    ("task", but(task=lambda self, case: 3), "3 is not text"),
    ("key", but(key=lambda self, q: repr((sorted(q[:2]), q.case))), "taken for the other's"),
    ("key", but(key=lambda self, q: repr(q[:2])), "taken for the other's"),
    ("key", but(key=lambda self, q: repr(q)), "attempt"),
    ("key", but(key=lambda self, q: repr((q[:3], blocks))), "next run"),
    ("fingerprint", but(fingerprint=lambda self: str(next(ticks))), "next run"),
    ("settings", but(settings=lambda self: {"api_key": "sk-1"}), "'api_key' would be published"),
    ("settings", but(settings=lambda self: {"client": object()}), "not JSON serializable"),
    ("open", but(open=fails), "no socket"),
    ("close", but(close=fails), "no socket"),
    ("spawn", but(open=spawns_a_failure), "no socket"),
    ("suppliers", but(prepares=True, open=keeps_context, prepare=buys_from_a_stranger), "stranger"),
]


@pytest.mark.parametrize(("rule", "oracle", "words"), BROKEN, ids=[case[2] for case in BROKEN])
async def test_a_broken_rule_is_named_and_no_other(rule, oracle, words):
    timeout = 0.05 if words == "took over" else 30
    with pytest.raises(ContractError) as caught:
        await check_oracle(oracle, ITEMS, better=("a", "b"), calls=6, timeout=timeout)
    assert list(caught.value.problems) == [rule]
    assert words in str(caught.value)
    assert "sk-1" not in str(caught.value)


async def test_all_problems_are_listed_together():
    with pytest.raises(ContractError) as caught:
        await check_oracle(but(compare=returning(-1), close=fails), ITEMS)
    assert set(caught.value.problems) == {"score", "close"}


@pytest.mark.parametrize("calls", [0, 1, 5])
async def test_a_sound_oracle_passes_within_its_calls_and_is_closed(calls):
    oracle = Sound("sound")
    await check_oracle(oracle, ITEMS, better=("a", "c"), calls=calls)
    assert (oracle.calls, oracle.closed) == (calls, True)


def test_functions_and_simulators_pass():
    check_oracle_sync(lambda query: query.left < query.right, ITEMS, better=("a", "b"))
    check_oracle_sync(Bernoulli("coin", ["a", "b"], [[0.5, 0.7], [0.3, 0.5]], latency=0.001))
    check_oracle_sync(Bernoulli("flaky", ["a", "b"], [[0.5, 0.7], [0.3, 0.5]], faults=0.3))


def test_a_bulk_sum_out_of_range_is_named():
    oracle = but(bulk=True, cases=Oracle.cases, compare_many=lambda self, query, draws: draws + 1)
    with pytest.raises(ContractError, match="compare_many"):
        check_oracle_sync(oracle, ITEMS)


def test_it_needs_two_items():
    with pytest.raises(InputError, match="two items"):
        check_oracle_sync(Sound("sound"))
