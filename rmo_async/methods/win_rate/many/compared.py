"""Win rates by the oracles that compare items: the verdicts seen, and predictions for the rest.

Predictions are summed over bands of like opponents, so nothing here is done for each pair.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from rmo_async.methods.win_rate.many.cells import OracleCells
from rmo_async.methods.win_rate.many.strengths import SIDES, SIGNS, Strengths
from rmo_async.methods.win_rate.many.win_rates import RateEstimates, shrunk
from rmo_async.protocol import Reply
from rmo_async.stats.arrays import Floats, Ints, density, sums_at

_BANDS = 48
# A judge whose taste depends on the place has other quirks that the model misses. They are taken
# to have this share of the shifts' variance. Tuned on flan-t5-base's table.
_QUIRKS = 0.3


class _Replies(NamedTuple):
    """Each array has a number for each reply. A retried verdict counts as a verdict."""

    oracle: Floats
    left: Floats
    right: Floats
    shown: Floats
    """How many items the call showed."""
    total: Floats
    verdicts: Floats
    failed: Floats
    retried: Floats

    @property
    def items(self) -> Ints:
        return np.array((self.left, self.right), dtype=np.intp)


class Compared:
    def __init__(self, size: int, cells: OracleCells, oracles: Sequence[int]) -> None:
        self.strengths = Strengths(size, cells.widths)
        self.weight = float(cells.weights[oracles].sum())
        self._size, self._missing, self._widths = size, cells.missing, cells.widths
        self._weights = {oracle: cells.weights[oracle] / self.weight for oracle in oracles}
        self._shares = {x: w / (2 * (size - 1) * cells.cases[x]) for x, w in self._weights.items()}
        """What a win in one of an oracle's cells adds to a win rate. 0 if it is unlimited."""
        # The oracles that answer in one call count as one verdict between them.
        panels = [[x for x in panel if x in oracles] for panel in cells.panels]
        self._counts = {x: cells.weights[x] / cells.weights[p].sum() for p in panels for x in p}
        self._rows = np.zeros((len(_Replies._fields), 0))
        self.judged = np.zeros(size)
        """How many calls have judged each item."""

    def add(self, replies: Sequence[Reply], sweeps: int) -> None:
        replies = [reply for reply in replies if reply.request.oracle in self._weights]
        rows = np.array([_row(reply) for reply in replies]).reshape(-1, len(self._rows)).T
        self._rows = np.hstack([self._rows, rows])
        new = _Replies(*rows)
        total, verdicts = new.total, new.verdicts
        counts = np.array([self._counts[reply.request.oracle] for reply in replies])
        calls = np.stack([counts * verdicts / (new.shown - 1)] * 2)
        self.judged += sums_at(new.items, calls, (self._size,))
        # Of several draws only the sum is known, so they are read as wins and losses.
        several = verdicts > 1
        for chosen, scores, times in (
            (verdicts == 1, total, verdicts),
            (several, np.ones_like(total), total),
            (several, np.zeros_like(total), verdicts - total),
        ):
            requests = [replies[x].request for x in np.flatnonzero(chosen).tolist()]
            self.strengths.add(requests, scores[chosen], (counts * times)[chosen])
        self.strengths.fit(sweeps)

    def win_rates(self) -> RateEstimates:
        own = self._against_itself()
        predicted, slope, noise = np.maximum(self._against_all() - own, 1e-12)
        seen, won, expected, seen_slope, asked_slope, fall, rise = self._sums_over_verdicts()
        value = np.minimum(won + np.clip(predicted - expected, 0, np.maximum(1 - seen, 0)), 1)
        bought = seen_slope / slope
        unseen = np.maximum(1 - bought, 0) * (seen < 1 - 1e-9)
        if any(self._widths[oracle] > 2 for oracle in self._weights):
            # Groups never run out, but add ever less once they have told as much as all pairs.
            unseen = 1 / (1 + bought) ** 2
        # The item's own slope stands in for its opponents' errors. No estimate from these verdicts
        # is more precise than the table of them all.
        posterior = slope * (slope + own[1]) * self.strengths.variance
        variance = np.maximum(posterior, noise)
        # Where the judges' noise is most of the spread between items, a high value is mostly luck.
        centre = predicted + posterior / variance * (value - predicted)
        # An error of less than half of one verdict can't be reduced by buying more.
        unseen *= variance * unseen > (0.25 / (self._size - 1)) ** 2
        quirks = _QUIRKS * self.strengths.shift_variance * slope**2 * unseen
        error, reducible = np.sqrt((variance * self._inflation + quirks, variance * unseen))
        # Unknown verdicts are taken to be as common among the cells that were not asked for.
        reach = slope / np.maximum(asked_slope, 1e-12)
        missing = np.minimum(self._missing + self._missing.mean(), 1)
        fall = np.minimum(fall * reach + missing * value, value)
        rise = np.minimum(rise * reach + missing * (1 - value), 1 - value)
        unit = density(ndtri(shrunk(np.minimum(predicted, 1), self._size)))
        on_probit_scale = np.divide((error, reducible, fall, rise), unit)
        return RateEstimates(value, centre, unseen, *on_probit_scale)

    def against(self, opponent: int, quantile: float) -> Floats:
        """Each item's mean score against this one, with the two ends of its interval."""
        model, variance = self.strengths, self.strengths.variance * self._inflation
        reach = quantile * np.sqrt(variance + variance[opponent]) * [[0], [-1], [1]]
        first = model.side_mean[0] + reach - model.side_mean[1, opponent]
        second = model.side_mean[0, opponent] - model.side_mean[1] - reach
        # A lopsided score depends more on the noise than on the gap, so it is halved and doubled.
        more_noise = model.noise * np.array([0, -0.5, 1])[:, None, None, None]
        scores = np.zeros((3, *first.shape))
        for oracle, weight in self._weights.items():
            leads = np.broadcast_to((first, second), (3, 2, *first.shape)) + model.lean(oracle)
            means = model.predict(oracle, leads, more_noise).mean
            scores += weight * (means[:, 0] + 1 - means[:, 1]) / 2
        return np.stack((scores[0, 0], scores[:, 1].min(axis=0), scores[:, 2].max(axis=0)))

    def place_scores(self, oracle: int) -> list[float]:
        """The mean score of each place against the others, between random items."""
        model, width = self.strengths, self._widths[oracle]
        leans, spread = model.leans[oracle, :width], (model.mean**2 + model.variance).mean()
        scores = model.predict(oracle, leans[:, None] - leans, 2 * spread).mean
        return list(((scores.sum(axis=1) - 0.5) / (width - 1)).tolist())

    @property
    def _inflation(self) -> Floats:
        """Few verdicts leave the noise itself uncertain, which widens errors as in Student's t."""
        return 1 + 3 / (1 + self.judged)

    def _sums_over_verdicts(self) -> Floats:
        """For each item: the share of its cells that are seen; their real value, predicted value
        and slope; the slope of all that was asked; and what unknown verdicts could take or add."""
        model, sums = self.strengths, np.zeros((7, self._size))
        for oracle, weight in self._weights.items():
            own = _Replies(*self._rows[:, _Replies(*self._rows).oracle == oracle])
            items, (*_, shown, total, verdicts, failed, retried) = own.items, own
            lead = (SIGNS * model.side_mean[SIDES, items]).sum(axis=0) + model.lean(oracle)
            opponents = model.side_variance[SIDES, items][::-1]
            mean, _, slope = model.predict(oracle, np.stack((lead, lead)), opponents)
            score, mean = SIDES + SIGNS * total / np.maximum(verdicts, 1), SIDES + SIGNS * mean
            # A pair can meet in many groups, so a group's judgment fills no cell.
            worth = self._shares[oracle] * verdicts * SIGNS**2 * 3 / (shown + 1)
            share = worth * (shown == 2)
            # A retried verdict is in the estimate, but the first attempt may have said otherwise.
            fall = failed * mean + retried * score
            asked = (verdicts + failed) * slope
            parts = (
                share,
                share * score,
                share * mean,
                worth * slope,
                asked,
                fall,
                failed + retried - fall,
            )
            for row, part, factor in zip(sums, parts, (1, 1, 1, 1, *[weight] * 3), strict=True):
                row += factor * sums_at(items, part, (self._size,))
        return sums

    def _against_all(self) -> Floats:
        """Each item's predicted win rate, its slope by the item's strength, and the variance that
        the judges' noise would leave in it if every cell were judged."""
        model, size = self.strengths, self._size
        # Bands shrink to single items at both ends, where each opponent matters.
        cuts = size * expit(np.linspace(-1, 1, _BANDS) * np.log(2 * size))
        starts = np.unique(np.minimum(cuts.astype(np.intp), size - 1))
        counts = np.diff(starts, append=size)
        order = np.argsort(model.side_mean, axis=1, kind="stable")
        mean, variance = model.side_mean[SIDES, order], model.side_variance[SIDES, order]
        centres = np.add.reduceat(mean, starts, axis=1) / counts
        squares = variance + (mean - np.repeat(centres, counts, axis=1)) ** 2
        spreads = np.add.reduceat(squares, starts, axis=1) / counts

        # Each band meets each band on the other side, and an item lies between two of them.
        leads = np.stack((centres[0, :, None] - centres[1], centres[0] - centres[1, :, None]))
        curves = self._per_opponent(leads, spreads[::-1, None]) @ counts
        sides = [
            [np.interp(model.side_mean[side], centres[side], curve[side]) for curve in curves]
            for side in (0, 1)
        ]
        return np.asarray(np.sum(sides, axis=0))

    def _against_itself(self) -> Floats:
        mean, variance = self.strengths.side_mean, self.strengths.side_variance
        leads = np.stack((mean[0] - mean[1],) * 2)[:, None]
        return np.asarray(self._per_opponent(leads, variance[::-1, None]).sum(axis=(1, 2)))

    def _per_opponent(self, leads: Floats, variances: Floats) -> Floats:
        """What one opponent adds to those three, for an item on the left and one on the right."""
        model, parts = self.strengths, np.zeros((3, *leads.shape))
        for oracle, weight in self._weights.items():
            score, noise, slope = model.predict(oracle, leads + model.lean(oracle), variances)
            score[1] = 1 - score[1]
            parts += weight * np.stack((score, slope, noise * self._shares[oracle]))
        return parts / (2 * (self._size - 1))


def _row(reply: Reply) -> tuple[float, ...]:
    """In the order of `_Replies`."""
    request, total, verdicts, failed, *_ = reply.with_retried()
    shown = len(request.shown or request.pair)
    return request.oracle, *request.pair, shown, total, verdicts, failed, reply.retried
