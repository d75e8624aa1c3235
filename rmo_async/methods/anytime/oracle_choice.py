"""Picks the oracle for a pair, and how many calls to send it at once."""

from collections.abc import Sequence

import numpy as np

from rmo_async.methods.anytime.sharpness import PROFILES, Sharpness, likelihoods, softmax
from rmo_async.methods.anytime.table import DRAWN, NO_BURSTS, UNASKED, Bursts, PairTable
from rmo_async.protocol import OracleView
from rmo_async.stats.arrays import Floats, Ints

# The model is fitted again when the replies have grown by this factor.
_REFIT_GROWTH = 1.06
_ARMS_AT_ONCE = 8_192
# A burst is worth about this much log wealth, and at most this share of what its pair lacks.
_BURST_GAIN = 0.4
_SHARE_OF_NEED = 0.5
# Bursts on an arm start small, and grow with its calls: the oracle may tell little on this pair.
_FIRST_BURST = 2
_BURST_GROWTH = 0.25
# An oracle's first calls go in longer bursts, since only repeats show how sharp it is.
_TRIAL_CALLS = 24
_TRIAL_BURST = 4
# For wall time, about one call is kept in flight for every so many replies seen.
_REPLIES_PER_SLOT = 50
_MAX_LOOK_AHEAD = 1_024
# A free oracle that tells nothing must give way in the end.
_FREE = 0.01


class OracleChooser:
    def __init__(self, table: PairTable, model: Sharpness, random: np.random.Generator) -> None:
        self._table, self._model, self._random = table, model, random
        self.costs = _relative_costs(table.oracles)
        self._refit_at = 0.0
        self.review(np.array([UNASKED]))

    def review(self, rows: Ints) -> Ints:
        """Bring the table's odds and evidence rates up to date. Returns the rows that changed."""
        table, model = self._table, self._model
        if table.calls >= self._refit_at:
            self._refit_at = table.calls * _REFIT_GROWTH
            model.refit()
            rows = np.arange(table.count)
        for part in np.array_split(rows, 1 + len(rows) * len(self.costs) // _ARMS_AT_ONCE):
            likelihood = likelihoods(table.tally[part])
            states = model.log_states(likelihood)
            sides = np.logaddexp.reduce(states, axis=2)
            table.odds[part] = sides[:, 0] - sides[:, 1]
            rates = self._rates(softmax(states, axis=(1, 2)), likelihood, model.priors)
            table.evidence_rate[part] = (rates * table.open_arms(part) / self.costs).max(axis=1)
        return rows

    def bursts(self, rows: Ints, need: Floats, *, among: Ints) -> Bursts:
        """`need` is the log wealth that each pair lacks, and `among` is every pair in play."""
        if not len(rows):
            return NO_BURSTS
        likelihood = likelihoods(self._table.tally[rows])
        states = softmax(self._model.log_states(likelihood), axis=(1, 2))
        oracles = self._choose(rows, states, likelihood, need)
        rates = self._rates(states, likelihood, self._model.priors)[np.arange(len(rows)), oracles]
        return Bursts(rows, oracles, self._sizes(rows, oracles, rates, need, among))

    def _choose(self, rows: Ints, states: Floats, likelihood: Floats, need: Floats) -> Ints:
        """By evidence per dollar, taking an optimistic view of the oracles and of their arms."""
        table, posterior = self._table, self._model.posterior
        if len(posterior) == 1:
            return np.zeros(len(rows), dtype=np.intp)
        luck = self._random.random((len(rows), len(posterior), 1))
        sampled = PROFILES[(luck > posterior.cumsum(axis=1)[:, :-1]).sum(axis=2)]
        optimistic = np.maximum(
            self._rates(states, likelihood, sampled),
            self._rates(states, likelihood, self._model.priors, power=2),
        )
        # A finite arm's last cell settles its pair, whatever the bets have gained.
        unseen = table.cells[rows] - table.tally[rows, :, DRAWN]
        optimistic += need[:, None] / np.maximum(unseen, 1)
        optimistic *= 1 + 1e-6 * luck[..., 0]
        oracles: Ints = np.where(table.open_arms(rows), optimistic / self.costs, -1).argmax(axis=1)
        return oracles

    def _sizes(self, rows: Ints, oracles: Ints, rates: Floats, need: Floats, among: Ints) -> Ints:
        table = self._table
        drawn = table.tally[rows, oracles, DRAWN]
        look_ahead = min(table.calls / _REPLIES_PER_SLOT, _MAX_LOOK_AHEAD) / len(among)
        # A hard pair gets no more calls than a typical one, or it would starve the easy ones.
        typical = table.evidence_rate[among].mean() * self.costs[oracles]
        first = np.where(table.totals[oracles, DRAWN] < _TRIAL_CALLS, _TRIAL_BURST, _FIRST_BURST)
        limits = [
            np.maximum(_BURST_GAIN / np.maximum(rates, typical), look_ahead),
            _SHARE_OF_NEED * need / rates,
            np.minimum(first + _BURST_GROWTH * drawn + look_ahead / 3, _MAX_LOOK_AHEAD),
            table.cells[rows, oracles] - drawn,
        ]
        draws: Ints = np.maximum(np.rint(np.minimum.reduce(limits)), 1).astype(np.intp)
        return draws

    def _rates(self, states: Floats, likelihood: Floats, priors: Floats, power: int = 1) -> Floats:
        """The log wealth to expect from one more call to each arm, as a power mean."""
        growth = likelihood @ (priors * self._model.growth[..., None] ** power)
        rates: Floats = np.einsum("rmsc,rsc->rm", growth / (likelihood @ priors), states)
        return rates ** (1 / power)


def _relative_costs(oracles: Sequence[OracleView]) -> Floats:
    """The cheapest paid oracle costs 1, and one of unknown price as much as the dearest."""
    paid = [view.price for view in oracles if view.price] or [1.0]
    prices = np.array([max(paid) if view.price is None else view.price for view in oracles])
    costs: Floats = np.maximum(prices / min(paid), _FREE)
    return costs
