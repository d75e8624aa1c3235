"""`rmo fit` beside evalica: agreement, speed, and how often the intervals hold the truth."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.shared_data import SHARED_DATA
from rmo_async.data.fitting import fit
from rmo_async.stats.bradley_terry import fit_strengths, sigmoid, to_elo

COUNTS = SHARED_DATA / "arena_20240814" / "counts_all.csv.gz"

WORLDS = {
    "dense": {"models": 6, "votes": 1500},
    "sparse": {"models": 40, "votes": 400},
    "many ties": {"models": 6, "votes": 600, "ties": 0.8},
    "tiny": {"models": 3, "votes": 15},
    "80 prompts": {"models": 6, "votes": 2400, "prompts": 80},
    "10 prompts": {"models": 6, "votes": 2400, "prompts": 10},
    "one of 80 prompts has half the votes": {
        "models": 6,
        "votes": 2400,
        "prompts": 80,
        "skew": 0.5,
    },
    "80 prompts, by Zipf's law": {"models": 6, "votes": 2400, "prompts": 80, "skew": "zipf"},
    "40 prompts, each under 5 ids": {"models": 4, "votes": 300, "prompts": 40, "copies": 5},
    "scores, 30 prompts": {"models": 6, "prompts": 30},
}


def reference_gap():
    """The largest absolute and relative differences from evalica's published llmfao scores."""
    import pandas as pd

    folder = SHARED_DATA / "llmfao"
    reference = pd.read_csv(folder / "evalica-reference-scores.csv", keep_default_na=False)
    theirs = reference[reference.algorithm == "bradley_terry"].set_index("item").score
    ratings = fit(folder / "battles.csv.gz", judge="crowd", prior=0).ratings
    assert set(ratings) == set(theirs.index)
    gaps = abs(theirs - [ratings[name].strength for name in theirs.index])
    return gaps.max(), (gaps / theirs).max()


def coverage(seeds, models, votes=None, prompts=None, ties=0.0, skew=0.0, copies=1, texts=True):
    """The share of 95% intervals that hold the truth. With no `votes`, the file has scores.

    With prompts, a model's strength varies from one to the next, and the truth is the fit to all
    the prompts that could have been drawn. `skew` is the first prompt's extra share of the votes.
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(31)
    held = []
    for seed in seeds:
        random = np.random.default_rng(seed)
        strengths = random.normal(0, 0.7, models)
        gaps = strengths[:, None] - strengths
        chances = (
            sigmoid(gaps[..., None] + nodes * 2**0.5 * bool(prompts)) @ weights / weights.sum()
        )
        truth = to_elo(fit_strengths(chances))
        on_prompt = strengths + random.normal(0, bool(prompts), (prompts or 1, models))
        if votes:
            left = random.integers(models, size=votes)
            right = (left + random.integers(1, models, votes)) % models
            prompt = random.integers(prompts or 1, size=votes)
            if skew == "zipf":
                shares = 1 / np.arange(1, prompts + 1)
                prompt = random.choice(prompts, votes, p=shares / shares.sum())
            elif skew:
                prompt[random.random(votes) < skew] = 0
            chance = sigmoid(on_prompt[prompt, left] - on_prompt[prompt, right])
            tied = ties * np.minimum(chance, 1 - chance)
            draw = random.random(votes)
            score = ((draw < chance - tied) * 0.5 + (draw < chance + tied) * 0.5).tolist()
            columns = left.tolist(), right.tolist(), score, prompt.tolist()
            rows = [
                {"left": i, "right": j, "score_a": s, "prompt_id": p if prompts else None}
                for i, j, s, p in zip(*columns, strict=True)
            ]
        else:
            marks = on_prompt + random.gumbel(size=on_prompt.shape)
            rows = [{"prompt_id": p, "model": m, "score": s} for (p, m), s in np.ndenumerate(marks)]
        if copies > 1:
            rows = [
                row
                | {"prompt_id": f"{row['prompt_id']}-{copy}"}
                | ({"prompt": f"Q{row['prompt_id']}"} if texts else {})
                for row in rows
                for copy in range(copies)
            ]
        ratings = fit(rows).ratings
        held += [one.low <= truth[int(name)] <= one.high for name, one in ratings.items()]
    return np.mean(held)


def cpu_seconds(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def speed(resamples):
    import evalica
    import pandas as pd

    kinds = {"wins_a": "model_a", "wins_b": "model_b", "ties": "tie", "ties_both_bad": "tie"}
    cells = pd.read_csv(COUNTS).melt(["model_a", "model_b"], value_name="count")
    cells["winner"] = cells.variable.map(kinds)
    votes = cells.loc[cells.index.repeat(cells["count"]), ["model_a", "model_b", "winner"]]
    votes = votes.sample(frac=1, random_state=0)
    print(f"{len(votes):,} votes. CPU seconds, with intervals:")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "votes.csv")
        votes.to_csv(path, index=False)
        from_file, ours = cpu_seconds(lambda: fit(path, prior=0))
    print(f"  fit, reading a CSV with a row for each vote  {from_file:7.2f}")
    print(
        f"  fit, from a DataFrame of those rows          {cpu_seconds(lambda: fit(votes))[0]:7.2f}"
    )
    from_counts = cpu_seconds(lambda: fit(COUNTS))[0]
    print(f"  fit, reading the table of counts             {from_counts:7.3f}")

    sides = {"model_a": evalica.Winner.X, "model_b": evalica.Winner.Y, "tie": evalica.Winner.Draw}

    def columns(table):
        return table.model_a.tolist(), table.model_b.tolist(), [sides[w] for w in table.winner]

    each_vote, each_cell = columns(votes), columns(cells)
    theirs, _ = cpu_seconds(
        lambda: evalica.bootstrap(
            evalica.bradley_terry, *each_vote, n_resamples=resamples, bootstrap_method="percentile"
        )
    )
    print(f"  evalica.bootstrap, {resamples} resamples  {theirs:7.2f}  {theirs / from_file:.1f}x")

    def resample_counts():
        shares = cells["count"] / len(votes)
        for weights in np.random.default_rng(0).multinomial(len(votes), shares, 1000):
            scores = evalica.bradley_terry(
                *each_cell, weights=weights.astype(float).tolist()
            ).scores
            yield to_elo(np.log(scores[ours.order].to_numpy()))

    theirs, draws = cpu_seconds(lambda: list(resample_counts()))
    print(
        f"  evalica on 1,000 resampled tables of counts  {theirs:7.2f}  {theirs / from_counts:.0f}x"
    )
    low, high = np.percentile(draws, [2.5, 97.5], axis=0)
    ratios = [one.high - one.low for one in ours.ratings.values()] / (high - low)
    print(
        "Our widths over that bootstrap's (least, median, most):",
        np.quantile(ratios, [0, 0.5, 1]).round(2),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resamples", type=int, default=10, help="evalica's own default is 1000")
    parser.add_argument("--seeds", type=int, default=500)
    args = parser.parse_args()
    print(
        "llmfao against evalica's scores: {:.1e} absolute, {:.1e} relative".format(*reference_gap())
    )
    for name, world in WORLDS.items():
        share = coverage(range(1000, 1000 + args.seeds), **world)
        print(f"Coverage of 95% intervals, {name}: {share:.1%}")
    speed(args.resamples)


if __name__ == "__main__":
    main()
