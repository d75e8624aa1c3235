"""Keeps the stored verdicts a fair sample of the table, which is what a method takes them for.

The cells that earlier runs asked for were a fair sample. An edit can spoil that in two ways.

- Verdicts that need no call, such as ties of identical answers, outlive a change of judge. Left
  alone they would crowd out the others, and every pair would look like a tie. So each pair keeps
  the same share of them as of its other cells. Within a run, each waits for the call before it.
- An edit of some answers, such as a model's worst, takes away the verdicts on just those. The rest
  then say little about them, so those cells are asked for again.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from rmo_async.journal.store import Journal
from rmo_async.oracles.oracle import Oracle, Verdict
from rmo_async.scheduler.queries import Ticket
from rmo_async.text import storable


def is_free(ticket: Ticket, oracle: Oracle) -> bool:
    """A comparison of two grades needs no call either, but its grades were paid for."""
    return isinstance(ticket.answer, Verdict) and not oracle.grades


@dataclass
class _Cells:
    free: list[Ticket] = field(default_factory=list)
    answered: int = 0
    """Of those that need a call."""
    unanswered: int = 0


class FreeShare:
    """Counts the cells that have been looked up, for each oracle and pair."""

    def __init__(self, oracles: Sequence[Oracle]) -> None:
        self._oracles = oracles
        self._named = defaultdict[tuple[int, ...], _Cells](_Cells)
        self._searched = defaultdict[tuple[int, ...], _Cells](_Cells)

    def add(self, ticket: Ticket, *, named: bool) -> None:
        """`named` is False for a cell that no stored name led to, but only a search of them all."""
        cells = (self._named if named else self._searched)[_oracle_and_pair(ticket)]
        if is_free(ticket, self._oracles[ticket.request.oracle]):
            cells.free.append(ticket)
        elif ticket.answer:
            cells.answered += 1
        else:
            cells.unanswered += 1

    def surplus(self, asked_again: Iterable[Ticket]) -> Iterator[Ticket]:
        """The free tickets that are beyond their share. Cells `asked_again` count as answered."""
        for ticket in asked_again:
            cells = self._named[_oracle_and_pair(ticket)]
            cells.answered, cells.unanswered = cells.answered + 1, cells.unanswered - 1
        answered, paid = Counter[int](), Counter[int]()
        for (oracle, *_), cells in self._named.items():
            answered[oracle] += cells.answered
            paid[oracle] += cells.answered + cells.unanswered
        for key in {*self._named, *self._searched}:
            oracle, parts = key[0], [self._named[key]]
            if (searched := self._searched[key]).answered:  # As when a model has been renamed.
                parts.append(searched)
            else:
                yield from searched.free
            if own_paid := sum(one.answered + one.unanswered for one in parts):
                share = sum(one.answered for one in parts) / own_paid
            else:  # Twins have only ties, and keep the share that the other pairs do.
                share = answered[oracle] / paid[oracle] if paid[oracle] else 1
            free = [ticket for one in parts for ticket in shuffled(one.free)]
            yield from free[round(share * len(free)) :]


def lost_to_edits(
    unanswered: Iterable[Ticket], found: Iterable[Ticket], journal: Journal, names: Sequence[str]
) -> list[Ticket]:
    """Those that had a verdict in a run, where that run's other verdicts on the pair still hold.

    If none of them holds, the judge or the whole model has changed, and the pair starts afresh.
    `names` are the oracles'.
    """
    by_cell = defaultdict[Hashable, list[Ticket]](list)  # A cell may be in several groups.
    for one in unanswered:
        by_cell[names[one.request.oracle], *one.pair.items, storable(str(one.pair.case))].append(
            one
        )
    if not by_cell:
        return []
    valid = {ticket.result.id for ticket in found if ticket.result}
    partly_valid: set[Hashable] = set()
    lost = defaultdict[Hashable, list[Ticket]](list)
    for run, result, oracle, left, right, case in journal.votes_by_run():
        pair_in_run = run, oracle, frozenset((left, right))
        if result in valid:
            partly_valid.add(pair_in_run)
        else:
            lost[pair_in_run] += by_cell.get((oracle, left, right, case), ())
    return [ticket for key in lost.keys() & partly_valid for ticket in lost[key]]


def shuffled(tickets: Iterable[Ticket]) -> list[Ticket]:
    """In an order that the job's seed fixes, so that the first few are a fair sample."""
    return sorted(tickets, key=lambda ticket: ticket.pair.seed)


def _oracle_and_pair(ticket: Ticket) -> tuple[int, ...]:
    return ticket.request.oracle, *sorted(ticket.request.pair)
