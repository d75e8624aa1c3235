"""The page's server, over real loopback connections."""

import asyncio
import json
import logging
import signal
import socket
from collections import Counter

import pytest

from rmo_adapters import HumanQueue
from rmo_adapters.human import app
from rmo_async import Budget, rank
from rmo_async.data.dataset import Dataset, Prompt
from rmo_async.errors import InputError, JournalError
from rmo_async.journal.store import Journal
from rmo_async.web.server import MAX_BODY_BYTES
from tests.human.runs import MODELS, dataset, free_port, served, votes_in

OTHER_SITE = "http://localhost:1"


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(app, "FAREWELL_SECONDS", 0.2)
    monkeypatch.setattr(app, "TAKE_SECONDS", 0.01)


async def test_fifty_annotators_at_once_get_no_task_twice(tmp_path):
    names = [f"person-{n}" for n in range(50)]
    handed_out = Counter()

    async def annotate(site, name):
        task = await site.take(name)
        await everyone_holds_one.wait()
        while True:
            if task:
                handed_out[task["id"]] += 1
                assert await site.vote(name, task) == "counted"
            if sum(handed_out.values()) == 150:
                return
            task = (await site.post(name, "take"))["task"]
            await asyncio.sleep(0 if task else 0.05)

    everyone_holds_one = asyncio.Barrier(50)
    options = {"queue_options": {"undo_seconds": 0.3}, "journal": tmp_path / "j.db"}
    async with served(dataset(25), annotators=names, **options) as site:
        await asyncio.gather(*(annotate(site, name) for name in names))
        ranking = await site.run
    votes = votes_in(tmp_path / "j.db")
    assert len(handed_out) == len({vote[:4] for vote in votes}) == len(votes) == 150
    assert (ranking.order, ranking.spent.calls) == (MODELS, 150)
    assert len({vote.text for vote in votes}) == 50


async def test_without_the_right_link_and_site_nothing_is_read_or_changed():
    async with served() as site:
        task, secret = await site.take("ana"), site.secret("ana")
        requests = {
            "take": {},
            "keep": {"task": task["id"], "active": True},
            "vote": {"task": task["id"], "choice": "tie"},
            "undo": {"task": task["id"]},
            "status": {},
            "watch": {},
            "leave": {},
        }
        for given, headers, expected in [
            (None, {}, 401),
            (secret[:-1], {}, 401),
            (secret.swapcase(), {}, 401),
            ("é", {}, 401),
            (None, {"Cookie": f"secret={secret}"}, 401),
            (secret, {"Origin": OTHER_SITE}, 403),
            (secret, {"Origin": "null"}, 403),
            (secret, {"Sec-Fetch-Site": "cross-site"}, 403),
            (secret, {"Sec-Fetch-Site": "same-site"}, 403),
        ]:
            for action, body in requests.items():
                status, text = await site.send(action, given, headers, json=body)
                assert status == expected and len(text) < 50
        assert await site.vote("ben", task, "tie") == "refused"
        assert await site.vote("ben", task, "skip") == "refused"
        assert not (await site.post("ben", "keep", **requests["keep"]))["yours"]
        assert (await site.take("ben"))["id"] != task["id"]
        assert await site.take("ana") == task and "voters" not in await site.post("ana", "status")
        assert await site.vote("ana", task) == "counted"


async def test_a_proxys_address_is_the_pages_own_site():
    options = {"public_url": "https://localhost:2/votes", "port": (port := free_port())}
    async with served(queue_options=options) as site:
        assert site.url == "https://localhost:2/votes/"
        site.url = f"http://127.0.0.1:{port}/"
        for origin, expected in [("https://localhost:2", 200), (OTHER_SITE, 403)]:
            assert (await site.send("take", site.secret("ana"), {"Origin": origin}))[0] == expected


async def test_nothing_sent_names_a_model_and_every_reply_carries_the_policy():
    async with served() as site:
        assert site.url.startswith("http://127.0.0.1:")
        sent = json.dumps(await site.take("ana"))
        assert "quality" in sent
        for path in ("", "page.js", "page.css", "api/take", "index.html", "%2e%2e/app.py"):
            async with site.session.get(site.url + path) as reply:
                assert reply.ok == (path in ("", "page.js", "page.css"))
                assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
                assert "Access-Control-Allow-Origin" not in reply.headers
                sent += await reply.text()
    assert not any(word in sent for word in [*MODELS, "case-0"])


async def test_bad_requests_are_refused_and_the_task_is_kept():
    async with served() as site:
        task, secret = await site.take("ana"), site.secret("ana")

        async def chunks():
            for _ in range(3):
                yield b" " * MAX_BODY_BYTES

        for body, expected in [
            (b"not JSON", 400),
            (b"\xff", 400),
            (b"[" * 2_000, 400),
            (json.dumps({"task": task["id"], "choice": "both"}), 400),
            (json.dumps({"task": task["id"], "choice": "tie", "annotator": "ben"}), 400),
            (b" " * (MAX_BODY_BYTES + 1), 413),
            (chunks(), 413),
        ]:
            assert (await site.send("vote", secret, data=body))[0] == expected
        assert await site.vote("ana", task) == "counted"


async def test_one_links_rate_is_limited_and_others_go_on(monkeypatch):
    monkeypatch.setattr(app, "MAX_REQUESTS_PER_SECOND", 3)
    async with served() as site:
        replies = await asyncio.gather(*(site.send("leave", site.secret("ana")) for _ in range(5)))
        assert sorted(status for status, _ in replies) == [200, 200, 200, 429, 429]
        await site.take("ben")
        await asyncio.sleep(1)
        await site.take("ana")


async def test_only_a_sign_of_life_renews_a_lease():
    async with served(queue_options={"lease_seconds": 0.5, "concurrency": 1}) as site:
        task = await site.take("ana")
        for _ in range(6):
            assert (await site.post("ana", "keep", task=task["id"], active=True))["yours"]
            assert (await site.post("ben", "take"))["task"] is None
            await asyncio.sleep(0.1)
        while (await site.post("ana", "keep", task=task["id"], active=False))["yours"]:
            await site.post("ben", "take")
            await asyncio.sleep(0.1)
        assert await site.take("ben") == task


async def test_links_outlive_a_restart_until_their_annotator_is_removed(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    journal = tmp_path / "journal.db"
    async with served(journal=journal) as first:
        assert await first.vote("ana", await first.take("ana")) == "counted"
        held = await first.take("ana")
    async with served(journal=journal, annotators=["ana"]) as second:
        assert second.url == first.url
        for secret in (first.secret("ana"), second.secret("ana")):
            await second.post("ana", "keep", task=held["id"], active=True)
            _, reply = await second.send("take", secret)
            assert (reply["annotator"], reply["votes"], reply["task"]) == ("ana", 1, held)
        assert (await second.send("take", first.secret("ben")))[0] == 401
    kept = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    kept += (caplog.text + repr(first.queue.settings())).encode()
    assert not any(site.secret("ana").encode() in kept for site in (first, second))


async def test_a_port_in_use_is_an_error_before_any_call():
    calls = []
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        queue = HumanQueue("people", dataset(), annotators=1, port=port)
        with pytest.raises(InputError, match=f"port {port}: the port is in use"):
            await rank(MODELS, [calls.append, queue])
    assert not calls
    assert await queue.take("ana") is None


async def test_the_server_leaves_no_trace_on_its_host():
    def host_state():
        loggers = map(logging.getLogger, ["", "uvicorn", "uvicorn.error", "uvicorn.access"])
        return (
            [(logger.level, logger.propagate, logger.handlers[:]) for logger in loggers],
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        )

    before, tasks = host_state(), asyncio.all_tasks()
    async with served() as site:
        await site.take("ana")
        assert host_state() == before
    assert asyncio.all_tasks() == tasks
    socket.create_server(("127.0.0.1", int(site.url.split(":")[2].rstrip("/")))).close()


async def test_half_an_emoji_and_a_conversation_reach_the_page():
    prompt = Prompt("1", ("Hello?", "And then?"), reference=("Hi.", "Bye."))
    answers = {"a": {"1": ("quality 2", "cut \ud83d")}, "b": {"1": ("quality 1", "")}}
    async with served(Dataset({"1": prompt}, answers)) as site:
        task = await site.take("ana")
        _, second = task["turns"]
        assert "cut \ud83d" in second["answers"][0]
        assert "And then?" in second["prompt"] and "Bye." in second["reference"]
        assert await site.vote("ana", task) == "counted"


async def test_a_vote_that_cannot_be_stored_is_not_acknowledged_and_ends_the_run(monkeypatch):
    def full_disk(*arguments, **options):
        raise JournalError("The disk is full.")

    async with served() as site:
        task = await site.take("ana")
        monkeypatch.setattr(Journal, "put", full_disk)
        body = {"task": task["id"], "choice": "tie"}
        assert (await site.send("vote", site.secret("ana"), json=body))[0] == 503
        with pytest.raises(JournalError, match="disk is full"):
            await site.run


async def test_a_vote_that_could_still_be_undone_is_kept_when_the_run_stops(tmp_path):
    options = {"journal": tmp_path / "journal.db", "queue_options": {"undo_seconds": 100}}
    async with served(budget=Budget(seconds=0.5), **options) as site:
        assert await site.vote("ana", await site.take("ana"), "tie") == "counted"
        assert (await site.run).spent.calls == 1
    assert [vote.score for vote in votes_in(options["journal"])] == [0.5]
