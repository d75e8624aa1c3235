import asyncio
import threading

import anyio
import pytest

from rmo_adapters import Scorer
from rmo_async import (
    Budget,
    Cost,
    Dataset,
    FunctionOracle,
    InputError,
    Instance,
    NoVerdict,
    Retry,
    Verdict,
    rank,
    simulate,
)
from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.data.dataset import Candidate, Prompt
from rmo_async.protocol import Request
from tests.scheduler.parts import PAIR, Probe, Script, cells, draws


class Writer(Candidate):
    def __init__(self, name, refuses=(), **options):
        super().__init__(name, usd_per_call=0.1, **options)
        self.refuses, self.asked = refuses, []

    def identity(self):
        return {}

    async def answer(self, context, prompt):
        async def send():
            self.asked.append(prompt.id)
            await anyio.sleep(1)
            if prompt.id in self.refuses:
                raise NoVerdict("refused")
            return f"{self.name} on {prompt.id}", Cost(0.1)

        return (await context.buy(self, f"{self.name} {prompt.id}", Cost(0.1), send),)


class Longer(AnswerOracle):
    async def compare(self, query):
        left, right = self.lengths(query)
        return float(left > right)


def live_run(writer, journal, budget=None, **options):
    prompts = {str(n): Prompt(str(n), (f"question {n}",)) for n in range(6)}
    answers = {name: {id: (name + id,) for id in prompts} for name in ("b", "cc")}
    data = Dataset(prompts, answers, {writer.name: writer})
    judge = Longer("judge", data, usd_per_call=0.01)
    budget = budget or Budget(usd=9)
    return rank(data.models, [judge], tolerance=0, budget=budget, journal=journal, **options)


@pytest.mark.looptime
async def test_a_live_answer_is_bought_once_under_its_version_and_the_same_budget(tmp_path):
    writer = Writer("live")
    ranking = await live_run(writer, tmp_path / "j")
    assert ranking.order == ["live", "cc", "b"]
    assert sorted(writer.asked) == sorted(set(writer.asked))
    judged = ranking.spent.oracles["judge"].calls
    assert ranking.spent.usd == pytest.approx(0.1 * len(writer.asked) + 0.01 * judged)
    assert (await live_run(Writer("live"), tmp_path / "j")).spent.calls == 0
    newer = await live_run(Writer("live", version="2"), tmp_path / "j")
    assert newer.spent.oracles["live"].calls == len(writer.asked)
    # The answers are the same, so their verdicts stand. A new job may choose a few other cells.
    assert newer.spent.oracles["judge"].reused > judged / 2 > newer.spent.oracles["judge"].calls


@pytest.mark.looptime
@pytest.mark.parametrize("usd", [0, 0.05, 0.15, 0.33, 0.62])
async def test_live_answers_stop_at_the_cap(usd):
    ranking = await live_run(Writer("live"), None, Budget(usd=usd))
    assert ranking.stopped == "budget"
    assert usd - 0.1 < ranking.spent.usd <= usd


@pytest.mark.looptime
async def test_an_answer_that_failed_is_asked_for_once_under_each_setting(tmp_path):
    writer = Writer("live", refuses="012")
    first = await live_run(writer, tmp_path / "j")
    assert first.health["judge"].failures
    assert sorted(writer.asked) == sorted(set(writer.asked))
    assert (await live_run(Writer("live"), tmp_path / "j")).spent.calls == 0
    second = await live_run(Writer("live", timeout=900), tmp_path / "j")
    assert ("live", "cc") in second.proven - first.proven


async def test_a_later_job_is_told_of_the_cells_whose_live_answer_failed(tmp_path):
    def stored_failures(problem):
        counts.append(sum(reply.failed for reply in problem.stored))
        yield from ()
        return range(problem.size)

    counts, first = [], await live_run(Writer("live", refuses="012"), tmp_path / "j")
    for writer in (Writer("live", refuses="012"), Writer("live", refuses="012", version="2")):
        await live_run(writer, tmp_path / "j", method=stored_failures)
    assert counts == [first.health["judge"].failures, 0] != [0, 0]


async def test_identical_answers_tie_at_no_cost():
    data = Dataset.from_texts({"a": "same", "b": "same"})
    ranking = await rank(PAIR, [Longer("judge", data)], tolerance=0, budget=Budget(calls=0))
    assert (ranking.stopped, ranking.spent.calls, ranking.proven) == ("done", 0, set())
    assert ranking.health["judge"].ties == 2


@pytest.mark.looptime
async def test_a_patient_oracle_never_times_out_and_pays_only_for_answers(tmp_path):
    class Person(Probe):
        by_people = True

    person = Person(delay=lambda query: 900 * (1 + query.case), cases=range(8), usd_per_call=1)
    budget = Budget(usd=100, seconds=2000)
    ranking = await rank(PAIR, [person], method=cells(8), budget=budget, journal=tmp_path / "j")
    assert (len(person.queries), ranking.spent.calls, ranking.spent_in_journal.usd) == (8, 2, 2)


async def test_a_verdict_recorded_from_outside_compare_counts_once():
    class Recorder(Probe):
        async def open(self, context):
            self.context = context

        async def compare(self, query):
            self.stored = [
                self.context.record(self, query, Verdict(score), {"receipt": str(score)})
                for score in (1, 0)
            ]
            self.receipt = self.context.load(self, "receipt")
            return 0.25

    oracle, script = Recorder(usd_per_call=1), draws(1)
    ranking = await rank(PAIR, [oracle], method=script, budget=Budget(usd=5))
    assert (oracle.stored, script.seen[0].total, ranking.spent.usd) == ([True, False], 1, 1)
    assert oracle.receipt == "1"


async def test_an_error_in_open_comes_before_any_call_and_closes_the_others():
    class Tidy(Probe):
        async def close(self):
            self.closed = True

    class Unready(Probe):
        async def open(self, context):
            raise InputError("port in use")

    tidy = Tidy("tidy")
    with pytest.raises(InputError, match="port in use"):
        await rank(PAIR, [tidy, Unready()], method=draws(5))
    assert tidy.closed and not tidy.queries


async def test_plain_functions_are_oracles():
    async def by_length(query):
        return len(query.left) > len(query.right)

    for function in (by_length, lambda query: len(query.left) > len(query.right)):
        assert (await rank(["bb", "a", "ccc"], function)).order == ["ccc", "bb", "a"]


async def test_a_sync_function_gets_as_many_threads_as_its_concurrency():
    everyone = threading.Barrier(48, timeout=60)
    oracle = FunctionOracle(lambda query: everyone.wait() % 2, concurrency=48, usd_per_call=0)
    assert (await rank(PAIR, [oracle], method=draws(48))).stopped == "done"


async def test_health_shows_position_bias_but_not_a_better_item_shown_first():

    requests = [Request(oracle, 0, 1) for oracle in (0, 1) for _ in range(90)]
    requests += [Request(oracle, 1, 0) for oracle in (0, 1) for _ in range(30)]
    fair, biased = Probe("fair", act=lambda q: q.left == "a"), Probe("biased", act=lambda _: 1)
    health = (await rank(PAIR, [fair, biased], method=Script(requests))).health
    assert health["fair"].first_wins.value == 0.5
    assert health["biased"].first_wins.low > 0.9


@pytest.mark.looptime
async def test_a_live_model_that_never_answers_is_named_as_the_cause():
    ranking = await live_run(Writer("live", refuses="012345"), None)
    assert ranking.stopped == "oracle-failed"
    assert ranking.cause == "'live' gave no answer at all: refused"


@pytest.mark.looptime
async def test_the_time_limit_holds_while_an_oracle_opens():
    class Stuck(Probe):
        async def open(self, context):
            await anyio.sleep_forever()

    assert (await rank(PAIR, Stuck(), budget=Budget(seconds=5))).stopped == "budget"


@pytest.mark.looptime
async def test_only_an_oracle_with_no_state_serves_two_runs_at_once():
    class Stateful(Probe):
        async def close(self):
            pass

    async def twice(oracle):
        runs = [rank(PAIR, oracle, method=draws(4), seed=seed) for seed in range(2)]
        return await asyncio.gather(*runs, return_exceptions=True)

    assert [run.spent.calls for run in await twice(Probe(delay=1))] == [4, 4]
    first, second = await twice(Stateful(delay=1))
    assert first.stopped == "done" and "in use by another run" in str(second)


async def test_a_stated_worst_case_needs_a_budget_too():
    class Dear(Probe):
        def worst_case(self, query):
            return Cost(0.5)

    oracle = Dear()
    with pytest.raises(InputError, match="has no budget"):
        await rank(PAIR, oracle)
    assert not oracle.queries


async def test_a_sync_function_that_times_out_still_holds_its_slot():
    release, started = threading.Event(), []
    oracle = FunctionOracle(
        lambda query: started.append(query) or release.wait(60),
        concurrency=2,
        timeout=0.02,
        retry=Retry(first_delay=0, max_outage=0),
        usd_per_call=0,
    )
    await rank(PAIR, oracle, method=draws(4))
    release.set()
    assert 1 <= len(started) <= 2


def test_simulate_drives_a_free_oracle_that_must_be_opened_and_refuses_a_paid_one():
    data, truth = Dataset.from_texts({"a": "longer", "b": "short"}), {"a": 1, "b": 0}

    def case(**options):
        scorer = Scorer("reward", data, lambda batch: [len(text) for _, text in batch], **options)
        return Instance(PAIR, [scorer], truth, truth)

    assert simulate("win-rate", case(), seeds=2).success_rate == 1
    with pytest.raises(InputError, match="cost money"):
        simulate("win-rate", case(usd_per_call=0.01), budget=Budget(usd=1))


async def test_an_oracle_hears_that_the_run_is_over_even_if_it_never_began():
    oracle, heard = Probe(usd_per_call=1), []
    oracle.finished = lambda: heard.append(True)
    with pytest.raises(InputError, match="no budget"):
        await rank(PAIR, iter([oracle]))
    assert heard == [True]
