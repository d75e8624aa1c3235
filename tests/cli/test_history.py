"""`rmo history`, `rmo compare` and `rmo report --run`, on new journals and on old ones."""

import json
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.history import answers, ranked
from rmo_async.cli.demo_data import answers_csv
from rmo_async.history.inputs import judge_changes
from rmo_async.journal.reader import list_runs
from rmo_async.methods.gate import Gate
from rmo_async.view.pages import front
from rmo_async.view.runs import Runs
from tests.cli.samples import SIMULATED
from tests.report.rankings import section
from tests.test_docs import ROOT, blocks

THREE = {0: 0.0, 1: 0.4, 2: -0.4}
OLD_JOURNALS = Path(__file__).parents[1] / "journal"


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    path = tmp_path_factory.mktemp("weeks") / "journal.db"
    joined, improved = THREE | {3: 3.0}, THREE | {2: 2.0, 3: 3.0}

    def run(strengths, prompts=40, **options):
        ranked(answers(strengths, prompts, 0), journal=path, **{"baseline": "model-0", **options})

    run(THREE)
    run(joined)
    run(improved)
    run({0: 0.0, 3: 3.0}, method=Gate("model-3", "model-0"), baseline=None)
    run(improved)
    run({0: 0.0, 2: 2.0, 3: 3.0}, 45, version="2")
    return path


@pytest.fixture
def weeks(rmo, journal):
    Path("rmo-out").mkdir()
    return shutil.copy(journal, "rmo-out")


def moves_in(outcome):
    return {move["item"]: move for move in outcome.json["moves"]}


def test_history_has_a_row_for_each_run_of_any_kind(rmo, weeks):
    runs = rmo("history", "--json").json
    assert [(run["run"], run["kind"][0], run["repeats"]) for run in runs] == [
        *((1, "l", None), (2, "l", None), (3, "l", None)),
        *((4, "g", None), (5, "l", 3), (6, "l", None)),
    ]
    assert (
        sum(run["calls"] for run in runs)
        == rmo("report", "--json").json["spent_in_journal"]["calls"]
    )
    assert runs[5]["changes"] == ["judging changed", "model-1 left"]
    rows = rmo("history", weeks).out.splitlines()[2:]
    assert "model-3 is first" in rows[1] and "model-3 joined" in rows[1]
    assert "gate: better" in rows[3] and rows[4].endswith("repeats run 3")


def test_a_newcomer_lowers_the_others_win_rates_and_that_is_put_down_to_the_field(rmo, weeks):
    outcome = rmo("compare", 1, 2, "--json")
    assert outcome.json["inputs"]["models_added"] == ["model-3"]
    assert set(outcome.json["inputs"]["answers_changed"].values()) == {0}
    move = moves_in(outcome)["model-1"]
    fall = move["after"]["win_rate"] - move["before"]["win_rate"]
    assert fall < -0.12 and abs(move["own_change"]) < 0.05 and move["real"] is False
    assert move["own_change"] + move["field_change"] == pytest.approx(fall)
    assert rmo("compare", 1, 2, "--markdown").out.startswith("### No model moved")


def test_new_answers_are_named_and_only_their_model_moves(rmo, weeks):
    outcome = rmo("compare", 2, 3, "--json")
    assert [item for item, move in moves_in(outcome).items() if move["real"]] == ["model-2"]
    text = rmo("compare", 2, 3).out
    assert text.startswith("model-2 rose") and "New answers: model-2 (" in text
    assert rmo("compare", 3, 2).out.startswith("model-2 fell")
    assert "a rival improved" not in text
    # Without the texts, nothing says which of the models changed.
    with closing(sqlite3.connect(weeks)) as database, database:
        database.execute("UPDATE votes SET left_text = NULL, right_text = NULL")
    text = rmo("compare", 2, 3).out
    assert "a rival improved" in text and "It is not known whether the answers" in text


def test_the_default_is_the_last_two_and_a_new_judge_is_flagged(rmo, weeks):
    found = rmo("compare", "--json").json
    assert (found["before"]["run"], found["after"]["run"]) == (5, 6)
    inputs = found["inputs"]
    assert (inputs["judges_changed"], inputs["prompts_added"]) == ({"judge": ["version"]}, 5)
    assert "may come from the judge" in found["notes"][0]
    assert rmo("compare", "rmo-out", "--json").json == rmo("compare", 5, "--json").json == found


def test_runs_of_two_folders_compare_by_their_texts(rmo, weeks):
    data = answers(THREE, 40, 0)
    ids = {id: str(39 - int(id)) for id in data.prompts}
    renumbered = replace(
        data,
        prompts={ids[id]: replace(one, id=ids[id]) for id, one in data.prompts.items()},
        answers={x: {ids[id]: one[id] for id in one} for x, one in data.answers.items()},
    )
    ranked(renumbered, journal="other/journal.db")
    inputs = rmo("compare", "rmo-out:1", "other", "--json").json["inputs"]
    assert inputs["answers_changed"] == {"model-0": 0, "model-1": 0, "model-2": 0}
    assert inputs["settings_changed"] == {"baseline": ["model-0", None]}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compare", 4, 6], "Run 4 is a gate"),
        (["compare", 1, 99], "no result of run 99"),
        (["compare", "nowhere"], "There is no nowhere"),
        (["history", "nowhere"], "There is no nowhere"),
        (["report", "--run", 0], "has no run 0"),
    ],
)
def test_a_run_that_cannot_be_shown_is_named(rmo, weeks, words, message):
    outcome = rmo(*words)
    assert outcome.code in (2, 3) and message in outcome.err and not outcome.out


def test_an_earlier_run_is_written_beside_the_last_and_each_page_has_its_own_past(rmo, weeks):
    def page(folder):
        return Path("rmo-out", folder, "report.html").read_text("utf-8")

    last = rmo("report", "--json").json
    assert len(rmo("report", "--run", 1, "--json").json["order"]) == 3
    assert json.loads(Path("rmo-out/leaderboard.json").read_text()) == last
    assert 'id="change"' not in page("run-1")
    rmo("report", "--run", 5)
    # Run 5 repeats run 3, so its last change is still that from run 2.
    assert "model-2 rose" in section(page("run-5"), "change").text
    assert "in run 5" in page("run-5") and "in run 6" not in page("run-5")
    trend = section(page(""), "trend").text
    assert all(words in trend for words in ("model-0 at 1000", "model-1", "change of the judging"))
    assert rmo("report", "--run", 4, "--json").json["decision"] == "better"
    assert Path("rmo-out/run-4/gate.md").exists()


def test_a_name_stays_text_in_the_chart(rmo):
    settings = SIMULATED.replace("good =", '"<img src=x>" =')
    for seed in (1, 2):
        rmo("run", settings=f"seed = {seed}\ntolerance = 0.2\n{settings}")
    page = Path("rmo-out/report.html").read_text("utf-8")
    assert "<img src=x>" in section(page, "trend").text and "<img" not in page


def test_a_method_without_win_rates_shows_ranks_and_claims_nothing(rmo):
    settings = f'method = "rmo-anytime"\n{SIMULATED}'
    rmo("run", settings=settings)
    assert "nothing to compare" in rmo("compare").err
    rmo("run", settings=settings.replace("bad = 600", "bad = 1900"))
    text = rmo("compare").out
    assert text.startswith("These two runs cannot tell") and "3 → 1" in text


@pytest.mark.parametrize("name", ["format-1-llm.db", "format-2.db"])
def test_an_old_journal_says_what_it_cannot_tell_and_is_left_unchanged(rmo, name):
    path = shutil.copy(OLD_JOURNALS / name, "journal.db")
    # As those releases did, a second run takes the place of the first one's votes.
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            "CREATE TEMP TABLE again AS SELECT * FROM runs; UPDATE again SET id = 2;"
            "INSERT INTO runs SELECT * FROM again; UPDATE votes SET run = 2;"
        )
    content = Path(path).read_bytes()
    assert [run["run"] for run in rmo("history", ".", "--json").json] == [1, 2]
    found = rmo("compare", ".", "--json").json
    assert found["inputs"]["prompts_added"] is None and "formats 1 and 2" in found["notes"][0]
    assert {move["own_change"] for move in found["moves"]} == {0}
    assert "lack the verdicts of run 1" in rmo("report", ".", "--run", 1).err
    assert Path(path).read_bytes() == content


def test_a_setting_that_an_older_release_did_not_record_is_no_change_of_the_judge(tmp_path):
    [old] = list_runs(Path(shutil.copy(OLD_JOURNALS / "format-1-llm.db", tmp_path)))

    def recorded_now(**keys):
        judge = old.settings["oracles"]["judge"] | {"template": None, "attempts": 6, **keys}
        return old.settings | {"oracles": {"judge": judge}}

    assert not any(judge_changes(old.settings, recorded_now(template="pairwise")))
    changes = judge_changes(recorded_now(), recorded_now(answers_per_call=5))
    assert changes == ([], [], {"judge": ["answers_per_call"]})


def test_the_guides_commands_give_the_headlines_that_it_shows(rmo):
    guide = ROOT / "docs" / "guides" / "keep-a-leaderboard.md"
    Path("rmo.toml").write_text(blocks(guide, "toml")[0].content)
    Path("answers.csv").write_text(answers_csv())
    shown = []
    for block in blocks(guide, "sh")[1:]:
        for words in map(shlex.split, block.content.splitlines()):
            if words[0] == "rmo":
                outcome = rmo(*words[1:])
            else:
                subprocess.run(words, check=True)
        shown.append(outcome.out.split()[:2])
    assert shown == [block.content.split()[:2] for block in blocks(guide, "text")]


def test_the_viewers_front_page_has_the_same_comparison(journal):
    runs = Runs(journal)
    page = front(runs.open(runs.listed()[2]), {}, lambda *parts, **query: "/")["report"]
    assert "model-2 rose" in section(page, "change").text and "in run 3" in page
