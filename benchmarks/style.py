"""Style control: beside arena-rank, on AlpacaEval, and where only length differs."""

import argparse
import time
from itertools import combinations

import numpy as np

from benchmarks.shared_data import SHARED_DATA
from benchmarks.win_rate.populations import Judge, ranked
from rmo_adapters import Replay
from rmo_async import fit, simulate
from rmo_async.oracles.style import Style
from rmo_async.stats.bradley_terry import sigmoid
from rmo_async.testing.simulation import Instance

ALPACA = SHARED_DATA / "alpaca_eval" / "scores.csv.gz"
VERBOSE, CONCISE = "gpt-3.5-turbo-1106_verbose", "gpt-3.5-turbo-1106_concise"
WORLDS = {
    "2 models, 100 prompts": {"models": 2, "prompts": 100},
    "4 models, 30 prompts": {"models": 4, "prompts": 30},
    "4 models, 100 prompts": {"models": 4, "prompts": 100},
    "6 models, 100 prompts, steady judge": {"models": 6, "prompts": 100, "luck": 2.0},
    "4 models, 6 prompts": {"models": 4, "prompts": 6},
    "4 models, 100 prompts, no taste past a length": {"models": 4, "prompts": 100, "enough": 500},
    "4 models, 100 prompts, no taste past a ratio": {"models": 4, "prompts": 100, "ratio": 0.1},
}


class LengthJudge(Judge):
    """Model i's answers are 1.3 ** i times as long, which the judge likes.

    `better` is model 0's real lead, in logits. `luck` is the spread of an answer's own quality.
    The taste levels off at `enough` characters, or where the lengths' contrast passes `ratio`.
    """

    def __init__(self, seed, models, prompts, better=0.0, luck=0.5, enough=np.inf, ratio=1):
        random = np.random.default_rng(seed)
        self.sizes = random.lognormal(6 + np.log(1.3) * np.arange(models), 0.35, (prompts, models))
        quality = random.normal(0, luck, (prompts, models)) + better * (np.arange(models) == 0)
        liked = np.minimum(self.sizes, enough)
        contrast = (liked[:, :, None] - liked[:, None]) / (liked[:, :, None] + liked[:, None])
        lead = (
            quality[:, :, None] - quality[:, None] + 4 * contrast.clip(-ratio, ratio) / ratio**0.5
        )
        scores = (random.random(lead.shape) < sigmoid(lead)).astype(float)
        scores[:, *np.diag_indices(models)] = np.nan
        super().__init__(scores)

    def style(self, item, case):
        return Style(self.sizes[case, int(item)], 0, 0, 0)


def share_separating(seeds, style_control=True, **world):
    """Of runs that separate any pair."""
    runs = (
        ranked([LengthJudge(seed, **world)], seed, style_control=style_control) for seed in seeds
    )
    return np.mean([bool(ranking.separated) for ranking in runs])


def alpaca_run(items=None, seed=0):
    (oracle,) = Replay.from_file(ALPACA)
    items = items or oracle.items
    instance = Instance(items, [oracle], win_rates=dict.fromkeys(items, 0))
    return simulate("win-rate", instance, seeds=[seed]).trials[0].ranking


def gaps_in_run(ranking):
    both = ranking.style.plain, ranking.style.controlled
    return [one[VERBOSE].rating.value - one[CONCISE].rating.value for one in both]


def gaps_in_fit():
    result = fit(ALPACA, style=True)
    return [one[VERBOSE].rating - one[CONCISE].rating for one in (result.plain, result.ratings)]


def alpaca_votes():
    """A vote for each two scores on a prompt, in a random order."""
    import pandas as pd

    rows = pd.read_csv(ALPACA)
    votes = rows.merge(rows, on="prompt_id", suffixes=("_a", "_b"))
    first, second = np.transpose(list(combinations(rows.model.unique(), 2)))
    keep = {
        (a, b) if (i % 2) else (b, a) for i, (a, b) in enumerate(zip(first, second, strict=True))
    }
    votes = votes[[pair in keep for pair in zip(votes.model_a, votes.model_b, strict=True)]]
    sign = np.sign(votes.score_a - votes.score_b)
    winner = sign.map({1: "model_a", 0: "tie", -1: "model_b"})
    return votes.drop(columns=["score_a", "score_b"]).assign(winner=winner)


def beside_arena_rank():
    """With no penalty and no reweighting, so that both fit the same likelihood."""
    from arena_rank.models.contextual_bradley_terry import ContextualBradleyTerry
    from arena_rank.utils.data_utils import ContextualPairDataset

    votes, start = alpaca_votes(), time.process_time()
    ours = fit(votes, style=True, prior=0).ratings
    middle = time.process_time()
    for name in Style._fields:
        left, right = votes[f"{name}_a"], votes[f"{name}_b"]
        contrast = ((left - right) / (left + right)).fillna(0)
        votes[name] = contrast / contrast.std()
    for centred in (False, True):
        data = ContextualPairDataset.from_pandas(
            votes, list(Style._fields), reweighted=False, normalize_features=centred
        )
        model = ContextualBradleyTerry(len(data.competitors), len(Style._fields), reg=0.0)
        theirs = np.array(model.compute_ratings_and_cis(data)["ratings"])
        gap = np.abs(theirs - theirs.mean() + 1000 - [ours[x].rating for x in data.competitors])
        print(f"{len(votes):,} votes, centred={centred}: largest gap {gap.max():.3f} points")
        if not centred:
            print(f"CPU: ours {middle - start:.1f} s, theirs {time.process_time() - middle:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["arena-rank", "alpaca", "errors"])
    parser.add_argument("--seeds", type=int, default=200)
    args = parser.parse_args()
    if args.part == "arena-rank":
        beside_arena_rank()
    elif args.part == "alpaca":
        print("rmo fit: plain {:.0f}, controlled {:.0f}".format(*gaps_in_fit()))
        ranking = alpaca_run()
        print("run: plain {:.0f}, controlled {:.0f}".format(*gaps_in_run(ranking)), repr(ranking))
    else:
        for name, world in WORLDS.items():
            few = range(args.seeds // 5)
            print(
                f"{name}: false {share_separating(range(args.seeds), **world):.1%}, "
                f"plain {share_separating(few, False, **world):.0%}, "
                f"with a real lead {share_separating(few, better=1.0, **world):.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
