"""Every choice that people have made for one oracle, as a numbered log in the journal."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from rmo_adapters.human.task import SCORES, Choice
from rmo_async import Oracle
from rmo_async.plugins import RunContext, Voter


class Entry(NamedTuple):
    number: int
    task: str
    voter: str
    choice: Choice
    reason: str | None
    seconds: float | None
    """From seeing the task to choosing. None if a restart came between."""
    pair: str
    """The same for the task that shows these two answers the other way round."""
    swapped: bool

    @property
    def is_vote(self) -> bool:
        return self.choice != "skip"


class ChoiceLog:
    """An entry is durable once it is added. One that is undone leaves its number empty."""

    def __init__(self, oracle: Oracle, context: RunContext, excluded: Collection[str]) -> None:
        self._oracle, self._context, self._excluded = oracle, context, excluded
        self._by_task = defaultdict[str, list[Entry]](list)
        self._by_voter = defaultdict[str, list[Entry]](list)
        self._voters: dict[str, Voter] | None = None
        self.votes = Counter[str]()
        self.length = 0
        while (saved := context.load(oracle, f"choice {self.length}")) is not None:
            self.length += 1
            if fields := json.loads(saved):
                self._index(Entry(**fields))

    def add(self, entry: Entry) -> None:
        self._context.save(self._oracle, f"choice {entry.number}", json.dumps(entry._asdict()))
        self.length = entry.number + 1
        self._index(entry)

    def remove(self, entry: Entry) -> None:
        self._context.save(self._oracle, f"choice {entry.number}", "null")
        self._by_task[entry.task].remove(entry)
        self._by_voter[entry.voter].remove(entry)
        self.votes[entry.voter] -= entry.is_vote
        self._voters = None

    def on_task(self, task_id: str) -> list[Entry]:
        return [one for one in self._by_task.get(task_id, ()) if one.voter not in self._excluded]

    def since(self, number: int) -> list[Entry]:
        return [one for task in self._by_task.values() for one in task if one.number >= number]

    def last_of(self, voter: str) -> Entry | None:
        return entries[-1] if (entries := self._by_voter.get(voter)) else None

    def voters(self) -> dict[str, Voter]:
        if self._voters is None:
            others = _opinions(
                one for task in self._by_task for one in self.on_task(task) if one.is_vote
            )
            self._voters = {
                name: _voter(entries, others, excluded=name in self._excluded)
                for name, entries in self._by_voter.items()
            }
        return self._voters

    def _index(self, entry: Entry) -> None:
        self._by_task[entry.task].append(entry)
        self._by_voter[entry.voter].append(entry)
        self.votes[entry.voter] += entry.is_vote
        self._voters = None


def _opinion(vote: Entry) -> float:
    return 1 - SCORES[vote.choice] if vote.swapped else SCORES[vote.choice]


def _opinions(votes: Iterable[Entry]) -> Counter[tuple[str, float | None]]:
    """For each pair of answers, the votes of each opinion, and under None all its votes."""
    return Counter((vote.pair, one) for vote in votes for one in (_opinion(vote), None))


def _voter(
    entries: list[Entry], counted: Counter[tuple[str, float | None]], *, excluded: bool
) -> Voter:
    votes = [one for one in entries if one.is_vote]
    own = _opinions(() if excluded else votes)
    shares = [
        (counted[vote.pair, _opinion(vote)] - own[vote.pair, _opinion(vote)]) / others
        for vote in votes
        if (others := counted[vote.pair, None] - own[vote.pair, None])
    ]
    seconds = [vote.seconds for vote in votes if vote.seconds is not None]
    decided = [vote.choice == "left" for vote in votes if vote.choice != "tie"]
    return Voter(
        len(votes),
        len(entries) - len(votes),
        statistics.median(seconds) if seconds else None,
        statistics.fmean(decided) if decided else None,
        statistics.fmean(shares) if shares else None,
        len(shares),
        excluded,
    )
