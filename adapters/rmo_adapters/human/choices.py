"""Every choice that people have made for one oracle, as a numbered log in the journal."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from rmo_adapters.human.task import SCORES, Choice
from rmo_async import Oracle
from rmo_async.plugins import Ballot, RunContext, Voter


class Entry(NamedTuple):
    number: int
    task: str
    voter: str
    choice: Choice
    reason: str | None
    seconds: float | None
    """From seeing the task to choosing. None if a restart came between."""
    pair: str
    swapped: bool

    @property
    def is_vote(self) -> bool:
        return self.choice != "skip"


class ChoiceLog:
    """An entry is durable once it is added. One that is undone leaves its number empty.

    A vote is charged when its task closes, or else between runs. The journal notes the log's length
    at each of those moments, which tells the votes that are paid for from the rest.
    """

    def __init__(
        self, oracle: Oracle, context: RunContext, excluded: Collection[str], votes_per_task: int
    ) -> None:
        self._oracle, self._context = oracle, context
        self._excluded, self._votes_per_task = excluded, votes_per_task
        self._by_task = defaultdict[str, list[Entry]](list)
        self._by_voter = defaultdict[str, list[Entry]](list)
        self._voters: dict[str, Voter] | None = None
        self._paid_up_to = int(context.load(oracle, "paid") or 0)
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

    @property
    def counted_votes(self) -> int:
        return self.votes.total() - sum(self.votes[name] for name in self._excluded)

    def on_task(self, task_id: str) -> list[Entry]:
        """Skips are forgotten once their task closes, so that a later run can offer it again."""
        return [
            one
            for one in self._by_task.get(task_id, ())
            if one.voter not in self._excluded and (one.is_vote or self._since_closing(one))
        ]

    def choice_on(self, voter: str, task_id: str) -> Entry | None:
        return next((one for one in self.on_task(task_id) if one.voter == voter), None)

    def ballots(self, task_id: str) -> list[Ballot]:
        return [Ballot(one.voter, SCORES[one.choice], one.reason) for one in self._votes(task_id)]

    def has_excluded_vote(self, task_id: str) -> bool:
        entries = self._by_task.get(task_id, ())
        return any(one.is_vote and one.voter in self._excluded for one in entries)

    def is_half_voted(self, task_id: str) -> bool:
        return any(map(self._since_closing, self._votes(task_id)))

    def closing_mark(self, task_id: str) -> tuple[str, str]:
        """The key and value to save when the task closes."""
        return f"closed {task_id}", str(self.length)

    def votes_to_pay(self, task_id: str) -> int:
        """The most that the task can still cost, in votes."""
        paid = sum(not self._is_unpaid(one) for one in self._votes(task_id))
        return max(self._votes_per_task - paid, 0)

    def owed_for(self, task_id: str) -> float | None:
        unpaid, price = sum(map(self._is_unpaid, self._votes(task_id))), self._oracle.usd_per_call
        return price and price * min(unpaid, self.votes_to_pay(task_id))

    def pay_for_open_tasks(self) -> None:
        """Between runs, every vote is charged, since no later run may ask for its task again."""
        unpaid = sum(self._is_unpaid(one) for task in self._by_task.values() for one in task)
        if usd := unpaid * (self._oracle.usd_per_call or 0):
            self._context.charge(self._oracle, usd, {"paid": str(self.length)})
            self._paid_up_to = self.length

    def last_of(self, voter: str) -> Entry | None:
        return entries[-1] if (entries := self._by_voter.get(voter)) else None

    def voters(self) -> dict[str, Voter]:
        if self._voters is None:
            others = _opinions(one for task in self._by_task for one in self._votes(task))
            self._voters = {
                name: _voter(entries, others, excluded=name in self._excluded)
                for name, entries in self._by_voter.items()
            }
        return self._voters

    def _votes(self, task_id: str) -> list[Entry]:
        return [one for one in self.on_task(task_id) if one.is_vote]

    def _is_unpaid(self, entry: Entry) -> bool:
        return entry.is_vote and entry.number >= self._paid_up_to and self._since_closing(entry)

    def _since_closing(self, entry: Entry) -> bool:
        key, _ = self.closing_mark(entry.task)
        return entry.number >= int(self._context.load(self._oracle, key) or 0)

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
