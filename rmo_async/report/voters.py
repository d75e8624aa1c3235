"""Who voted how much, for the organiser's page, the terminal and the report."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from rmo_async.ranking import RunResult
from rmo_async.report.document import Block, Footnote, Table, as_html
from rmo_async.results.findings import Voter
from rmo_async.text import percent, publishable

if TYPE_CHECKING:
    from rmo_async.journal.records import Vote

R = TypeVar("R", bound=RunResult)

EXPLANATION = (
    "Seconds is the median time for a vote. Agreement is how often others chose the same answer, "
    "and the brackets say how many votes were compared. A run asks about close calls, where "
    "everyone agrees less, so compare people with each other."
)


class Aliases(dict[str, str]):
    """Numbers the voters, in the order of `annotators`, for whatever may be published."""

    def __missing__(self, name: str) -> str:
        self[name] = f"voter {len(self) + 1}"
        return self[name]

    def in_result(self, result: R) -> R:
        """It also leaves the servers' addresses out of the faults."""
        health = {}
        for oracle, one in result.health.items():
            voters = {self[name]: voter for name, voter in one.voters.items()}
            errors = Counter[str]()
            for error, count in one.errors.items():
                errors[publishable(error)] += count
            health[oracle] = replace(one, voters=voters, errors=dict(errors))
        return replace(result, health=health, cause=result.cause and publishable(result.cause))

    def in_vote(self, vote: "Vote") -> "Vote":
        if not vote.ballots:
            return vote
        ballots = tuple(one._replace(voter=self[one.voter]) for one in vote.ballots)
        reasons = "\n".join(f"{one.voter}: {one.reason}" for one in ballots if one.reason)
        return vote._replace(ballots=ballots, text=reasons or None)


def anonymous(result: R) -> R:
    return Aliases().in_result(result)


def voters_table(voters: Mapping[str, Voter]) -> Table:
    rows = [
        [
            f"{name} (left out)" if voter.excluded else name,
            f"{voter.votes:,}",
            f"{voter.skips:,}",
            "–" if voter.seconds is None else f"{voter.seconds:,.1f}",
            "–" if voter.chose_first is None else percent(voter.chose_first),
            "–" if voter.agreement is None else f"{percent(voter.agreement)} ({voter.compared:,})",
        ]
        for name, voter in voters.items()
    ]
    return Table(["Voter", "Votes", "Skips", "Seconds", "Chose A", "Agreement"], rows)


def voters_blocks(result: RunResult) -> list[Block]:
    """A table for each oracle of people at which someone has voted or skipped."""
    return [
        block
        for health in result.health.values()
        if any(voter.votes or voter.skips for voter in health.voters.values())
        for block in (voters_table(health.voters), Footnote(EXPLANATION))
    ]


def voters_html(voters: Mapping[str, Voter], open_tasks: Mapping[str, int]) -> str:
    """During a run. `open_tasks` counts those that each voter could answer now."""
    header, rows, _ = voters_table(voters)
    rows = [[*row, f"{open_tasks.get(name, 0):,}"] for name, row in zip(voters, rows, strict=True)]
    advice = 'To leave out a voter, stop the run, set exclude = ["name"], and run it again.'
    blocks: list[Block] = [Table([*header, "Tasks waiting"], rows), Footnote(EXPLANATION), advice]
    return as_html(blocks)
