"""With the real scheduler and journal."""

import pytest

from benchmarks.anytime.speed import on_the_clock
from rmo_adapters import families
from rmo_async import Budget, NoVerdict, rank
from rmo_async.methods.anytime import RmoAnytime
from tests.anytime.cases import Scripted, alphabetical, only_ranking


def outcome(ranking):
    return ranking.order, ranking.proven, ranking.insights, ranking.head_to_head


@pytest.mark.looptime
@pytest.mark.parametrize("top", [None, 2])
async def test_latency_and_concurrency_change_nothing(top):
    expected = only_ranking(families.paper(8), top=top)
    for options in ({"latency": (0, 9), "concurrency": 2}, {"latency": 1, "concurrency": 200}):
        instance = families.paper(8, **options)
        ranking = await rank(instance.items, instance.oracles, method="rmo-anytime", top=top)
        assert outcome(ranking) == outcome(expected)


@pytest.mark.parametrize("top", [None, 2])
def test_looking_at_the_best_so_far_changes_nothing(top):
    def watched(problem):
        routine, replies = RmoAnytime()(problem), None
        while True:
            try:
                step = routine.send(replies)
            except StopIteration as stop:
                return stop.value
            assert sorted(problem.best_so_far().order) == list(range(problem.size))
            replies = yield step

    instance = families.paper(4)
    assert outcome(only_ranking(instance, watched, top=top)) == outcome(
        only_ranking(instance, top=top)
    )


async def test_a_raised_budget_keeps_the_plan_and_goes_on_to_a_proof(tmp_path):
    instance = families.uniform_noise(16, p=0.75)

    def run(calls):
        return rank(
            instance.items,
            instance.oracles,
            method="rmo-anytime",
            top=1,
            budget=Budget(calls=calls),
            journal=tmp_path / "run.db",
        )

    first, second = await run(200), await run(5_000)
    assert (first.stopped, first.proven) == ("budget", set())
    assert (second.stopped, second.spent.reused) == ("done", 200)
    assert second.rank_ranges[max(instance.items, key=instance.strengths.get)] == (1, 1)


@pytest.mark.parametrize("top", [None, 1])
async def test_failed_cells_are_asked_again_by_the_next_run(tmp_path, top):
    def flaky(query):
        if {query.left, query.right} == {"a", "b"}:
            raise NoVerdict("unreadable")
        return alphabetical(query)

    def run(score):
        oracle = Scripted(score, cases=lambda *_: range(2))
        oracle.repeatable, oracle.identity = True, dict
        return rank(list("abcd"), [oracle], method="rmo-anytime", top=top, journal=tmp_path / "j")

    first, second, third = await run(flaky), await run(alphabetical), await run(alphabetical)
    assert first.undecidable == {("a", "b")}
    assert (second.undecidable, second.rank_ranges["a"]) == (set(), (1, 1))
    assert (third.proven, third.spent.calls) == (second.proven, 0)


def test_the_slots_are_kept_busy():
    seconds, with_every_slot_busy = on_the_clock(seed=0)
    assert seconds <= 3 * with_every_slot_busy
