"""Taking and answering tasks from Python, through the real scheduler and journal."""

import asyncio
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rmo_adapters import HumanQueue, LLMJudge
from rmo_adapters.human import voting
from rmo_adapters.human.address import Address
from rmo_adapters.human.choices import ChoiceLog
from rmo_adapters.human.settings import HumanSettings
from rmo_async import Budget, rank, rank_sync
from rmo_async.data.dataset import Dataset, Prompt
from rmo_async.data.messages import Answer, Message
from rmo_async.errors import InputError
from rmo_async.journal.reader import read_spend
from rmo_async.protocol import Request, Step
from rmo_async.report.outputs import write_outputs
from tests.human.runs import MODELS, better, dataset, running, votes_in, work
from tests.llm.server import JudgeServer, verdict


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal.db"


async def test_people_rank_a_data_set_blind(journal):
    queue = HumanQueue("people", dataset(4), usd_per_call=0.25)
    ranking, by_ana, by_ben = await asyncio.gather(
        rank(MODELS, [queue], budget=Budget(usd=10), until="proven", journal=journal),
        work(queue, "ana"),
        work(queue, "ben"),
    )
    assert (ranking.order, ranking.stopped, ranking.share_proven) == (MODELS, "done", 1)
    assert by_ana and by_ben
    assert ranking.spent.calls == len(by_ana) + len(by_ben)
    assert ranking.spent.usd == 0.25 * ranking.spent.calls
    assert not any(model in repr(by_ana + by_ben) for model in MODELS)
    assert {vote.text for vote in votes_in(journal)} == {"Voted by ana.", "Voted by ben."}
    assert queue.ended


async def test_people_and_an_llm_judge_share_a_run_each_at_their_own_price():
    data = dataset(3)
    queue = HumanQueue("people", data, usd_per_call=0.5)
    with JudgeServer(lambda call: verdict(call, "AB"[better(*call.answers) == "right"])) as server:
        judge = LLMJudge("judge", data, model="some-judge", base_url=server.url, usd_per_call=0.01)
        ranking, counted = await asyncio.gather(
            rank(MODELS, [queue, judge], budget=Budget(usd=20)), work(queue, "ana")
        )
    spent = ranking.spent.oracles
    assert (ranking.order, ranking.stopped) == (MODELS, "done")
    assert spent["people"].usd == 0.5 * len(counted) > 0
    assert spent["judge"].usd == pytest.approx(0.01 * spent["judge"].calls) != 0


async def test_plain_items_are_shown_as_they_are_and_each_vote_is_a_fresh_draw():
    items = ["quality 1", "quality 3", "quality 2"]
    queue = HumanQueue("people")
    ranking, tasks = await asyncio.gather(
        rank(items, [queue], budget=Budget(calls=40)), work(queue, "ana")
    )
    assert ranking.order == ["quality 3", "quality 2", "quality 1"]
    assert len({task.id for task in tasks}) == ranking.spent.calls > 6
    assert {(task.prompt, *task.left) for task in tasks} == {((), item) for item in items}


@pytest.mark.parametrize(("choice", "score"), [("left", 1), ("right", 0), ("tie", 0.5)])
async def test_a_vote_counts_once_and_only_from_its_holder(journal, choice, score):
    queue = HumanQueue("people", dataset())
    async with running(queue, journal=journal, budget=Budget(calls=1)) as run:
        task = await queue.take("ana")
        assert await queue.vote("ben", task.id, "tie") == "refused"
        assert await queue.vote("ben", task.id, "skip") == "refused"
        assert not await queue.renew("ben", task.id)
        assert await queue.vote("ana", "no such task", "tie") == "refused"
        assert await queue.vote("ana", task.id, choice, reason="Clearer.") == "counted"
        assert await queue.vote("ana", task.id, "tie") == "already-counted"
        assert await queue.vote("ben", task.id, "tie") == "refused"
        assert (await run).spent.calls == 1
    [vote] = votes_in(journal)
    assert (vote.left, vote.right, vote.score) == ("heron", "plover", score)
    assert (task.left, vote.text) == (dataset().answers["heron"]["case-0"], "ana: Clearer.")


async def test_the_budget_buys_exactly_the_votes_that_it_covers():
    queue = HumanQueue("people", dataset(10), usd_per_call=0.1)
    async with running(queue, budget=Budget(usd=0.7)) as run:
        await asyncio.sleep(0.2)
        counted = await asyncio.gather(*(work(queue, str(n)) for n in range(20)))
        ranking = await run
    assert (sum(map(len, counted)), ranking.spent.usd, ranking.stopped) == (7, 0.7, "budget")


async def test_waiting_is_no_timeout_and_unanswered_tasks_cost_nothing():
    queue = HumanQueue("people", dataset(), usd_per_call=1, timeout=0.01)
    async with running(queue, budget=Budget(usd=100, seconds=0.4)) as run:
        task = await queue.take("ana")
        spent = (await run).spent
    assert (spent.calls, spent.usd, spent.failures, spent.retries) == (0, 0, 0, 0)
    assert await queue.vote("ana", task.id, "left") == "refused"
    assert await queue.take("ana") is None


async def test_an_abandoned_task_returns_and_its_first_holder_is_refused():
    queue = HumanQueue("people", dataset(), lease_seconds=0.2, concurrency=1)
    async with running(queue):
        abandoned = await queue.take("ana")
        assert await queue.take("ben", timeout=0) is None
        assert await queue.take("ben") == abandoned
        assert await queue.vote("ana", abandoned.id, "left") == "refused"
        await queue.leave("ben")
        assert await queue.take("cho", timeout=0) == abandoned


async def test_a_skip_by_everyone_is_a_free_failure_and_no_vote():
    queue = HumanQueue("people", dataset(), usd_per_call=1)
    async with running(queue, budget=Budget(usd=100)) as run:
        skipped = await queue.take("ana")
        assert await queue.vote("ana", skipped.id, "skip") == "skipped"
        assert skipped not in await work(queue, "ana")
        ranking = await run
    assert (ranking.stopped, ranking.spent.usd, ranking.spent.failures) == ("done", 5, 1)
    assert ranking.health["people"].ties == 0


async def test_leases_and_votes_survive_a_restart(journal):
    queue = HumanQueue("people", dataset())
    async with running(queue, journal=journal):
        voted = await queue.take("ana")
        await queue.vote("ana", voted.id, "left")
        await queue.take("ana")
        await queue.leave("ana")
        held = await queue.take("ana")
    queue = HumanQueue("people", dataset())
    async with running(queue, journal=journal) as run:
        assert await queue.take("ben") not in (voted, held)
        assert await queue.vote("ben", held.id, "tie") == "refused"
        assert await queue.vote("ana", voted.id, "tie") == "already-counted"
        assert await queue.vote("ana", held.id, "left") == "counted"
        assert len(await work(queue, "ben")) == 4
        assert (await run).order == MODELS
    assert len(votes_in(journal)) == read_spend(journal).calls == 6


async def test_a_resent_vote_waits_for_its_task_but_not_for_ever(journal, monkeypatch):
    queue = HumanQueue("people", dataset())
    async with running(queue, journal=journal):
        tasks = {name: await queue.take(name) for name in ("ana", "ben", "cho")}
    monkeypatch.setattr(voting, "RESUME_SECONDS", 0.5)
    queue = HumanQueue("people", dataset(), concurrency=1)
    async with running(queue, journal=journal):
        early = asyncio.create_task(queue.vote("ben", tasks["ben"].id, "left"))
        assert await queue.vote("ana", tasks["ana"].id, "left") == "counted"
        assert await early == "counted"
    queue = HumanQueue("people", dataset(), concurrency=1)
    async with running(queue, journal=journal, method=last_pair_only):
        assert await queue.vote("cho", tasks["cho"].id, "left") == "refused"


def last_pair_only(problem):
    yield Step([Request(0, 2, 1, 0)], 1)


@pytest.mark.parametrize(
    ("change", "bought"),
    [({"question": "Which is kinder?"}, 6), ({"version": "2"}, 6), ({"lease_seconds": 5}, 0)],
)
async def test_votes_are_reused_unless_the_question_changes(journal, change, bought):
    for options in ({}, change):
        queue = HumanQueue("people", dataset(), **options)
        async with running(queue, journal=journal):
            counted = await work(queue, "ana")
    assert len(counted) == bought


async def test_models_with_the_same_answer_share_one_task():
    data = dataset()
    data = Dataset(data.prompts, {**data.answers, "twin": data.answers["wren"]})
    queue = HumanQueue("people", data)
    async with running(queue) as run:
        assert len(await work(queue, "ana")) == (await run).spent.calls == 6


async def test_take_returns_if_the_run_refuses_to_start():
    queue = HumanQueue("people", dataset(), usd_per_call=1)
    refusal, task = await asyncio.gather(
        rank(MODELS, [queue]), queue.take("ana"), return_exceptions=True
    )
    assert isinstance(refusal, InputError) and task is None and queue.ended


async def test_a_task_shows_all_that_the_models_were_given():
    prompt = Prompt("1", ("When?",), system="Be brief.", context="It opens at 9.")
    found = Answer([[Message("context", ("Sign: 9-5",)), Message("assistant", ("At 9.",))]])
    queue = HumanQueue("people", Dataset({"1": prompt}, {"a": {"1": found}, "b": {"1": ("No",)}}))
    async with running(queue):
        task = await queue.take("ana")
    assert task.prompt == (
        "[System message]\nBe brief.\n\n[Context]\nIt opens at 9.\n\n[User]\nWhen?",
    )
    assert (task.left, task.right) == (("[Context]\nSign: 9-5\n\n[Assistant]\nAt 9.",), ("No",))


async def test_a_task_s_verdict_is_the_mean_of_its_votes_and_each_is_paid_for(journal):
    options = {"votes_per_task": 3, "usd_per_call": 0.1}
    run_options = {"journal": journal, "budget": Budget(usd=0.5)}
    queue = HumanQueue("people", dataset(), **options)
    async with running(queue, **run_options):
        task = await queue.take("ana")
        assert await queue.vote("ana", task.id, "left") == "counted"
        assert await queue.take("ana", timeout=0.05) is None
    queue = HumanQueue("people", dataset(), **options)
    async with running(queue, **run_options) as run:
        assert await queue.take("ben") == await queue.take("cho") == task
        assert await queue.take("dev", timeout=0) is None
        await queue.vote("ben", task.id, "left")
        await queue.vote("cho", task.id, "right")
        ranking = await run
    assert (ranking.stopped, ranking.spent.calls, ranking.spent.usd) == ("budget", 1, 0.2)
    assert ranking.spent_in_journal.usd == 0.3
    assert [vote.score for vote in votes_in(journal)] == [pytest.approx(2 / 3)]


async def test_a_careless_voter_is_seen_and_can_be_left_out(journal):
    async def contrary(queue):
        while task := await queue.take("cho"):
            await queue.vote("cho", task.id, better(task.right, task.left))

    options = {"votes_per_task": 3, "usd_per_call": 1}
    run_options = {"journal": journal, "budget": Budget(usd=100)}
    queue = HumanQueue("people", dataset(), **options)
    async with running(queue, **run_options) as run:
        await asyncio.gather(work(queue, "ana"), work(queue, "ben"), contrary(queue))
        ranking = await run
    voters = ranking.health["people"].voters
    assert [(voters[x].votes, voters[x].agreement) for x in ("ana", "cho")] == [(6, 0.5), (6, 0)]
    assert re.search(r"cho +6 +0 +[\d.]+ +50% +0% \(6\)", str(ranking))

    queue = HumanQueue("people", dataset(), exclude=["cho"], **options)
    async with running(queue, **run_options) as run:
        counted = await asyncio.gather(*(work(queue, name) for name in ("ana", "cho", "dev")))
        ranking = await run
    # Only the votes that were left out are cast and paid for again.
    assert (list(map(len, counted)), ranking.spent.usd) == ([0, 0, 6], 6)
    assert sorted(vote.score for vote in votes_in(journal)) == [0, 0, 0, 1, 1, 1]
    assert ranking.health["people"].voters["ana"].agreement == 1
    write_outputs(journal.parent)
    files = {x.name: x.read_text("utf-8") for x in journal.parent.iterdir() if x.stem != "journal"}
    assert re.search(r"voter \d \(left out\)", files["report.html"])
    assert len({json.loads(line)["voter"] for line in files["battles.jsonl"].splitlines()}) == 3
    for published in *files.values(), ranking.to_markdown():
        assert not re.search(r"\b(ana|ben|cho|dev)\b", published)
    with pytest.raises(InputError, match="Did you mean 'cho'"):
        await rank(MODELS, [HumanQueue("people", dataset(), exclude=["choo"])], journal=journal)


def test_a_tool_on_another_thread_can_vote():
    queue = HumanQueue("people", dataset(2))

    def tool():
        while task := asyncio.run(queue.take("ana")):
            asyncio.run(queue.vote("ana", task.id, better(task.left, task.right)))

    with ThreadPoolExecutor() as pool:
        voting = pool.submit(tool)
        assert rank_sync(MODELS, [queue]).order == MODELS
        voting.result(timeout=10)


async def test_bad_input_from_a_tool_is_named():
    queue = HumanQueue("people")
    with pytest.raises(InputError, match="Did you mean 'left'"):
        await queue.vote("ana", "id", "Left")
    with pytest.raises(InputError, match="10,000 characters"):
        await queue.vote("ana", "id", "left", reason="x" * 10_001)
    with pytest.raises(InputError, match="annotator's name"):
        await queue.take(1234)
    assert await queue.take("ana", timeout=0) is None
    assert not queue.ended


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"annotators": ["ana", "ana"]}, "2 annotators are named 'ana'"),
        ({"annotators": ["ana\x1b[2J"]}, "printable"),
        ({"annotators": 10**9}, "limited to 1,000"),
        ({"annotators": -1}, "annotators must be"),
        ({"annotators": []}, "nobody could vote"),
        ({"lease_seconds": 0}, "lease_seconds"),
        ({"max_skips": 0}, "max_skips"),
        ({"votes_per_task": 2}, "only 1 of the annotators can vote"),
        ({"annotators": ["ana"], "exclude": ["ana"]}, "only 0 of the annotators"),
        ({"undo_seconds": -1}, "undo_seconds"),
        ({"port": 70_000}, "port must be"),
        ({"host": ""}, "host must be"),
        ({"public_url": "localhost/votes"}, "public_url"),
        ({"tasks": ["maths"]}, "no prompt has the task"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        HumanSettings(**options).build(dataset())


def test_settings_default_to_one_annotator_on_loopback():
    [queue] = HumanSettings(usd_per_call=0.1, question="Kinder?").build(dataset())
    assert (queue.annotators, queue.address.host) == (["annotator-1"], "127.0.0.1")
    assert (queue.name, queue.price, queue.question) == ("people", 0.1, "Kinder?")
    [plain] = HumanSettings().build(Dataset())
    assert plain.cases("tea", "coffee") is None


def test_links_name_an_address_that_a_browser_can_open(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "desk")
    assert Address("0.0.0.0", None, None).url(81) == "http://desk:81/"
    assert Address("::1", None, None).url(81) == "http://[::1]:81/"
    assert Address("127.0.0.1", 81, "https://localhost/votes").url(81) == "https://localhost/votes/"


def test_the_web_stack_loads_only_for_the_page():
    code = (
        "import sys, rmo_adapters.human.settings; print({'starlette', 'uvicorn'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize(("question", "tasks"), [("Old?", 6), ("New?", 4)])
async def test_votes_on_a_task_that_is_left_open_count_against_the_cap_once(
    journal, monkeypatch, question, tasks, crash
):
    options = {"votes_per_task": 2, "usd_per_call": 1}
    run_options = {"journal": journal, "budget": Budget(usd=12)}
    queue = HumanQueue("people", dataset(), question="Old?", **options)
    with monkeypatch.context() as patch:
        if crash:
            patch.setattr(ChoiceLog, "pay_for_open_tasks", lambda self: None)
        async with running(queue, **run_options):
            for _ in range(4):
                await queue.vote("ana", (await queue.take("ana")).id, "left")
    assert read_spend(journal).usd == (0 if crash else 4)

    queue = HumanQueue("people", dataset(), question=question, **options)
    async with running(queue, **run_options) as run:
        counted = await asyncio.gather(work(queue, "ana"), work(queue, "ben"))
        ranking = await run
    assert ranking.spent_in_journal.usd == 4 + sum(map(len, counted)) == 12
    assert ranking.spent.calls == tasks
