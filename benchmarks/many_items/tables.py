"""Full tables of one judge on one prompt, and the truth that they define."""

from pathlib import Path

import numpy as np
from scipy.special import expit, logit

from rmo_async import Budget, Instance, Oracle, simulate
from rmo_async.stats.seeds import nth_seed, nth_uniform

_TIE = 1e-9


class Table(Oracle):
    """`scores[left, right]` is the score of the item shown first. Items are named by position."""

    def __init__(self, scores, name="judge", **options):
        super().__init__(name, **options)
        self.scores = scores

    def cases(self, left, right):
        return (0,)

    async def compare(self, query):
        return float(self.scores[int(query.left), int(query.right)])


class Lazy:
    """Like `simulated`, for a table too large to hold."""

    def __init__(self, seed, size):
        self.strengths, self._seed = np.random.default_rng(seed).normal(size=size), seed

    def __len__(self):
        return len(self.strengths)

    def __getitem__(self, pair):
        lead = 2.5 * (self.strengths[pair[0]] - self.strengths[pair[1]]) + 0.4
        return nth_uniform(nth_seed(self._seed, pair[0]), pair[1]) < expit(lead)


def simulated(seed, size=500, sharpness=2.5):
    """Each ordered pair's verdict is drawn once, by a judge who leans to the first answer."""
    random = np.random.default_rng(seed)
    strengths = random.normal(size=size)
    chances = expit(sharpness * (strengths[:, None] - strengths) + 0.4)
    return (random.random((size, size)) < chances).astype(float)


VERDICTS = {
    "hard": lambda lead: np.digitize(lead, [-0.1, 0.1]) / 2,
    "graded": lambda lead: np.digitize(lead, [-1.5, -0.3, 0.3, 1.5]) / 4,
    "soft": lambda lead: expit(1.5 * lead),
}


def noisy_table(seed, size, kind="hard", noise=1.0):
    """A judge's verdicts, and their means over its noise. The noise is logistic, with this
    standard deviation, and the judge leans to the first answer."""
    random, verdict = np.random.default_rng(seed), VERDICTS[kind]
    strengths, scale = random.normal(size=size), noise * np.sqrt(3) / np.pi
    leads = strengths[:, None] - strengths + 0.2
    grid, errors = np.linspace(-10, 10, 2_001), scale * logit((np.arange(400) + 0.5) / 400)
    means = np.interp(leads, grid, verdict(grid[:, None] + errors).mean(axis=1))
    return verdict(leads + random.logistic(0, scale, leads.shape)), means


def flan(*, soft, model="base"):
    """flan-t5 on the example's 64 reviews: its probabilities, or just its choices."""
    chances = np.loadtxt(Path(__file__).with_name(f"flan_{model}_chances.txt")) / 1000
    return chances if soft else np.sign(chances - 0.5) / 2 + 0.5


def win_rates(scores):
    return ((scores + 1 - scores.T).sum(axis=1) - 1) / (2 * (len(scores) - 1))


def belonging(scores, top):
    """1 for an item in the top, and 0 for the rest. Items tied at the edge share its places."""
    rates = win_rates(scores)
    edge = np.sort(rates)[-top]
    above, tied = rates > edge + _TIE, abs(rates - edge) <= _TIE
    return above + tied * (top - above.sum()) / tied.sum()


def found(scores, chosen):
    """How many of the chosen are in the top. Any way of breaking a tie at its edge is right."""
    shares = belonging(scores, len(chosen))
    tied, chosen = (shares > 0) & (shares < 1), [int(item) for item in chosen]
    return int((shares[chosen] == 1).sum() + min(tied[chosen].sum(), round(shares[tied].sum())))


def run(scores, method="win-rate", *, seed=0, calls=None, oracles=None, **options):
    items = [str(item) for item in range(len(scores))]
    truth = dict.fromkeys(items, 0)
    instance = Instance(items, oracles or [Table(scores)], truth, truth)
    budget = Budget(calls=calls) if calls is not None else None
    return simulate(method, instance, seeds=[seed], budget=budget, **options).trials[0].ranking
