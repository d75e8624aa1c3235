"""`rmo run` on public data, against the published figures and the full tables."""

import csv
import gzip
from collections import defaultdict
from statistics import fmean


def replay(folder, top_keys, oracle_keys=""):
    return (
        f"{top_keys}\n[[oracles]]\ntype = 'replay'\nfile = '{folder}/battles.csv.gz'\n{oracle_keys}"
    )


def test_prd_under_gpt4_gives_the_published_order_all_proven(rmo, shared_data):
    settings = replay(shared_data / "vicuna80_prd", "tolerance = 0", "judge = 'gpt4'")
    result = rmo("run", "--json", settings=settings).json
    assert result["order"] == ["gpt4", "claude", "vicuna-13b", "gpt35", "bard"]
    assert (len(result["proven"]), result["stopped"]) == (10, "done")
    assert result["spent"]["calls"] <= 1600


def test_prd_under_bard_leaves_the_exact_tie_unproven(rmo, shared_data):
    settings = replay(shared_data / "vicuna80_prd", "tolerance = 0", "judge = 'bard'")
    result = rmo("run", "--json", settings=settings).json
    assert len(result["proven"]) == 9
    assert {"gpt35", "vicuna-13b"} not in map(set, result["proven"])


def test_arena_at_16000_calls_proves_44_percent_and_nothing_false(rmo, shared_data):
    folder = shared_data / "arena_20240814"
    result = rmo("run", "--json", settings=replay(folder, "[budget]\ncalls = 16_000")).json
    scores = defaultdict(lambda: defaultdict(list))
    with gzip.open(folder / "battles.csv.gz", "rt") as file:
        for _, _, left, right, winner in list(csv.reader(file))[1:]:
            score = {"model_a": 1, "model_b": 0}.get(winner, 0.5)
            scores[left][right].append(score)
            scores[right][left].append(1 - score)
    truth = {item: fmean(map(fmean, against.values())) for item, against in scores.items()}
    assert result["spent"]["calls"] <= 16_000
    assert len(result["proven"]) >= 0.44 * 435
    assert all(truth[better] > truth[worse] for better, worse in result["proven"])
