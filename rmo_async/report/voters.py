"""Who voted how much, for the organiser's page, the terminal and the report."""

from collections.abc import Mapping

from rmo_async.findings import Voter
from rmo_async.report.document import Block, Footnote, Table, as_html
from rmo_async.text import percent

EXPLANATION = (
    "Seconds is the median for a vote. Agreement is how often others chose the same on the same "
    "two answers, and in brackets, on how many of this person's votes."
)


def voters_table(voters: Mapping[str, Voter]) -> Table:
    rows = [
        [
            name + " (left out)" * voter.excluded,
            f"{voter.votes:,}",
            f"{voter.skips:,}",
            "–" if voter.seconds is None else f"{voter.seconds:,.1f}",
            "–" if voter.chose_first is None else percent(voter.chose_first),
            "–" if voter.agreement is None else f"{percent(voter.agreement)} ({voter.compared:,})",
        ]
        for name, voter in voters.items()
    ]
    return Table(["Voter", "Votes", "Skips", "Seconds", "Chose A", "Agreement"], rows)


def voters_html(voters: Mapping[str, Voter], open_tasks: Mapping[str, int]) -> str:
    """During a run. `open_tasks` counts those that each voter could answer now."""
    header, rows, _ = voters_table(voters)
    rows = [[*row, f"{open_tasks.get(name, 0):,}"] for name, row in zip(voters, rows, strict=True)]
    advice = 'To leave out a voter, stop the run, set exclude = ["name"], and run it again.'
    blocks: list[Block] = [Table([*header, "Open to them"], rows), Footnote(EXPLANATION), advice]
    return as_html(blocks)
