"""Runs built to draw a false pair into `separated`. In each, the items tie on all prompts."""

from collections.abc import Callable
from functools import cache
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.win_rate.populations import Judge, one_judge, ranked
from rmo_adapters import Replay
from rmo_async import Budget, Ranking, rank_sync

SIZE = 5


def judged(strengths, random, noise=0.7, lean=0.0):
    """Both orders of every pair, from `strengths[prompt, item]`."""
    lead = strengths[:, :, None] - strengths[:, None] + lean
    scores = (lead + noise * random.normal(size=lead.shape) > 0).astype(float)
    return np.where(np.eye(strengths.shape[1]), np.nan, scores)


def equal(seed, prompts, size=SIZE, **judge):
    random = np.random.default_rng(seed)
    return judged(random.normal(size=(prompts, size)), random, **judge)


def coin(seed, prompts, **options):
    return ranked([Judge(equal(seed, prompts, noise=1e9))], seed, **options)


def equal_models(seed, prompts, **options):
    return ranked([Judge(equal(seed, prompts))], seed, **options)


def no_prompt_ids(seed, prompts, **options):
    return ranked(
        [Judge(equal(seed, prompts, 3, noise=1e9), prompts=[None] * prompts)], seed, **options
    )


def sixty_raters(seed, prompts, **options):
    random = np.random.default_rng(seed)
    raters = [
        Replay.from_votes(
            f"rater {rater}",
            [(*pair, float(random.integers(2))) for pair in combinations("012", 2)],
        )
        for rater in range(60)
    ]
    return ranked(raters, seed, **options)


def copied_prompts(seed, prompts, **options):
    originals = np.arange(prompts) // 4
    scores = equal(seed, prompts // 4)[originals]
    return ranked([Judge(scores, prompts=originals.tolist())], seed, **options)


def first_answer_favoured(seed, prompts, **options):
    return ranked([Judge(equal(seed, prompts, lean=1.5))], seed, **options)


def failed_losses(seed, prompts, **options):
    scores = equal(seed, prompts)
    lost = np.zeros(scores.shape, bool)
    lost[:, 0], lost[:, :, 0] = scores[:, 0] == 0, scores[:, :, 0] == 1
    fails = lost & (np.random.default_rng([seed, 1]).random(lost.shape) < 0.3)
    return ranked([Judge(scores, fails=fails)], seed, **options)


def rare_routs(seed, prompts, **options):
    """One item wins outright on 5% of prompts, and loses by a hair on the rest."""
    random = np.random.default_rng(seed)
    lead = np.where(random.random(prompts) < 0.05, 0.5, -0.5 / 19)
    scores = np.full((prompts, 2, 2), np.nan)
    scores[:, 0, 1], scores[:, 1, 0] = 0.5 + lead, 0.5 - lead
    return ranked([Judge(scores)], seed, **options)


def missing_answers(seed, prompts, **options):
    """One item gives no answer on its worst fifth of the prompts, which are dropped for all."""
    random = np.random.default_rng(seed)
    strengths = random.normal(size=(prompts, SIZE))
    lost = strengths[:, 0] < np.quantile(strengths[:, 0], 0.2)
    judge = Judge(np.where(lost[:, None, None], np.nan, judged(strengths, random)))
    judge.missing = [("0", prompt) for prompt in np.flatnonzero(lost).tolist()]
    return ranked([judge], seed, **options)


def templates(seed, prompts, **options):
    """Each template has five variants, on which the answers are nearly the same."""
    random = np.random.default_rng(seed)
    strengths = random.normal(size=(prompts // 5, SIZE)).repeat(5, axis=0)
    scores = judged(strengths + random.normal(0, 0.3, strengths.shape), random)
    return ranked([Judge(scores, variants=5)], seed, **options)


def early_budget(seed, prompts, **options):
    budget = Budget(calls=int(np.random.default_rng([seed, 1]).integers(10, SIZE * prompts)))
    return ranked([Judge(equal(seed, prompts))], seed, budget=budget, **options)


def _resumed(seed, prompts, first_items, first_calls, **options):
    judge = Judge(equal(seed, prompts))
    with TemporaryDirectory() as folder:
        options |= {"journal": Path(folder, "journal.db"), "seed": seed}
        rank_sync(judge.items[:first_items], judge, budget=Budget(calls=first_calls), **options)
        return rank_sync(judge.items, judge, budget=Budget(calls=10**6), **options)


def more_budget(seed, prompts, **options):
    return _resumed(seed, prompts, SIZE, 2 * prompts, **options)


def another_model(seed, prompts, **options):
    return _resumed(seed, prompts, SIZE - 1, 10**6, **options)


@cache
def _unlike_models():
    """Steady, erratic, skewed and twin models, under a judge that has cycles and lapses."""
    random, prompts = np.random.default_rng(0), 20_000
    normal = random.normal(size=(6, prompts))
    rare = 6.0 * (random.random(prompts) < 0.05) + 0.3 * normal[2]
    twin = normal[3] + 0.2 * normal[4]
    answers = np.stack(
        (0.2 * normal[0], 2 * normal[1], rare, normal[3], twin, -np.exp(normal[5])), 1
    )
    ring = np.roll(np.eye(6), 1, axis=1)
    noise = 0.5 * random.standard_t(2, size=(prompts, 6, 6)) + 0.3 * (ring - ring.T)
    noise += 0.5 * random.normal(size=(prompts, 1, 1))
    offsets = np.zeros(6)
    for _ in range(40):
        strengths = answers + offsets
        wins = strengths[:, :, None] - strengths[:, None] + noise > 0
        scores = np.where(np.eye(6), np.nan, wins)
        world = one_judge(scores)
        offsets -= 1.5 * (world.win_rates - 0.5)
    assert np.abs(world.win_rates - 0.5).max() < 2e-4
    return world


def unlike_models(seed, prompts, **options):
    return ranked(_unlike_models().sample(prompts, seed).oracles(), seed, **options)


SAMPLED_TRAPS: dict[str, Callable[..., Ranking]] = {
    "a judge that flips a coin": coin,
    "equal models": equal_models,
    "votes with no prompt ids": no_prompt_ids,
    "60 raters, one vote a pair each": sixty_raters,
    "four copies of each prompt": copied_prompts,
    "the first answer is favoured": first_answer_favoured,
    "30% of one model's losses fail": failed_losses,
    "one model's worst answers are missing": missing_answers,
    "templates with five variants": templates,
    "a rout on 5% of prompts": rare_routs,
    "a budget that ends the run early": early_budget,
    "resumed with more budget": more_budget,
    "resumed with another model": another_model,
    "unlike models that fit the model badly": unlike_models,
}
