import numpy as np
import pytest

from benchmarks.anytime import checks, recorded
from rmo_adapters import Replay
from rmo_async.methods.anytime import RmoAnytime
from rmo_async.testing.simulation import simulate
from tests.anytime.cases import Scripted, alphabetical, ranked


def reversing(*pairs):
    flipped = [set(pair) for pair in pairs]
    return lambda query: abs(alphabetical(query) - ({query.left, query.right} in flipped))


def test_a_disagreement_is_named_and_only_what_rests_on_it_is_withdrawn():
    ranking = ranked("abcd", Scripted(alphabetical, "one"), Scripted(reversing("bc"), "other"))
    (conflict,) = ranking.conflicts
    assert (conflict.kind, conflict.items) == ("disagreement", ["b", "c"])
    assert sorted(conflict.oracles) == ["one", "other"]
    assert ranking.proven == {("a", "b"), ("a", "c"), ("a", "d"), ("b", "d"), ("c", "d")}
    assert ranking.undecidable == {("b", "c")}
    assert "win-rate" in ranking.notes[0]


@pytest.mark.parametrize("top", [None, 1])
def test_a_cycle_is_named_and_withdrawn(top):
    ranking = ranked("abcd", Scripted(reversing("ac")), top=top)
    (conflict,) = ranking.conflicts
    assert (conflict.kind, conflict.items, conflict.oracles) == ("cycle", list("abc"), ["scripted"])
    assert ranking.proven == (set() if top else {(item, "d") for item in "abc"})


@pytest.mark.parametrize("price", [1, 20])
def test_opposite_oracles_leave_nothing_proven(price):
    contrary = Scripted(lambda query: 1 - alphabetical(query), "contrary", usd_per_call=price)
    ranking = ranked("abcde", Scripted(alphabetical, usd_per_call=1), contrary)
    assert ranking.conflicts
    assert (ranking.proven, ranking.stopped) == (set(), "done")


@pytest.mark.parametrize(
    ("world", "runs", "least", "most"),
    [
        ("8 items, 3 oracles that agree", 8, 0, 0),
        ("one of the three is wholly reversed", 3, 3, 3),
        ("3 items in a cycle", 8, 7, 8),
    ],
)
def test_noisy_oracles(world, runs, least, most):
    run = simulate("rmo-anytime", checks.WORLDS[world], seeds=runs)
    assert least <= sum(bool(trial.ranking.conflicts) for trial in run.trials) <= most


def test_a_thin_lead_in_one_table_gets_a_second_opinion():
    items = [f"item-{number}" for number in range(10)]

    def judge(name, lean, price):
        rows = [
            (items[one], items[other], int(prompt < 20 + (lean if (one, other) == (3, 4) else 12)))
            for one, other in zip(*np.triu_indices(10, 1), strict=True)
            for prompt in range(40)
        ]
        return Replay.from_votes(name, rows, usd_per_call=price)

    ranking = ranked(items, judge("cheap", 1, 1), judge("dear", -1, 1.5), tolerance=0)
    assert [conflict.items for conflict in ranking.conflicts] == [items[3:5]]


def test_without_the_audit_a_proven_pair_is_not_asked_again():
    oracles = (
        Scripted(alphabetical, "one", usd_per_call=1),
        Scripted(reversing("ab"), usd_per_call=50),
    )
    assert not ranked("ab", *oracles, method=RmoAnytime(audit=False)).conflicts
    assert ranked("ab", *oracles).conflicts


def test_real_judges_that_disagree_are_caught(shared_data):
    oracles = recorded.judges("ja_mtbench/scores.csv.gz", recorded.JA_PRICES.get)
    assert ranked(oracles[0].items, *oracles).conflicts
