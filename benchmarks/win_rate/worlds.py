"""Seeded random worlds that cross everything which the default method must cope with.

A world is a large table of verdicts, which stands for all prompts. A run gets a sample of its
prompts, so the truth is known exactly. Each family fixes one feature and draws all the others.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from benchmarks.win_rate.populations import Population

_MOST_CELLS = 20_000_000


@dataclass(frozen=True)
class Features:
    models: int
    prompts: int
    verdicts: str = "wins and ties"
    judges: int = 1
    weights: bool = False
    """Whether the judges' weights differ."""
    split: bool = False
    """Whether each judge has prompts of its own."""
    helper: str | None = None
    tasks: int = 0
    spread: float = 0.5
    """Of the models' mean strengths. An answer's own luck has a standard deviation of 1."""
    noise: float = 0.7
    lean: float = 0.0
    cycles: float = 0.0
    lapses: float = 0.0
    collapses: float = 0.0
    related: bool = False
    twins: bool = False
    variants: int = 1
    both_orders: bool = True
    failing: float = 0.0
    budget: float | None = None
    """Calls for each answer."""
    options: dict = field(default_factory=dict)


VERDICTS = ("wins and ties", "five-point", "soft", "scores")

FAMILIES = {
    **{name: {"verdicts": name} for name in VERDICTS},
    "2 models": {"models": 2},
    "12 to 20 prompts": {"prompts": (12, 20)},
    "several judges": {"judges": (3, 7), "models": (3, 8)},
    "several soft judges": {"judges": (3, 7), "models": (3, 8), "verdicts": "soft"},
    "a judge for each task": {"judges": 2, "split": True},
    "a good helper": {"helper": "good", "judges": 1},
    "a useless helper": {"helper": "useless", "judges": 1},
    "tasks": {"tasks": (4, 12)},
    "cycles": {"cycles": 0.4},
    "lapses": {"lapses": 0.15},
    "collapses": {"collapses": 0.25},
    "twins": {"twins": True, "models": (4, 10)},
    "clusters": {"variants": 5, "prompts": (100, 200)},
    "equal models": {"spread": 0.0, "tasks": 0, "cycles": 0.0, "collapses": 0.0, "twins": False},
    "failures": {"failing": 0.03},
    "a budget ends it": {"budget": (0.1, 1.2)},
}
LARGE_FAMILIES = {
    "30 to 60 models": {"models": (30, 60), "prompts": (30, 100), "judges": 1, "helper": None},
    "150 to 200 models": {"models": (150, 200), "prompts": (12, 50), "judges": 1, "helper": None},
    "1,000 to 2,000 prompts": {"models": (2, 10), "prompts": (1_000, 2_000)},
}


def draw_features(seed, **fixed) -> Features:
    """A fixed feature may be a (low, high) range, which is drawn on a log scale."""
    random = np.random.default_rng([seed, 0])

    def between(low, high):
        value = np.exp(random.uniform(np.log(low), np.log(high)))
        return round(value) if isinstance(low, int) else value

    def sometimes(chance, value, otherwise=0):
        return value if random.random() < chance else otherwise

    features = Features(
        models=between(3, 14),
        prompts=between(20, 200),
        verdicts=VERDICTS[random.choice(4, p=[0.45, 0.2, 0.2, 0.15])],
        judges=sometimes(0.25, between(2, 4), 1),
        weights=sometimes(0.3, True, False),
        helper=sometimes(0.1, ("good", "useless")[random.integers(2)], None),
        tasks=sometimes(0.4, between(2, 10)),
        spread=between(0.15, 1.2),
        noise=between(0.3, 1.3),
        lean=sometimes(0.6, random.normal(0, 0.5)),
        cycles=sometimes(0.25, between(0.05, 0.3)),
        lapses=sometimes(0.25, between(0.01, 0.1)),
        collapses=sometimes(0.2, between(0.03, 0.25)),
        related=sometimes(0.4, True, False),
        twins=sometimes(0.1, True, False),
        both_orders=sometimes(0.75, True, False),
    )
    ranges = {name: between(*one) for name, one in fixed.items() if isinstance(one, tuple)}
    return replace(features, **fixed | ranges)


def population(features: Features, seed) -> Population:
    random, size = np.random.default_rng([seed, 1]), features.models
    count = features.judges + bool(features.helper)
    clusters = min(max(10 * features.prompts, 1_500), _MOST_CELLS // (count * size**2))
    tasks = random.integers(max(features.tasks, 1), size=clusters).repeat(features.variants)
    quality = _quality(features, tasks, random)
    same = np.zeros(len(quality), bool)
    if features.twins:
        # Two checkpoints give the same answer on three prompts in four.
        same = random.random(len(quality)) < 0.75
        edited = quality[:, 0] + random.normal(random.uniform(0.3, 1), 0.7, len(quality))
        quality[:, 1] = np.where(same, quality[:, 0], edited)
    views = [quality] * features.judges
    if features.helper:
        views.append(quality if features.helper == "good" else random.normal(size=quality.shape))
    scores = np.stack([_verdicts(features, view, same, count, random) for view in views], axis=1)
    if features.split:
        owner = (random.random(clusters) < 0.15).repeat(features.variants)
        scores[owner, 0] = scores[~owner, 1] = np.nan
    weights = random.choice([1, 2, 3], features.judges) if features.weights else 1
    return Population(
        scores,
        np.append(np.ones(features.judges) * weights, [0] * bool(features.helper)),
        tasks if features.tasks else None,
        features.variants,
    )


def _quality(features, tasks, random):
    """[prompt, model]."""
    size, prompts = features.models, len(tasks)
    luck = random.normal(size=(prompts, size))
    if features.related:
        family = random.integers(3, size=size)
        luck = 0.7 * (luck + random.normal(size=(prompts, 3))[:, family])
    if features.variants > 1:
        shared = random.normal(size=(prompts // features.variants, size))
        luck = 0.6 * luck + 0.8 * shared.repeat(features.variants, axis=0)
    if features.spread:
        luck *= np.exp(random.normal(0, 0.2, size))
    # Some prompts part the models much more than others do.
    luck *= np.exp(random.normal(0, 0.25, (prompts, 1)))
    quality = luck + random.normal(0, features.spread, size)
    if features.tasks:
        quality += random.normal(0, random.uniform(0.2, 0.7), (features.tasks, size))[tasks]
    fragile = random.permutation(size) < max(size // 4, 1)
    return (
        quality
        + fragile * features.collapses * 3
        - 4 * fragile * (random.random(quality.shape) < features.collapses)
    )


def _verdicts(features, quality, same, judges, random):
    """[prompt, left, right], for one judge."""
    prompts, size = quality.shape
    shape, seen = (prompts, size, size), quality.copy()
    if judges > 1:
        seen += random.normal(0, random.uniform(0.1, 0.7), seen.shape)
        seen += random.normal(0, 0.4 * features.spread, size)
        seen[same, 1] = seen[same, 0]
    lead = seen[:, :, None] - seen[:, None]
    if features.verdicts == "scores":
        grades = np.round(seen * 2)
        scores = 0.5 + np.sign(grades[:, :, None] - grades[:, None]) / 2
    else:
        pairs = random.normal(0, features.cycles / np.sqrt(2), (size, size))
        lead += pairs - pairs.T + features.lean * random.normal(1, 0.7, (prompts, 1, 1))
        noise = features.noise * np.exp(random.normal(0, 0.3 * (judges > 1)))
        if features.verdicts == "soft":
            scores = expit(lead + random.normal(0, noise * random.choice([0, 0.5]), shape))
        else:
            lead += random.normal(0, noise, shape)
            cuts = [0.3, 1.3] if features.verdicts == "five-point" else [random.uniform(0, 0.6)]
            scores = 0.5 + np.sign(lead) * np.digitize(abs(lead), cuts) / (2 * len(cuts))
    lapsed = random.random(shape) < features.lapses
    scores[lapsed] = random.permutation(scores.ravel()[: lapsed.sum() * 8])[: lapsed.sum()]
    scores[same, 0, 1] = scores[same, 1, 0] = 0.5
    if features.twins:
        scores[same, 1, 2:], scores[same, 2:, 1] = scores[same, 0, 2:], scores[same, 2:, 0]
    absent = np.eye(size, dtype=bool)
    if not features.both_orders:
        first = np.triu(random.random((size, size)) < 0.5)
        absent |= first | np.triu(~first).T
    # Equal models stay equal only if no order of display favours one of them.
    if not features.spread and not features.both_orders:
        scores = np.where(random.random(shape) < 0.5, scores, 1 - scores.swapaxes(1, 2))
    scores[:, absent] = np.nan
    return scores.astype(np.float32)
