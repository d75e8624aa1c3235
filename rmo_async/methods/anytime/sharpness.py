"""Learns how sharp each oracle is, and from that what each arm is likely to yield.

An arm's edge is (wins − losses) / (wins + losses) for the better item. Each oracle draws its arms'
edges from one of a fixed set of profiles, and every profile is weighed at each fit. EM on a free
profile was the alternative: it crawls when most arms have one or two verdicts, and gives no
uncertainty to explore by. A pair that is hard for one oracle tends to be hard for all, so each pair
also has a scale, which shrinks its arms' edges.
"""

import numpy as np

from rmo_async.methods.anytime.table import (
    BETS,
    DRAWN,
    FAILED,
    FIRST,
    SECOND,
    SQUARES,
    Bursts,
    PairTable,
)
from rmo_async.stats.arrays import Floats

EDGES = np.array(
    [0, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98]
)

# A pair has one of these scales, which multiplies every oracle's log odds on it.
_SCALES = (1, 0.55, 0.3, 0.13)
_SCALE_PRIOR = np.array([3, 0.3, 0.3, 0.3])

_UP, _DOWN = np.log1p(EDGES), np.log1p(-EDGES)
_LOG_LIKELIHOOD = np.array([np.r_[_UP, _DOWN], np.r_[_DOWN, _UP]])
# The share of each profile that is spread over all edges, so that no arm is ever ruled out.
_EVEN_SHARE = 0.03
# An arm's rates of ties and failures start at its oracle's, as if from this many verdicts.
_PRIOR_VERDICTS = 6
# The weight of "unlike any other oracle", beside 1 for each other oracle's profile.
_NEW_PROFILE_WEIGHT = 2.0
_EM_STEPS = 5


def _profiles() -> Floats:
    widths = np.gradient(EDGES)

    def bump(centre: float, width: float) -> Floats:
        mass = widths * np.exp(-0.5 * ((EDGES - centre) / width) ** 2)
        shares: Floats = mass / mass.sum()
        return shares

    centres = [0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98]
    steady = [bump(centre, 0.05) for centre in centres]
    varied = [bump(centre, 0.2) for centre in (0, 0.2, 0.4, 0.6, 0.8, 1)] + [bump(0.5, 10)]
    patchy = [
        share * bump(centre, 0.1) + (1 - share) * bump(0.02, 0.03)
        for centre in (0.35, 0.65, 0.95)
        for share in (0.15, 0.5)
    ]
    easy = np.array(steady + varied + patchy)
    scaled = np.stack([easy @ _shrinking(scale) for scale in _SCALES], axis=-1)
    return (1 - _EVEN_SHARE) * scaled + _EVEN_SHARE * bump(0.5, 10)[:, None]


def _shrinking(scale: float) -> Floats:
    """Moves each edge's mass to the grid points beside `scale` times its log odds."""
    shrunk = np.tanh(scale * np.arctanh(EDGES))
    return np.column_stack([np.interp(shrunk, EDGES, point) for point in np.eye(len(EDGES))])


PROFILES = _profiles()
"""[profile, edge, scale]"""


def likelihoods(tally: Floats) -> Floats:
    """[..., side, edge], up to a factor for each arm."""
    logs = tally[..., :2] @ _LOG_LIKELIHOOD
    scaled: Floats = np.exp(np.maximum(logs - logs.max(axis=-1, keepdims=True), -300))
    return scaled.reshape(*logs.shape[:-1], 2, len(EDGES))


class Sharpness:
    def __init__(self, table: PairTable) -> None:
        self._table = table
        self.posterior = np.full((len(table.columns), len(PROFILES)), 1 / len(PROFILES))
        """For each oracle, the chance of each profile."""
        self._scales = _SCALE_PRIOR / _SCALE_PRIOR.sum()
        self.refit()

    def refit(self) -> None:
        table = self._table
        totals = table.totals
        verdicts = totals[:, DRAWN] - totals[:, FAILED] + 1
        self._decisiveness = (totals[:, FIRST] + totals[:, SECOND] + 1) / verdicts
        self._square = (totals[:, SQUARES] + 1) / verdicts
        self._failures = totals[:, FAILED] / (totals[:, DRAWN] + _PRIOR_VERDICTS)
        if table.calls:
            self._fit_profiles()
        self.priors: Floats = np.tensordot(self.posterior, PROFILES, 1)
        """[oracle, edge, scale]: the chance of each edge on a new pair of that scale."""
        self.growth = self._growth()
        """For each oracle and edge, the log wealth that a well-sized bet gains from a call."""

    def log_states(self, likelihood: Floats) -> Floats:
        """[pair, side, scale]: the log posterior of each, up to a constant for each pair."""
        states: Floats = np.log(likelihood @ self.priors).sum(axis=1) + np.log(self._scales)
        return states

    def mean_gaps(self) -> Floats:
        """Each oracle's mean |p − ½|."""
        gaps: Floats = self._decisiveness * (self.priors @ self._scales @ EDGES) / 2
        return gaps

    def forecast(self, bursts: Bursts, tally: Floats) -> tuple[Floats, Floats]:
        """See `bets.Forecast`. A bet on a side supposes it better; one against supposes a tie."""
        others = self._table.tally[bursts.rows]
        others[np.arange(len(others)), bursts.oracles] = 0
        scales = softmax(self.log_states(likelihoods(others)), axis=2)
        priors = scales @ self.priors[bursts.oracles].swapaxes(1, 2)
        posterior = likelihoods(tally) * np.repeat(priors, bursts.draws, axis=0)
        edges = (posterior @ EDGES) / posterior.sum(axis=-1)

        oracles = np.repeat(bursts.oracles, bursts.draws)
        verdicts = tally[:, DRAWN] - tally[:, FAILED] + _PRIOR_VERDICTS
        decisive = (
            tally[:, FIRST] + tally[:, SECOND] + _PRIOR_VERDICTS * self._decisiveness[oracles]
        )
        square = (tally[:, SQUARES] + _PRIOR_VERDICTS * self._square[oracles]) / verdicts
        failing = (tally[:, FAILED] + _PRIOR_VERDICTS * self._failures[oracles]) / (
            tally[:, DRAWN] + _PRIOR_VERDICTS
        )
        means = np.empty((len(tally), BETS))
        means[:, :2] = ((1 - failing) * decisive / verdicts)[:, None] * edges - failing[:, None]
        means[:, 2:4], means[:, 4:] = -failing[:, None], failing[:, None]
        return means, (1 - failing) * square + failing

    def _fit_profiles(self) -> None:
        table = self._table
        rows, oracles = np.nonzero(table.tally[: table.count, :, DRAWN])
        _, starts, pairs = np.unique(rows, return_index=True, return_inverse=True)
        likelihood = likelihoods(table.tally[rows, oracles])
        own = np.log(likelihood @ self.priors[oracles])
        states = np.add.reduceat(own, starts) + np.log(self._scales)
        by_scale = softmax(states, axis=(1, 2)).sum(axis=1) / self._scales
        for _ in range(_EM_STEPS):
            counts = self._scales * ((1 / (by_scale @ self._scales)) @ by_scale) + _SCALE_PRIOR
            self._scales = counts / counts.sum()
        # An arm is judged against what the other oracles say of its pair.
        given_others = softmax(states[pairs] - own, axis=(1, 2))
        fits = np.tensordot(likelihood.swapaxes(1, 2) @ given_others, PROFILES, ((1, 2), (1, 2)))
        scores = np.zeros_like(self.posterior)
        np.add.at(scores, oracles, np.log(fits))
        for _ in range(2):
            # Oracles tend to resemble each other.
            peers = (
                self.posterior.sum(axis=0) - self.posterior + _NEW_PROFILE_WEIGHT / len(PROFILES)
            )
            self.posterior = softmax(scores + np.log(peers), axis=1)

    def _growth(self) -> Floats:
        failing = self._failures[:, None]
        decided = (1 - failing) * self._decisiveness[:, None]
        win, loss = decided * (1 + EDGES) / 2, decided * (1 - EDGES) / 2 + failing
        stake = np.maximum(win - loss, 0) / (win + loss)
        growth: Floats = win * np.log1p(stake) + loss * np.log1p(-stake)
        return growth + 1e-6


def softmax(logs: Floats, axis: int | tuple[int, ...]) -> Floats:
    """As scipy's, which would take longer to import than a small run takes."""
    weights: Floats = np.exp(logs - logs.max(axis=axis, keepdims=True))
    weights /= weights.sum(axis=axis, keepdims=True)
    return weights
