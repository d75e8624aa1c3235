"""The page's main path in Firefox, over WebDriver BiDi. Playwright can't drive Debian's build."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import pytest

from rmo_async import Budget
from rmo_async.data.dataset import Dataset, Prompt
from tests.human.runs import served, votes_in

FIREFOX = shutil.which("firefox-esr")


class Tab:
    def __init__(self, socket):
        self._socket, self._context = socket, None

    async def send(self, method, **params):
        await self._socket.send_json({"id": 1, "method": method, "params": params})
        reply = await self._socket.receive_json()
        assert reply["type"] == "success", reply
        return reply["result"]

    async def open(self, url):
        await self.send("session.new", capabilities={})
        self._context = (await self.send("browsingContext.create", type="tab"))["context"]
        await self.send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    async def until(self, selector, text=""):
        found = f"document.querySelector({selector!r})"
        script = f"!!{found}?.checkVisibility() && {found}.textContent.includes({text!r})"
        options = {"expression": script, "target": {"context": self._context}}
        while True:
            reply = await self.send("script.evaluate", awaitPromise=False, **options)
            if reply["result"]["value"]:
                return
            await asyncio.sleep(0.1)

    async def press(self, key):
        steps = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
        keys = {"type": "key", "id": "keys", "actions": steps}
        await self.send("input.performActions", context=self._context, actions=[keys])


@asynccontextmanager
async def firefox(session, home):
    options = "--headless", "--profile", home, "--remote-debugging-port", "0"
    process = await asyncio.create_subprocess_exec(FIREFOX, *options, env={"HOME": home}, stderr=-1)
    try:
        while b"ws://127.0.0.1" not in (line := await process.stderr.readline()):
            assert line
        async with session.ws_connect(f"{line.split()[-1].decode()}/session") as socket:
            yield Tab(socket)
    finally:
        process.terminate()
        await process.communicate()


@pytest.mark.live
@pytest.mark.skipif(not FIREFOX, reason="needs firefox-esr")
async def test_voting_undoing_and_finishing_in_firefox(tmp_path):
    answers = {model: {"1": (f"$\\frac{{1}}{{{model}}}$",)} for model in "ab"}
    data = Dataset({"1": Prompt("1", ("Why?",))}, answers)
    options = {"queue_options": {"undo_seconds": 5}, "journal": tmp_path / "journal.db"}
    async with (
        served(data, budget=Budget(calls=1), **options) as site,
        firefox(site.session, tmp_path) as tab,
    ):
        await tab.open(site.links["ana"])
        await tab.until("article.left mfrac")
        for key, votes in (("a", "1 vote"), ("u", "0 votes"), ("b", "1 vote")):
            await tab.until("#undo:enabled" if key == "u" else "[data-choice=tie]:enabled")
            await tab.press(key)
            await tab.until("#who", votes)
        await tab.until("#message", "Voting has finished")
        await site.run
    assert [vote.score for vote in votes_in(options["journal"])] == [0]
