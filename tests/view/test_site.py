import re
import shutil
from html import unescape
from pathlib import Path

import pytest

from rmo_async.report.document import Target
from rmo_async.view.breakdowns import WinRates
from tests.report.rankings import board_of, on_new_prompts, with_style
from tests.view.runs import MODELS, client_of, small_run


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
