import json
import os
import signal
import time
from pathlib import Path

import pytest

from rmo_async.journal.reader import read_spend
from tests.cli.samples import ORDER, SIMULATED, start

FILES = {"journal.db", "leaderboard.json", "leaderboard.csv", "battles.jsonl", "report.html"}
MINE = 'items = ["a", "b"]\n[[oracles]]\ntype = "mine:judge"\n'


def test_run_writes_its_files_beside_the_settings_and_report_writes_them_again(rmo):
    Path("job").mkdir()
    Path("job/rmo.toml").write_text(SIMULATED)
    first = rmo("run", "job/rmo.toml", "--json")
    out = Path("job/rmo-out")
    assert (first.code, first.json["order"], first.json["stopped"]) == (0, ORDER, "done")
    assert first.json == json.loads((out / "leaderboard.json").read_text())
    assert {path.name for path in out.iterdir()} >= FILES
    for name in FILES - {"journal.db"}:
        (out / name).unlink()
    assert rmo("report", out, "--json").json == first.json
    assert {path.name for path in out.iterdir()} >= FILES


def test_a_run_writes_over_none_of_its_data_and_reads_none_of_its_outputs(rmo):
    vote = {"model_a": "a", "model_b": "b", "winner": "model_a"}
    votes = "".join(json.dumps(vote | {"question_id": n}) + "\n" for n in range(200))
    Path("battles.jsonl").write_text(votes)
    replay = '[[oracles]]\ntype = "replay"\nfile = "{}"\n'.format
    first, again = (rmo("run", "--json", settings=replay(".")).json for _ in range(2))
    assert again["cells"] == first["cells"] == 200

    exported = Path("rmo-out/battles.jsonl").read_text()
    refused = rmo("run", settings=replay("rmo-out/battles.jsonl"))
    assert refused.code == 2 and "would write over it" in " ".join(refused.err.split())
    assert rmo("run", "--out", ".", settings=replay("battles.jsonl")).code == 0
    assert Path("battles.jsonl").read_text() == votes
    assert Path("rmo-battles.jsonl").read_text() == exported


def test_a_larger_budget_goes_on_from_where_the_run_stopped(rmo):
    first = rmo("run", "--json", settings="[budget]\ncalls = 10\n" + SIMULATED)
    assert (first.code, first.json["stopped"], first.json["spent"]["calls"]) == (0, "budget", 10)
    second = rmo("run", settings="[budget]\ncalls = 15\n" + SIMULATED)
    assert "This run took 5 calls, and reused 10 verdicts." in second.out


def test_items_choose_a_subset_and_a_method_takes_its_options(rmo):
    settings = 'items = ["bad", "good"]\nmethod = "select"\n[method_options]\nm = 7\n'
    result = rmo("run", "--json", settings=settings + SIMULATED).json
    assert (result["order"][0], len(result["rank_ranges"])) == ("good", 2)
    assert result["spent"]["calls"] <= 7


def test_markdown_leads_with_the_answer_in_every_command(rmo):
    run = rmo("run", "--markdown", settings=SIMULATED).out
    assert run.startswith("### good is proven best\n") and "\n|   1 | good |" in run
    assert rmo("report", "--markdown").out == run
    assert rmo("gate", "--candidate=good", "--baseline=bad", "--markdown").out.startswith("### ")


def test_names_stay_text(rmo):
    names = '"[bold]a[/] :smile:" = 1400, "b\\u001b[2J\\nc" = 600'
    out = rmo("run", settings=f'[[oracles]]\ntype = "simulated"\nratings = {{ {names} }}').out
    assert "[bold]a[/] :smile:" in out and "b\\x1b[2J\\nc" in out
    assert "\x1b" not in out


def test_notes_come_before_any_call_and_prints_stay_out_of_the_result(rmo):
    Path("answers.csv").write_text("prompt,model,response\np,a,1\np,b,2\nq,a,3\n")
    Path("mine.py").write_text("print('importing')\ndef judge(query):\n print('CALL')\n return 1")
    data = '[budget]\ncalls = 2\n[data]\nanswers = "answers.csv"\nmissing = "drop"\n'
    outcome = rmo("run", "--json", settings=MINE + data)
    assert outcome.err.index("Note:") < outcome.err.index("CALL")
    assert outcome.json["spent"]["calls"] == 2


@pytest.mark.parametrize(
    ("fault", "cause"), [("OracleDead", "the key is wrong"), ("NoVerdict", "the key is wrong")]
)
def test_a_run_with_no_verdict_says_why_and_fails(rmo, fault, cause):
    Path("mine.py").write_text(
        f"from rmo_async import {fault}\nasync def judge(query): raise {fault}('{cause}\\x1b[0m')"
    )
    code, out, err = rmo("run", settings=MINE + "cases = [1, 2]")
    assert (code, out) == (3, "")
    assert cause in err.split("rmo: error:")[1] and "\x1b" not in err


def test_a_budget_that_covers_no_call_fails(rmo):
    code, _, err = rmo("run", settings="[budget]\nusd = 0.5\n" + SIMULATED + "usd_per_call = 1")
    assert code == 3 and "does not cover" in err


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("", "names no judge"),
        (SIMULATED + "usd_per_call = 0.01", "has no budget"),
        ('items = ["good", "fare"]' + SIMULATED, "Did you mean 'fair'"),
        ("top = 9" + SIMULATED, "only 3 items"),
        (SIMULATED * 2, "distinct"),
        ('[[oracles]]\ntype = "replay"\nfile = "absent.csv"', "absent.csv"),
    ],
)
def test_bad_input_is_one_message_and_leaves_no_files(rmo, settings, cause):
    code, out, err = rmo("run", settings=settings)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert not Path("rmo-out").exists()


def test_an_outage_is_visible_and_the_run_ends_with_its_cause(rmo):
    Path("mine.py").write_text(
        "from rmo_async import Unavailable\n"
        "calls = []\n"
        "async def judge(query):\n"
        "    calls.append(query)\n"
        "    if len(calls) > 5: raise Unavailable('HTTP 503')\n"
        "    return 1"
    )
    patience = "usd_per_call = 0\nretry = { first_delay = 0.1, max_delay = 0.1, max_outage = 2.5 }"
    code, out, err = rmo("run", settings=MINE + patience)
    assert code == 3 and "stopped early" in out and "HTTP 503" in out and "budget" not in out + err
    assert "giving up after 2.5 seconds" in err and "run the same command again" in err


def test_retries_are_visible_without_a_terminal(rmo):
    slow = "faults = 0.5\nlatency = 0.05\n[budget]\nseconds = 1"
    err = rmo("run", settings="tolerance = 0" + SIMULATED.replace("1400", "1000") + slow).err
    assert "retr" in err and "a simulated fault" in err


def test_ctrl_c_keeps_what_was_paid_for(tmp_path):
    (tmp_path / "rmo.toml").write_text(MINE)
    (tmp_path / "mine.py").write_text(
        "import anyio\n"
        "async def judge(query):\n"
        "    with open('calls', 'a') as file: file.write('x')\n"
        "    await anyio.sleep(0.3)\n"
        "    return 0.5\n"
    )
    with start("run", "--json", cwd=tmp_path) as process:
        while not (tmp_path / "calls").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    calls = len((tmp_path / "calls").read_text())
    assert (process.returncode, json.loads(out)["stopped"]) == (130, "interrupted")
    assert "Traceback" not in err
    assert read_spend(tmp_path / "rmo-out/journal.db").calls == calls
    assert len((tmp_path / "rmo-out/battles.jsonl").read_text().splitlines()) == calls


@pytest.mark.parametrize(("earlier", "whole"), [(0, "$0.40"), (2, "$0.60")])
def test_after_a_crash_report_gives_the_whole_spend(rmo, earlier, whole):
    Path("mine.py").write_text(
        "import os\n"
        "from rmo_async import Verdict\n"
        "async def judge(query):\n"
        "    with open('calls', 'a') as file: file.write('x')\n"
        f"    if os.path.getsize('calls') > {earlier + 4}: os._exit(9)\n"
        "    return Verdict(0.5, usd=0.1)"
    )
    settings = MINE + "usd_per_call = 1\nconcurrency = 1\n[budget]\n"
    if earlier:
        rmo("run", settings=f"{settings}calls = {earlier}")
    Path("rmo.toml").write_text(f"{settings}calls = 100")
    with start("run") as process:
        assert process.wait() == 9
    _, out, err = rmo("report")
    assert f"{whole} (and up to $1.00 more, for 1 call of unknown outcome)" in out + err


def test_report_needs_a_journal(rmo):
    code, _, err = rmo("report", ".")
    assert code == 2 and "no journal.db" in err
    assert not list(Path().iterdir())


def test_init_writes_valid_settings_and_never_overwrites(rmo):
    assert rmo("init").code == 0
    code, _, err = rmo("run", "--dry-run")
    assert code == 2 and "answers.csv" in err
    Path("answers.csv").write_text("prompt,model,response\nWhy?,a,So.\nWhy?,b,Because.\n")
    assert rmo("run", "--dry-run", "--json").json["everything"]["calls"] == 2
    assert rmo("init", settings="# mine").code == 2
    assert Path("rmo.toml").read_text() == "# mine"


def test_a_run_that_judges_nothing_leaves_the_earlier_leaderboard(rmo):
    budget = "[budget]\ncalls = 10\n"
    rmo("run", settings=budget + SIMULATED)
    before = {name: Path("rmo-out", name).read_bytes() for name in FILES - {"journal.db"}}
    assert rmo("run", settings=budget + SIMULATED + 'version = "2"').code == 3
    rmo("report")
    assert {name: Path("rmo-out", name).read_bytes() for name in before} == before


def test_a_folder_stands_for_its_settings_and_a_journal_for_its_folder(rmo):
    assert "rmo run 'my [job]/rmo.toml' --dry-run" in rmo("init", "my [job]").out
    Path("my [job]/rmo.toml").write_text("[budget]\ncalls = 2\n" + SIMULATED)
    assert rmo("run", "my [job]").code == 0
    assert rmo("report", "my [job]/rmo-out/journal.db").code == 0
    assert rmo("history", "my [job]").code == 0


@pytest.mark.parametrize("words", [("fit", "votes.csv"), ("run", "--dry-run")])
def test_a_reader_that_leaves_early_is_no_error(rmo, monkeypatch, words):
    Path("votes.csv").write_text("winner,loser\na,b")
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", pipe)
        assert rmo(*words, settings=SIMULATED) == (141, "", "")


@pytest.mark.parametrize("dry", [(), ("--dry-run",)])
def test_an_output_folder_that_cannot_be_written_is_refused_at_once(rmo, monkeypatch, dry):
    code, _, err = rmo("run", "--out", "rmo.toml/out", *dry, settings=SIMULATED)
    assert code == 2 and "rmo.toml is not a folder" in err
    # Permissions don't bind root, who may be running this.
    monkeypatch.setattr("os.access", lambda *_: False)
    code, _, err = rmo("run", *dry)
    assert code == 2 and "Cannot write to" in err and not Path("rmo-out").exists()


def test_identical_answers_make_no_leaderboard_if_every_real_call_failed(rmo):
    Path("answers.csv").write_text("prompt,model,response\nP,a,Same\nP,b,Same\nQ,a,Yes\nQ,b,No\n")
    Path("mine.py").write_text(
        "from rmo_async import NoVerdict\n"
        "from rmo_async.data import AnswerOracle\n"
        "class Judge(AnswerOracle):\n"
        "    async def compare(self, query):\n"
        "        raise NoVerdict('unreadable')"
    )
    settings = '[data]\nanswers = "answers.csv"\n[[oracles]]\ntype = "mine:Judge"'
    code, out, err = rmo("run", settings=settings)
    assert (code, out) == (3, "") and "Nothing could be judged" in err and "unreadable" in err
