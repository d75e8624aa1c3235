import json

import pandas as pd
import pytest

from benchmarks.view import Scripted
from rmo_adapters import Replay
from rmo_async import Verdict, fit, load_dataset, rank_sync
from rmo_async.oracles.oracle import Ballot
from rmo_async.report.exports import verdicts_frame
from rmo_async.report.outputs import write_outputs
from tests.report.rankings import AWKWARD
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
