"""How other tools choose their calls. Each gives the items' scores at each budget.

All sample without replacement, and count a tie as half a win.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations

import evalica
import numpy as np
import pandas as pd
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import ndtr

from rmo_async import Instance, Query


class Cells:
    """Every cell of an instance, sorted by pair, with the earlier item's score."""

    def __init__(self, instance: Instance) -> None:
        self.size, rows = len(instance.items), []
        for oracle in instance.oracles:
            for (i, left), (j, right) in permutations(enumerate(instance.items), 2):
                for case in oracle.cases(left, right):
                    score = oracle.compare_now(Query(left, right, case))
                    rows.append(
                        (i * self.size + j, score) if i < j else (j * self.size + i, 1 - score)
                    )
        pair, self.score = np.array(sorted(rows)).T
        self.pair = pair.astype(int)
        self.counts = np.bincount(self.pair, minlength=self.size**2)
        self.starts = np.cumsum(self.counts) - self.counts
        self.middling = int(
            np.argsort([instance.win_rates[i] for i in instance.items])[self.size // 2]
        )

    def shuffled(self, random: np.random.Generator) -> np.ndarray:
        """The scores, in a random order within each pair."""
        return self.score[np.argsort(self.pair + random.random(len(self.pair)))]

    def turns(self, random: np.random.Generator) -> np.ndarray:
        """When each place is reached, if each call picks evenly among pairs with cells left."""
        times = random.exponential(size=len(self.pair)).cumsum()
        return times - np.append(0, times)[self.starts[self.pair]]

    def bradley_terry(self, pair: np.ndarray, score: np.ndarray) -> np.ndarray:
        wins = np.bincount(pair, score, self.size**2)
        losses = np.bincount(pair, minlength=self.size**2) - wins
        met = np.flatnonzero(wins + losses)
        xs, ys = np.divmod(np.tile(met, 2), self.size)
        fit = evalica.bradley_terry(
            xs.tolist(),
            ys.tolist(),
            [evalica.Winner.X] * len(met) + [evalica.Winner.Y] * len(met),
            index=pd.Index(range(self.size)),
            weights=np.concatenate((wins[met], losses[met])).tolist(),
        )
        return fit.scores.sort_index().to_numpy()


def uniform(cells: Cells, budgets: Sequence[int], seed: int) -> Iterator[np.ndarray]:
    """Uniform pairs, then Bradley-Terry, as FastChat and AutoArena do."""
    random = np.random.default_rng(seed)
    score, order = cells.shuffled(random), np.argsort(cells.turns(random))
    for budget in budgets:
        yield cells.bradley_terry(cells.pair[order[:budget]], score[order[:budget]])


def one_baseline(cells: Cells, budgets: Sequence[int], seed: int) -> Iterator[np.ndarray]:
    """Every model against one, as Arena-Hard and AlpacaEval do. It is told the middle model.

    It stops when the baseline's cells run out.
    """
    random = np.random.default_rng(seed)
    score, (low, high) = cells.shuffled(random), np.divmod(cells.pair, cells.size)
    mine = np.flatnonzero((low == cells.middling) | (high == cells.middling))
    mine = mine[np.argsort(mine - cells.starts[cells.pair[mine]] + random.random(len(mine)))]
    model = (low + high - cells.middling)[mine]
    score = np.where(low[mine] == model, score[mine], 1 - score[mine])
    for budget in budgets:
        totals = np.bincount(model[:budget], score[:budget], cells.size)
        yield (totals + 0.5) / (np.bincount(model[:budget], minlength=cells.size) + 1)


def information_gain(cells: Cells, budgets: Sequence[int], seed: int) -> Iterator[np.ndarray]:
    """After ASAP's online form: each batch is a spanning tree of the most informative pairs.

    The beliefs that choose the pairs are Gaussian, and the final scores are Bradley-Terry's.
    """
    random, size = np.random.default_rng(seed), cells.size
    score, used = cells.shuffled(random), np.zeros(size**2, int)
    mean, variance, bought = random.normal(0, 1e-3, size), np.full(size, 0.5), []
    for budget in budgets:
        while len(bought) < min(budget, len(score)):
            spread = np.sqrt(1 + variance[:, None] + variance)
            lead = (mean[:, None] - mean) / spread
            chance = ndtr(lead)
            pull = np.exp(-(lead**2) / 2) / np.sqrt(2 * np.pi) / chance
            firmness, pull = pull * (pull + lead) / spread**2, pull / spread
            # The divergence of both items' beliefs from before to after the row's item wins.
            gain = chance * sum(
                v * pull**2 - v * firmness - np.log1p(-v * firmness)
                for v in (variance[:, None], variance)
            )
            left = (used < cells.counts).reshape(size, size)
            i, j = minimum_spanning_tree(left / (gain + gain.T + 1e-300)).nonzero()
            places = cells.starts[i * size + j] + used[i * size + j]
            used[i * size + j] += 1
            bought += places.tolist()
            won = score[places]
            push = won * pull[i, j] - (1 - won) * pull[j, i]
            firm = won * firmness[i, j] + (1 - won) * firmness[j, i]
            both = np.concatenate((i, j))
            variance = 1 / (1 / variance + np.bincount(both, np.tile(firm, 2), size))
            mean = mean + variance * np.bincount(both, np.concatenate((push, -push)), size)
        yield cells.bradley_terry(cells.pair[bought[:budget]], score[bought[:budget]])


RIVALS = {"uniform": uniform, "one baseline": one_baseline, "information gain": information_gain}
