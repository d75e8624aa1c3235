"""How the win rates would vary over other samples of prompts. See docs/proofs/new-prompts.md."""

import numpy as np
from scipy.sparse import csr_array

from rmo_async.methods.win_rate.outlook import Outlook
from rmo_async.methods.win_rate.table import NONE
from rmo_async.stats.betting import Floats
from rmo_async.stats.separation import gap_variances

_EXTRA_VARIANCE = 0.18
"""The aim: the variance that unjudged cells may add, beside what the choice of prompts gives."""
_VERDICTS_TO_TRUST = 300
"""The model's doubt leaves out that its own settings are fitted. With this many verdicts, the aim
is halved to make up for it."""
_REACH = 1.5
"""With `top`, an item matters little when it is well over this many errors from the edge."""
_LEAST_STAKE = 0.02


class Spread:
    """An observation is a prompt, with all its copies, orders and judges; or a vote with none."""

    def __init__(self, outlook: Outlook) -> None:
        self._outlook = outlook
        table, votes = outlook.table, outlook.votes
        strata, prompt, _, weight, score, _ = outlook.cells()
        alone = prompt == NONE
        self.prompts = None if alone.any() else len(table.labels.prompts)
        """None unless every observation is a prompt."""
        observation = np.where(alone, len(table.labels.prompts) + np.cumsum(alone) - 1, prompt)
        places = np.tile(observation, 2), np.concatenate((table.left[strata], table.right[strata]))
        shape = len(table.labels.prompts) + alone.sum(), table.items

        masses = csr_array((np.tile(weight, 2), places), shape)
        # Unequal observations count as fewer, and no item has more of them than it has verdicts.
        counted = votes.count * (table.weight > 0)
        self.observations: Floats = np.minimum(
            1 / np.maximum((masses**2).sum(axis=0), 1e-300), table.by_item(counted, counted)
        )

        excess = weight * (score - outlook.head_to_head.ravel()[table.pair[strata]])
        covariance, added = outlook.widen(
            csr_array((np.concatenate((excess, -excess)), places), shape)
        )
        # A verdict pulls its pair's mean towards itself, and so hides some of its own variance.
        hidden = weight**3 * (table.items - 1) / 4
        added = added + table.by_item(hidden, hidden, strata)
        unbiased = np.sqrt(1 + 1 / np.maximum(self.observations - 1, 1))
        covariance = covariance * unbiased[:, None] * unbiased
        self.variance: Floats = np.diag(covariance) + added
        """Of each win rate, about its value on all prompts."""
        # What one item gains the others lose, which widens the gaps.
        self.covariance: Floats = covariance + np.diag(added) * table.items / (table.items - 1)
        """For gaps between win rates."""

    def stakes(self, top: int | None) -> Floats:
        """How much each item's precision matters, from 0 to 1."""
        win_rates = self._outlook.win_rates
        if top is None:
            return np.ones(len(win_rates))
        best = np.argsort(np.argsort(-win_rates, kind="stable")) < top
        gaps = (win_rates[:, None] - win_rates) ** 2 / (gap_variances(self.covariance) + 1e-14)
        nearest = np.where(best[:, None] != best, gaps, np.inf).min(axis=1) / _REACH**2
        return np.asarray(np.maximum(np.exp((nearest.min() - nearest) / 2), _LEAST_STAKE))

    def enough(self, stakes: Floats) -> float:
        """The `stakes @ error` at which more calls on these prompts would add little."""
        # Even if every prompt agrees, the next one could differ.
        least = 1 / (self.observations + 1) ** 2 * (self.observations > 0)
        of_prompts = np.maximum(self.variance - self._outlook.error(), np.minimum(least, 1e-4))
        verdicts = self._outlook.votes.count.sum()
        aim = _EXTRA_VARIANCE * verdicts / (verdicts + _VERDICTS_TO_TRUST)
        return float(aim * stakes @ of_prompts)
