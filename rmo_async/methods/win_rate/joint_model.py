"""Predicts unseen verdicts from a joint belief about all the answers to each prompt.

A prompt's answers have Gaussian strengths, whose mean and covariance are learned, so that related
models rise and fall together. One more Gaussian, kept last, is the lean to the first answer: on
some prompts a judge nearly always picks the first, and on others the second.

Expectation propagation (Minka, 2001) keeps the full covariance of each prompt. That is what lets
verdicts be chosen greedily: if a beats b and b beats c, the belief knows how little is left to
learn of a and c. `TreeModel` is cheaper and fits any table, but its estimates drift under
such choices.
"""

from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.probit import Forecast, Outcomes
from rmo_async.methods.win_rate.propagation import SIGNS, Messages, variance_factor
from rmo_async.methods.win_rate.table import NONE, CellTable
from rmo_async.methods.win_rate.tallies import Tallies
from rmo_async.stats.arrays import Floats, Ints

LEAST_PROMPTS = 8
_MOST_ITEMS = 200
_MOST_ENTRIES_PER_CELL = 6
_LEAST_SWEEPS, _MORE_SWEEPS = 3, 20
_PRIOR_TIES = 3
_DAMPING = 0.7
_LEAST_NOISE = 0.01
_PRIOR_PROMPTS = 30
"""The covariance starts as if this many prompts had shown unrelated models."""
_SLOPE_VARIANCE = 4.0


class JointBeliefs(NamedTuple):
    within: Floats
    """[prompt]: the covariance of its answers, if the items' mean strengths were known."""
    inherited: Floats
    """[prompt]: how its answers move with those means."""
    of_means: Floats
    """The covariance of the means."""


class Effect:
    """A term of the lead that cells share: a Gaussian for each slot, with a learned variance."""

    def __init__(self, slots: Ints, variance: float, *, prior_slots: float) -> None:
        """`slots` has one row, or two: the left item's, and the right's, which counts against."""
        self.slots, self._signs = slots, SIGNS[: len(slots)]
        self._prior = variance, prior_slots
        self._variance = variance
        self._values = np.zeros(slots.max() + 1)
        self.firmness = np.zeros_like(self._values)
        self.precision = np.full(len(self._values), 1 / variance)

    def lead(self, cells: Ints | slice) -> Floats:
        return np.asarray((self._signs * self._values[self.slots[:, cells]]).sum(axis=0))

    def variance_of(self, cells: Ints) -> Floats:
        return np.asarray((1 / self.precision[self.slots[:, cells]]).sum(axis=0))

    def gather(self, cells: Ints | slice, values: Floats) -> Floats:
        slots = self.slots[:, cells]
        return np.bincount(
            slots.ravel(), np.broadcast_to(values, slots.shape).ravel(), len(self._values)
        ).astype(float, copy=False)

    def fit(self, cells: Ints, slope: Floats, curvature: Floats) -> None:
        self.firmness = firmness = self.gather(cells, curvature)
        self.precision = firmness + 1 / self._variance
        pull = self.gather(cells, self._signs * slope) - self._values / self._variance
        self._values += 0.5 * pull / self.precision
        variance, slots = self._prior
        learned = (firmness / self.precision).sum()
        self._variance = (self._values @ self._values + variance * slots) / (learned + slots)


class Slopes:
    """A term of the lead that is linear in a cell's covariates. Each oracle has its slopes."""

    def __init__(self, table: CellTable, cells: Ints, covariates: Floats) -> None:
        """The other cells' covariates are taken to be as usual for their pairs."""
        # What is usual for a pair is left to its items' means, or the two would be slow to settle.
        pair, count = table.pair[cells], covariates.shape[1]
        number, *sums = _sums(pair, table.items**2, np.ones(len(cells)), *covariates.T)
        usual = np.transpose(sums) / np.maximum(number, 1)[:, None]
        self._covariates = np.zeros((len(table.size), count))
        self._covariates[cells] = covariates - usual[pair]
        self._oracle = table.oracle
        self._values = np.zeros((table.oracles, count))
        self._covariance = np.zeros((table.oracles, count, count))

    def lead(self, cells: Ints | slice) -> Floats:
        return np.asarray((self._covariates[cells] * self._values[self._oracle[cells]]).sum(axis=1))

    def variance_of(self, cells: Ints) -> Floats:
        rows, covariance = self._covariates[cells], self._covariance[self._oracle[cells]]
        return np.asarray(np.einsum("ci,cij,cj->c", rows, covariance, rows))

    def fit(self, cells: Ints, slope: Floats, curvature: Floats) -> None:
        for oracle, values in enumerate(self._values):
            own = self._oracle[cells] == oracle
            rows, prior = self._covariates[cells[own]], np.eye(len(values)) / _SLOPE_VARIANCE
            self._covariance[oracle] = np.linalg.inv(rows.T * curvature[own] @ rows + prior)
            values += 0.5 * self._covariance[oracle] @ (slope[own] @ rows - prior @ values)


def suits_joint_model(table: CellTable) -> bool:
    """Whether every cell counts and is listed, and the prompts are full enough for matrices."""
    prompts, items = len(table.labels.prompts), table.items
    return bool(
        prompts >= LEAST_PROMPTS
        and items <= _MOST_ITEMS
        and (table.prompt != NONE).all()
        and table.weight.all()
        and not table.missing.any()
        and prompts * items * (items - 1) <= _MOST_ENTRIES_PER_CELL * table.cells
    )


class JointModel:
    def __init__(self, table: CellTable, *terms: Slopes) -> None:
        self._table = table
        items, oracle = table.items, table.oracle
        self._shape = len(table.labels.prompts), items, items
        sides = table.sides
        self._spread = np.diag([*[0.3] * items, 0.03])
        self._item_spread = 0.5
        self._noise = np.full(table.oracles, 0.4)
        self._margin = np.full(table.oracles, 0.2)
        # On an easy prompt nearly every pair ties.
        self._tie_factor = np.ones(self._shape[0])
        self.shared = [Effect((oracle * items**2 + table.pair)[None], 0.003, prior_slots=4)]
        """The effects whose errors add up over prompts: each ordered pair's, each judge's taste."""
        if table.oracles > 1:
            self.shared.append(Effect(oracle * items + sides, 0.03, prior_slots=2))
        position = Effect(oracle[None], 0.1, prior_slots=20)
        self._effects: list[Effect | Slopes] = [*self.shared, position, *terms]
        if len(table.labels.tasks) > 1:
            self._effects.append(Effect((table.task + 1) * items + sides, 0.03, prior_slots=2))
        # What a cell's verdict says of the gap between its answers: precision, and mean times it.
        # The last row is its pull on the effects.
        self._messages = Messages(3)
        self.held_out: tuple[Floats, Floats] = np.zeros(0), np.zeros(0)
        """Each verdict's mean and variance, as the other verdicts predict it."""
        self._believe(np.zeros(0, np.intp), np.zeros((2, 0)))

    def fit(self, votes: Tallies) -> None:
        """Move on from the last fit, and the further the more of the verdicts are new."""
        seen = np.flatnonzero(votes.count)
        if len(seen):
            shares, messages = votes.shares(seen), self._messages.of(seen)
            for _ in range(_LEAST_SWEEPS + int((messages[0] == 0).mean() * _MORE_SWEEPS)):
                self._sweep(seen, shares, messages[:2], messages[2])
            self._messages.store(seen, messages)

    def forecast(self) -> Forecast:
        def of(part: slice) -> Forecast:
            lead, scale, margin = self._probit(part, *self.gaps(part))
            outcomes = Outcomes(lead, margin)
            return Forecast(outcomes.mean, outcomes.variance, outcomes.slope * scale)

        return Forecast(*self._table.in_blocks(of))

    def beliefs_with(self, cells: Ints, firmness: Floats) -> JointBeliefs:
        """As they will be once these cells have added this much precision to their gaps."""
        return self._beliefs(self._precision + self.laplacians(cells, firmness))

    def laplacians(self, cells: Ints | slice, weights: Floats) -> Floats:
        """[prompt]: the sum of weight times d d', where d' times its Gaussians is a cell's gap."""
        table, (prompts, items, _) = self._table, self._shape
        size = items + 1
        places = (table.prompt[cells] * size + table.left[cells]) * size + table.right[cells]
        met = np.bincount(places, weights, prompts * size**2).reshape(prompts, size, size)
        as_left, as_right = met.sum(axis=2), met.sum(axis=1)
        sums = -(met + met.swapaxes(1, 2)).astype(float, copy=False)
        sums[:, -1] = sums[:, :, -1] = as_left - as_right
        sums.reshape(prompts, -1)[:, :: size + 1] = as_left + as_right
        sums[:, -1, -1] = as_left.sum(axis=1)
        return np.asarray(sums)

    def of_gaps(self, covariances: Floats, cells: Ints | slice) -> Floats:
        """Each cell's d' C d, for its prompt's symmetric C."""
        table, own = self._table, np.einsum("pii->pi", covariances)
        prompt, left, right = table.prompt[cells], table.left[cells], table.right[cells]
        leaning = covariances[:, -1]
        as_left, as_right = own + 2 * leaning + own[:, -1:], own - 2 * leaning
        return np.asarray(
            as_left[prompt, left] + as_right[prompt, right] - 2 * covariances[prompt, left, right]
        )

    def gaps(self, cells: Ints | slice) -> tuple[Floats, Floats]:
        """The mean and variance of the left answer's strength less the right's, plus the lean."""
        left, right = self._strengths[self._table.prompt[cells], self._table.sides[:, cells]]
        lean = self._strengths[self._table.prompt[cells], -1]
        return left - right + lean, self.of_gaps(self._covariances, cells)

    def _probit(
        self, cells: Ints | slice, gap: Floats, variance: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The scaled lead, its scale, and the scaled margin."""
        oracle = self._table.oracle[cells]
        lead = sum((effect.lead(cells) for effect in self._effects), gap)
        scale = (self._noise[oracle] + variance) ** -0.5
        margin = self._margin[oracle] * self._tie_factor[self._table.prompt[cells]]
        return lead * scale, scale, margin * scale

    def _beliefs(self, precision: Floats) -> JointBeliefs:
        prior = np.linalg.inv(self._spread)
        within = np.linalg.inv(prior + precision).astype(float, copy=False)
        inherited = within @ prior
        of_means = len(within) * prior - prior @ inherited.sum(axis=0)
        # The mean lean is each oracle's own effect, so here it is held at zero.
        of_means += np.diag([*[1 / self._item_spread] * self._table.items, 1e6])
        return JointBeliefs(within, inherited, np.linalg.inv(of_means))

    def _believe(self, seen: Ints, messages: Floats) -> None:
        (prompts, items, _), (precision, evidence) = self._shape, messages
        self._precision = self.laplacians(seen, precision)
        self.beliefs = within, inherited, of_means = self._beliefs(self._precision)
        of_leans = np.bincount(self._table.prompt[seen], evidence, prompts)
        answers = self._table.prompt[seen] * items + self._table.sides[:, seen]
        evidence = np.bincount(answers.ravel(), (SIGNS * evidence).ravel(), prompts * items)
        evidence = np.column_stack((evidence.reshape(prompts, items), of_leans))
        self._means = of_means @ np.einsum("pij,pi->j", inherited, evidence)
        self._strengths = inherited @ self._means + np.einsum("pij,pj->pi", within, evidence)
        self._covariances = within + inherited @ of_means @ inherited.swapaxes(1, 2)
        self.prompt_pulls: Floats = (self._strengths - self._means) @ np.linalg.inv(self._spread)
        """[prompt]: the slope of its verdicts' log likelihood, by the items' mean strengths."""

    def _sweep(self, seen: Ints, shares: Floats, messages: Floats, pulls: Floats) -> None:
        """Update every message once, and all else by how well the others predict each verdict."""
        gap, variance = self.gaps(seen)
        others = 1 / np.maximum(1 / variance - messages[0], 1e-3)
        gap = others * (gap / variance - messages[1])
        # The effects were fitted to this verdict too, so its own pull on them is taken out.
        loose = sum(effect.variance_of(seen) for effect in self._effects)
        lead, scale, margin = self._probit(seen, gap - loose * pulls, others + loose)
        outcomes = Outcomes(lead, margin)
        self.held_out = outcomes.mean, outcomes.variance
        slope, squared, curvature = outcomes.derivatives(shares)
        slope, squared, curvature = slope * scale, squared * scale**2, curvature * scale**2
        pulls += (slope - pulls) / 2
        fresh = np.stack((curvature, slope + curvature * gap)) / (1 - curvature * others)
        messages += np.where(messages[0] == 0, 1, _DAMPING) * (fresh - messages)

        for effect in self._effects:
            effect.fit(seen, slope, curvature)
        oracle = self._table.oracle[seen]
        self._fit_ties(oracle, self._table.prompt[seen], shares[2], outcomes.tie)
        if self.prompt_pulls.any():
            self._fit_spreads(
                variance_factor(*_sums(oracle, self._table.oracles, squared, curvature))
            )
        self._believe(seen, messages)

    def _fit_ties(self, oracle: Ints, prompt: Ints, found: Floats, expected: Floats) -> None:
        ties, predicted = _sums(oracle, len(self._margin), found, expected)
        change = np.clip((ties + 0.3) / (predicted + 0.3), 0.5, 1.5)
        self._margin = np.clip(self._margin * change, 1e-3, 4)
        ties, predicted = _sums(prompt, len(self._tie_factor), found, expected)
        self._tie_factor *= np.sqrt(
            (ties + _PRIOR_TIES) / (predicted + _PRIOR_TIES * self._tie_factor)
        )

    def _fit_spreads(self, noise_growth: Floats) -> None:
        """Grow the covariance where the prompts pull harder than it explains (MacKay, 1992)."""
        prompts, items, _ = self._shape
        identity, root = np.eye(items + 1), np.linalg.cholesky(self._spread)
        unroot = np.linalg.inv(root)
        found = root.T @ self.prompt_pulls.T @ self.prompt_pulls @ root
        expected = prompts * identity - unroot @ self._covariances_about_means() @ unroot.T
        precisions = (unroot**2).sum(axis=0)
        precisions[:-1] = precisions[:-1].mean()
        unrelated = unroot / precisions @ unroot.T
        pull = found - expected + _PRIOR_PROMPTS * (unrelated - identity)
        steps, axes = np.linalg.eigh(pull / (np.trace(expected) / (items + 1) + _PRIOR_PROMPTS))
        axes = root @ axes
        spread = axes * np.exp(np.clip(steps, -0.5, 0.5)) @ axes.T
        # Verdicts fix only the ratios. Holding a gap's variance at 1 leaves the means' scale alone.
        noise = self._noise * noise_growth
        answers = spread[:-1, :-1]
        total = 2 * (np.trace(answers) - answers.mean() * items) / (items - 1)
        total += spread[-1, -1] + noise.mean()
        self._spread = spread / total + 1e-4 * identity
        self._noise = np.maximum(noise / total, _LEAST_NOISE)
        squares = self._means @ self._means + np.trace(self.beliefs.of_means)
        self._item_spread = (squares + 0.5) / (items + 1)

    def _covariances_about_means(self) -> Floats:
        within, inherited, of_means = self.beliefs
        lag = inherited - np.eye(len(of_means))
        return np.asarray(within.sum(axis=0) + np.tensordot(lag @ of_means, lag, ([0, 2], [0, 2])))


def _sums(groups: Ints, size: int, *values: Floats) -> list[Floats]:
    return [np.bincount(groups, each, size).astype(float) for each in values]
