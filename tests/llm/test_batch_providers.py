"""The ways in which Azure's and Groq's batches differ from OpenAI's, and queues that are full."""

import json

import httpx2
import pytest
from aiohttp import web

from rmo_async import Retry
from tests.llm.batch_server import BatchServer
from tests.llm.batching import CELLS, assert_bought_once, run, server
from tests.llm.judging import graded
from tests.llm.server import error

__all__ = ["run", "server"]


def rewording(change):
    """A `spoil` that changes each batch that is polled."""

    def spoil(route, response):
        if route != "GET batches id":
            return response
        batch = json.loads(response.text)
        return web.json_response(batch | change(batch))

    return spoil


def sizes(server):
    return [batch["size"] for batch in server.batches.values() if "size" in batch]


async def test_groqs_bare_list_of_errors_is_read(run, server):
    errors = [{"code": "invalid_model", "message": "The model is not offered in batches."}]
    server.ending = lambda batch: ("failed", 0)
    server.spoil = rewording(lambda batch: {"errors": errors})
    stopped = await run()
    assert (stopped.stopped, stopped.spent.usd) == ("oracle-failed", 0)
    assert "not offered in batches" in stopped.cause
    server.ending = lambda batch: ("completed", None)
    assert_bought_once(server, await run())


async def test_a_lost_batch_is_found_past_the_first_of_groqs_pages(run, server):
    def page(route):
        if route != "GET batches":
            return None
        start = int(server.last_request.query.get("cursor", 0))
        batches = [*({"id": f"other_{n}"} for n in range(250)), *server.batches.values()]
        cursor = str(start + 100) if start + 100 < len(batches) else None
        data = batches[start : start + 100]
        return web.json_response({"data": data, "paging": {"next_cursor": cursor}})

    server.trouble = page
    server.after = lambda route: error(504) if route == "POST batches" else None
    assert_bought_once(server, await run())


async def test_azures_spelling_of_cancelled_ends_a_batch(run, server):
    server.ending = lambda batch: ("cancelled", 10)
    server.spoil = rewording(lambda batch: {"status": batch["status"].replace("lled", "led")})
    stopped = await run()
    assert (stopped.health["judge"].verdicts, "cancelled" in stopped.cause) == (10, True)


WORDS = {
    "OpenAI": lambda limit: f"Enqueued token limit reached. Limit: {limit:,} enqueued tokens.",
    "Azure": lambda limit: f"The number of enqueued tokens passes the limit of {limit // 1000}K.",
}


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("words", WORDS.values(), ids=WORDS)
async def test_a_stated_limit_on_queued_tokens_is_learnt_from_one_refusal(run, server, words, wait):
    server.queue_limit, server.full = 3000, words
    for _ in range(60):
        if (ranking := await run(wait=wait)).stopped != "waiting":
            break
    assert_bought_once(server, ranking)
    assert sum(batch["status"] == "failed" for batch in server.batches.values()) == 1


async def test_a_batch_that_is_refused_at_once_is_split_before_a_run_exits(run, server):
    def refuse_at_once(route):
        if route == "POST batches" and (batch := [*server.batches.values()][-1])["errors"]:
            del server.batches[batch["id"]]
            return error(400, **batch["errors"]["data"][0])
        return None

    server.queue_limit, server.full, server.after = 3000, WORDS["Azure"], refuse_at_once
    assert (await run(wait=False)).stopped == "waiting"
    assert 10 < sizes(server)[0] < CELLS


@pytest.mark.parametrize("words", [WORDS["Azure"], lambda limit: "Full."], ids=["stated", "not"])
async def test_others_jobs_in_the_queue_are_waited_out_and_leave_batches_large(run, server, words):
    def others_finish(route):
        if len(server.batches) == 20:
            server.queued.pop("others", None)

    server.queue_limit, server.full, server.after = 30_000, words, others_finish
    server.queued["others"] = 30_000
    ranking = await run(graded(prompts=20), retry=Retry(max_outage=0.01))
    assert_bought_once(server, ranking, 120)
    assert len(sizes(server)) <= 5


async def test_a_request_that_no_queue_could_hold_fails_alone(run, server):
    data = graded()
    data.answers["m0"]["0"] = ("word " * 5000,)
    server.queue_limit = 3000
    health = (await run(data)).health["judge"]
    assert (health.verdicts, health.failures) == (CELLS - 4, 4)


async def test_openais_variables_reach_no_other_host_and_no_header_is_logged(
    run, server, monkeypatch, caplog
):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "only-for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: only-for-openai")
    caplog.set_level("DEBUG")
    sent = []
    server.trouble = lambda route: sent.append(server.last_request.headers)
    assert_bought_once(server, await run(headers={"X-Gateway": "the-gateways-key"}))
    assert all(one["X-Gateway"] == "the-gateways-key" for one in sent) and sent
    assert not any("Authorization" in one or "only-for-openai" in one.values() for one in sent)
    assert "the-gateways-key" not in caplog.text


async def test_a_redirect_is_not_followed_even_by_the_users_own_client(run, server):
    with BatchServer() as other:
        moved = {"location": f"{other.url}/files"}
        server.trouble = lambda route: error(307, headers=moved)
        async with httpx2.AsyncClient(follow_redirects=True) as client:
            assert "redirects" in (await run(http_client=client)).cause
            assert client.follow_redirects
    assert not hasattr(other, "last_request")
