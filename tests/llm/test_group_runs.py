"""Whole leaderboards from groups, grades and criteria together."""

from collections import Counter
from dataclasses import replace

import pytest

from rmo_adapters import LLMCandidate
from rmo_async import Budget, Dataset, rank
from tests.llm.batch_server import BatchServer
from tests.llm.judging import RATES, answers_in, by_length, criteria_in, graded, judge_at
from tests.llm.server import JudgeServer, completion, error

THREE = ["helpfulness", "honesty", "conciseness"]


def best_first(data):
    return data.models[::-1]


@pytest.mark.parametrize(("models", "mode"), [(5, "text"), (9, "json")])
async def test_groups_read_each_answer_about_twice_and_a_rerun_buys_nothing(tmp_path, models, mode):
    data = graded(models, 20)
    with JudgeServer(by_length) as server:
        for _ in range(2):
            judge = judge_at(server, data, answers_per_call=5, verdict=mode)
            ranking = await rank(data.models, [judge], journal=tmp_path / "j.db")
            assert ranking.order == best_first(data)
    assert ranking.spent.calls == 0
    shown = [answers_in(call) for call in server.calls]
    assert sum(map(len, shown)) <= 2.5 * models * 20
    assert len({answers["A"].count("word") for answers in shown}) == models


async def test_a_group_that_is_too_long_is_split():
    def narrow(call):
        fits = len(answers_in(call)) <= 3
        return by_length(call) if fits else error(400, "The maximum context length is exceeded.")

    data = graded(5, 8)
    with JudgeServer(narrow) as server:
        ranking = await rank(data.models, [judge_at(server, data, answers_per_call=5)])
    assert (ranking.order, ranking.health["judge"].failures) == (best_first(data), 0)


@pytest.mark.parametrize("size", [1, 2, 4])
async def test_criteria_together_get_a_board_each_from_the_same_calls(size):
    data = graded(4, 10)
    with JudgeServer(by_length) as server:
        options = {"criteria_together": THREE, "answers_per_call": size}
        ranking = await rank(data.models, [judge_at(server, data, x, **options) for x in THREE])
    assert ranking.boards["honesty"].order == best_first(data)
    assert ranking.boards["conciseness"].order == data.models
    assert all(len(criteria_in(call)) == 3 for call in server.calls)
    assert set(Counter(call.prompt for call in server.calls).values()) == {1}
    assert ranking.spent.calls == server.count


@pytest.mark.parametrize("size", [1, 4])
async def test_batches_and_a_live_candidate(tmp_path, size):
    def reply(call):
        return by_length(call) if answers_in(call) else completion("word " * 9)

    with BatchServer(reply) as server:
        batched = {"batch": True, "poll_seconds": 0.01, "usd_per_million_tokens": RATES}
        live = LLMCandidate("live", model="new", base_url=server.url, **batched)
        data = replace(graded(3, 8), candidates={"live": live})
        judge = judge_at(server, data, answers_per_call=size, **batched)
        ranking = await rank(data.models, [judge], budget=Budget(usd=9), journal=tmp_path / "j.db")
    assert (ranking.order, ranking.stopped) == (best_first(data), "done")
    assert (ranking.spent.oracles["live"].calls, set(server.submitted.values())) == (8, {1})
    assert len(server.batches) <= 5


async def test_an_unclear_order_fails_its_call_and_can_be_retried(tmp_path):
    def unclear(call):
        return "[[A > B]]" if "Question 3?" in call.prompt else by_length(call)

    async def run(**options):
        judge = judge_at(server, data, answers_per_call=4)
        return await rank(data.models, [judge], journal=tmp_path / "j.db", **options)

    data = graded(4, 8)
    with JudgeServer(unclear) as server:
        first = await run()
        failed = sum("Question 3?" in call.prompt for call in server.calls)
        server.reply = by_length
        retried = await run(retry_failed=True)
    assert first.spent.failures == failed == retried.spent.calls > 0
    assert (retried.order, retried.health["judge"].failures) == (best_first(data), 0)


async def test_groups_serve_style_control_and_the_best_few_texts():
    data = graded(4, 6)
    texts = Dataset.from_texts({f"t{n}": "word " * n for n in range(1, 25)})
    with JudgeServer(by_length) as server:
        judge = judge_at(server, data, answers_per_call=4)
        assert (await rank(data.models, [judge], style_control=True)).stopped == "done"
        best = await rank(texts.models, [judge_at(server, texts, answers_per_call=6)], top=2)
    assert best.order[:2] == ["t24", "t23"]
    assert max(len(answers_in(call)) for call in server.calls) == 6
