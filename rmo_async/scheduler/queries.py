"""Translates between a method's requests, an oracle's queries and the journal's keys."""

from collections.abc import Iterator
from hashlib import blake2b
from numbers import Real

import numpy as np

from rmo_async.budget import check_amount
from rmo_async.errors import BadVerdict, InputError, MethodError
from rmo_async.journal.store import CellName, Journal, Result
from rmo_async.oracles.oracle import Ballot, Oracle, Query, Verdict
from rmo_async.oracles.service import Service
from rmo_async.protocol import Request
from rmo_async.scheduler.job import Job
from rmo_async.stats.seeds import digest, hash_seed, nth_seed
from rmo_async.text import storable

_COMMON = {score: Verdict(score) for score in (0.0, 0.5, 1.0)}


class Queries:
    """Numbers each pair's fresh draws in the order asked, which makes their seeds repeatable."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._seeds: dict[tuple[int, ...], int] = {}
        self._drawn: dict[tuple[int, ...], int] = {}

    def expand(self, request: Request) -> Iterator[tuple[Query, int]]:
        """The calls that answer a request, each with its number of draws."""
        job, pair = self._job, request[:3]
        if pair not in self._seeds:
            self._seeds[pair] = self._pair_seed(request)
        seed = self._seeds[pair]
        index, left, right, case, draws = request[:5]
        view, names = job.views[index], (job.items[left], job.items[right])
        if view.finite:
            cases = view.cases(left, right)
            if case is None or draws != 1 or not 0 <= case < len(cases):
                raise MethodError(
                    f"{request}: oracle {view.name!r} has {len(cases)} cases for this pair. "
                    "Ask for one of them by position, with draws=1."
                )
            yield Query(*names, cases[case], nth_seed(seed, int(case))), 1
            return
        if case is not None or draws < 1:
            raise MethodError(f"{request}: oracle {view.name!r} takes no case, and draws >= 1.")
        first, draws = self._drawn.get(pair, 0), int(draws)
        self._drawn[pair] = first + draws
        if draws > 1 and job.oracles[index].bulk:
            yield Query(*names, None, nth_seed(seed, first)), draws
        else:
            for number in range(first, first + draws):
                yield Query(*names, None, nth_seed(seed, number)), 1

    def draw(self, request: Request, number: int) -> Query:
        """The pair's fresh draw of that number, which is not counted as asked."""
        names = self._job.items[request.left], self._job.items[request.right]
        return Query(*names, None, nth_seed(self._pair_seed(request), number))

    def _pair_seed(self, request: Request) -> int:
        job, (oracle, left, right) = self._job, request[:3]
        sizes = len(job.oracles), len(job.items), len(job.items)
        named = all(
            isinstance(position, int | np.integer) and 0 <= position < size
            for position, size in zip(request[:3], sizes, strict=True)
        )
        if left == right or not named:
            raise MethodError(
                f"{request} must name an oracle and two different items, by position."
            )
        return hash_seed(job.seed, job.oracles[oracle].name, job.items[left], job.items[right])


class VerdictKeys:
    """The journal's keys for one oracle. A change here makes users buy their verdicts again."""

    def __init__(self, oracle: Oracle, fingerprint: str | None = None) -> None:
        self._oracle = oracle
        fingerprint = oracle.fingerprint() if fingerprint is None else fingerprint
        self._prefix = hashed("verdict", str(oracle.version), fingerprint)

    def of(self, query: Query, draws: int = 1) -> bytes:
        draw = f"{query.seed} {draws}" if query.case is None else ""
        text = f"{draw}:{self._oracle.key(query)}"
        return blake2b(self._prefix + text.encode(errors="surrogatepass"), digest_size=16).digest()

    def unprepared(self, query: Query) -> bytes:
        """Where a cell's failure goes when there are no answers to make its real key from."""
        return hashed("unprepared", self._prefix, query[:3], query.case is None and query.seed)


def text_key(supplier: Service, key: str) -> bytes:
    return hashed("text", str(supplier.version), key)


def hashed(*parts: object) -> bytes:
    return digest(parts, 16)


def cell_name(oracle: Oracle, query: Query) -> CellName:
    return query.left, query.right, prompt_name(oracle, query.case)


def prompt_name(oracle: Oracle, case: object) -> str | None:
    prompt = None if case is None else oracle.prompt(case)
    return None if prompt is None else storable(str(prompt))


def still_counts(oracle: Oracle, journal: Journal, result: Result) -> bool:
    """False for a stored verdict of people whose votes are no longer wanted."""
    return not oracle.by_people or result.total is None or oracle.accepts(journal.ballots(result))


def checked_verdict(oracle: Oracle, query: Query, outcome: object, draws: int = 1) -> Verdict:
    """What `compare` returned, as a `Verdict` of plain numbers."""
    if type(outcome) is float and 0 <= outcome <= draws:
        return _COMMON.get(outcome) or Verdict(outcome)
    verdict = outcome if isinstance(outcome, Verdict) else None
    score = verdict.score if verdict else outcome
    if not (isinstance(score, Real | np.bool_) and 0 <= float(score) <= draws):
        raise BadVerdict(
            f"Oracle {oracle.name!r} returned {score!r:.80} for {query.left!r} against "
            f"{query.right!r}. A score must be a number from 0 to 1."
        )
    if verdict is None:
        return Verdict(float(score))
    try:
        check_amount("usd", verdict.usd)
        check_amount("input_tokens", verdict.input_tokens, whole=True)
        check_amount("output_tokens", verdict.output_tokens, whole=True)
    except InputError as error:
        raise BadVerdict(f"Oracle {oracle.name!r} returned a verdict whose {error}") from None
    return Verdict(
        float(score),
        None if verdict.usd is None else float(verdict.usd),
        int(verdict.input_tokens or 0),
        int(verdict.output_tokens or 0),
        None if verdict.reason is None else str(verdict.reason),
        [Ballot(str(voter), float(score), reason) for voter, score, reason in verdict.ballots],
    )
