import tracemalloc
from itertools import combinations, permutations

import numpy as np
import pytest

from rmo_adapters import Replay
from rmo_adapters.replay_settings import ReplaySettings
from rmo_async import Dataset, InputError, Query, load_dataset, rank
from rmo_async.journal.reader import read_texts, read_votes

ROWS = [("x", "y", 1, "p"), ("x", "y", 0, "p"), ("y", "x", 0.25, "q"), ("x", "z", 0.5, None)]
PANEL = "judge,prompt_id,left,right,winner\nj,1,x,y,left\nk,2,x,y,right\nk,1,x,y,tie\n"


def queries(oracle):
    pairs = permutations(oracle.items, 2)
    return [Query(*pair, case) for pair in pairs for case in oracle.cases(*pair)]


def cells(oracle):
    return [(*q[:2], oracle.compare_now(q), oracle.prompt(q.case)) for q in queries(oracle)]


def keys(oracle):
    return {oracle.key(query) for query in queries(oracle)}


def test_every_row_is_a_cell_and_an_absent_row_is_none():
    oracle = Replay.from_votes("j", [*ROWS, ROWS[0]])
    assert sorted(cells(oracle), key=str) == sorted([*ROWS, ROWS[0]], key=str)
    assert len(keys(oracle)) == 5
    assert not oracle.cases("y", "z") and not oracle.cases("x", "stranger") and not oracle.paid


def test_win_rates_pool_both_orders_and_weigh_opponents_equally():
    rates = Replay.from_votes("j", ROWS).win_rates()
    assert rates == pytest.approx({"x": (0.625 + 0.5) / 2, "y": 0.375, "z": 0.5})


def test_keys_survive_new_rows_and_models_but_not_an_edit():
    before = keys(Replay.from_votes("j", ROWS))
    assert before < keys(
        Replay.from_votes("j", [("a", "x", 1, "o"), ("x", "y", 1, "o"), *ROWS, ROWS[0]])
    )
    assert len(before - keys(Replay.from_votes("j", [("x", "y", 0.5, "p"), *ROWS[1:]]))) == 1


def test_scores_give_one_cell_for_each_pair_and_shared_prompt():
    random = np.random.default_rng(0)
    scores = np.where(random.random((12, 9)) < 0.2, np.nan, random.integers(3, size=(12, 9)))
    items = [f"m{number}" for number in range(12)]
    oracle = Replay.from_scores("j", items, scores)
    expected = {}
    for (i, j), prompt in ((pair, p) for pair in permutations(range(12), 2) for p in range(9)):
        if not np.isnan(gap := scores[i, prompt] - scores[j, prompt]):
            expected[items[i], items[j], str(prompt)] = (np.sign(gap) + 1) / 2
    found = cells(oracle)
    assert (
        len({(frozenset(cell[:2]), cell[3]) for cell in found}) == len(found) == len(expected) / 2
    )
    assert all(expected[left, right, prompt] == score for left, right, score, prompt in found)
    assert oracle.win_rates() == pytest.approx(Replay.from_votes("j", found).win_rates())
    for pair in permutations(items, 2):
        cases = oracle.cases(*pair)
        assert [cases[at] for at in range(len(cases))] == list(cases) == list(cases[:])
    assert keys(Replay.from_scores("j", items[3:], scores[3:])) < keys(oracle)


@pytest.mark.parametrize("absent", [0, 0.05])
def test_scores_cost_memory_for_the_scores_and_not_the_pairs(absent):
    scores = np.random.default_rng(0).random((200, 5000))
    scores[scores < absent] = np.nan
    tracemalloc.start()
    oracle = Replay.from_scores("j", [f"m{number}" for number in range(200)], scores)
    held = [oracle.cases(a, b) or oracle.cases(b, a) for a, b in combinations(oracle.items, 2)]
    assert all(cases[len(cases) - 1] for cases in held[::10])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * scores.nbytes
    assert absent or len(set(map(id, held))) == 1


def test_judges_share_prompts_and_tasks(write):
    path, prompts = write("v.csv", PANEL), [{"prompt_id": 1, "category": "math"}]
    j, k = Replay.from_file(path, prompts=prompts)
    assert (j.name, cells(j)) == ("j", [("x", "y", 1, "1")])
    assert [(k.prompt(case), k.task(case)) for case in k.cases("x", "y")] == [
        ("1", "math"),
        ("2", None),
    ]
    [pooled] = Replay.from_file(path, pooled=True)
    assert sorted(cells(pooled)) == sorted(cells(j) + cells(k))
    with pytest.raises(InputError, match="none of the verdicts' prompts"):
        Replay.from_file(path, prompts=[{"prompt_id": 9, "task": "math"}])


def test_pooled_scores_are_compared_only_within_a_judge(write):
    path = write("s.csv", "task,prompt_id,model,score\nj,1,x,1\nj,1,y,2\nk,1,x,90\n")
    [pooled] = Replay.from_file(path, pooled=True)
    assert len(cells(pooled)) == 1 and pooled.win_rates() == {"x": 0, "y": 1}


def test_a_crowd_of_judges_must_be_pooled():
    rows = [{"left": "x", "right": "y", "winner": "x", "judge": user} for user in range(2000)]
    with pytest.raises(InputError, match=r"2,000 judges.*pooled"):
        Replay.from_file(rows)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({}, {"j": 1, "k": 2}),
        ({"name": "k"}, {"k": 2}),
        ({"judge": "k", "name": "mine"}, {"mine": 2}),
        ({"judge": ["j", "k"], "name": "panel"}, {"panel/j": 1, "panel/k": 2}),
        ({"name": "panel"}, {"panel/j": 1, "panel/k": 2}),
        ({"pooled": True, "name": "k"}, {"k": 3}),
    ],
)
def test_settings_pick_and_name_judges(write, table, expected):
    context = {"folder": write("v.csv", PANEL).parent}
    settings = ReplaySettings.model_validate({"file": "v.csv", **table}, context=context)
    assert {one.name: len(cells(one)) for one in settings.build(Dataset())} == expected


def test_settings_weigh_and_price_each_judge(write):
    path = write("v.csv", PANEL)
    oracles = ReplaySettings(file=path, weight=2, weights={"k": 0}, prices={"j": 0.1}).build(
        Dataset()
    )
    assert [(one.weight, one.price) for one in oracles] == [(2, 0.1), (0, 0)]
    for typo in ({"judge": "kk"}, {"weights": {"kk": 1}}, {"name": "kk"}):
        with pytest.raises(InputError, match="Did you mean 'k'"):
            ReplaySettings(file=path, **typo).build(Dataset())


def test_published_win_rates(shared_data):
    oracles = Replay.from_file(shared_data / "vicuna80_prd" / "battles.csv.gz")
    rates = {oracle.name: oracle.win_rates() for oracle in oracles}
    assert rates["gpt4"] == {
        "gpt4": 0.85625,
        "claude": 0.70859375,
        "vicuna-13b": 0.3484375,
        "gpt35": 0.3421875,
        "bard": 0.24453125,
    }
    assert len(set(rates["bard"].values())) == 4


async def test_a_second_run_pays_only_for_the_edited_verdict(tmp_path):
    rows = [("x", "y", prompt % 2, prompt) for prompt in range(6)]
    calls = []
    for table in (rows, [("x", "y", 0.5, 0), *rows[1:]]):
        oracles = [Replay.from_votes("j", table)]
        ranking = await rank(["x", "y"], oracles, tolerance=0, journal=tmp_path / "run.db")
        calls.append(ranking.spent.calls)
    assert calls == [6, 1]


def test_win_rates_average_repeats_then_orders_then_prompts():
    rows = [*[("x", "y", 1, "p")] * 3, ("y", "x", 1, "p"), ("x", "y", 1, "q")]
    assert Replay.from_votes("j", rows).win_rates()["x"] == 0.75
    counted = [{"left": "x", "right": "y", "wins_a": 3, "wins_b": 1}]
    assert Replay.from_file(counted)[0].win_rates()["x"] == 0.75
    copies = [
        {"prompt_id": id, "prompt": text, "model": model, "score": (model == "x") == (text == "A")}
        for id, text in enumerate("AAAB")
        for model in "xy"
    ]
    assert Replay.from_file(copies)[0].win_rates() == {"x": 0.5, "y": 0.5}


PAIR = {"question_id": 1, "model_1": "x", "model_2": "y"}
TEXTS = {"question": "Why?", "answer_1": "X.", "answer_2": "Y."}


def talk(reply):
    return [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": reply}]


@pytest.mark.parametrize(
    ("rows", "reasons"),
    [
        ([{**PAIR, **TEXTS, "winner": "x", "reason": "Clear."}], {"Clear."}),
        (
            [{**PAIR, "conversation_a": talk("X."), "conversation_b": talk("Y."), "winner": "x"}],
            {None},
        ),
        (
            [
                {**PAIR, **TEXTS, "g1_winner": "tie", "g2_winner": "tie"}
                | {"g1_judgment": "One.", "g2_judgment": "Two."}
            ],
            {"One.", "Two."},
        ),
        (
            [
                {"prompt": "Why?", "model": "x", "response": "X.", "score": 2, "reason": "Good."},
                {"prompt": "Why?", "model": "y", "response": "Y.", "score": 1, "reason": "Good."},
            ],
            {"On the first answer: Good.\n\nOn the second answer: Good."},
        ),
    ],
)
async def test_a_run_keeps_the_texts_and_reasons_that_the_files_have(tmp_path, rows, reasons):
    path = tmp_path / "journal.db"
    await rank(["x", "y"], Replay.from_file(rows), tolerance=0, journal=path)
    votes, texts = list(read_votes(path)), read_texts(path)
    assert {vote.text for vote in votes} == reasons
    for vote in votes:
        assert texts[vote.prompt_text] == {"turns": ["Why?"]}
        assert texts[vote.left_text] == [f"{vote.left.upper()}."]


def test_texts_also_come_from_a_file_of_prompts_or_from_the_data_set(write):
    data = load_dataset([{"prompt_id": 1, "prompt": "Why?", "model": "x", "response": "X."}])
    [oracle] = ReplaySettings(file=write("v.csv", PANEL), judge="j").build(data)
    [case] = oracle.cases("x", "y")
    assert [oracle.answer_json(model, case) for model in "xy"] == [["X."], None]
    [listed] = Replay.from_file([{**PAIR, "winner": "x"}], prompts=[{"id": 1, "prompt": "Why?"}])
    assert oracle.prompt_json(case) == listed.prompt_json(case) == {"turns": ["Why?"]}


def test_sampling_weights_change_a_votes_weight_and_add_no_observation():
    weights = {"x": 1.5, "y": 0.5}
    rows = [
        {"prompt_id": n // 2, "left": "x", "right": "y", "winner": winner, "task": "t"}
        | {"sampling_weight": weights[winner]}
        for n, winner in enumerate("xxxyyyxy")
    ]
    [oracle] = Replay.from_file(rows)
    assert oracle.win_rates()["x"] == 0.75
    for case in oracle.cases("x", "y"):
        assert (oracle.cluster(case), oracle.task(case)) == (str(oracle.source_id(case)), "t")


def test_no_prompt_is_shown_for_an_id_that_has_two_texts():
    [oracle] = Replay.from_file([{**PAIR, "winner": "x", "prompt": text} for text in "AB"])
    assert [oracle.prompt_json(case) for case in oracle.cases("x", "y")] == [None, None]
