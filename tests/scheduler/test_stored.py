"""Every paid verdict counts, whichever job bought it."""

import asyncio
from dataclasses import replace

import pytest

from rmo_adapters import Scorer
from rmo_async import Budget, Dataset, NoVerdict, rank
from rmo_async.api import preview
from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.data.dataset import Prompt
from rmo_async.journal.reader import read_votes
from rmo_async.methods.win_rate import WinRate
from rmo_async.protocol import Estimate, Request, RunEnded, Step
from rmo_async.scheduler.job import Job
from rmo_async.stats.seeds import hash_seed
from tests.scheduler.parts import PAIR, Probe
from tests.scheduler.test_hooks import Writer


class Witness:
    """Asks for `requests`, waits for `wait` of them, and notes every verdict that it is shown."""

    def __init__(self, requests=(), wait=None, memo=""):
        self.requests, self.memo = list(requests), memo
        self.wait = len(self.requests) if wait is None else wait

    def __call__(self, problem):
        self.problem, self.sent = problem, []

        def final_answer(late):
            self.late = late
            problem.next_memo = self.memo
            return Estimate(range(problem.size))

        problem.conclude_with(final_answer)
        try:
            if self.requests:
                self.sent = yield Step(self.requests, self.wait)
        except RunEnded as ended:
            self.sent = ended.replies
        return Estimate(range(problem.size))


def cases(replies):
    return [reply.request.case for reply in replies]


def asking(*positions):
    return [Request(0, 0, 1, case) for case in positions]


class Noisy(AnswerOracle):
    async def compare(self, query):
        left, right = (len(turns[0]) + hash_seed(turns) % 9 for turns in self.answers(query))
        return float(left > right)


def dataset(models, prompts=20, first=0, **live):
    ids = {str(n): Prompt(str(n), (f"Question {first + n}?",)) for n in range(prompts)}
    answers = {
        model: {id: (f"{'word ' * int(model[1])}{one.turns[0]}",) for id, one in ids.items()}
        for model in models
    }
    return Dataset(ids, answers, live)


JUDGES = {
    "judge": lambda data: Noisy("judge", data, usd_per_call=0.01),
    "scorer": lambda data: Scorer(
        "reward",
        data,
        lambda batch: [len(text) for _, text in batch],
        usd_per_call=0.01,
        timeout=None,
    ),
}


@pytest.mark.looptime
@pytest.mark.parametrize("kind", ["judge", "scorer", "live", "unlimited"])
async def test_a_finished_job_buys_nothing_and_a_new_model_loses_no_verdict(tmp_path, kind):
    async def run(models, calls=None):
        if kind == "unlimited":
            oracle = Probe(act=lambda query: query.left > query.right, usd_per_call=0.01)
        else:
            live = {"live": Writer("live")} if kind == "live" else {}
            oracle = JUDGES.get(kind, JUDGES["judge"])(dataset(models, **live))
            models = oracle.data.models
        budget = Budget(calls=calls or 10**6)
        return await rank(models, oracle, budget=budget, journal=tmp_path / "j")

    first = await run(["m1", "m2", "m3"])
    paid = {vote[:4] for vote in read_votes(tmp_path / "j")}
    again = await run(["m1", "m2", "m3"])
    assert (again.spent.calls, again.order, again.standings) == (0, first.order, first.standings)
    more = await run(["m0", "m1", "m2", "m3"], calls=first.spent.calls)
    assert (more.stopped, more.spent.calls, more.unranked) == ("budget", 0, ["m0"])
    assert more.order == [*first.order, "m0"]
    assert more.spent.reused == first.spent.calls
    assert {vote[:4] for vote in read_votes(tmp_path / "j")} >= paid


async def test_a_finished_jobs_look_ahead_is_not_bought_by_a_replay(tmp_path):
    def hasty(problem):
        yield Step(asking(*range(50)), 1)
        for _ in range(3):
            yield Step([], 1)
        return [0, 1]

    calls = []
    for _ in range(3):
        oracle = Probe(cases=range(50), concurrency=2, delay=0.002)
        calls.append((await rank(PAIR, oracle, method=hasty, journal=tmp_path / "j")).spent.calls)
    assert calls[0] < 50 and calls[1:] == [0, 0]


async def test_stored_is_the_same_on_every_replay_and_the_rest_comes_last(tmp_path):
    def act(query):
        if query.case == 1:
            raise NoVerdict("unreadable")
        return 1.0

    async def run(method, seed):
        oracle = Probe(cases=range(9), act=act)
        return await rank(PAIR, oracle, method=method, seed=seed, journal=tmp_path / "j")

    await run(Witness(asking(0, 1, 2), memo="first"), seed=0)
    await run(second := Witness(asking(2, 3), memo="second"), seed=1)
    await run(Witness(asking(4, 5), memo="third"), seed=2)
    ranking = await run(replay := Witness(asking(2, 3)), seed=1)
    assert replay.problem.stored == second.problem.stored
    assert [(one.request.case, one.failed) for one in replay.problem.stored] == [
        (0, 0),
        (1, 1),
        (2, 0),
    ]
    assert (cases(second.late), cases(replay.late)) == ([], [4, 5])
    assert second.problem.memo == replay.problem.memo == "first"
    assert (ranking.spent.calls, ranking.spent.reused, ranking.health["probe"].verdicts) == (
        0,
        5,
        5,
    )


@pytest.mark.looptime
@pytest.mark.parametrize("finite", [True, False])
async def test_verdicts_behind_a_slow_call_reach_the_final_answer(finite):
    oracle = Probe(cases=range(18) if finite else None, concurrency=18, timeout=None)
    oracle.delay = lambda query: 10**6 if query is oracle.queries[0] else 1
    method = Witness(asking(*range(18)) if finite else [Request(0, 0, 1)] * 18)
    ranking = await rank(PAIR, oracle, method=method, budget=Budget(seconds=100))
    assert (ranking.stopped, method.sent) == ("budget", [])
    assert sum(reply.verdicts for reply in method.late) == ranking.health["probe"].verdicts == 17


async def test_verdicts_follow_their_texts_to_new_names_and_an_edit_drops_them(tmp_path):
    every = [Request(0, *pair, case) for pair in ((0, 1), (1, 0)) for case in range(5)]

    async def stored(data):
        method, oracle = Witness(every if not (tmp_path / "j").exists() else ()), Noisy("j", data)
        await rank(data.models, oracle, method=method, journal=tmp_path / "j")
        return sorted(cases(method.problem.stored))

    assert await stored(dataset(["m1", "m2"], 5, first=2)) == []
    assert await stored(dataset(["x1", "m2"], 7)) == sorted([2, 3, 4, 5, 6] * 2)
    edited = dataset(["m1", "m2"], 5, first=2)
    edited = replace(
        edited, answers={**edited.answers, "m1": {**edited.answers["m1"], "0": ("New",)}}
    )
    assert await stored(edited) == sorted([1, 2, 3, 4] * 2)


def test_a_preview_counts_what_a_run_would_reuse_and_changes_nothing(tmp_path):
    def job(models):
        return Job.checked(models, Noisy("judge", dataset(models)))

    assert preview(job(["m1", "m2"]), WinRate(), tmp_path / "j")[1] == 0
    first = asyncio.run(rank(["m1", "m2"], job(["m1", "m2"]).oracles, journal=tmp_path / "j"))
    before = (tmp_path / "j").read_bytes()
    for models in (["m1", "m2"], ["m1", "m2", "m3"]):
        problem, reusable, *_ = preview(job(models), WinRate(), tmp_path / "j")
        assert len(problem.stored) == reusable == first.spent.calls
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


async def test_no_work_goes_by_the_pairs_of_five_thousand_items(tmp_path):
    class Counting(Noisy):
        looks = 0

        def cases(self, left, right):
            self.looks += 1
            return super().cases(left, right)

    data = Dataset.from_texts(f"text {n}" for n in range(5_000))
    for size in (4_999, 5_000):
        method = Witness(Request(0, n, n + size % 7, 0) for n in range(100))
        oracle = Counting("judge", data)
        await rank(data.models[:size], oracle, method=method, journal=tmp_path / "j")
        assert oracle.looks < 50_000
    assert len(method.problem.stored) == 100
