"""The page in headless Chromium, served by `rmo run` and by the example."""

import asyncio
import base64
import csv
import json
import os
import re
import shutil
import sys
from contextlib import asynccontextmanager
from hashlib import sha256
from itertools import count
from pathlib import Path

import pytest
import pytest_asyncio
from aiohttp import web
from playwright.async_api import expect

from rmo_adapters.human import app
from rmo_async import Budget, Gate, load_dataset
from rmo_async.data.dataset import Dataset, Prompt
from rmo_async.data.messages import Answer, Message
from rmo_async.data.parts import Image, ToolCall, joined
from rmo_async.errors import InputError
from rmo_async.journal.reader import read_spend
from tests.browser import chromium, needs_chromium
from tests.data.contents import HOSTILE, KINDS
from tests.human.runs import MODELS, better, dataset, free_port, served, votes_in
from tests.test_docs import ROOT, blocks

RMO = Path(sys.executable).with_name("rmo")
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
# The page waits a second before it takes a vote, and between polls.
HASTE = """{
    const later = setTimeout;
    window.setTimeout = (act, ms, ...rest) => later(act, ms === 1000 ? 80 : ms, ...rest);
}"""
KEYS = {"left": "ArrowLeft", "right": "ArrowRight"}

pytestmark = [
    needs_chromium,
    pytest.mark.asyncio(loop_scope="module"),
]
expect.set_options(timeout=30_000)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(app, "TAKE_SECONDS", 0.05)
    monkeypatch.setattr(app, "ANNOTATOR_WATCH_SECONDS", 0.2)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser):
    """Opens an address as a separate person would."""
    errors = []

    async def visit(url, *, hasty=False, **device):
        page = await (await browser.new_context(**device)).new_page()
        if hasty:
            await page.context.add_init_script(HASTE)
        page.on("pageerror", lambda error: errors.append(error))
        await page.goto(url)
        return page

    yield visit
    for context in browser.contexts:
        await context.close()
    assert not errors


async def shown(page):
    """The id of the task on the page, once it can be voted on."""
    await expect(page.get_by_role("button", name="Tie")).to_be_enabled()
    return await page.locator("#task").get_attribute("data-id")


async def press_better(page):
    texts = [await page.locator(f"article.{side}").inner_text() for side in KEYS]
    await page.keyboard.press(KEYS[better(*texts)])


async def vote(page, nth):
    id = await shown(page)
    await press_better(page)
    await expect(page.locator("#who")).to_contain_text(f"· {nth} vote")
    return id


async def vote_until_the_end(page, nth):
    """Returns the ids of the tasks on which its vote was acknowledged."""
    ended = page.get_by_role("heading", name="Voting has finished")
    ready = page.locator("[data-choice=tie]:enabled:visible")
    voted = []
    while True:
        await expect(ended.or_(ready)).to_be_visible()
        if await ended.is_visible():
            return voted
        id = await page.locator("#task").get_attribute("data-id")
        await press_better(page)
        counted = page.get_by_text(f"· {nth + len(voted)} vote")
        await expect(ended.or_(counted).first).to_be_visible()
        voted += [id] * await counted.count()


@asynccontextmanager
async def program(*arguments, cwd, annotators):
    """Yields the process, and the links that it printed."""
    process = await asyncio.create_subprocess_exec(*arguments, cwd=cwd, stdout=-1, stderr=-1)
    try:
        links, said = {}, ""
        while len(links) < annotators:
            line = (await process.stderr.readline()).decode()
            assert line, said
            said += line
            links.update(re.findall(r"^  (\S+) +(http\S+/#\S+)", line))
        yield process, links
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


def rmo_run(folder):
    return program(RMO, "run", "rmo.toml", "--out", "out", "--json", cwd=folder, annotators=3)


async def test_two_finish_a_ranking_through_a_departure_and_a_kill(visit, tmp_path):
    data = dataset(3)
    with (tmp_path / "answers.csv").open("w", newline="") as file:
        rows = [
            (data.prompts[id].turns[0], model, answer)
            for model, answers in data.answers.items()
            for id, (answer,) in answers.items()
        ]
        csv.writer(file).writerows([("prompt", "model", "response"), *rows])
    (tmp_path / "rmo.toml").write_text(
        """
        tolerance = 0
        budget.usd = 5
        data.answers = "answers.csv"
        [[oracles]]
        type = "human"
        annotators = ["ana", "ben", "cho"]
        usd_per_call = 0.25
        undo_seconds = 0
        """
    )
    async with rmo_run(tmp_path) as (server, links):
        cho = await visit(links["cho"], hasty=True)
        abandoned = await shown(cho)
        ana = await visit(links["ana"], hasty=True)
        ben = await visit(links["ben"], hasty=True, **PHONE)
        voted = [await vote(ana, 1), await vote(ben, 1)]
        await cho.goto("about:blank")

        # Ana's vote is stored, but she never hears so. Ben's is cast with no server to hear it.
        async def store_then_kill(route):
            assert (await (await route.fetch()).json())["outcome"] == "counted"
            server.kill()
            await server.wait()
            await route.abort()

        await ana.route("**/api/vote", store_then_kill, times=1)
        unheard = [await shown(ana), await shown(ben)]
        for page in (ana, ben):
            await press_better(page)
            await expect(page.locator("#notice")).to_contain_text("will be sent")

    async with rmo_run(tmp_path) as (server, _):
        for page in (ana, ben):
            await expect(page.locator("#who")).to_contain_text("· 2 votes")
        later = await asyncio.gather(vote_until_the_end(ana, 3), vote_until_the_end(ben, 3))
        result = json.loads((await server.communicate())[0])

    cast = [*voted, *unheard, *later[0], *later[1]]
    journal = tmp_path / "out" / "journal.db"
    assert (result["order"], result["stopped"], len(result["proven"])) == (MODELS, "done", 3)
    assert abandoned in cast and all(later)
    assert result["spent"]["reused"] == 3
    votes = votes_in(journal)
    assert len(set(cast)) == len(cast) == len({vote[:4] for vote in votes}) == len(votes) <= 18
    assert (read_spend(journal).calls, read_spend(journal).usd) == (len(cast), len(cast) / 4)
    for name, more in zip(("ana", "ben"), later, strict=True):
        assert sum(vote.text == f"Voted by {name}." for vote in votes) == 2 + len(more)


@asynccontextmanager
async def other_site():
    """A second loopback server, which notes every request."""
    asked = []

    async def respond(request):
        asked.append(request.path)
        return web.Response(
            text="<!doctype html><title>Elsewhere</title>", content_type="text/html"
        )

    runner = web.ServerRunner(web.Server(respond))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}", asked
    finally:
        await runner.cleanup()


async def test_scripts_images_and_formulas_stay_text(visit):
    async with other_site() as (elsewhere, asked):
        pieces = [
            "<script>window.ran = 1</script>",
            f'<img src="{elsewhere}/a.png" onerror="window.ran = 1">',
            f"![picture]({elsewhere}/b.png)",
            "[link](javascript:window.ran=1)",
            f'=HYPERLINK("{elsewhere}/c")',
        ]
        text, name = "\n\n".join(pieces), pieces[1]
        answers = {
            model: {"1": (f"{text}\n\n{n} is **bold**",)} for n, model in enumerate(pieces[:2])
        }
        data = Dataset({"1": Prompt("1", (text,), reference=(text,))}, answers)
        async with served(data, annotators=[name], queue_options={"question": text}) as site:
            page = await visit(site.links[name], hasty=True)
            await shown(page)
            await expect(page.locator("#who")).to_contain_text(name)
            for bold in ("is bold", "is **bold**"):
                await expect(page.locator("article.left")).to_contain_text(bold)
                for part in ("h1", ".prompt", "article.left", "article.right", ".reference"):
                    content = await page.locator(part).text_content()
                    assert all(piece in content for piece in pieces)
                assert await page.locator("body :is(script, img, a)").count() == 0
                await page.locator("#plain").check()
            # The policy alone would stop them too, if one ever got past the renderer.
            await page.evaluate(
                """html => new Promise(resolve => {
                    document.querySelector("#task").innerHTML = html;
                    document.querySelector("img").addEventListener("error", resolve);
                })""",
                pieces[1],
            )
            assert await page.evaluate("window.ran") is None
            await page.goto("about:blank")
        assert not asked


async def test_each_kind_of_content_is_shown_as_text(visit):
    rows = [
        {**row, "prompt_id": kind} for kind in KINDS for row in KINDS[kind](f"{kind}: {HOSTILE}")
    ]
    data = load_dataset([[row] for row in rows])
    unseen = set(KINDS)
    async with served(data, annotators=["ana"]) as site:
        page = await visit(site.links["ana"], hasty=True)
        for votes in count(1):
            await shown(page)
            text = await page.locator("#task").text_content()
            unseen -= {kind for kind in KINDS if f"{kind}: {HOSTILE}" in text}
            assert HOSTILE in text and await page.locator("#task :is(img, b)").count() == 0
            if not unseen:
                break
            await page.get_by_role("button", name="Tie").click()
            await expect(page.locator("#who")).to_contain_text(f"· {votes} vote")


async def test_no_link_a_wrong_link_and_another_site_get_nothing(visit):
    async with served() as site, other_site() as (elsewhere, _):
        task = await site.take("ana")
        page = await visit(site.url)
        await expect(page.get_by_role("heading", name="This link doesn't work")).to_be_visible()
        await page.goto(site.links["ana"][:-1])
        await expect(page.get_by_role("heading", name="This link doesn't work")).to_be_visible()
        await expect(page.locator("#message")).to_contain_text("ask the organiser for a new one")
        assert "quality" not in await page.content()
        for damage in ("%23", "", "a/b/#"):
            assert (await page.goto(site.links["ana"].replace("#", damage))).status == 404
            await expect(page.locator("main")).to_contain_text("ask the organiser for a new one")

        await page.goto(elsewhere)
        outcomes = await page.evaluate(
            """([url, secret, body]) => Promise.all(["cors", "no-cors"].map(mode =>
                fetch(url, {mode, body, method: "POST", headers: {Authorization: secret}})
                    .then(response => response.text(), () => "")))""",
            [
                f"{site.url}api/vote",
                f"Bearer {site.secret('ana')}",
                json.dumps({"task": task["id"], "choice": "tie"}),
            ],
        )
        assert outcomes == ["", ""]
        assert await site.vote("ana", task) == "counted"


async def test_keys_and_an_annotator_who_walks_away_from_an_open_tab(visit, tmp_path):
    options = {"lease_seconds": 1.5, "concurrency": 1, "max_skips": 1}
    data, journal = dataset(2, MODELS[:2]), tmp_path / "journal.db"
    async with served(data, queue_options=options, journal=journal) as site:
        page = await visit(site.links["ana"], hasty=True)
        left_open = await shown(page)
        task = await site.queue.take("ben")
        assert task.id == left_open
        await expect(page.get_by_role("heading", name="no longer yours")).to_be_visible()
        await site.queue.vote("ben", task.id, "left")
        await page.keyboard.press("t")
        await page.keyboard.press("Enter")
        for key in ("s", "t", "b"):
            id = await shown(page)
            await page.keyboard.press(key)
            await expect(page.locator(f"#task[data-id='{id}']")).to_be_hidden()
        await expect(page.get_by_role("heading", name="Voting has finished")).to_be_visible()
        assert (await site.run).spent.failures == 1
    assert sorted(vote.score for vote in votes_in(journal)) == [0, 0.5, 1]


async def test_the_example_on_a_desktop_and_a_phone(visit, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "human_queue.py"
    async with program(sys.executable, example, cwd=tmp_path, annotators=2) as (process, links):
        desktop, phone = (
            await visit(links["annotator-1"], hasty=True),
            await visit(links["annotator-2"], hasty=True, **PHONE),
        )
        for page in (desktop, phone):
            await shown(page)
            left, right = [await page.locator(f"article.{side}").bounding_box() for side in KEYS]
            assert (left["y"] == right["y"]) == (page is desktop)
            assert left["width"] == right["width"] > 300
            width = await page.evaluate("document.documentElement.scrollWidth")
            assert width <= page.viewport_size["width"]
            for button in await page.locator("#choices button").all():
                await expect(button).to_be_in_viewport(ratio=1)
        await phone.get_by_role("button", name="B is better").tap()
        await expect(phone.locator("#who")).to_contain_text("1 vote")
        process.terminate()
        await expect(desktop.get_by_role("heading", name="Voting is paused")).to_be_visible()
        printed = (await process.communicate())[0].decode()
    assert process.returncode == 0 and all(model in printed for model in MODELS)
    assert [vote.score for vote in votes_in(tmp_path / "people.db")] == [0]


def heading(page, name):
    return expect(page.get_by_role("heading", name=name))


async def test_a_key_pressed_twice_is_one_vote_and_it_can_be_undone(visit, tmp_path):
    options = {"queue_options": {"undo_seconds": 3}, "journal": tmp_path / "journal.db"}
    async with served(budget=Budget(calls=2), **options) as site:
        organiser = await visit(site.queue.organiser_link, hasty=True)
        page = await visit(site.links["ana"])
        first = await shown(page)
        # The page's own timers, so that a busy machine can't stretch the half second.
        await page.evaluate("""async () => {
            for (const wait of [500, 0]) {
                dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowLeft"}));
                await new Promise(resolve => setTimeout(resolve, wait));
            }
        }""")
        await expect(page.locator("#last")).to_contain_text("Your last choice: A is better")
        await expect(page.locator("#task")).not_to_have_attribute("data-id", first)
        await expect(page.locator("#progress")).to_contain_text("1 of at most 2 votes")
        await page.evaluate(HASTE)
        await page.keyboard.press("u")
        await expect(page.locator("#who")).to_contain_text("0 votes")
        await expect(page.locator("#task")).to_have_attribute("data-id", first)
        await shown(page)
        await page.keyboard.press("t")
        await expect(page.locator("#task")).not_to_have_attribute("data-id", first)
        await shown(page)
        await page.keyboard.press("b")
        row = organiser.get_by_role("row", name="ana").get_by_role("cell")
        await expect(row).to_have_text(["ana", "2", "0", re.compile(r"\d"), "0%", "–", "0"])
        await heading(page, "Voting has finished").to_be_visible()
        await site.run
    assert [vote.score for vote in votes_in(options["journal"])] == [0.5, 0]


async def test_two_tabs_share_a_task_and_a_changed_choice_is_not_dropped_silently(visit):
    async with served(queue_options={"concurrency": 1}) as site:
        page = await visit(site.links["ana"], hasty=True)
        second, third = await page.context.new_page(), await page.context.new_page()
        for tab in (second, third):
            await tab.goto(site.links["ana"])
            assert await shown(tab) == await shown(page)
        await third.goto("about:blank")
        assert await site.queue.take("ben", timeout=0.2) is None
        # The second tab has not yet heard of the vote in the first.
        await second.route("**/api/keep", lambda route: route.abort())
        await page.keyboard.press("a")
        await expect(page.locator("#who")).to_contain_text("1 vote")
        await second.keyboard.press("b")
        await expect(second.locator("#message")).to_contain_text('you chose "A is better"')


async def test_skipped_tasks_wait_for_an_annotator_who_has_not_come_yet(visit):
    async with served(dataset(4), budget=Budget(calls=6)) as site:
        ana = await visit(site.links["ana"], hasty=True)
        for _ in range(6):
            id = await shown(ana)
            await ana.keyboard.press("s")
            await expect(ana.locator(f"#task[data-id='{id}']")).to_be_hidden()
        await heading(ana, "Nothing for you just now").to_be_visible()
        await expect(ana.locator("#progress")).to_contain_text("0 of at most 6 votes")
        await vote_until_the_end(await visit(site.links["ben"], hasty=True), 1)
        health = (await site.run).health["people"]
    assert (health.verdicts, health.failures, health.voters["ana"].skips) == (6, 0, 6)


async def test_a_careless_voter_is_removed_and_their_tasks_go_to_another(visit, tmp_path):
    data, journal = dataset(1, MODELS[:2]), tmp_path / "journal.db"
    async with served(data, journal=journal) as site:
        ben = await visit(site.links["ben"], hasty=True)
        bens = {await vote(ben, 1), await shown(ben)}
    options = {"annotators": ["ana"], "queue_options": {"exclude": ["ben"]}}
    async with served(data, journal=journal, **options) as site:
        await heading(ben, "This link doesn't work").to_be_visible()
        organiser = await visit(site.queue.organiser_link, hasty=True)
        await expect(organiser.get_by_role("row", name="ben (left out) 1 0")).to_be_visible()
        ana = await visit(site.links["ana"], hasty=True)
        await vote_until_the_end(ana, 1)
        await site.run
    assert [vote.ballots[0].voter for vote in votes_in(journal)] == ["ana"] * len(bens)


async def test_a_hung_server_and_an_end_that_was_missed_are_told(visit, monkeypatch):
    monkeypatch.setattr(app, "FAREWELL_SECONDS", 0.1)
    async with served() as site:
        page = await visit("about:blank")
        await page.clock.install()
        await page.goto(site.links["ana"])
        await shown(page)
        hung = asyncio.Event()
        await page.route("**/api/keep", lambda route: hung.set(), times=1)
        await hung.wait()
        await page.clock.run_for(4_000)
        await expect(page.locator("#notice")).to_contain_text("The server isn't answering")
        await page.context.set_offline(True)
        await page.keyboard.press("t")
        await expect(page.locator("#notice")).to_contain_text("You are offline")
    await page.context.set_offline(False)
    await page.clock.fast_forward(60_000)
    await expect(page.locator("#message")).to_contain_text("You can close this page")
    await expect(page.locator("#message")).to_contain_text("(Tie) is kept in this browser")


# As a browser treats a tab in the background: it is hidden, and its timers all but stop.
HIDE = """() => {
    Object.defineProperty(document, "hidden", {value: true});
    window.setTimeout = () => {};
    document.dispatchEvent(new Event("visibilitychange"));
}"""


@pytest.mark.parametrize(("choice", "title"), [("left", "finished"), ("skip", "stopped")])
async def test_tabs_in_the_background_hear_how_the_run_ended(visit, choice, title):
    options = {"queue_options": {"max_skips": 1}}
    async with served(dataset(1, MODELS[:2]), **options) as site:
        tasks = {name: await site.queue.take(name) for name in ("ben", "cho")}
        ana = await visit(site.links["ana"], hasty=True)
        organiser = await visit(site.queue.organiser_link, hasty=True)
        await heading(ana, "Nothing for you just now").to_be_visible()
        await heading(organiser, "Who has voted").to_be_visible()
        for page in (ana, organiser):
            await page.evaluate(HIDE)
        await asyncio.sleep(0.3)
        for name, task in tasks.items():
            await site.queue.vote(name, task.id, choice)
        assert (await site.run).stopped == ("done" if choice == "left" else "oracle-failed")
    await heading(ana, f"Voting has {title}").to_be_visible()
    await expect(organiser.locator("#notice")).to_contain_text(f"Voting has {title}")
    row = "cho 1 0" if choice == "left" else "cho 0 1"
    await expect(organiser.get_by_role("row", name=row)).to_be_visible()


GIF = base64.b64decode("R0lGODlhAQABAIAAAP8AAAAAACwAAAAAAQABAAACAkQBADs=")


def agents_at_work(read=lambda: GIF):
    """Two turns. The first has an image, and an answer with a context and a long tool result."""
    image = Image(sha256(GIF).hexdigest(), "image/gif", 1, 1, len(GIF), read)
    call = ToolCall("look_up", '{"query": "*hours*"}', "1")
    first = [
        Message("context", ("The shop opens at 9.",)),
        Message("assistant", (call,)),
        Message("tool", ("# Hours\n" + "**9 to 5**\n" * 40,), call),
        Message("assistant", ("It opens at **noon**.",)),
    ]
    answers = {
        "a": {"1": Answer([first, [Message("assistant", ("Yes.",))]])},
        "b": {"1": ("At 9.", "No.")},
    }
    turns = joined(["When does this open?", image], "\n"), "Are you sure?"
    return Dataset({"1": Prompt("1", turns)}, answers)


async def test_parts_are_marked_tools_are_verbatim_and_images_are_shown(visit):
    async with served(agents_at_work()) as site:
        page = await visit(site.links["ana"], hasty=True, **PHONE)
        await shown(page)
        answer = page.locator("article.left").first
        await expect(answer.locator(".part-heading")).to_contain_text(
            ["Context", "Tool call: look_up", "Tool result: look_up", "The model's answer"]
        )
        await expect(answer.locator("strong")).to_have_text(["noon"])
        await expect(answer.get_by_text("*hours*")).to_be_visible()
        await expect(answer.get_by_text("# Hours")).to_be_hidden()
        await answer.locator("summary").click()
        await expect(answer.get_by_text("# Hours")).to_be_visible()
        said = ["When does", "noon", "Are you sure?", "Yes."]
        tops = [(await page.get_by_text(text).bounding_box())["y"] for text in said]
        assert tops == sorted(tops)
        await expect(page.locator(".prompt img")).to_have_js_property("naturalWidth", 1)
        await page.evaluate("document.activeElement.blur()")
        await page.keyboard.press("p")
        await expect(answer).to_contain_text("**noon**")
        await expect(page.locator(".prompt img")).to_have_js_property("naturalWidth", 1)
        await page.goto("about:blank")


async def test_an_image_that_has_changed_ends_the_run_and_the_page_says_so(visit):
    def changed():
        raise InputError("cat.gif has changed.")

    async with served(agents_at_work(changed)) as site:
        await heading(await visit(site.links["ana"], hasty=True), "has stopped").to_be_visible()
        with pytest.raises(InputError, match="gif has changed"):
            await site.run


async def test_shifts_in_the_browser_finish_a_gate_without_the_absent_one(visit):
    options = {"annotators": ["ana", "ben", "cho"], "queue_options": {"votes_per_task": 2}}
    gate = {"method": Gate(*MODELS[:2]), "budget": Budget(calls=3)}
    async with served(dataset(100), **gate, **options) as site:
        ana = await visit(site.links["ana"], hasty=True)
        skipped = await shown(ana)
        await ana.keyboard.press("s")
        await expect(ana.locator("#task")).not_to_have_attribute("data-id", skipped)
        for nth in (1, 2):
            await vote(ana, nth)
        await heading(ana, "Nothing for you just now").to_be_visible()
        await ana.goto("about:blank")
        assert skipped in await vote_until_the_end(await visit(site.links["ben"], hasty=True), 1)
        voters = (await site.run).health["people"].voters
    assert [(one.votes, one.skips) for one in voters.values()] == [(2, 1), (3, 0), (0, 0)]


LONG = (
    "The chance is $\\frac{a}{b}$, and 3 *4 and 2* 5 differ.\n\n"
    "| Event | Chance |\n|---|---|\n| P(A|B) | 0.30 |\n\n"
    f"|{' column |' * 30}\n|{'---|' * 30}\n\n"
    f"def f(x):\n    return {' + '.join(['x'] * 60)}\n\n" + "More words. " * 600
)


async def test_a_long_task_fits_a_small_phone_and_loses_nothing(visit):
    answers = {model: {"1": (LONG + model,)} for model in "ab"}
    async with served(Dataset({"1": Prompt("1", ("Why?",))}, answers)) as site:
        page = await visit(site.links["ana"], hasty=True, viewport={"width": 320, "height": 640})
        await page.evaluate("document.documentElement.style.fontSize = '130%'")
        task, answer = await shown(page), page.locator("article.right")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 320
        a, b = [await page.locator(f"[data-choice={side}]").bounding_box() for side in KEYS]
        assert (a["y"], a["width"]) == pytest.approx((b["y"], b["width"]), abs=1)
        await expect(answer.locator("math mfrac")).to_be_visible()
        text = await answer.inner_text()
        assert all(part in text for part in ("P(A|B)\t0.30", "3 *4 and 2* 5", "\n    return x"))
        assert (await answer.locator(".unfenced").bounding_box())["height"] < 120
        await answer.get_by_text("More words").evaluate("node => node.scrollIntoView(false)")
        await expect(answer.get_by_role("heading", name="Answer B")).to_be_in_viewport(ratio=1)
        wide = answer.locator("table").last
        await wide.click()
        await page.keyboard.press("ArrowRight")
        await page.wait_for_function("node => node.scrollLeft > 0", arg=await wide.element_handle())
        assert await shown(page) == task and not site.queue.voters()["ana"].votes


# Its own certificate, kept out of the system's store, and no listener but the one on loopback.
CADDY_ON_LOOPBACK = """{
    admin off
    skip_install_trust
    local_certs
    default_bind 127.0.0.1
    auto_https disable_redirects
    storage file_system .
}
"""
GUIDE = ROOT / "docs" / "guides" / "collect-votes.md"


@pytest.mark.skipif(not shutil.which("caddy"), reason="needs caddy")
async def test_the_guide_behind_an_https_proxy(visit, tmp_path):
    outer, inner = free_port(), free_port()
    settings, caddyfile, command = (
        block.content.replace("example.org", f"localhost:{outer}").replace("8400", str(inner))
        for language in ("toml", "caddyfile", "sh")
        for block in blocks(GUIDE, language)
    )
    rows = "prompt,model,response\nWhy?,heron,quality 2\nWhy?,wren,quality 1\n"
    (tmp_path / "answers.csv").write_text(rows)
    (tmp_path / "rmo.toml").write_text(f"{settings}undo_seconds = 0")
    (tmp_path / "Caddyfile").write_text(CADDY_ON_LOOPBACK + caddyfile)
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    proxy = await asyncio.create_subprocess_exec(
        "caddy", "run", cwd=tmp_path, env=environment, stderr=-1
    )
    try:
        while b"certificate obtained" not in (line := await proxy.stderr.readline()):
            assert line
        async with program(RMO, *command.split()[1:], cwd=tmp_path, annotators=3) as (run, links):
            pages = [
                await visit(links[name], hasty=True, ignore_https_errors=True)
                for name in ("ana", "ben")
            ]
            for nth in (1, 2):
                await asyncio.gather(*(vote(page, nth) for page in pages))
            await heading(pages[0], "Voting has finished").to_be_visible()
            printed = (await run.communicate())[0].decode()
        assert links["ana"].startswith(f"https://localhost:{outer}/votes/#")
        assert re.search(r"ana +2 +0 +[\d.]+ +50% +100% \(2\)", printed) and "$0.40" in printed
    finally:
        proxy.kill()
        await proxy.communicate()
