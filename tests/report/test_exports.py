import json

import pandas as pd
import pytest

from benchmarks.view import Scripted
from rmo_adapters import Replay
from rmo_async import Budget, InputError, Verdict, fit, load_dataset, rank_sync
from rmo_async.oracles.oracle import Ballot
from rmo_async.report.exports import verdicts_frame
from rmo_async.report.outputs import write_outputs
from tests.data.test_images import picture
from tests.llm.judging import RATES, by_length, graded, judge_at
from tests.llm.server import JudgeServer
from tests.report.rankings import AWKWARD, section
from tests.view.runs import small_run


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_battles_join_their_answers_and_can_be_fitted_with_style(tmp_path):
    small_run(tmp_path)
    write_outputs(tmp_path)
    battles, answers = lines(tmp_path / "battles.jsonl"), lines(tmp_path / "answers.jsonl")
    texts = {(x["question_id"], x["model"], x["text_id"]): x for x in answers}
    assert (len(battles), len(answers), len(texts)) == (56, 30, 30)
    for battle in battles:
        id, model = battle["question_id"], battle["model_b"]
        answer = texts[id, model, battle["text_id_b"]]
        assert (answer["prompt"], answer["answer"]) == (f"Question {id}", f"**{model}** on {id}")
        assert (battle["characters_b"], battle["bold_b"]) == (len(answer["answer"]), 1)
        assert battle["reason"] in ("ÉTRANGE", f"A is {battle['model_a']}.")
    assert verdicts_frame(tmp_path).equals(pd.DataFrame(battles))
    assert fit(tmp_path / "battles.jsonl", style=True).order[0] == "good"
    assert load_dataset(answers=tmp_path / "answers.jsonl").answers["poor"]["4"] == (
        "**poor** on 4",
    )


@pytest.mark.parametrize("name", ["bard", "claude"])
def test_the_weights_undo_a_runs_choice_of_hard_cells(tmp_path, shared_data, name):
    votes = shared_data / "vicuna80_prd" / "battles.csv.gz"
    [judge], whole = Replay.from_file(votes, judge=name), fit(votes, judge=name)
    rank_sync(judge.items, [judge], journal=tmp_path / "journal.db")
    write_outputs(tmp_path)
    battles = tmp_path / "battles.jsonl"

    def worst_error(**options):
        ratings = fit(battles, **options).ratings
        return max(abs(ratings[x].rating - whole.ratings[x].rating) for x in ratings)

    assert worst_error() < 25 < 50 < worst_error(columns={"ignore": ["sampling_weight"]})
    assert Replay.from_file(battles)[0].win_rates() == pytest.approx(judge.win_rates(), abs=0.03)


@pytest.mark.parametrize("with_ids", [False, True])
def test_ids_join_back_to_the_users_file_which_is_left_as_it_was(tmp_path, with_ids):
    asked = [f" Why {text}?\n" * 400 for text in AWKWARD] + [
        f" Why {AWKWARD[0]}?\n" * 400
    ] * with_ids
    rows = [
        {"instruction": text, "generator": model, "output": f"{model}{n}{text}"}
        | ({"question_id": n} if with_ids else {})
        for n, text in enumerate(asked)
        for model in "ab"
    ]
    (own := tmp_path / "answers.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    judge = Scripted(
        "judge", load_dataset(answers=own), lambda query: 0.5 + len(query.case) % 2 / 4
    )
    rank_sync(["a", "b"], [judge], tolerance=0, journal=tmp_path / "journal.db")
    write_outputs(tmp_path)
    assert lines(own) == rows
    ids = {row["question_id" if with_ids else "instruction"] for row in rows}
    for name in "battles.jsonl", "rmo-answers.jsonl":
        assert {row["question_id"] for row in lines(tmp_path / name)} == ids
    notes = fit(tmp_path / "battles.jsonl").notes
    assert any("Copies of a prompt" in note for note in notes) == with_ids


def test_each_persons_vote_has_a_line(tmp_path):
    ballots = [Ballot("ana", 1.0, "=1+1"), Ballot("ben", 0.5)]
    data = load_dataset(answers=[{"prompt": "?", "model": x, "response": x} for x in "ab"])
    judge = Scripted("people", data, lambda query: Verdict(0.75, ballots=ballots))
    rank_sync(["a", "b"], [judge], journal=tmp_path / "journal.db")
    frame = verdicts_frame(tmp_path / "journal.db").fillna("")
    assert set(zip(frame.voter, frame.winner, frame.reason, strict=True)) == {
        ("ana", "model_a", "=1+1"),
        ("ben", "tie", ""),
    }


def judged_by_length(folder, names=("judge",), **options):
    with JudgeServer(by_length) as server:
        data = graded(4, 12)
        options["usd_per_million_tokens"] = RATES
        judges = [judge_at(server, data, name, **options) for name in names]
        ranking = rank_sync(
            data.models, judges, budget=Budget(usd=9), journal=folder / "journal.db"
        )
    write_outputs(folder)
    return ranking, lines(folder / "battles.jsonl"), lines(folder / "answers.jsonl")


def test_the_pairs_of_one_call_share_its_id_and_each_answer_has_a_score(tmp_path):
    names = ["helpfulness", "honesty", "conciseness"]
    ranking, battles, answers = judged_by_length(
        tmp_path, names, answers_per_call=4, criteria_together=names
    )
    calls = pd.DataFrame(battles).groupby("call_id")
    assert list(calls.size()) == [3 * 6] * ranking.spent.calls
    assert all(x["shown"].index(x["model_a"]) < x["shown"].index(x["model_b"]) for x in battles)
    assert {x["criterion"] for x in battles} == set(names)
    # The longest answer wins on two criteria of three.
    assert [x["score"] for x in answers if x["model"] == "m3"] == pytest.approx(
        [2 / 3] * 12, abs=0.05
    )
    html = (tmp_path / "report.html").read_text("utf-8")
    assert "One call ordered A = m" in section(html, "samples").text
    assert f"This ranking took {ranking.spent.calls} calls" in section(html, "cost").text
    assert fit(tmp_path / "battles.jsonl", judge="honesty").order[0] == "m3"


def test_answers_that_were_graded_alone_have_their_grades_and_the_best_scores_highest(tmp_path):
    _, battles, answers = judged_by_length(tmp_path, answers_per_call=1)
    assert all((x["grade_a"] > x["grade_b"]) == (x["model_a"] > x["model_b"]) for x in battles)
    scores = pd.DataFrame(answers).pivot(index="question_id", columns="model", values="score")
    assert list(scores.idxmax(axis=1)) == ["m3"] * 12


def test_images_and_clusters_reach_the_exports_and_no_bytes_do(tmp_path):
    rows = [
        {"prompt": f"Is it {n}?", "image": picture(n), "cluster": f"c{n // 2}", "model": model}
        | {"response": model, "response_image": picture(9) if model == "a" else None}
        for n in range(4)
        for model in "ab"
    ]

    class Seeing(Scripted):
        takes_images = True

    judge = Seeing("judge", load_dataset(answers=rows), lambda query: float(query.left == "a"))
    rank_sync(["a", "b"], [judge], journal=tmp_path / "journal.db")
    write_outputs(tmp_path)
    answers, html = lines(tmp_path / "answers.jsonl"), (tmp_path / "report.html").read_text("utf-8")
    for one in answers:
        assert sorted(part["type"] for part in one["prompt"]) == ["image", "text"]
        assert ("digest" in json.dumps(one.get("answer_messages"))) == (one["model"] == "a")
    for records in answers, lines(tmp_path / "battles.jsonl"):
        assert {one["cluster"] for one in records} == {"c0", "c1"}
    assert "[image]" in section(html, "samples").text and "base64" not in html
    # Read back without their images, the prompts would be other ones.
    with pytest.raises(InputError):
        load_dataset(answers=tmp_path / "answers.jsonl")
