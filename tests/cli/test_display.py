import os
import pty
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace

import pytest
from rich.console import Console

from rmo_async import Budget, Gate, Ranking, rank_sync
from rmo_async.budget import TotalSpend
from rmo_async.cli.display import ProgressLines, _Screen
from rmo_async.cli.printing import print_result, styled
from rmo_async.methods.win_rate import WinRate
from rmo_async.protocol import OracleView, Problem
from rmo_async.ranking import Health
from rmo_async.report.document import Table
from rmo_async.report.views import document
from rmo_async.results.findings import Voter
from rmo_async.results.progress import Pause, Progress
from rmo_async.scheduler.stepper import MethodStepper
from rmo_async.testing import ScriptedOracle
from tests.cli.samples import start

SPENT = TotalSpend(calls=7, usd=1.5, reused=40, retries=2)
QUIET = Progress(
    Ranking(
        order=["a"], proven=set(), rank_ranges={}, prompts=9, spent=SPENT, spent_in_journal=SPENT
    ),
    in_flight=3,
    retrying=0,
    last_fault=None,
    replaying=False,
)


def lines(capsys, moments):
    clock = iter([0, *moments]).__next__
    shown = ProgressLines(Budget(calls=100, usd=20), clock)
    for progress in moments.values():
        shown.update(progress)
    return capsys.readouterr().err.splitlines()


def test_without_a_terminal_a_line_comes_every_ten_seconds(capsys):
    found = lines(capsys, {tick / 4: QUIET for tick in range(100)})
    assert len(found) == 2
    assert found[0] == "Judging (0:00): 7 of 100 calls, $1.50 of $20.00."


def test_news_comes_sooner_but_never_floods(capsys):
    faults = {
        tick / 4: replace(QUIET, retrying=1, last_fault=f"429\x1b {tick}") for tick in range(12)
    }
    later = {5: replace(QUIET, replaying=True), 8: replace(QUIET, stopping=True)}
    first, _, replay, stop = lines(capsys, faults | later)
    assert "2 were retries. Last fault: 429\\x1b 0" in first
    assert replay.startswith("Reading earlier verdicts") and stop.startswith("Stopping")


def test_an_outage_is_shown_with_its_cause_and_its_limit(capsys):
    spent = TotalSpend(calls=9, usd=2.0, calls_unknown=2, usd_unknown=1.5)
    ranking = replace(QUIET.ranking, spent=spent, spent_in_journal=spent)
    pauses = dict.fromkeys(["x", "y"], Pause("HTTP 503\x1b", 42, 1800))
    down = replace(QUIET, ranking=ranking, paused=pauses)
    paused, resumed = lines(capsys, {1: down, 2: down, 4: QUIET})
    assert paused.startswith("Paused") and resumed.startswith("Judging")
    assert (
        "No reply from x and y for 42 seconds, and giving up after 30 minutes: HTTP 503\\x1b"
        in paused
    )
    assert "$0.50 of $20.00 (and up to $1.50 more)" in paused


def test_a_long_wait_for_batches_does_not_flood_a_log(capsys):
    waiting = replace(QUIET, batches={"one": "in_progress", "two": "in_progress"})
    found = lines(capsys, dict.fromkeys(range(0, 600, 5), waiting))
    assert len(found) == 2 and "one: in_progress" in found[0] and "two: in_progress" in found[0]


@pytest.mark.parametrize("until", ["stable", "proven"])
def test_the_share_proven_is_shown_only_where_it_is_the_aim(capsys, until):
    judge = ScriptedOracle(["a", "b", "c"], cases=range(20))
    view = OracleView("judge", 1, 0, True, judge.cases, judge.prompt, judge.task)
    problem = Problem(judge.items, [view], until=until)
    stepper = MethodStepper(WinRate(), problem, "win-rate")
    stepper.advance([])
    [line] = lines(capsys, {11: replace(QUIET, ranking=stepper.result())})
    assert ("of pairs are proven" in line) == (until == "proven")


def test_a_gate_shows_its_score_and_no_standings(capsys):
    judge = ScriptedOracle(["new", "old"], cases=range(20))
    ranking = replace(rank_sync(judge.items, [judge], method=Gate("new", "old")), stopped=None)
    progress, console = replace(QUIET, ranking=ranking), Console(width=100)
    screen = _Screen(console, Budget())
    screen.update(progress)
    console.print(screen.render())
    for shown in (capsys.readouterr().out, *lines(capsys, {10: progress})):
        assert "The candidate has scored 100.0%" in shown and "proven" not in shown.lower()


def test_a_narrow_terminal_shortens_names_and_then_loses_columns_from_the_right():
    table = Table(["#", "Item", "Win rate", "Rating"], [["1", "m" * 50, "61.0%", "1200"]], (1,))
    for width, last, name in ((80, "1200", 50), (50, "1200", 24), (40, "61.0%", 24)):
        _, _, row, *rest = styled([table], width).plain.split("\n")
        assert ("also show: Rating" in "".join(rest)) == (last != "1200")
        assert len(row) <= width and row.endswith(last) and len(row.split()[1]) == name


def test_a_gate_with_long_prompt_ids_and_no_tasks_fits_a_terminal():
    cases = [f"{'support/refunds/' * 5}{number}" for number in range(40)]
    ranking = rank_sync(
        ["new", "old"], ScriptedOracle(["old", "new"], cases=cases), method=Gate("new", "old")
    )
    lines = styled(document(ranking), 80).plain.split("\n")
    rows = [line for line in lines if line.startswith("support/")]
    assert rows and all(len(row) <= 80 and row.endswith("0%") for row in rows)


def test_a_terminal_gets_live_standings_and_the_pipe_only_the_result(tmp_path):
    (tmp_path / "rmo.toml").write_text(
        'tolerance = 0\n[budget]\nseconds = 2\n[[oracles]]\ntype = "simulated"\nlatency = 0.05\n'
        'ratings = { "[red]a\\u0007" = 1000, b = 1000 }'
    )
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with start("run", cwd=tmp_path, stderr=terminal, env=environment) as process:
        os.close(terminal)
        drawn = b""
        with suppress(OSError):
            while chunk := os.read(screen, 65536):
                drawn += chunk
        result = process.stdout.read()
    os.close(screen)
    assert b"Judging" in drawn and b"[red]a\\x07" in drawn and b"\x07" not in drawn
    assert "[red]a\\x07" in result and "Judging" not in result and "\x1b" not in result


def test_a_run_stopped_before_any_task_had_all_its_votes_still_shows_the_voters(capsys):
    health = {"people": Health(0, 0, 0, None, None, {}, voters={"ana": Voter(votes=3)})}
    ranges = {"a": (1, 2), "b": (1, 2)}
    ranking = replace(QUIET.ranking, rank_ranges=ranges, stopped="interrupted", health=health)
    print_result(ranking, Namespace(json=False, markdown=False))
    header, _, row, *_ = capsys.readouterr().out.splitlines()
    assert header.startswith("Voter") and row.split()[:2] == ["ana", "3"]
