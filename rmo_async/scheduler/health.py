"""How each oracle has behaved: its biases, its failures, and whether they end the run."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from rmo_async.oracles.oracle import Oracle
from rmo_async.ranking import Health, RunResult, Stopped
from rmo_async.results.findings import Interval
from rmo_async.stats.wilson import wilson

# An oracle has failed when its failures lead its verdicts by this many, or run on for this long.
FAILURES_AHEAD = 20
FAILURES_IN_A_ROW = 100
_ERRORS_SHOWN = 5
_Z_95 = 1.96


class HealthCheck:
    """Add answers in the order asked. Failures come back sooner, and would look too common."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._verdicts = self._ties = self._recovered = 0
        self.free_ties = 0
        self._failures = Counter[str]()
        self._first: defaultdict[tuple[int, int], list[float]] = defaultdict(lambda: [0.0, 0])
        self._longer = [0.0, 0]  # The longer answers' total score, and their number.
        self._decisiveness = 0.0  # The sum of |2 · score − 1|.
        self._failures_ahead = self._failures_in_a_row = 0

    def add_verdict(
        self,
        pair: tuple[int, int],
        score: float,
        draws: int,
        lengths: tuple[int, int] | None,
        retried: bool,
    ) -> None:
        self._recovered += retried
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
        first = self._first[pair]  # The wins of the item shown first, and the untied votes.
        first[0] += score > 0.5
        first[1] += 1

    def add_failure(self, reason: str) -> None:
        self._failures[reason[:300]] += 1

    def add_call(self, *, failed: bool) -> None:
        """Count a call that this run made, unless its cell had failed before."""
        self._failures_ahead += 1 if failed else -1
        self._failures_in_a_row = self._failures_in_a_row + 1 if failed else 0
        if self._oracle.by_people:  # The tasks that they skip are closed together.
            self._failures_in_a_row = 0

    @property
    def has_failed(self) -> bool:
        return (
            self._failures_ahead >= FAILURES_AHEAD or self._failures_in_a_row >= FAILURES_IN_A_ROW
        )

    def failed_most(self, *, finished: bool) -> bool:
        """A run that was cut short may not have retried old failures, so it must have new ones."""
        return self._failures.total() > self._verdicts and (finished or self._failures_ahead > 0)

    def complaint(self) -> str:
        reason = self._failures.most_common(1)[0][0]
        name, failures = self._oracle.name, self._failures.total()
        asked = failures + self._verdicts
        return f"Oracle {name!r} gave no verdict on {failures} of {asked} comparisons: {reason}"

    def health(self, result: RunResult, cells: int | None) -> Health:
        """A method picks close pairs, which understates biases, so its estimates are preferred."""
        whole = self._verdicts + self._failures.total() == cells
        return Health(
            self._verdicts,
            self._ties,
            self._failures.total(),
            self._first_wins(None if whole else result.first_scores.get(self._oracle.name)),
            self._longer_wins(result, whole),
            dict(self._failures.most_common(_ERRORS_SHOWN)),
            self._oracle.voters(),
            self._recovered,
            self.free_ties,
        )

    def _longer_wins(self, result: RunResult, whole: bool) -> Interval | None:
        total, count = self._longer
        if count and whole:
            return wilson(total / count, count, _Z_95)
        score = result.longer_scores.get(self._oracle.name)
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
            # Both understate the bias, so take the larger of the two.
            share = max(share, min(max(estimate, 0), 1), key=lambda one: abs(one - 0.5))
        return wilson(share, votes, _Z_95)


def health_of(
    checks: Mapping[str, HealthCheck], result: RunResult, cells: Sequence[int | None]
) -> dict[str, Health]:
    """`cells` has how many each oracle could judge."""
    return {
        name: check.health(result, count)
        for (name, check), count in zip(checks.items(), cells, strict=True)
    }


def how_it_ended(
    stopped: Stopped | None,
    cause: str | None,
    checks: Mapping[str, HealthCheck],
    *,
    all_proven: bool,
) -> tuple[Stopped | None, str | None]:
    if stopped == "budget" and all_proven:
        stopped, cause = "done", None
    for check in checks.values():
        if stopped in ("done", "budget") and check.failed_most(finished=stopped == "done"):
            return "oracle-failed", check.complaint()
    return stopped, cause
