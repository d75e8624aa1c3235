"""Win rates by an oracle that grades each text alone. Its comparisons are free, so all are used."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from rmo_async.methods.win_rate.many.strengths import USUAL_NOISE
from rmo_async.methods.win_rate.many.win_rates import RateEstimates, shrunk
from rmo_async.protocol import Problem, Reply, Request
from rmo_async.stats.arrays import Floats, density

# One grade for each text can't show a judge's noise, so it is taken to be a usual judge's. This is
# its standard deviation, as a share of the grades'.
_NOISE = (USUAL_NOISE / (2 + USUAL_NOISE)) ** 0.5
_MOST_COMPARISONS = 20_000_000


class Graded:
    def __init__(self, problem: Problem, oracle: int, weight: float) -> None:
        self.weight = weight
        self._oracle, self._view = oracle, problem.oracles[oracle]
        assert self._view.grades
        self._grade_of, self._verdicts = self._view.grades
        self._grades = np.full(problem.size, np.nan)
        self._asked = np.zeros(problem.size, dtype=bool)
        self._asked[[item for item, _ in self._view.missing]] = True

    @property
    def judged(self) -> Floats:
        return np.asarray(np.isfinite(self._grades), dtype=float)

    def requests(self, random: np.random.Generator) -> list[Request]:
        """A pair for each text that has no grade. Asking for a pair has both of its texts graded,
        but fails if either does, so a text meets one that has a grade if there is any."""
        missing = {item for item, _ in self._view.missing}
        needy = [x for x in random.permutation(len(self._grades)).tolist() if x not in missing]
        anchors = [item for item in needy if np.isfinite(self._grades[item])]
        needy = [item for item in needy if np.isnan(self._grades[item])]
        pairs = zip(needy, anchors[:1] * len(needy) or needy[1:] + needy[:1], strict=True)
        return [
            Request(self._oracle, left, right, 0)
            for left, right in pairs
            if left != right and self._view.cases(left, right)
        ]

    def add(self, replies: Sequence[Reply], sweeps: int) -> None:
        for reply in replies:
            if reply.request.oracle == self._oracle:
                pair = list(reply.request.pair)
                self._asked[pair] = True
                if reply.has_verdict:
                    case = self._view.cases(*pair)[reply.request.case or 0]
                    self._grades[pair] = [self._grade_of(item, case) for item in pair]

    def win_rates(self) -> RateEstimates:
        size, known = len(self._grades), np.isfinite(self._grades)
        value, error, grades = np.full(size, 0.5), np.ones(size), self._grades[known]
        if len(grades) > 1:
            # Past some thousands of texts, most get a rate between those of their neighbours.
            knots = np.unique(grades)
            step = 1 + len(knots) * len(grades) // _MOST_COMPARISONS
            knots = np.append(knots[:-1:step], knots[-1])
            totals = [self._verdicts(knot - grades).sum() - 0.5 for knot in knots]
            value[known] = np.interp(grades, knots, totals) / (len(grades) - 1)
            spread = np.std(ndtri(shrunk(value[known], size)), ddof=1)
            error[known] = np.hypot(_NOISE * spread, len(grades) ** -0.5)
        slack = (self._asked & ~known) * 0.5 / density(np.zeros(size))
        return RateEstimates(value, value, np.zeros(size), error, np.zeros(size), slack, slack)

    def against(self, opponent: int, quantile: float) -> Floats:
        """Each text's score against this one, with the two ends of its interval."""
        known = self._grades[np.isfinite(self._grades)]
        noise = _NOISE * np.sqrt(2 * known.var(ddof=1)) if len(known) > 1 else 0.0
        gaps = self._grades - self._grades[opponent] + quantile * noise * np.array([[0], [-1], [1]])
        return np.where(np.isnan(gaps), [[0.5], [0.0], [1.0]], self._verdicts(np.nan_to_num(gaps)))
