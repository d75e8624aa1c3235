"""Weights that make a run's verdicts stand for the whole table, in a fit that knows no better.

A run buys the verdicts that are hardest to predict, so the better item wins far fewer of them than
of all its cells. Within each pair, the weights are linear in the score and average 1, and they move
the mean score to the leaderboard's estimate. This is calibration, as surveys use it. If every cell
was judged, they are all 1.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from rmo_async.journal.records import PairTotal, RunRecord, Vote
from rmo_async.ranking import Ranking
from rmo_async.stats.bradley_terry import ELO_PER_LOGIT

_LEAST_WEIGHT = 0.05


@dataclass(slots=True)
class _Scores:
    """One oracle's on one pair, for the item whose name comes first."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    slope: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.count

    def add(self, more: PairTotal) -> None:
        self.count += more.verdicts
        if more.left < more.right:
            self.total += more.score
            self.squares += more.squares
        else:  # The sums of 1 - score, and of its square.
            self.total += more.verdicts - more.score
            self.squares += more.verdicts - 2 * more.score + more.squares

    def move_mean(self, by: float) -> None:
        mean, room = self.mean, 1 - _LEAST_WEIGHT
        if (variance := self.squares / self.count - mean**2) > 1e-12:
            self.slope = min(max(by / variance, -room / (1 - mean)), room / mean)


class SamplingWeights:
    def __init__(self, run: RunRecord | None, totals: Iterable[PairTotal]) -> None:
        self._pairs = defaultdict[tuple[str, str], dict[str, _Scores]](dict)
        if not (run and isinstance(ranking := run.ranking, Ranking)):
            return
        if ranking.leads_with != "separated":
            return
        for total in totals:
            if total.verdicts and total.on_prompts:
                self._pairs[_pair(total)].setdefault(total.oracle, _Scores()).add(total)
        weights = {name: one.get("weight", 1) for name, one in run.settings["oracles"].items()}
        for pair, by_oracle in self._pairs.items():
            weight = sum(weights[name] for name in by_oracle)
            if weight and ranking.head_to_head.keys() >= {*pair}:
                seen = sum(weights[name] * one.mean for name, one in by_oracle.items()) / weight
                for scores in by_oracle.values():
                    scores.move_mean(_estimate(ranking, *pair) - seen)

    def of(self, vote: Vote) -> float:
        scores = self._pairs.get(_pair(vote), {}).get(vote.oracle)
        if not scores or vote.score is None:
            return 1.0
        score = vote.score if vote.left < vote.right else 1 - vote.score
        return round(1 + scores.slope * (score - scores.mean), 6)


def _pair(votes: Vote | PairTotal) -> tuple[str, str]:
    return (votes.left, votes.right) if votes.left < votes.right else (votes.right, votes.left)


def _estimate(ranking: Ranking, item: str, opponent: str) -> float:
    if not (ranking.style_control and ranking.style):
        return ranking.head_to_head[item][opponent]
    # The head-to-head scores are then the controlled ones, and verdicts are plain.
    own, other = (ranking.style.plain[name].rating.value for name in (item, opponent))
    return 1 / (1 + math.exp((other - own) / ELO_PER_LOGIT))
