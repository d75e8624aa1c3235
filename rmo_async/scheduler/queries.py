"""Translates between a method's requests, an oracle's queries and the journal's keys."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise

import numpy as np

from rmo_async.errors import MethodError
from rmo_async.journal.results import CallName, StoredResult
from rmo_async.oracles.oracle import Oracle, Query, Verdict
from rmo_async.oracles.service import Service
from rmo_async.protocol import Request
from rmo_async.scheduler.call import Call
from rmo_async.scheduler.job import Job
from rmo_async.stats.seeds import digest, hash_seed, nth_seed
from rmo_async.text import storable


@dataclass(eq=False, slots=True)
class Ticket:
    """One judgment that a request needs, from being asked to being answered."""

    request: Request
    pair: Query
    """The query for just the two items that it compares, with their case and seed."""
    query: Query
    """What the call shows. It is `pair` unless that is a group, which may be made smaller."""
    draw: int | None = None
    """For an unlimited oracle, the number of its first draw among the pair's."""
    draws: int = 1
    place: int = 0
    """In the order asked."""
    key: bytes = b""
    """The key of the call that answers it."""
    answer: StoredResult | Verdict | None = None
    """From the journal, or the oracle's `known_verdict`."""
    call: Call | None = None
    started: float | None = None
    """When a worker took it up."""
    repeats_another: bool = False
    """True if its group was cut down to a call whose verdict another request has been given."""
    follows: "Ticket | None" = None
    """If its verdict needed no call, its oracle's last ticket before it that did need one."""

    @property
    def may_count(self) -> bool:
        """A verdict that needs no call, such as a tie of identical answers, waits for the call
        before it. Otherwise a run that is cut short would have far more than its share of them."""
        return bool(self.answer and (self.follows is None or self.follows.answer))

    @property
    def observation(self) -> Hashable:
        """Equal for tickets that have one and the same verdict, whichever requests asked for it."""
        # A draw's seed depends on the group as it was asked for, so two groups never share a draw.
        shown = self.query.shown if self.draw is None else self.request.shown
        return self.request[:4], shown, self.draw, self.draws

    @property
    def result(self) -> StoredResult | None:
        return self.answer if isinstance(self.answer, StoredResult) else None

    @property
    def has_stored_verdict(self) -> bool:
        return isinstance(self.answer, StoredResult) and self.answer.total is not None

    def show(self, items: tuple[str, ...]) -> None:
        shown = items if len(items) > 2 else ()
        self.query = self.query._replace(left=items[0], right=items[1], shown=shown)

    def call_name(self, oracle: Oracle) -> CallName:
        query = self.query
        prompt = prompt_name(oracle, query.case)
        return CallName(query.left, query.right, prompt, self.draw, query.shown, self.draws)


class Tickets:
    """Numbers each pair's fresh draws in the order asked, which makes their seeds repeatable."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._seeds: dict[tuple[object, ...], int] = {}
        self._drawn: dict[tuple[object, ...], int] = {}

    def of(self, request: Request) -> Iterator[Ticket]:
        job, (index, left, right, case, draws) = self._job, request[:5]
        route = (index, left, right, request.shown)
        if route not in self._seeds:
            self._seeds[route] = self._seed(request)
        seed, view = self._seeds[route], job.views[index]
        if view.finite:
            cases = view.cases(left, right)
            if case is None or draws != 1 or not 0 <= case < len(cases):
                raise MethodError(
                    f"{request}: oracle {view.name!r} has {len(cases)} cases for this pair. "
                    "Ask for one of them by position, with draws=1."
                )
            # A group's pairs may hold one case at different positions, and still share a call.
            number = hash_seed(str(cases[case])) if request.shown else int(case)
            yield self._ticket(request, cases[case], nth_seed(seed, number))
            return
        drawn, draws = self._drawn.get(route, 0), int(draws)
        first = drawn if request.first_draw is None else int(request.first_draw)
        if case is not None or draws < 1 or first < 0:
            raise MethodError(f"{request}: oracle {view.name!r} takes no case, and draws >= 1.")
        self._drawn[route] = max(drawn, first + draws)
        if job.oracles[index].bulk and not (request.shown or view.together):
            yield self._ticket(request, None, nth_seed(seed, first), first, draws)
        else:
            for number in range(first, first + draws):
                yield self._ticket(request, None, nth_seed(seed, number), number)

    def _ticket(
        self, request: Request, case: object, seed: int, draw: int | None = None, draws: int = 1
    ) -> Ticket:
        items = self._job.items
        pair = Query(items[request.left], items[request.right], case, seed)
        ticket = Ticket(request, pair, pair, draw, draws)
        if request.shown:
            ticket.show(tuple(items[item] for item in request.shown))
        return ticket

    def _seed(self, request: Request) -> int:
        job, (oracle, left, right) = self._job, request[:3]
        shown = request.shown or (left, right)
        limits = [(oracle, len(job.oracles)), *((item, len(job.items)) for item in shown)]
        named = all(isinstance(one, int | np.integer) and 0 <= one < size for one, size in limits)
        if not named or len(set(shown)) < len(shown):
            raise MethodError(
                f"{request} must name an oracle and two different items, by position."
            )
        most = max(job.views[oracle].answers_per_call, 2)
        if len(shown) > most or [one for one in shown if one in (left, right)] != [left, right]:
            raise MethodError(
                f"{request}: shown must hold left and then right, and at most {most} items."
            )
        return hash_seed(job.seed, job.sharing[oracle][0].name, *(job.items[x] for x in shown))


class VerdictKeys:
    """The journal's keys for one oracle. A change here makes users buy their verdicts again."""

    def __init__(self, oracle: Oracle, fingerprint: str | None = None) -> None:
        self._oracle = oracle
        fingerprint = oracle.fingerprint() if fingerprint is None else fingerprint
        self._prefix = hashed("verdict", str(oracle.version), fingerprint)
        self._last_group: tuple[Query | None, str] = None, ""

    def of(self, query: Query, draws: int = 1) -> bytes:
        """The call's key. For a pair, it is the verdict's too."""
        draw = f"{query.seed} {draws}" if query.case is None else ""
        text = f"{draw}:{self._group(query) if query.shown else self._oracle.key(query)}"
        return blake2b(self._prefix + text.encode(errors="surrogatepass"), digest_size=16).digest()

    def _group(self, query: Query) -> str:
        # Each of a group's pairs asks for this in turn.
        if query != self._last_group[0]:
            neighbours = (Query(*pair, query.case, query.seed) for pair in pairwise(query.shown))
            self._last_group = query, f"group {list(map(self._oracle.key, neighbours))}"
        return self._last_group[1]

    def unprepared(self, pair: Query) -> bytes:
        """Where a cell's failure goes when there are no answers to make its real key from."""
        return hashed("unprepared", self._prefix, pair[:3], pair.case is None and pair.seed)


def judgment_key(call_key: bytes, query: Query, left: str, right: str) -> bytes:
    """The key of the verdict on two of the items that a call shows."""
    if not query.shown:
        return call_key
    return call_key + b"%d>%d" % (query.shown.index(left), query.shown.index(right))


def text_key(supplier: Service, key: str) -> bytes:
    return hashed("text", str(supplier.version), key)


def hashed(*parts: object) -> bytes:
    return digest(parts, 16)


def prompt_name(oracle: Oracle, case: object) -> str | None:
    prompt = None if case is None else oracle.prompt(case)
    return None if prompt is None else storable(str(prompt))
