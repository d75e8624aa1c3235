"""Instances built to draw a false proof. Each takes a seed, and holds exact ties."""

import asyncio
from collections.abc import Callable
from itertools import permutations
from typing import NamedTuple

import anyio
import looptime
import numpy as np

from benchmarks.win_rate.recorded import full_table
from rmo_adapters import Bernoulli, Replay, families
from rmo_async import Instance, Oracle, Query, Ranking, rank, simulate
from rmo_async.methods.win_rate import WinRate
from rmo_async.oracles.faults import NoVerdict
from rmo_async.stats.seeds import nth_uniform

DELTA = 0.2
ITEMS = list("abcd")
TIED = dict.fromkeys(ITEMS, 0.5)


class Scores(Oracle):
    """`scores[left, right, prompt]`, after a wait of up to `latency` if the later item wins."""

    def __init__(self, name, scores, latency=0.0, **options):
        super().__init__(name, **options)
        self.scores, self.latency = np.asarray(scores, float), latency
        self.items = [chr(ord("a") + number) for number in range(len(self.scores))]
        self._cases = range(self.scores.shape[2])

    def cases(self, left, right):
        return self._cases

    def compare_now(self, query: Query) -> float:
        return self.scores.item(ord(query.left) - ord("a"), ord(query.right) - ord("a"), query.case)

    async def compare(self, query: Query) -> float:
        score = self.compare_now(query)
        earlier_wins = score if query.left < query.right else 1 - score
        await anyio.sleep(self.latency * (1 - earlier_wins) * nth_uniform(query.seed, 0))
        return score


class Partial(Oracle):
    """A fair coin, but for the losses of "a": they come late, and a share of them fail."""

    def __init__(self, failures):
        super().__init__("partial", concurrency=64)
        self.failures = failures

    def _a_loses(self, query: Query) -> bool:
        return (query.right if nth_uniform(query.seed, 0) < 0.5 else query.left) == "a"

    def compare_now(self, query: Query) -> float:
        if self._a_loses(query) and nth_uniform(query.seed, 1) < self.failures:
            raise NoVerdict("too long to judge")
        return float(nth_uniform(query.seed, 0) < 0.5)

    async def compare(self, query: Query) -> float:
        if self._a_loses(query):
            await anyio.sleep(10)
        return self.compare_now(query)


def equal_items(seed):
    return families.equal(4, 1, seed, gap=0)


def tasks_disagree(seed):
    """One sharp task has one order, and three mild ones together cancel it."""
    return families.from_gaps(np.multiply.outer([0.45, -0.15, -0.15, -0.15], np.ones((4, 4))), seed)


def cycle(seed):
    return families.from_gaps([[[0, 0.4, -0.4], [0, 0, 0.4], [0, 0, 0]]], seed)


def first_answer_favoured(seed):
    return families.equal(4, 1, seed, gap=0, position_bias=0.6)


def slow_losses(seed):
    return Instance(ITEMS[:3], [Partial(failures=0)], win_rates=TIED)


def failed_losses(seed):
    return Instance(ITEMS[:3], [Partial(failures=0.5)], win_rates=TIED)


def _balanced(seed, prompts):
    """Random verdicts in which every pair, and so every item, ties exactly."""
    halves = np.broadcast_to(np.arange(prompts) % 2, (4, 4, prompts))
    return np.random.default_rng(seed).permuted(halves, axis=2)


def small_tied_table(seed):
    oracle = Scores("table", _balanced(seed, 14), latency=5, concurrency=256)
    return Instance(ITEMS, [oracle], win_rates=TIED)


def cycles_on_each_prompt(seed):
    """On each prompt five items beat each other in a ring, which no strengths can describe."""
    places = np.random.default_rng(seed).permuted(np.tile(np.arange(5), (100, 1)), axis=1).T
    ring = (places[:, None] - places) % 5 >= 3
    oracle = Scores("rings", ring)
    return full_table(oracle.items, [oracle])


def a_few_prompts_reverse(seed):
    """Nine prompts in ten give one order narrowly, and the tenth reverses it in a rout."""
    lead = np.sign(np.arange(4) - np.arange(4)[:, None])[:, :, None]
    routs = np.random.default_rng(seed).permutation(300) < 30
    oracle = Scores("routs", 0.5 + lead * np.where(routs, -0.45, 0.05))
    return full_table(ITEMS, [oracle])


def lying_helper(seed):
    """The judge's table ties. The helper copies it, but has "a" win everything and "d" nothing."""
    truth = _balanced(seed, 150)
    lies = truth.copy()
    lies[3], lies[:, 3], lies[0], lies[:, 0] = 0, 1, 1, 0
    return full_table(ITEMS, [Scores("judge", truth), Scores("liar", lies, weight=0)])


def finite_and_unlimited(seed):
    """A table and a simulator, unequal in weight, whose orders cancel."""
    lead = np.sign(np.arange(4) - np.arange(4)[:, None])
    rows = [
        (ITEMS[i], ITEMS[j], float(vote < 50 + 30 * lead[i, j]))
        for i, j in permutations(range(4), 2)
        for vote in range(100)
    ]
    oracles = [
        Replay.from_votes("table", rows),
        Bernoulli("dice", ITEMS, 0.5 - 0.1 * lead, weight=3),
    ]
    return Instance(ITEMS, oracles, win_rates=TIED)


class Trap(NamedTuple):
    build: Callable[[int], Instance]
    tolerance: float = 0.15
    timed: bool = False
    """Whether it needs the real scheduler, with calls that take time."""


TRAPS = {
    "equal items": Trap(equal_items),
    "tasks that disagree": Trap(tasks_disagree),
    "a cycle": Trap(cycle),
    "the first answer is favoured": Trap(first_answer_favoured),
    "one item's losses are slow": Trap(slow_losses, 0.25, timed=True),
    "one item's losses are slow, and half fail": Trap(failed_losses, 0.3, timed=True),
    "a small tied table, many calls in flight": Trap(small_tied_table, 0, timed=True),
    "a cycle on each prompt": Trap(cycles_on_each_prompt),
    "a few prompts reverse the order": Trap(a_few_prompts_reverse, 0.08),
    "a lying helper": Trap(lying_helper),
    "a table beside a simulator": Trap(finite_and_unlimited),
}


def on_a_virtual_clock(coroutine):
    """Returns its result, and the seconds that it would have taken."""
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(start=0)) as runner:
        return runner.run(coroutine), runner.get_loop().time()


class Outcome(NamedTuple):
    ranking: Ranking
    false_claim: bool
    """At any step. A full table refutes false claims in the end, but a budget could stop sooner."""
    missed_win_rate: bool


def run(trap: Trap, seed: int) -> Outcome:
    instance = trap.build(seed)
    truth = np.array([instance.win_rates[item] for item in instance.items])
    false_claims, misses = [], []

    def watched(problem):
        routine, replies = WinRate()(problem), None
        try:
            while True:
                step = routine.send(replies)
                look(problem.best_so_far())
                replies = yield step
        except StopIteration as stop:
            look(stop.value)
            return stop.value

    def look(estimate):
        rates = [(instance.win_rates[x], row.win_rate) for x, row in estimate.standings.items()]
        false_claims.append(any(truth[a] <= truth[b] + 1e-11 for a, b in estimate.proven))
        misses.append(any(not x.low - 1e-9 <= true <= x.high + 1e-9 for true, x in rates))

    options = {"delta": DELTA, "tolerance": trap.tolerance, "until": "proven"}
    if trap.timed:
        ranking, _ = on_a_virtual_clock(
            rank(instance.items, instance.oracles, method=watched, seed=seed, **options)
        )
    else:
        ranking = simulate(watched, instance, seeds=[seed], **options).trials[0].ranking
    return Outcome(ranking, any(false_claims), any(misses))
