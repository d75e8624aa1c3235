"""`rmo check`, from the guide's settings, against judges on loopback."""

import csv
import json
from pathlib import Path

import httpx2
import pytest

from benchmarks.view import Scripted
from rmo_async import Budget, Verdict, load_dataset, rank_sync
from rmo_async.oracles.oracle import Ballot
from rmo_async.report.outputs import write_outputs
from tests.llm.batch_server import BatchServer
from tests.llm.server import JudgeServer, error, longer_wins, verdict
from tests.test_docs import ROOT, blocks
from tests.view.runs import viewing

GUIDE = ROOT / "docs" / "guides" / "check-a-judge.md"
[SETTINGS] = (block.content for block in blocks(GUIDE, "toml"))
CHECK, RUN, VIEW = (block.content.split()[1:] for block in blocks(GUIDE, "sh"))
HEADER = "prompt_id,model_a,model_b,winner,voter\n"
OTHER = "<b>y</b>|@z"


def reply(call):
    """The large judge knows the right answer, and the small one likes length."""
    if call.body["model"] == "gpt-4o":
        return verdict(call, "A" if "right" in call.answers[0] else "B")
    return longer_wins(call)


@pytest.fixture
def server(rmo, monkeypatch):
    """x is right on even prompts. The wrong answer is the longer on half. 20 of 24 have labels."""
    answers, labels = "prompt_id,prompt,model,response\n", HEADER
    for n in range(24):
        right, wrong = ("x", OTHER)[:: -1 if n % 2 else 1]
        answers += f"{n},Q{n},{right},right {n}\n{n},Q{n},{wrong},no{'!' * 20 * (n % 4 < 2)}\n"
        if n < 20:
            labels += f"{n},{right},{wrong},model_a,ana\n"
            labels += f"{n},{wrong},{right},{'model_b' if n else 'tie'},ben\n"
    for name, text in ("answers.csv", answers), ("labels.csv", labels), ("rmo.toml", SETTINGS):
        Path(name).write_text(text)
    with JudgeServer(reply) as server:
        monkeypatch.setenv("API_URL", server.url)
        yield server


def test_the_guide(rmo, server):
    assert rmo(*CHECK, "--dry-run", "--json").json["oracles"]["large"]["calls"] == 40
    assert server.count == 0
    out = rmo(*CHECK).out
    assert out.startswith("large is the best judge") and server.count == 80
    assert "small picks the longer answer 4" in out and "Two labellers agree 95%" in out
    result = rmo(*CHECK, "--json").json
    assert result == json.loads(Path("rmo-out/check.json").read_text()) and server.count == 80
    large, small = result["judges"].values()
    assert (large["agreement"]["value"], large["consistency"]["value"]) == (39 / 40, 1)
    assert large["usd_per_call"] > small["usd_per_call"] > large["usd"] == 0
    assert {(x["judge"], int(x["question_id"]) % 4) for x in result["disagreements"]} == {
        ("small", 0),
        ("small", 1),
    }
    assert all(x["reasons"].keys() == {"x", OTHER} for x in result["disagreements"])
    assert "no finished leaderboard" in rmo("report").err

    ranking = rmo(*RUN, "--json", settings=SETTINGS.rpartition("[[oracles]]")[0]).json
    assert len({repr(call.body) for call in server.calls}) == server.count
    assert rmo(*CHECK).out.startswith("large agrees with a label 9")
    assert rmo("report", "--json").json["standings"] == ranking["standings"]
    assert VIEW == ["view"]
    with viewing(Path("rmo-out")) as url, httpx2.Client(trust_env=False) as client:
        assert "Q1" in client.get(url + "prompts?model=x&outcome=lost").text
        assert "Last leaderboard" in client.get(url).text


def test_no_judge_leads_when_none_beats_chance(rmo, server):
    server.reply = lambda call: verdict(call, "A")
    out = rmo(*CHECK).out
    assert out.startswith("No judge is shown to agree with the labels more than chance would")
    assert out.count("more than chance") == 1


def test_a_spent_budget_gives_a_partial_result_which_resumes(rmo, server):
    first = rmo(*CHECK, "--json", settings=SETTINGS.replace("usd = 5", "calls = 24")).json
    assert first["stopped"] == "budget" and [x["pairs"] for x in first["judges"].values()] == [6, 6]
    assert "stopped early" in Path("rmo-out/check.md").read_text()
    assert rmo(*CHECK, "--json", settings=SETTINGS).json["stopped"] == "done" and server.count == 80


def test_failures_are_shown_and_asked_again_and_a_dead_judge_is_an_error(rmo, server):
    server.reply = lambda call: "Hmm." if "Q3" in call.prompt else reply(call)
    first = rmo(*CHECK)
    assert "large gave no verdict in 2 calls" in first.out and "--retry-failed" in first.err
    server.reply = lambda call: error(401, "Incorrect API key", code="invalid_api_key")
    assert rmo(*CHECK, "--out", "other").code == 3
    server.reply = reply
    assert rmo(*CHECK, "--json").json["judges"]["large"]["calls"] == 0
    large = rmo(*CHECK, "--json", "--retry-failed").json["judges"]["large"]
    assert (large["failures"], large["pairs"], large["calls"]) == (0, 20, 2)


def test_batches_give_the_same_result_at_half_the_price(rmo, server, monkeypatch):
    direct = rmo(*CHECK, "--json", "--out", "direct").json["judges"]
    settings = SETTINGS.replace("base_url", "batch = true\npoll_seconds = 0.01\nbase_url")
    with BatchServer(reply) as batches:
        monkeypatch.setenv("API_URL", batches.url)
        for _ in range(2):
            batched = rmo(*CHECK, "--json", settings=settings).json["judges"]
    assert (len(batches.batches), batches.submitted.total()) == (2, 80)
    for name, judge in direct.items():
        assert batched[name]["kappa"] == judge["kappa"]
        assert batched[name]["usd_per_call"] == pytest.approx(judge["usd_per_call"] / 2)


def test_an_outage_changes_no_price_and_its_reservations_are_shown_apart(rmo, server):
    calm = rmo(*CHECK, "--json", "--out", "calm").json["judges"]
    server.reply = lambda call: error(502) if call.number in (90, 100) else reply(call)
    struck = rmo(*CHECK, "--json").json["judges"]
    assert all(struck[name]["usd_per_call"] == calm[name]["usd_per_call"] for name in calm)
    assert "for 2 calls of unknown outcome" in Path("rmo-out/check.md").read_text()


def test_markup_in_names_stays_text(rmo, server):
    head, _, small = SETTINGS.split("[[oracles]]")
    out = rmo(*CHECK, "--markdown", settings=f"{head}[[oracles]]{small}").out
    assert out.startswith("### small is not") and "\\<b\\>y" in out and "<b>" not in out


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (HEADER + "1,x,nobody,model_a,\n", "no model 'nobody'"),
        (HEADER + f"99,x,{OTHER},model_a,\n", "no judge has both answers"),
        (HEADER + f"1,x,{OTHER},maybe,\n", "row 2: winner is 'maybe'"),
        ("prompt_id,model,score\n1,x,3\n", "needs votes"),
    ],
)
def test_labels_that_cannot_be_used_cost_nothing(rmo, server, labels, cause):
    Path("labels.csv").write_text(labels)
    outcome = rmo(*CHECK)
    assert (outcome.code, server.count) == (2, 0) and cause in outcome.err


def test_labels_may_name_prompts_by_their_texts(rmo, server):
    Path("labels.csv").write_text(f"prompt,left,right,winner\nQ2,x,{OTHER},x\nQ99,x,{OTHER},x\n")
    result = rmo(*CHECK, "--json").json
    assert result["pairs"] == 1 and "their prompt: 1." in result["notes"][0]


def test_labels_from_a_run_count_while_the_answers_stay_the_same(rmo, server):
    def vote(query):
        score = float((query.left == "x") == (int(query.case) % 2 == 0))
        return Verdict(score, ballots=[Ballot("ana", score)])

    people = Scripted("people", load_dataset(answers="answers.csv"), vote)
    rank_sync(people.items, [people], tolerance=0, journal="votes/journal.db")
    answers = Path("answers.csv")
    answers.write_text(answers.read_text().replace("right 7", "right at last"))
    result = rmo("check", "--labels", "votes", "--json").json
    assert not result["close_calls"]
    assert result["pairs"] == 23 and "since changed, left out: 2." in result["notes"][0]
    # One person's votes in both orders say nothing of how far people agree.
    assert result["judges"]["large"]["kappa"]["value"] == 1 and not result["labellers"]["pairs"]

    people = Scripted("people", load_dataset(answers="answers.csv"), vote)
    rank_sync(people.items, [people], budget=Budget(calls=20), journal="some/journal.db")
    write_outputs(Path("some"))
    for labels in "some", "some/battles.jsonl":
        assert "of the time on close calls" in rmo("check", "--labels", labels).out
    assert "close calls" in rmo("fit", "--style", "some/battles.jsonl").out


def test_a_labeller_may_be_a_voter(rmo, server):
    everyone, ben = rmo(*CHECK, "--json").json, rmo(*CHECK, "--json", "--labeller", "ben").json
    assert (everyone["labels"], ben["labels"]) == (40, 20)
    assert "votes of 2 voters" in str(everyone["notes"]) and "'ana'" not in str(everyone)
    assert ben["judges"]["large"]["agreement"]["value"] == 19 / 20
    assert "Did you mean 'ben'" in rmo(*CHECK, "--labeller", "benn").err


def test_votes_on_a_copy_of_the_answers_that_had_no_ids_are_matched_by_text(rmo, server):
    answers, wordy = Path("answers.csv"), ",Please think hard before you answer question number "
    answers.write_text(answers.read_text().replace(",Q", wordy))
    rows = list(csv.DictReader(answers.read_text().splitlines()))
    data = load_dataset([{x: row[x] for x in ("prompt", "model", "response")} for row in rows])
    people = Scripted("people", data, lambda query: Verdict(1, ballots=[Ballot("ana", 1)]))
    rank_sync(people.items, [people], tolerance=0, journal="votes/journal.db")
    assert rmo("check", "--labels", "votes", "--json").json["pairs"] == len(data.prompts)
