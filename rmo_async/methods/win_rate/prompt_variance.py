"""How the win rates would vary over other samples of prompts. See docs/proofs/new-prompts.md."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.table import NONE
from rmo_async.stats.arrays import Floats, Ints

_EXTRA_VARIANCE = 0.18
"""The aim: the variance that unjudged cells may add, beside what the choice of prompts gives."""
_VERDICTS_TO_TRUST = 300
"""The model's doubt leaves out that its own settings are fitted. With this many verdicts, the aim
is halved to make up for it."""
_LEANING = 0.07
"""How far an item's predictions may be off on average, as a share of their variance."""
_REACH = 1.0
"""With `top`, an item matters little when it is well over this many errors from the edge."""
_LEAST_IMPORTANCE = 0.02


class PromptVariance:
    """An observation is a prompt, with all its copies, orders and judges; or a vote with none."""

    def __init__(self, filled: FilledTable) -> None:
        self._filled = filled
        table, votes = filled.table, filled.votes
        self.prompts, parts, effective, hidden = _by_observation(filled)
        """`prompts` is None unless every observation is a prompt."""
        # No item has more observations than it has verdicts.
        counted = votes.count * (table.weight > 0)
        self.observations: Floats = np.minimum(effective, table.by_item(counted, counted))

        covariance, added = filled.widen(parts)
        added = added + hidden
        unbiased = np.sqrt(1 + 1 / np.maximum(self.observations - 1, 1))
        covariance = covariance * unbiased[:, None] * unbiased
        self._sampling: Floats = np.diag(covariance) + added
        # Predictions that lean one way would not average out, however many prompts there were.
        guessed = table.weight * filled.unseen * filled.forecast.variance * (table.case != NONE)
        added += (_LEANING * table.by_item(guessed, guessed)) ** 2
        self.variance: Floats = np.diag(covariance) + added
        """Of each win rate, about its value on all prompts."""
        # What one item gains the others lose, which widens the gaps.
        self.covariance: Floats = covariance + np.diag(added) * table.items / (table.items - 1)
        """For gaps between win rates."""

    def enough(self) -> Floats:
        """The error of each win rate at which more calls on these prompts would add little."""
        verdicts = self._filled.votes.count.sum()
        return np.asarray(
            _EXTRA_VARIANCE * verdicts / (verdicts + _VERDICTS_TO_TRUST) * self._of_prompts
        )

    def once_stable(self) -> Floats:
        """What `variance` would be by then."""
        return self._of_prompts + self.enough()

    @cached_property
    def _of_prompts(self) -> Floats:
        # Even if every prompt agrees, the next one could differ.
        least = 1 / (self.observations + 1) ** 2 * (self.observations > 0)
        return np.asarray(
            np.maximum(self._sampling - self._filled.error(), np.minimum(least, 1e-4))
        )


class _Observed(NamedTuple):
    prompts: int | None
    parts: csr_array
    """[observation, item]: what it adds to the win rate, beyond an average observation."""
    effective: Floats
    """Each item's number of observations. Unequal ones count as fewer."""
    hidden: Floats
    """A verdict pulls its pair's mean towards itself, and so hides this much variance."""


def _by_observation(filled: FilledTable) -> _Observed:
    strata, prompt, _, weight, score, _ = filled.cells()
    # Counted only now, since prompts that are not listed get their numbers in `cells`.
    table, prompts = filled.table, len(filled.table.labels.prompts)
    alone = prompt == NONE
    observation = np.where(alone, prompts + np.cumsum(alone) - 1, prompt)
    shape = prompts + alone.sum(), table.items

    def by_answer(values: Floats, side: Ints) -> csr_array:
        return csr_array((values, (observation, side[strata])), shape)

    masses = by_answer(weight, table.left) + by_answer(weight, table.right)
    excess = weight * (score - filled.head_to_head.ravel()[table.pair[strata]])
    parts = by_answer(excess, table.left) - by_answer(excess, table.right)
    hidden = weight**3 * (table.items - 1) / 4
    return _Observed(
        None if alone.any() else prompts,
        parts,
        1 / np.maximum((masses**2).sum(axis=0), 1e-300),
        table.by_item(hidden, hidden, strata),
    )


def importance(win_rates: Floats, error: Floats, top: int | None) -> Floats:
    """How much each item's error matters, from 0 to 1."""
    if top is None:
        return np.ones(len(win_rates))
    best = np.argsort(np.argsort(-win_rates, kind="stable")) < top
    gaps = (win_rates[:, None] - win_rates) ** 2 / (error[:, None] + error + 1e-14)
    nearest = np.where(best[:, None] != best, gaps, np.inf).min(axis=1) / _REACH**2
    return np.asarray(np.maximum(np.exp((nearest.min() - nearest) / 2), _LEAST_IMPORTANCE))
