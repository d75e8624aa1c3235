import asyncio

import anyio
import looptime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmo_async import Budget, Cost, InputError, NoVerdict, Retry, TryAgain, Verdict, rank
from rmo_async.journal.reader import read_spend
from rmo_async.stats.seeds import nth_uniform
from tests.scheduler.parts import PAIR, Probe, draws


class Shop(Probe):
    """Keeps its own bill, in cents. A call costs up to 4, and a faulty one costs too."""

    def __init__(self, name="shop", faults=0.2, **options):
        def delay(query):
            return 0.1 + nth_uniform(query.seed, 10 + query.attempt)

        super().__init__(name, delay=delay, act=self._serve, usd_per_call=0.04, **options)
        self.faults, self.cents = faults, 0

    def _serve(self, query):
        cents = 1 + int(4 * nth_uniform(query.seed, 20 + query.attempt))
        self.cents += cents
        luck = nth_uniform(query.seed, 30 + query.attempt) / max(self.faults, 1e-9)
        if luck < 0.8:
            raise TryAgain("dropped")
        if luck < 1:
            raise NoVerdict("unreadable", cost=Cost(cents / 100))
        return Verdict(nth_uniform(query.seed, 0), usd=cents / 100)


@pytest.mark.looptime
@pytest.mark.parametrize("budget", [Budget(calls=1000), Budget(usd=25), Budget(calls=700, usd=20)])
async def test_the_cap_holds_at_concurrency_256_with_faults(budget):
    shop = Shop(concurrency=256)
    ranking = await rank(PAIR, [shop], method=draws(3000, ahead=600), budget=budget)
    assert ranking.stopped == "budget"
    assert shop.most_active == 256
    assert len(shop.queries) == ranking.spent.calls <= (budget.calls or 10**9)
    assert shop.cents / 100 <= ranking.spent.usd <= (budget.usd or 10**9)
    assert ranking.spent.calls == budget.calls or ranking.spent.usd > budget.usd - 0.04
    assert ranking.spent.retries > 50


def on_virtual_clock(call):
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        return runner.run(call)


@settings(max_examples=25)
@given(
    calls=st.none() | st.integers(0, 120),
    cents=st.integers(0, 300),
    own_calls=st.none() | st.integers(0, 60),
    concurrency=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    ahead=st.integers(1, 80),
    faults=st.sampled_from([0, 0.3]),
    seed=st.integers(0, 1000),
)
def test_any_run_stays_within_its_caps_and_sees_a_prefix_of_the_uncapped_one(
    calls, cents, own_calls, concurrency, ahead, faults, seed
):
    def run(budget, own):
        shops = [
            Shop(f"shop-{n}", faults, concurrency=slots, budget=own if n == 0 else None)
            for n, slots in enumerate(concurrency)
        ]
        script = draws(80, ahead, len(shops))
        ranking = on_virtual_clock(rank(PAIR, shops, method=script, budget=budget, seed=seed))
        return shops, script.seen, ranking

    _, everything, _ = run(Budget(calls=10**6), None)
    shops, seen, ranking = run(Budget(calls=calls, usd=cents / 100), Budget(calls=own_calls))
    assert seen == everything[: len(seen)]
    assert (ranking.stopped == "done") == (len(seen) == 80) or ranking.stopped == "oracle-failed"
    assert sum(shop.cents for shop in shops) <= round(ranking.spent.usd * 100) <= cents
    assert sum(len(shop.queries) for shop in shops) == ranking.spent.calls
    assert calls is None or ranking.spent.calls <= calls
    assert own_calls is None or len(shops[0].queries) <= own_calls
    assert all(shop.most_active <= shop.concurrency for shop in shops)


@pytest.mark.looptime
async def test_a_fast_oracle_cannot_take_the_money_of_older_requests():
    slow, fast = Probe("slow", delay=10, concurrency=1), Probe("fast", concurrency=50)
    script = draws(100, oracles=2)
    await rank(PAIR, [slow, fast], method=script, budget=Budget(calls=20))
    assert (len(slow.queries), len(fast.queries), len(script.seen)) == (10, 10, 20)


async def test_an_unaffordable_request_ends_the_run_and_is_not_skipped():
    dear, cheap = Probe("dear", usd_per_call=1), Probe("cheap", usd_per_call=0.01)
    ranking = await rank(PAIR, [dear, cheap], method=draws(20, oracles=2), budget=Budget(usd=2.5))
    assert (len(dear.queries), len(cheap.queries)) == (2, 2)
    assert (ranking.stopped, ranking.spent.usd) == ("budget", 2.02)
    assert "$2.5" in ranking.cause


async def test_a_cap_that_is_a_whole_number_of_calls_is_spent_to_the_last():
    ranking = await rank(PAIR, [Probe(usd_per_call=0.1)], method=draws(9), budget=Budget(usd=0.3))
    assert (ranking.spent.calls, ranking.spent.usd) == (3, 0.3)


@pytest.mark.parametrize(("per", "second_run"), [("journal", 0), ("run", 10)])
async def test_a_cap_covers_the_journal_unless_it_is_per_run(tmp_path, per, second_run):
    for _ in range(2):
        budget, script = Budget(calls=10, per=per), draws(50)
        ranking = await rank(PAIR, [Probe()], method=script, budget=budget, journal=tmp_path / "j")
    assert (ranking.spent.calls, ranking.spent.reused) == (second_run, 10)
    assert len(script.seen) == read_spend(tmp_path / "j").calls == 10 + second_run
    assert ranking.spent_in_journal.calls == 10 + second_run


@pytest.mark.looptime
async def test_a_timeout_is_charged_its_reservation():
    oracle = Probe(delay=100, timeout=1, usd_per_call=0.5, retry=Retry(attempts=3))
    ranking = await rank(PAIR, [oracle], method=draws(1), budget=Budget(usd=10))
    assert (ranking.spent.calls, ranking.spent.usd, ranking.spent.failures) == (3, 1.5, 1)


async def test_an_oracle_that_understates_its_price_is_held_to_what_it_really_charges():
    oracle = Probe(usd_per_call=0.01, concurrency=1, act=lambda query: Verdict(1, usd=0.3))
    ranking = await rank(PAIR, [oracle], method=draws(50), budget=Budget(usd=1))
    assert ranking.spent.usd == 0.9


@pytest.mark.looptime
@pytest.mark.parametrize("delay", [3, 1000])
async def test_seconds_are_a_hard_cap(delay):
    oracle, started = Probe(delay=delay, timeout=None), anyio.current_time()
    ranking = await rank(PAIR, [oracle], method=draws(1000), budget=Budget(seconds=20))
    assert ranking.stopped == "budget"
    assert 15 <= anyio.current_time() - started <= 20
    assert len(oracle.answered) == (len(oracle.queries) if delay == 3 else 0)


@pytest.mark.parametrize(
    ("options", "budget", "message"),
    [
        ({"usd_per_call": 0.01}, None, "has no budget"),
        ({}, Budget(usd=5), "price of 'probe' is unknown"),
        ({"budget": Budget(usd=5)}, None, "price of 'probe' is unknown"),
    ],
)
async def test_spending_that_nothing_holds_is_refused_before_any_call(options, budget, message):
    oracle = Probe(**options)
    with pytest.raises(InputError, match=message):
        await rank(PAIR, [oracle], method=draws(5), budget=budget)
    assert not oracle.queries


async def test_an_overdrawn_budget_allows_no_call_that_claims_to_be_free(tmp_path):
    for _ in range(3):
        oracle = Probe(usd_per_call=0, act=lambda query: Verdict(1, usd=0.3))
        await rank(PAIR, oracle, method=draws(50), budget=Budget(usd=1), journal=tmp_path / "j")
    assert not oracle.queries


def unpriced(usd, **options):
    oracle = Probe(act=lambda query: Verdict(1, usd=usd(query)), delay=1, concurrency=64, **options)
    oracle.price_is_a_guess = True
    return oracle


@pytest.mark.looptime
async def test_one_call_finds_out_that_an_oracle_with_no_price_costs_money(tmp_path):
    oracle = unpriced(lambda _: 0.4)
    with pytest.raises(InputError, match=r"reported a cost of \$0.4, and the run has no budget"):
        await rank(PAIR, oracle, method=draws(500), journal=tmp_path / "j")
    assert len(oracle.queries) == 1 and read_spend(tmp_path / "j").usd == 0.4
    free = unpriced(lambda _: None)
    assert (await rank(PAIR, free, method=draws(500))).stopped == "done"
    assert (free.times[1] - free.times[0], free.most_active) == (pytest.approx(1), 64)


@pytest.mark.looptime
async def test_the_cap_holds_for_an_oracle_that_was_taken_to_be_free(tmp_path):
    for _ in range(3):
        oracle = unpriced(lambda query: 0.02 + 0.02 * nth_uniform(query.seed, 1), usd_per_call=0)
        budget, journal = Budget(usd=1), tmp_path / "j"
        ranking = await rank(PAIR, oracle, method=draws(500), budget=budget, journal=journal)
        assert ranking.stopped == "budget" and 0.9 < ranking.spent_in_journal.usd <= 1
    assert not oracle.queries


@pytest.mark.looptime
async def test_reservations_of_unknown_outcome_are_kept_apart(tmp_path):
    shop = Shop()
    options = {"budget": Budget(usd=50), "journal": tmp_path / "j"}
    spent = (await rank(PAIR, shop, method=draws(200), **options)).spent
    dropped = len(shop.queries) - len(shop.answered) - spent.failures
    assert spent.calls_unknown >= dropped > 10
    assert spent.usd_unknown == pytest.approx(0.04 * spent.calls_unknown)
    assert read_spend(tmp_path / "j") == spent
