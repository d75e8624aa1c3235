import csv
import json
import re
from collections import Counter
from dataclasses import replace

import pytest

from rmo_adapters import Bernoulli
from rmo_async import Budget, Gate, NoVerdict, Ranking, Retry, RmoError, fit, rank_sync
from rmo_async.methods.steps import ask
from rmo_async.protocol import Request
from rmo_async.report.outputs import write_outputs
from rmo_async.testing import ScriptedOracle
from tests.kit.methods import ask_everything
from tests.llm.judging import RATES, graded, judge_at
from tests.llm.server import DROP, JudgeServer, error, verdict
from tests.report.rankings import AWKWARD, section

FILES = {"leaderboard.json", "leaderboard.csv", "battles.jsonl", "report.html"}


def run(folder, items, oracle, **options):
    options.setdefault("method", ask_everything)
    ranking = rank_sync(items, [oracle], journal=folder / "journal.db", **options)
    write_outputs(folder)
    return ranking


def battles(folder):
    return [json.loads(line) for line in (folder / "battles.jsonl").read_text().splitlines()]


def outputs(folder):
    return {path.name for path in folder.iterdir() if "journal" not in path.name}


def test_the_default_method_s_result_is_in_every_file(tmp_path):
    judge = ScriptedOracle(["c", "a", "b"], cases=range(60))
    ranking = run(tmp_path, ["a", "b", "c"], judge, method="win-rate")
    assert outputs(tmp_path) == FILES
    stored = json.loads((tmp_path / "leaderboard.json").read_text())
    assert Ranking.from_dict(stored) == ranking
    rows = list(csv.DictReader((tmp_path / "leaderboard.csv").read_text().splitlines()))
    assert [(row["item"], row["worst_rank"]) for row in rows] == [
        ("c", "1"),
        ("a", "2"),
        ("b", "3"),
    ]
    assert float(rows[0]["win_rate"]) == round(ranking.standings["c"].win_rate.value, 6)
    assert len(battles(tmp_path)) == ranking.spent.calls
    assert re.search("<h1>c is (proven )?best</h1>", (tmp_path / "report.html").read_text("utf-8"))


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        (lambda: DROP, "The connection to (address left out)"),
        (lambda: error(400, "Too long for /team-7"), "too long for the model (HTTP 400)"),
    ],
)
def test_nothing_that_may_be_published_names_the_server(tmp_path, reply, kept):
    with JudgeServer(lambda call: verdict(call, "A") if call.number % 3 else reply()) as server:
        judge = judge_at(
            server, graded(2), base_url=f"{server.url}/team-7", retry=Retry(attempts=1)
        )
        ranking = run(tmp_path, judge.items, judge)
    stopped = replace(ranking, stopped="oracle-failed", cause=f"No answer from {server.url} (::1)")
    texts = [(tmp_path / name).read_text("utf-8") for name in FILES]
    published = "".join([*texts, stopped.to_markdown()])
    assert kept in published and not re.search(r"127\.0|team-7|::1", published)
    assert server.url in str(stopped)


def test_battles_have_the_arena_s_columns_and_no_failures(tmp_path):
    script = {("a", "b"): 0.75, ("a", "c"): 0.5, ("b", "c"): NoVerdict("unreadable")}
    run(tmp_path, ["a", "b", "c"], ScriptedOracle(script, cases=["007"]))
    found = battles(tmp_path)
    assert {(b["model_a"], b["model_b"]): (b["winner"], b["score_a"]) for b in found} == {
        ("a", "b"): ("model_a", 0.75),
        ("b", "a"): ("model_b", 0.25),
        ("a", "c"): ("tie", 0.5),
        ("c", "a"): ("tie", 0.5),
    }
    assert {(b["judge"], b["question_id"], b["count"]) for b in found} == {("scripted", "007", 1)}


def test_a_resumed_run_lists_each_verdict_once_and_counts_all_its_cost(tmp_path):
    judge = ScriptedOracle(["a", "b"], cases=range(20))
    run(tmp_path, ["a", "b"], judge, budget=Budget(calls=25))
    run(tmp_path, ["a", "b"], judge)
    cells = Counter((battle["model_a"], battle["question_id"]) for battle in battles(tmp_path))
    assert list(cells.values()) == [1] * 40
    cost = section((tmp_path / "report.html").read_text("utf-8"), "cost").text
    assert "This ranking took 40 calls" in cost


def test_fit_reads_soft_scores_as_they_are(tmp_path):
    run(tmp_path, ["a", "b"], ScriptedOracle({("a", "b"): 0.6}, cases=range(500)))
    assert fit(tmp_path / "battles.jsonl").ratings["a"].strength == pytest.approx(0.6, abs=0.005)


def test_fit_weighs_bulk_draws_by_their_number(tmp_path):
    def lopsided(problem):
        yield from ask([Request(0, 0, 1, draws=1_000_000), Request(0, 1, 0), Request(0, 1, 0)])
        return [0, 1]

    coin = Bernoulli("coin", ["a", "b"], [[0.5, 0.7], [0.3, 0.5]])
    run(tmp_path, ["a", "b"], coin, method=lopsided)
    assert sorted(battle["count"] for battle in battles(tmp_path)) == [1, 1, 1_000_000]
    assert fit(tmp_path / "battles.jsonl").ratings["a"].strength == pytest.approx(0.7, abs=0.003)


def test_names_stay_text_in_a_spreadsheet_and_exact_in_json(tmp_path):
    formulas = ["=1+1", "+1", "-2", "@SUM(A1)", "\t=1", " =1"]
    plain = ['a,"b"\nc', "NA", *(name for name in AWKWARD if name not in formulas)]
    names = formulas + plain
    run(tmp_path, names, ScriptedOracle(names, cases=["p"]))
    with (tmp_path / "leaderboard.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["item"] for row in csv.DictReader(file)] == [f"'{n}" for n in formulas] + plain
    assert (tmp_path / "leaderboard.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert json.loads((tmp_path / "leaderboard.json").read_bytes())["order"] == names
    assert {battle["model_a"] for battle in battles(tmp_path)} == set(names)


def test_terminal_escape_codes_do_not_reach_the_spreadsheet(tmp_path):
    names = ["a\x1b[2J", "b\x9b\r"]
    run(tmp_path, names, ScriptedOracle(names, cases=["p"]))
    rows = csv.DictReader((tmp_path / "leaderboard.csv").read_text("utf-8-sig").splitlines())
    assert [row["item"] for row in rows] == ["a\\x1b[2J", "b\\x9b\\r"]


@pytest.mark.parametrize("items", [[], ["alone"]])
def test_too_few_items_still_give_every_file(tmp_path, items):
    run(tmp_path, items, lambda query: 1.0, method="win-rate")
    assert outputs(tmp_path) == FILES


def test_a_failed_report_keeps_the_old_one_and_the_new_results(tmp_path, monkeypatch):
    run(tmp_path, ["a", "b"], ScriptedOracle(["a", "b"]))
    old = (tmp_path / "report.html").read_bytes()

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("rmo_async.report.outputs.render", full_disk)
    with pytest.raises(RmoError, match=r"report\.html: No space left"):
        run(tmp_path, ["a", "b"], ScriptedOracle(["b", "a"]))
    assert (tmp_path / "report.html").read_bytes() == old
    assert json.loads((tmp_path / "leaderboard.json").read_text())["order"] == ["b", "a"]
    assert outputs(tmp_path) == FILES


def test_a_folder_with_no_journal_is_left_empty(tmp_path):
    with pytest.raises(RmoError, match=r"journal\.db"):
        write_outputs(tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_cost_uses_the_real_price_adds_up_and_leaves_out_a_gate(tmp_path):
    def reply(call):
        """Far dearer than any guess from the prompt's length, and with one lost reply."""
        usage = (400, 600)
        return error(502) if call.number == 5 else verdict(call, "AB"[call.number % 2], usage=usage)

    with JudgeServer(reply) as server:
        judge = judge_at(server, graded(3, 20, words=400), usd_per_million_tokens=RATES)
        options = {"journal": tmp_path / "journal.db", "budget": Budget(usd=90)}
        ranking = rank_sync(judge.items, [judge], **options)
        judge = judge_at(server, graded(4, 20, words=400), usd_per_million_tokens=RATES)
        gate = rank_sync(["m0", "m3"], [judge], method=Gate("m3", "m0"), **options)
    write_outputs(tmp_path)
    cost, spent = section((tmp_path / "report.html").read_text("utf-8"), "cost").text, ranking.spent
    assert f"120 calls and about ${120 * 0.0068:.2f}" in cost
    assert f"This ranking took {spent.calls} calls" in cost and spent.usd_unknown
    assert f"took {gate.spent.calls} more calls" in cost
    answered = spent.calls - 1
    assert f"{400 * answered:,} {600 * answered:,} 0 ${0.0068 * answered:.2f}" in cost
