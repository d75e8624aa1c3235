"""Batches, groups, criteria together, live answers and reuse, all in one job that is resumed."""

from collections import Counter
from dataclasses import replace

import pytest

from rmo_adapters import LLMCandidate
from rmo_async import Budget, rank
from rmo_async.journal.reader import read_votes
from tests.llm.batch_server import BatchServer
from tests.llm.judging import RATES, answers_in, by_length, graded, judge_at
from tests.llm.server import completion, error

CRITERIA = ["helpfulness", "honesty"]


def reply(call):
    if len(answers_in(call)) > 3:
        return error(400, "The maximum context length is exceeded.")
    return by_length(call) if answers_in(call) else completion("word " * 9)


@pytest.fixture
def server():
    with BatchServer(reply) as running:
        yield running


@pytest.fixture
def run(server, tmp_path):
    def run(folder, size, criteria, *, batch, live=False, **options):
        paid = {"batch": batch, "poll_seconds": 0.001, "usd_per_million_tokens": RATES}
        data = graded(3, 4)
        if live:
            writer = LLMCandidate("live", model="new", base_url=server.url, **paid)
            data = replace(data, candidates={"live": writer})
        together = {"criteria_together": criteria} if len(criteria) > 1 else {}
        judges = [
            judge_at(server, data, name, answers_per_call=size, **together, **paid)
            for name in criteria
        ]
        journal = tmp_path / folder / "journal.db"
        return rank(data.models, judges, budget=Budget(usd=9), journal=journal, **options)

    return run


def observations(journal):
    return Counter((*vote[:4], vote.shown) for vote in read_votes(journal))


@pytest.mark.parametrize("size", [1, 4])
async def test_a_job_that_never_waits_buys_each_call_once_and_can_be_reused(
    run, server, tmp_path, size
):
    job = {"size": size, "criteria": CRITERIA, "batch": True, "live": True}
    for _ in range(40):
        if (first := await run("a", wait=False, **job)).stopped != "waiting":
            break
    assert (first.stopped, first.order) == ("done", ["live", "m2", "m1", "m0"])
    assert set(server.submitted.values()) == {1}
    assert (first.spent_in_journal.calls, first.spent_in_journal.usd_unknown) == (server.count, 0)
    votes = observations(tmp_path / "a" / "journal.db")
    assert set(votes.values()) == {1}

    second = await run("b", reuse=[tmp_path / "a"], **job)
    assert (second.spent.calls, second.standings) == (0, first.standings)
    assert observations(tmp_path / "b" / "journal.db") == votes


@pytest.mark.parametrize("size", [2, 3])
async def test_a_copied_verdict_stands_when_a_batch_brings_another(run, server, tmp_path, size):
    job = {"size": size, "criteria": CRITERIA[:1], "tolerance": 0}
    assert (await run("ours", batch=True, wait=False, **job)).stopped == "waiting"
    await run("theirs", batch=False, **job)
    server.reply = lambda call: completion("[[C]]" if size == 2 else "[[A = B = C]]")
    for _ in range(4):
        ranking = await run("ours", batch=True, reuse=[tmp_path / "theirs"], **job)
        assert (ranking.stopped, ranking.order) == ("done", ["m2", "m1", "m0"])
        assert set(observations(tmp_path / "ours" / "journal.db").values()) == {1}
        assert ranking.health["helpfulness"].ties == 0
    assert (ranking.spent.calls, ranking.spent_in_journal.usd_unknown) == (0, 0)
