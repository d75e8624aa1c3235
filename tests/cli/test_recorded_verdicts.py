"""`rmo run` on public data, against the published figures and the full tables."""

import pandas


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


def test_arena_on_a_small_budget_proves_many_pairs_and_nothing_false(rmo, shared_data):
    folder = shared_data / "arena_20240814"
    result = rmo("run", "--json", settings=replay(folder, "[budget]\ncalls = 6_000")).json
    votes = pandas.read_csv(folder / "battles.csv.gz", usecols=["model_a", "model_b", "winner"])
    votes["score"] = votes.winner.map({"model_a": 1, "model_b": 0}).fillna(0.5)
    swapped = votes.assign(model_a=votes.model_b, model_b=votes.model_a, score=1 - votes.score)
    pairs = pandas.concat([votes, swapped]).groupby(["model_a", "model_b"]).score.mean()
    truth = pairs.groupby("model_a").mean()
    assert result["spent"]["calls"] <= 6_000
    assert len(result["proven"]) >= 0.1 * 435
    assert all(truth[better] > truth[worse] for better, worse in result["proven"])
