import asyncio
import sqlite3
from contextlib import closing

import pytest

from rmo_adapters import HumanQueue
from rmo_async import Gate
from rmo_async.cli.main import main
from rmo_async.journal.reader import latest_runs
from rmo_async.view.index import Filters
from rmo_async.view.pages import Viewer
from tests.human.runs import dataset, running
from tests.view.runs import small_run


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    small_run(folder := tmp_path_factory.mktemp("run"))
    return Viewer(folder / "journal.db").load()["index"]


def listed(index, **filters):
    matches, total = index.matches(Filters(**filters), slice(0, 99))
    assert total == len(matches)
    return [(one.vote.source_id, one.model, one.opponent) for one in matches]


def test_worst_losses_come_first_and_pages_follow_on(index):
    matches, total = index.matches(Filters("good"), slice(0, 5))
    assert [(x.vote.source_id, x.score, x.verdicts) for x in matches[:4]] == [(0, 0, 2)] * 2 + [
        (1, 0.5, 2)
    ] * 2
    assert total == 20 and index.matches(Filters("good"), slice(2, 5))[0] == matches[2:]


def test_each_filter(index):
    assert listed(index, model="good", opponent="poor", outcome="lost") == [(0, "good", "poor")]
    assert listed(index, model="poor", opponent="good", outcome="won") == [(0, "poor", "good")]
    assert sorted(listed(index, opponent="poor", outcome="lost")) == [
        (0, "fair", "poor"),
        (0, "good", "poor"),
    ]
    assert {id % 2 for id, *_ in listed(index, task="math", judge="judge")} == {1}
    for outcome, prompts in ("flipped", [1] * 3), ("tied", [1] * 3), ("failed", [2] * 2):
        assert [id for id, *_ in listed(index, outcome=outcome)] == prompts
    for nothing in (
        {"model": "x"},
        {"judge": "x"},
        {"task": "x"},
        {"model": "good", "opponent": "good"},
    ):
        assert not listed(index, **nothing) and not listed(index, **nothing, outcome="flipped")


def test_with_no_model_the_loser_is_named_first(index):
    assert sorted(listed(index, search="Question 0")) == [
        (0, "fair", "poor"),
        (0, "good", "fair"),
        (0, "good", "poor"),
    ]


def test_search_covers_reasons_prompts_and_answers_in_any_case(index):
    for words, prompts in (
        ("étrange", [3] * 3),
        ("QUESTION 7", [7] * 3),
        ("poor** on 4", [4] * 2),
        ("%", []),
    ):
        assert [id for id, *_ in listed(index, search=words)] == prompts


def test_it_follows_a_run_and_leaves_the_journal_as_it_was(tmp_path):
    journal, seen = tmp_path / "journal.db", []
    viewer = Viewer(journal)
    small_run(tmp_path)
    with closing(sqlite3.connect(journal, isolation_level=None)) as database:
        database.executescript(
            "CREATE TEMP TABLE later AS SELECT * FROM votes WHERE rowid > 6;"
            "DELETE FROM votes WHERE rowid > 6; UPDATE runs SET stopped = NULL, kind = NULL"
        )
        for step in (
            "INSERT INTO votes SELECT * FROM later",
            "UPDATE runs SET stopped = 'done', kind = 0",
            "",
        ):
            before, state = journal.read_bytes(), viewer.load()
            seen.append((state["index"].verdicts, state["ended"], bool(state["ranking"])))
            assert journal.read_bytes() == before
            database.execute(step)
    assert seen == [(6, False, False), (56, False, False), (56, True, True)]
    small_run(tmp_path, method=Gate("good", "fair"))
    assert viewer.load()["kinds"] == ["leaderboard", "gate"] and viewer.load("gate")["ranking"].gate


async def test_a_real_run_can_be_read_while_it_waits_for_a_vote(tmp_path):
    queue, journal = (
        HumanQueue("people", dataset(prompts=2), undo_seconds=0),
        tmp_path / "journal.db",
    )
    async with running(queue, journal=journal):
        while not (journal.exists() and latest_runs(journal)):
            task = await queue.take("ana")
            await queue.vote("ana", task.id, "left")
            await asyncio.sleep(0.1)
        state = Viewer(journal).load()
        [match], _ = state["index"].matches(Filters(search="ana"), slice(0, 1))
    assert not state["ended"] and match.vote.ballots[0].voter == "ana"


def test_a_missing_or_foreign_journal_is_named(tmp_path, capsys):
    assert main(["view", str(tmp_path)]) == 2
    (tmp_path / "journal.db").write_text("not a database, though long enough to be read as one")
    assert main(["view", str(tmp_path), "--port", "0"]) == 3
    assert "is not a journal" in capsys.readouterr().err
