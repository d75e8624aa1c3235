"""How each oracle has behaved: its leanings, its failures, and whether they end the run."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from rmo_async.oracles.oracle import Oracle
from rmo_async.ranking import Health, Ranking, Stopped
from rmo_async.results.findings import Interval
from rmo_async.stats.wilson import wilson

# An oracle has failed when its failures lead its verdicts by this many, or run on for this long.
FAILURES_AHEAD = 20
FAILURES_IN_A_ROW = 100
_ERRORS_SHOWN = 5
_Z_95 = 1.96


class HealthCheck:
    """Fed in the order asked. Failures often come back first, and would look like a majority."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._verdicts = self._ties = self._recovered = 0
        self._recovered_errors = Counter[str]()
        self._failures: dict[Hashable, str] = {}
        self._first: defaultdict[tuple[int, int], list[float]] = defaultdict(lambda: [0.0, 0])
        self._longer = [0.0, 0]
        self._decisiveness = 0.0
        self._failures_ahead = self._failures_in_a_row = 0

    def add_verdict(
        self, pair: tuple[int, int], score: float, draws: int, lengths: tuple[int, int] | None
    ) -> None:
        self._verdicts += draws
        if draws > 1:
            return  # A sum does not tell ties from split votes.
        if lengths and lengths[0] != lengths[1]:
            self._longer[0] += score if lengths[0] > lengths[1] else 1 - score
            self._longer[1] += 1
        if score == 0.5:
            self._ties += 1
            return
        self._decisiveness += abs(2 * score - 1)
        first = self._first[pair]
        first[0] += score > 0.5
        first[1] += 1

    def add_failure(self, cell: Hashable, reason: str) -> None:
        self._failures[cell] = reason[:300]

    def recover(self, cell: Hashable, *, retried: bool) -> None:
        """The cell got its verdict at a later attempt, or in a later run."""
        if (reason := self._failures.pop(cell, None)) is not None:
            self._recovered_errors[reason] += 1
        self._recovered += retried or reason is not None

    def add_call(self, *, failed: bool) -> bool:
        """Count a cell's first purchase. True if the oracle now counts as failed."""
        self._failures_ahead += 1 if failed else -1
        self._failures_in_a_row = self._failures_in_a_row + 1 if failed else 0
        return (
            self._failures_ahead >= FAILURES_AHEAD or self._failures_in_a_row >= FAILURES_IN_A_ROW
        )

    def failed_most(self, *, finished: bool) -> bool:
        """Unless the run finished, earlier runs' failures may just not have had their turn."""
        return len(self._failures) > self._verdicts and (finished or self._failures_ahead > 0)

    def complaint(self) -> str:
        reason = Counter(self._failures.values()).most_common(1)[0][0]
        name, failures = self._oracle.name, len(self._failures)
        asked = failures + self._verdicts
        return f"Oracle {name!r} gave no verdict on {failures} of {asked} cells: {reason}"

    def health(self, ranking: Ranking, cells: int | None) -> Health:
        """A run that picks close calls hides both leanings, so the method's estimates are used."""
        whole = self._verdicts + len(self._failures) == cells
        return Health(
            self._verdicts,
            self._ties,
            len(self._failures),
            self._first_wins(None if whole else ranking.first_scores.get(self._oracle.name)),
            self._longer_wins(ranking, whole),
            dict(
                (Counter(self._failures.values()) + self._recovered_errors).most_common(
                    _ERRORS_SHOWN
                )
            ),
            self._oracle.voters(),
            self._recovered,
        )

    def _longer_wins(self, ranking: Ranking, whole: bool) -> Interval | None:
        total, count = self._longer
        if count and whole:
            return wilson(total / count, count, _Z_95)
        score = ranking.longer_scores.get(self._oracle.name)
        votes = count or self._verdicts
        return wilson(score, votes, _Z_95) if score is not None and votes else None

    def _first_wins(self, estimated_score: float | None) -> Interval | None:
        """A pair's two orders count equally, so that a better item shown first is no bias."""
        share = votes = 0.0
        for (left, right), (wins, count) in self._first.items():
            if left < right and (swapped := self._first.get((right, left))):
                # The number of votes, evenly split, that would give the same variance.
                worth = 4 / (1 / count + 1 / swapped[1])
                share += worth * (wins / count + swapped[0] / swapped[1]) / 2
                votes += worth
        if not votes:
            return None
        share /= votes
        if estimated_score is not None:
            # Ties and soft scores draw a mean score towards a half, but not a share of votes.
            estimate = 0.5 + (estimated_score - 0.5) * self._verdicts / self._decisiveness
            # Both understate a lean: the share by the choice of cells, the model by its prior.
            share = max(share, min(max(estimate, 0), 1), key=lambda one: abs(one - 0.5))
        return wilson(share, votes, _Z_95)


def health_of(
    checks: Mapping[str, HealthCheck], ranking: Ranking, cells: Sequence[int | None]
) -> dict[str, Health]:
    """`cells` has how many each oracle could judge."""
    return {
        name: check.health(ranking, count)
        for (name, check), count in zip(checks.items(), cells, strict=True)
    }


def how_it_ended(
    stopped: Stopped | None,
    cause: str | None,
    ranking: Ranking,
    checks: Mapping[str, HealthCheck],
) -> tuple[Stopped | None, str | None]:
    if stopped == "budget" and ranking.share_proven == 1:
        stopped, cause = "done", None
    for check in checks.values():
        if stopped in ("done", "budget") and check.failed_most(finished=stopped == "done"):
            return "oracle-failed", check.complaint()
    return stopped, cause
