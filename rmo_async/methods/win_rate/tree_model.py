"""Predicts the unseen verdicts. It steers the draws and sizes the bets, and no proof trusts it.

The left item's lead is the oracle's sharpness times the gap between two strengths of the tree,
plus the oracle's own taste for either item, its lean to the first answer, and its noise.
Expectation propagation (Minka, 2001) fits the strengths. All else is fitted to how well each
verdict is predicted by the others, so prompts that carry no signal come to count for nothing.
"""

import numpy as np

from rmo_async.methods.win_rate.probit import Forecast, Outcomes
from rmo_async.methods.win_rate.propagation import SIGNS, Messages, variance_factor
from rmo_async.methods.win_rate.table import NONE, CellTable
from rmo_async.methods.win_rate.tallies import Tallies
from rmo_async.methods.win_rate.tree import Tree, TreeBeliefs
from rmo_async.stats.arrays import Floats, Ints

_DAMPING = 0.7
_LEAST_NOISE = 0.02
_LEAST_SPREAD = 1e-3
_LEAN_VARIANCE = 0.1


class _Seen:
    """The strata that have verdicts."""

    def __init__(self, table: CellTable, tree: Tree, votes: Tallies) -> None:
        self.strata = strata = np.flatnonzero(votes.count)
        self.count, self.total = votes.count[strata], votes.total[strata]
        self.squares, self.shares = votes.squares[strata], votes.shares(strata)
        self.oracle, self.leaves = table.oracle[strata], tree.leaves[:, strata]
        self.sides = table.sides[:, strata]
        self.tastes = self.oracle * table.items + self.sides
        self.prompt = table.prompt[strata]
        self.prompted = self.prompt != NONE
        self._oracles = table.oracles

    def by_oracle(self, values: Floats) -> Floats:
        return np.bincount(self.oracle, self.count * values, self._oracles).astype(float)


class TreeModel:
    def __init__(self, table: CellTable) -> None:
        self._table = table
        self.tree = Tree(table)
        oracles = table.oracles
        self._lean = np.zeros(oracles)
        self.sharpness = np.ones(oracles)
        self._margin = np.full(oracles, 0.2)
        # By prompt, with a last place for none: on an easy prompt nearly every pair ties.
        self._tie_factor = np.ones(len(table.labels.prompts) + 1)
        self._prompted = np.bincount(table.oracle, table.prompt != NONE, oracles) > 0
        self._noise = np.where(self._prompted, 1 - 2 * self.tree.spreads.sum(), 1.0)
        self._taste = np.zeros(oracles * table.items)
        self._taste_spread = np.full(oracles, 0.03)
        self.taste_precision = np.repeat(1 / self._taste_spread, table.items)
        self._softness = np.ones(oracles)
        self._pair_effect = np.zeros((oracles, table.items, table.items))
        # What one verdict of a stratum says of its two nodes: precision, and mean times precision.
        self._messages = Messages(2, 2)
        self.direct_precision = np.zeros(self.tree.size)
        self.beliefs: TreeBeliefs = self.tree.beliefs(self.direct_precision, self.direct_precision)

    def fit(self, votes: Tallies, sweeps: int) -> None:
        """Move on from the last fit."""
        seen = _Seen(self._table, self.tree, votes)
        if not len(seen.strata):
            return
        messages = self._messages.of(seen.strata)
        self._believe(seen, messages)
        for _ in range(sweeps):
            predicted = self._sweep(seen, messages)
        self._messages.store(seen.strata, messages)
        self._fit_pairs(seen, predicted)
        items = slice(self._table.items)
        squares = self.beliefs.mean[items] ** 2 + self.beliefs.variance[items]
        self.tree.item_spread = (squares.sum() + 0.5) / (len(squares) + 1)

    def forecast(self) -> Forecast:
        table, beliefs = self._table, self.beliefs
        tastes = self._taste.reshape(table.oracles, -1)
        offsets = self._lean[:, None, None] + tastes[:, :, None] - tastes[:, None, :]

        def of(part: slice) -> Forecast:
            oracle, (first, second) = table.oracle[part], self.tree.leaves[:, part]
            sharpness, route = self.sharpness[oracle], oracle * table.items**2 + table.pair[part]
            lead = sharpness * (beliefs.mean[first] - beliefs.mean[second]) + offsets.ravel()[route]
            doubt = beliefs.variance[first] + beliefs.variance[second]
            scale = (self._noise[oracle] + sharpness**2 * doubt) ** -0.5
            margin = self._margin[oracle] * self._tie_factor[table.prompt[part]]
            outcomes = Outcomes(lead * scale, margin * scale)
            return Forecast(
                np.clip(outcomes.mean + self._pair_effect.ravel()[route], 0, 1),
                outcomes.variance * self._softness[oracle],
                outcomes.slope * scale,
            )

        return Forecast(*table.in_blocks(of))

    def head_to_head(self) -> Floats:
        """Mean scores from the items' strengths alone, for pairs that have no cells."""
        strengths = self.beliefs.mean[: self._table.items]
        lead = strengths[:, None] - strengths
        return Outcomes(lead, np.full_like(lead, self._margin.mean())).mean

    def _believe(self, seen: _Seen, messages: Floats) -> None:
        precision, evidence = (self.tree.gather(seen.leaves, m * seen.count) for m in messages)
        self.direct_precision = precision
        self.beliefs = self.tree.beliefs(precision, evidence)

    def _sweep(self, seen: _Seen, messages: Floats) -> Floats:
        """Update every message once. Returns each verdict's prediction from all the others."""
        oracle, precision = seen.oracle, 1 / self.beliefs.variance[seen.leaves]
        variance = 1 / (precision - messages[0])
        mean = variance * (precision * self.beliefs.mean[seen.leaves] - messages[1])
        gap = mean[0] - mean[1]
        sharpness, tastes = self.sharpness[oracle], self._taste[seen.tastes]
        lead = sharpness * gap + tastes[0] - tastes[1] + self._lean[oracle]
        scale = (self._noise[oracle] + sharpness**2 * (variance[0] + variance[1])) ** -0.5
        margin = self._margin[oracle] * self._tie_factor[seen.prompt]
        outcomes = Outcomes(lead * scale, margin * scale)
        slope, squared, curvature = outcomes.derivatives(seen.shares)
        slope, squared, curvature = slope * scale, squared * scale**2, curvature * scale**2

        firmness = sharpness**2 * curvature
        shrink = 1 / (1 - firmness * variance)
        fresh = np.stack(
            (firmness * shrink, (SIGNS * sharpness * slope + firmness * mean) * shrink)
        )
        messages += np.where(messages[0] == 0, 1, _DAMPING) * (fresh - messages)
        self._believe(seen, messages)

        self._fit_habits(seen, outcomes, slope, curvature)
        if self._table.oracles > 1:
            self._fit_differences(seen, gap, slope, curvature)
        if self.tree.levels:
            self._fit_spreads(seen, squared, curvature)
            self._fit_tie_factors(seen, outcomes)
        return outcomes.mean

    def _fit_habits(
        self, seen: _Seen, outcomes: Outcomes, slope: Floats, curvature: Floats
    ) -> None:
        """Each oracle's lean, its margin for a tie, and how much its soft scores damp its noise."""
        pull = seen.by_oracle(slope) - self._lean / _LEAN_VARIANCE
        self._lean += 0.5 * pull / (seen.by_oracle(curvature) + 1 / _LEAN_VARIANCE)
        ties = (seen.by_oracle(seen.shares[2]) + 0.3) / (seen.by_oracle(outcomes.tie) + 0.3)
        self._margin = np.clip(self._margin * np.clip(ties, 0.5, 1.5), 1e-3, 4)
        cross = outcomes.mean * (outcomes.mean - 2 * seen.total / seen.count)
        if_hard = seen.by_oracle(seen.shares[0] + seen.shares[2] / 4 + cross)
        self._softness = (seen.by_oracle(seen.squares / seen.count + cross) + 1) / (if_hard + 1)

    def _fit_differences(self, seen: _Seen, gap: Floats, slope: Floats, curvature: Floats) -> None:
        """How the oracles differ: in sharpness, which can turn negative, and in taste."""
        items, slots = self._table.items, seen.tastes.ravel()
        pull = seen.by_oracle(slope * gap) - 4 * (self.sharpness - 1)
        self.sharpness += 0.3 * pull / (seen.by_oracle(curvature * gap**2) + 4)
        # The strengths set the common scale.
        self.sharpness /= np.sqrt(np.mean(self.sharpness**2))
        pulls = np.bincount(slots, (SIGNS * seen.count * slope).ravel(), len(self._taste))
        firmness = np.bincount(slots, np.tile(seen.count * curvature, 2), len(self._taste))
        spread = np.repeat(self._taste_spread, items)
        self.taste_precision = firmness + 1 / spread
        self._taste += 0.4 * (pulls - self._taste / spread) / self.taste_precision
        squares = (self._taste**2).reshape(-1, items).sum(axis=1)
        learned = (firmness / self.taste_precision).reshape(-1, items).sum(axis=1)
        self._taste_spread = (squares + 0.06) / (learned + 2)

    def _fit_spreads(self, seen: _Seen, squared: Floats, curvature: Floats) -> None:
        """Grow each variance whose residuals are larger than it explains (MacKay, 1992)."""
        if not seen.prompted.any():
            return
        tree, oracles = self.tree, seen.oracle[seen.prompted]
        found, expected = tree.spread_evidence(self.beliefs)
        tree.spreads *= variance_factor(found / self._softness[oracles].mean(), expected)
        noise = self._noise * variance_factor(seen.by_oracle(squared), seen.by_oracle(curvature))
        # Verdicts fix only the ratios. Holding the sum at 1 leaves the items' scale alone.
        totals = noise + 2 * self.sharpness**2 * tree.spreads.sum()
        total = totals[oracles].mean()
        tree.spreads = np.maximum(tree.spreads / total, _LEAST_SPREAD)
        self._noise = np.where(self._prompted, np.maximum(noise / totals, _LEAST_NOISE), 1)
        self.sharpness *= np.where(self._prompted, np.sqrt(total / totals), 1)

    def _fit_tie_factors(self, seen: _Seen, outcomes: Outcomes) -> None:
        prompt, factors = seen.prompt[seen.prompted], self._tie_factor[:-1]
        found, expected = (
            np.bincount(prompt, ties[seen.prompted], len(factors))
            for ties in (seen.shares[2], outcomes.tie)
        )
        factors *= np.sqrt((found + 3) / (expected + 3 * factors))

    def _fit_pairs(self, seen: _Seen, predicted: Floats) -> None:
        """What strengths cannot explain of a pair, as in a cycle, shrunk by how common that is."""
        table, shape = self._table, self._pair_effect.shape
        routes: Ints = seen.oracle * table.items**2 + table.pair[seen.strata]
        residuals = seen.total - seen.count * predicted
        sums, counts = (
            np.bincount(routes, values, self._pair_effect.size).reshape(shape)
            for values in (residuals, seen.count)
        )
        sums, counts = sums - sums.swapaxes(1, 2), counts + counts.swapaxes(1, 2)
        squares = (seen.squares - predicted * (seen.total + residuals)).sum()
        shared = ((sums**2).sum() / 2 - squares) / ((counts * (counts - 1)).sum() / 2 + 100)
        noise = max(squares / seen.count.sum() - shared, 1e-6)
        self._pair_effect = sums / (counts + noise / max(shared, 1e-5))
