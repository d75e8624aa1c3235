"""A step that is not patient goes on without a slow reply, and the reply still counts."""

import anyio
import pytest

from rmo_async import Budget, rank
from rmo_async.protocol import Estimate, Request, Step
from tests.scheduler.parts import PAIR, Probe

pytestmark = pytest.mark.looptime


class Hasty:
    """Asks for ten cells at a time, and returns without waiting for the overdue."""

    def __init__(self, rounds=5, patient=False):
        self.rounds, self.patient = rounds, patient

    def __call__(self, problem):
        self.sent, self.times = [], []

        def final_answer(late):
            self.late = [reply.request.case for reply in late]
            return Estimate([0, 1])

        problem.conclude_with(final_answer)
        for first in range(0, 10 * self.rounds, 10):
            ask = [Request(0, 0, 1, case) for case in range(first, first + 10)]
            replies = yield Step(ask, 10, patient=self.patient)
            self.sent += [reply.request.case for reply in replies]
        return Estimate([0, 1])


def slow_at(case, seconds, usual=10, **options):
    def delay(query):
        return seconds if query.case == case else usual

    return Probe(cases=range(100), delay=delay, concurrency=16, timeout=None, **options)


async def test_a_slow_reply_comes_with_a_later_step():
    ranking = await rank(PAIR, slow_at(3, 45), method=(method := Hasty()))
    assert method.sent[:9] == [0, 1, 2, *range(4, 10)] and 10 < method.sent.index(3) < 40
    assert sorted(method.sent + method.late) == list(range(50))
    assert ranking.seconds == pytest.approx(30 + 4 * 10, abs=0.1)


async def test_a_finished_run_waits_for_the_slow_reply_and_counts_it():
    ranking = await rank(PAIR, slow_at(3, 500), method=(method := Hasty()))
    assert (method.late, ranking.stopped, ranking.health["probe"].verdicts) == ([3], "done", 50)
    assert ranking.seconds == pytest.approx(500, abs=0.1)


async def test_it_also_waits_for_one_that_has_to_be_sent_again():
    oracle = slow_at(3, 500)
    oracle.delay, oracle.timeout = lambda q: 500 if (q.case, q.attempt) == (3, 1) else 10, 300
    await rank(PAIR, oracle, method=(method := Hasty()))
    assert method.late == [3]


@pytest.mark.parametrize(("patient", "usual", "slow"), [(True, 10, 500), (False, 0.001, 1.5)])
async def test_order_is_kept_for_a_patient_step_and_for_a_brief_delay(patient, usual, slow):
    await rank(PAIR, slow_at(3, slow, usual), method=(method := Hasty(patient=patient)))
    assert method.sent == list(range(50))


async def test_a_spent_budget_ends_a_run_whose_last_requests_were_passed_over():
    ranking = await rank(PAIR, slow_at(3, 500), method=Hasty(), budget=Budget(calls=14))
    assert (ranking.stopped, ranking.health["probe"].verdicts) == ("budget", 14)


async def test_nobody_waits_for_a_person_who_has_gone():
    oracle = slow_at(3, 10**9)
    oracle.by_people = True
    ranking = await rank(PAIR, oracle, method=(method := Hasty(rounds=1)))
    assert 3 not in method.sent + method.late and ranking.seconds < 11


async def test_an_idle_person_gets_more_from_a_method_that_has_more():
    class Person(Probe):
        by_people = True

        async def open(self, context):
            async def work():
                for _ in range(3):
                    await anyio.sleep(1)
                    await context.ask_more(self)
                    open_tasks.append(self.active)

            context.spawn(work)

    def trickle(problem):
        for case in range(3):
            assert not (yield Step([Request(0, 0, 1, case)], 1, has_more=case < 2)) or case == 2
        return [0, 1]

    open_tasks = []
    await rank(PAIR, Person(cases=range(9), delay=100), method=trickle)
    assert open_tasks == [2, 3, 3]
