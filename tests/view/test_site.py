import re
import shutil
from html import unescape
from itertools import combinations
from pathlib import Path

import pytest

from benchmarks.view import Scripted
from rmo_adapters import HumanQueue, Scorer
from rmo_async import rank_sync
from rmo_async.methods.steps import ask
from rmo_async.oracles.oracle import Ordering
from rmo_async.protocol import Estimate, Request
from rmo_async.report.document import Target
from rmo_async.view.breakdowns import WinRates
from tests.human.runs import dataset, running, work
from tests.report.rankings import AWKWARD, Page, board_of, on_new_prompts, with_style
from tests.view.runs import MODELS, client_of, small_data, small_run


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    small_run(folder := tmp_path_factory.mktemp("run"), method="win-rate")
    with client_of(folder) as client:
        yield client


def links(page):
    return {unescape(link) for link in re.findall(r'href="\./([^"]+)"', page)}


def test_every_figure_on_the_front_page_leads_to_verdicts(client):
    figures = [link for link in links(client.get("").text) if "&" in link and "outcome" not in link]
    assert {"model", "opponent", "task", "judge", "prompt"} <= set(
        re.findall(r"&(\w+)=", str(figures))
    )
    for link in figures:
        assert re.search('<li><a class="card"|class="card verdict"', client.get(link).text), link


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("prompts?page=-1&outcome=x", 200),
        ("prompts?page=99&prompt=x", 200),
        ("match", 200),
        ("match?model=x&opponent=y&sample=z", 200),
        ("disagreements", 200),
        ("runs", 200),
        ("prompts?run=1", 404),
        ("images/journal.db", 404),
        ("prompts?search=" + "+".join("abcdefghijklm"), 400),
    ],
)
def test_an_odd_address_gets_an_answer(client, address, status):
    assert client.get(address).status_code == status


def test_no_page_is_served_without_the_printed_secret_or_to_another_site(client):
    site, secret, _ = str(client.base_url).rsplit("/", 2)
    for path in "/", "/prompts", "/images/0", f"/{secret[:-1]}/prompts":
        reply = client.get(site + path)
        assert reply.status_code == 403 and secret not in reply.text
    assert client.post("").status_code == 405
    assert client.get("", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403


@pytest.mark.parametrize("name", ["format-1-llm.db", "format-2.db"])
def test_a_released_journal_opens_and_is_left_as_it_was(tmp_path, name):
    released = Path(__file__).parents[1] / "journal" / name
    journal = shutil.copy(released, tmp_path / "journal.db")
    with client_of(tmp_path) as client:
        assert 'class="report"' in client.get("").text
        match = min(link for link in links(client.get("prompts").text) if link.startswith("match"))
        assert 'class="card verdict"' in client.get(match).text
    assert journal.read_bytes() == released.read_bytes()


def test_under_style_control_a_tasks_plain_win_rate_is_not_called_controlled():
    boards = {"math": board_of("task", MODELS)}
    rates = WinRates(with_style(on_new_prompts(MODELS), MODELS, style_control=True, boards=boards))
    assert rates.get(Target("good")).title == "Controlled win rate"
    assert rates.get(Target("good", task="math")).title == "Plain win rate"


def first_match(client, address):
    return min(link for link in links(client.get(address).text) if link.startswith("match"))


def main_text(client, address):
    return Page(client.get(address).text.partition("<main>")[2]).text


def test_a_call_with_several_answers_and_criteria_is_shown_once(tmp_path):
    def order(query):
        merits = [{"good": 1, "fair": 1, "poor": 0}[item] for item in query.items]
        return Ordering({"clear": merits, "brief": [-x for x in merits]}, reason="One reply.")

    def one_call(problem):
        shown = 2, 0, 1
        pairs = list(combinations(shown, 2))
        yield from ask([Request(x, *pair, 0, shown=shown) for x in (0, 1) for pair in pairs])
        return Estimate(range(3))

    judges = [Scripted(name, small_data(), order) for name in ("clear", "brief")]
    for judge in judges:
        judge.criterion, judge.together, judge.answers_per_call = judge.name, "all", 3
    rank_sync(MODELS, judges, method=one_call, journal=tmp_path / "journal.db")
    with client_of(tmp_path) as client:
        match = first_match(client, "prompts?model=good&opponent=poor")
        card = main_text(client, match)
        assert "clear chose good" in card and "brief chose poor" in card
        assert "Best first: good = fair > poor" in card and "Best first: poor > good = fair" in card
        assert "A was poor, B was good, C was fair." in card and card.count("One reply.") == 1
        [other] = (link for link in links(client.get(match).text) if "opponent=fair" in link)
        assert "clear called a tie" in main_text(client, other)


def test_answers_that_were_graded_alone_show_their_grades(tmp_path):
    def grade(batch):
        return [7.5 if "good" in answer else 2 for _, answer in batch]

    scorer = Scorer("scorer", small_data(), grade, usd_per_call=0.0)
    rank_sync(["good", "poor"], [scorer], journal=tmp_path / "journal.db")
    with client_of(tmp_path) as client:
        card = main_text(client, "match?model=poor&opponent=good&prompt=3")
        assert "graded alone" in card and "good, got 7.5" in card and "poor, got 2" in card
        assert "shown first" not in card and "poor scored 0% here" in card


async def test_peoples_ballots_are_shown_and_searched(tmp_path):
    queue = HumanQueue("people", dataset(models=["x", "y"]), undo_seconds=0)
    async with running(queue, journal=tmp_path / "journal.db") as ranking:
        await work(queue, AWKWARD[0])
        await ranking
    with client_of(tmp_path) as client:
        card = main_text(client, first_match(client, "prompts?search=document.title"))
        assert re.search(f"{re.escape(AWKWARD[0])}: [AB]", card)
