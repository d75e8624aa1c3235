"""Images among a text's parts, and what a data set tells of costs, clusters and gaps."""

import json
import pickle
from functools import partial
from hashlib import sha256

import pytest

from rmo_adapters import Replay
from rmo_async import Budget, Dataset, Gate, InputError, Query, fit, load_dataset, rank_sync
from rmo_async.data import AnswerOracle, Image, Prompt, joined, parts_of
from rmo_async.data.messages import answer_from_json


class Looking(AnswerOracle):
    takes_images = True


def image(content):
    return Image(sha256(content).hexdigest(), "image/png", 3, 2, 3, partial(bytes, content))


def illustrated(asked=b"cat", drawn=b"dog"):
    prompt = Prompt("1", (joined([image(asked), "What is it?"], "\n"),))
    answers = {"x": {"1": (joined(["This:", image(drawn)], "\n"),)}, "y": {"1": ("A cat.",)}}
    return Dataset({"1": prompt}, answers)


def test_an_edited_image_changes_the_key():
    sets = illustrated(), illustrated(), illustrated(asked=b"cow"), illustrated(drawn=b"cow")
    keys = [Looking("judge", data).key(Query("x", "y", "1")) for data in sets]
    assert keys[0] == keys[1] and len(set(keys)) == 3


def test_a_typed_marker_is_no_image():
    drawn = joined([image(b"dog")], "")
    answers = {"x": {"1": (drawn,)}, "y": {"1": (str(drawn),)}}
    oracle = Looking("judge", Dataset({"1": Prompt("1", ("Draw.",))}, answers))
    assert oracle.known_verdict(Query("x", "y", "1")) is None
    assert (oracle.images("1", "x"), oracle.images("1", "y")) == ([image(b"dog")], [])


def test_images_come_back_from_json_and_from_a_pickle():
    data = illustrated()
    oracle = Looking("judge", data)
    prompt = Prompt.from_json("1", json.loads(json.dumps(oracle.prompt_json("1"))))
    assert prompt == data.prompts["1"] == pickle.loads(pickle.dumps(data.prompts["1"]))
    assert data.prompts["1"].images[0].data_url() == "data:image/png;base64,Y2F0"
    [turn] = answer_from_json(json.loads(json.dumps(oracle.answer_json("x", "1"))))
    assert parts_of(turn) == ("This:\n", image(b"dog"))


def test_an_oracle_that_reads_only_text_refuses_images():
    with pytest.raises(InputError, match="Prompt '1' has an image, and 'judge' takes only text"):
        AnswerOracle("judge", illustrated())


def row(model, id, response="So.", **more):
    return {"model": model, "prompt_id": id, "prompt": f"Why {id}?", "response": response, **more}


def test_costs_are_means_over_the_answers_that_have_one():
    rows = [
        row("x", 1, cost="$0.25", latency_ms=500),
        row("x", 2, cost=0.75),
        row("y", 1, latency_ms=0),
        row("y", 2),
    ]
    oracle = AnswerOracle("judge", load_dataset(rows))
    assert [oracle.answer_cost(model) for model in "xyz"] == [(0.5, 0.5), (None, 0), (None, None)]


@pytest.mark.parametrize(
    ("missing", "expected"), [("drop", [("y", "2")]), ("keep", [("y", "2")]), ("empty", [])]
)
def test_missing_answers_are_listed(missing, expected):
    rows = [row("x", 1), row("y", 1), row("x", 2, cluster="c"), row("y", 2, None)]
    oracle = AnswerOracle("judge", load_dataset(rows, missing=missing))
    assert list(oracle.missing) == expected
    assert (oracle.cluster("1"), oracle.cluster("2")) == (None, "c")


def test_clusters_that_share_a_prompt_are_one():
    rows = [row("x", n, cluster=name) for n, name in enumerate("abbc")]
    rows[1]["prompt"] = rows[0]["prompt"]
    oracle = AnswerOracle("judge", load_dataset(rows))
    assert [oracle.cluster(str(n)) for n in range(4)] == ["a", "a", "a", "c"]


def test_votes_in_a_cluster_are_one_observation():
    votes = [
        {"model_a": "x", "model_b": "y", "winner": "ab"[n % 10 < 3], "prompt_id": n}
        for n in range(200)
    ]
    clustered = [{**vote, "cluster": vote["prompt_id"] % 10} for vote in votes]
    shared = [{**vote, "prompt_id": vote["prompt_id"] % 10} for vote in votes]
    assert fit(clustered).ratings == fit(shared).ratings != fit(votes).ratings
    assert fit(clustered).intervals_over == "clusters"
    listed = [{"prompt_id": n, "cluster": n % 10} for n in range(200)]
    for [oracle] in Replay.from_file(clustered), Replay.from_file(votes, prompts=listed):
        assert {oracle.cluster(case) for case in oracle.cases("x", "y")} == set("0123456789")


@pytest.mark.parametrize("items", [["new", "old"], ["new", "old", "third"]])
def test_a_gate_does_not_decide_from_the_prompts_that_a_third_model_answered(items):
    class Judge(AnswerOracle):
        async def compare(self, query):
            return float(self.answers(query)[0] == ("right",))

    # "new" wins only the 15 easy prompts, which are all that "third" answered.
    rows = [row("third", n) for n in range(15)]
    rows += [row("new", n, "right" if n < 15 else "no") for n in range(60)]
    rows += [row("old", n, "no" if n < 15 else "right") for n in range(60)]

    def decision(missing):
        judge = Judge("judge", load_dataset(rows, missing=missing), usd_per_call=0)
        gate = Gate("new", "old")
        return rank_sync(items, [judge], method=gate, budget=Budget(calls=999)).decision

    assert (decision("drop"), decision("keep")) == ("undecided", "worse")
