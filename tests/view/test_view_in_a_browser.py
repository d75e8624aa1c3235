import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.view import SCREENS, Scripted, prd_run, serving
from rmo_async import Dataset, Gate, Verdict, rank_sync
from rmo_async.data import Prompt
from tests.report.rankings import AWKWARD
from tests.view.runs import small_run

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")

TOO_WIDE = "document.documentElement.scrollWidth > innerWidth"


@pytest.fixture(scope="module")
def page():
    with playwright.sync_playwright() as driver:
        # Without the page's own policy, so that the escaping alone has to hold.
        yield driver.chromium.launch(executable_path=CHROMIUM).new_page(bypass_csp=True)


def test_two_clicks_lead_from_prds_leaderboard_to_the_reason_for_a_loss(
    page, tmp_path, shared_data
):
    prd_run(tmp_path)
    with serving(tmp_path) as url:
        page.set_viewport_size(SCREENS["phone"])
        page.goto(url)
        # As wide as a large field makes it, and scrolled to its end.
        page.eval_on_selector("#grid a", "cell => cell.style.width = '900px'")
        page.eval_on_selector("#grid", "grid => grid.parentNode.scrollLeft = 9000")
        assert page.locator("#grid tbody th").last.bounding_box()["x"] >= 0
        for link in "#leaderboard a:text('bard')", ".matches a":
            page.wait_for_selector(link)
            assert not page.evaluate(TOO_WIDE)
            page.click(link)
            page.wait_for_load_state()
        verdict = page.locator(".verdict").first.inner_text()
        assert "chose gpt-4" in verdict and "A, shown first, was bard" in verdict
        assert "Assistant 2" in verdict and not page.evaluate(TOO_WIDE)
        page.set_viewport_size(SCREENS["desktop"])
        # Both in one look, since the page may be laid out again between two.
        page.wait_for_function(f"innerWidth == {SCREENS['desktop']['width']}")
        boxes = "answers => answers.map(one => one.getBoundingClientRect().toJSON())"
        left, right = page.locator(".answer").evaluate_all(boxes)
        assert left["y"] == right["y"] and left["x"] < right["x"]


def test_markup_stays_text_and_every_name_survives_in_an_address(page, tmp_path):
    names, text = [AWKWARD[0], AWKWARD[-1], "a&b=c #?/日"], "\n\n".join(AWKWARD)
    prompts = {id: Prompt(id, (text + id,), AWKWARD[-1]) for id in AWKWARD}
    answers = {name: dict.fromkeys(prompts, (text + name,)) for name in names}
    judge = Scripted("judge", Dataset(prompts, answers), lambda query: Verdict(1.0, reason=text))
    for method in "win-rate", Gate(*names[:2]):
        rank_sync(names, [judge], method=method, journal=tmp_path / "journal.db")

    def check():
        assert page.locator("script, img").count() == 0 and AWKWARD[0] in page.text_content("main")

    with serving(tmp_path) as url:
        page.goto(url + "?run=gate")
        check()
        page.goto(url)
        check()
        page.click("#grid a")
        page.fill("[name=search]", AWKWARD[-1])
        page.click("button")
        assert page.input_value("[name=search]") == AWKWARD[-1]
        assert {page.input_value("[name=model]"), page.input_value("[name=opponent]")} < set(names)
        check()
        page.click(".matches a")
        check()
        assert "=1+1" in page.locator(".verdict").first.inner_text()
        for odd in (
            "prompts?page=-1&outcome=x",
            "prompts?page=99",
            "match",
            "match?model=x&opponent=y",
        ):
            assert page.request.get(url + odd).ok
        assert page.request.post(url).status == 405
        assert page.request.get(url, headers={"Sec-Fetch-Site": "cross-site"}).status == 403


def test_no_page_is_served_without_the_printed_secret(page, tmp_path):
    rank_sync(["private", "other"], [lambda query: 1.0], journal=tmp_path / "journal.db")
    with serving(tmp_path) as url:
        site, secret, _ = url.rsplit("/", 2)
        assert "private" in page.request.get(url + "prompts").text()
        for path in "/", "/prompts", "/match", f"/{secret[:-1]}/prompts":
            reply = page.request.get(site + path)
            assert reply.status == 403 and secret not in reply.text()


def test_a_run_that_has_not_ended_shows_counts_and_no_means_of_its_close_calls(page, tmp_path):
    small_run(tmp_path)
    with closing(sqlite3.connect(tmp_path / "journal.db", isolation_level=None)) as database:
        database.execute("UPDATE runs SET stopped = NULL, kind = NULL")
    with serving(tmp_path) as url:
        page.goto(url)
        assert "%" not in page.inner_text("main")
        assert page.locator("#grid a").all_inner_texts()[:2] == ["20", "18"]


def test_a_released_journal_opens(page, tmp_path):
    shutil.copy(Path(__file__).parents[1] / "journal" / "format-1-llm.db", tmp_path / "journal.db")
    with serving(tmp_path) as url:
        page.goto(url)
        page.click("#leaderboard a")
        page.click(".matches a")
        assert "holds no answers" in page.inner_text("main") and page.locator(".verdict").count()
