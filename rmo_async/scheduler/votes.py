"""What becomes of each answer: a reply for the method, a count of health, a row for reports."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

from rmo_async.findings import Interval
from rmo_async.journal.format import RETRIED
from rmo_async.journal.store import Journal, Result
from rmo_async.oracle import Oracle, Query, Verdict, overrides
from rmo_async.protocol import Reply, Request
from rmo_async.ranking import Health, Ranking, Stopped
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.money import Ledger
from rmo_async.scheduler.queries import cell_name
from rmo_async.scheduler.stopping import Ending
from rmo_async.unicode import storable

# An oracle has failed when its failures lead its verdicts by this many, or run on for this long.
FAILURES_AHEAD = 20
FAILURES_IN_A_ROW = 100
_ERRORS_SHOWN = 5
_Z_95 = 1.96
_NO_PROMPT = None, None


class ReplyBuilder:
    """Adds up the answers to one request after another."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._total = self._retried_total = 0.0
        self._verdicts = self._failed = self._epoch = self._retried = 0

    def add(self, request: Request, draws: int, answer: Result | Verdict) -> Reply | None:
        """The request's reply, once it has all its draws."""
        if isinstance(answer, Verdict):
            total, retried = answer.score * draws, False
        elif answer.flags or answer.total is None or draws < request.draws:
            self._epoch = max(self._epoch, answer.epoch)
            total, retried = answer.total or 0.0, bool(answer.flags & RETRIED)
        else:
            return Reply(request, answer.total, draws, 0, answer.epoch)
        if retried:
            self._retried += draws
            self._retried_total += total
        if retried or (isinstance(answer, Result) and answer.total is None):
            self._failed += draws
        else:
            self._total += total
            self._verdicts += draws
        if self._verdicts + self._failed < request.draws:
            return None
        counts = self._verdicts, self._failed, self._epoch, self._retried
        reply = Reply(request, self._total, *counts, self._retried_total)
        self._reset()
        return reply


class VoteRecorder:
    """Counts and records each answer once, however often it is asked for."""

    def __init__(self, job: Job, journal: Journal, ledger: Ledger, ending: Ending) -> None:
        self._oracles = job.oracles
        self._journal = journal
        self._ledger = ledger
        self._ending = ending
        self._cells: set[tuple[object, ...]] = set()
        self._texts: dict[tuple[object, ...], int | None] = {}
        self._has_texts = [overrides(one, "prompt_json", "answer_json") for one in job.oracles]
        self.checks = {oracle.name: HealthCheck(oracle) for oracle in job.oracles}
        self.places: dict[int, float] = {}
        """For each result, the place of the first ticket that it answered."""
        self.replaying = journal.last_earlier_result > 0

    def note(
        self,
        request: Request,
        query: Query,
        draws: int,
        answer: Result | Verdict,
        place: float = math.inf,
    ) -> None:
        oracle, journal = self._oracles[request.oracle], self._journal
        check = self.checks[oracle.name]
        if isinstance(answer, Result):
            result, total, retried, text = answer.id, answer.total, answer.flags & RETRIED, None
            if result not in self.places:
                self.places[result] = place
            elif request.case is None:
                return
        else:
            result, total, retried, text = None, answer.score * draws, 0, answer.reason
        name: Hashable = result
        if request.case is not None:
            name = request[:4]
            if (cell := (name, result)) in self._cells:
                return
            self._cells.add(cell)
        if total is not None:
            check.add_verdict(request[1:3], total, draws, oracle.lengths(query))
            if request.since or retried:
                check.recover(name, retried=bool(retried))
        elif isinstance(answer, Result):
            check.add_failure(name, text := journal.text(answer))
        if result and result > journal.last_earlier_result:
            self.replaying = False
            # A cell that failed before will often fail again, and says little of the oracle.
            if not request.since and check.add_call(failed=total is None):
                self._ending.stop("oracle-failed", check.complaint())
        elif result and total is not None:
            self._ledger.accounts[oracle.name].spend.reused += draws
        if journal.path:
            score = None if total is None else total / draws
            about = _NO_PROMPT if request.case is None else self._about(request, query, score)
            who = journal.run, oracle.name, query.left, query.right
            what = score, draws, result, text and storable(text)
            journal.votes.append(who + about[:2] + what + about[2:])

    def _about(self, request: Request, query: Query, score: float | None) -> tuple[Any, ...]:
        """The prompt, its task, its id in the user's files, and the ids of the three texts."""
        oracle, case = self._oracles[request.oracle], query.case
        task, source = oracle.task(case), oracle.source_id(case)
        texts: list[int | None] = [None] * 3
        if self._has_texts[request.oracle]:
            for number, item in enumerate((None, query.left, query.right)):
                if (name := (request.oracle, item, case)) not in self._texts:
                    value = (
                        oracle.answer_json(str(item), case) if number else oracle.prompt_json(case)
                    )
                    if value is None and score is None:  # A live answer may yet come.
                        continue
                    self._texts[name] = self._journal.put_text(value)
                texts[number] = self._texts[name]
        if source is not None and not (type(source) is int and abs(source) < 2**63):
            source = storable(str(source))
        about = cell_name(oracle, query)[2], task and storable(str(task)), source
        return (*about, *texts) if any(texts) else about


def how_it_ended(
    stopped: Stopped | None,
    cause: str | None,
    ranking: Ranking,
    checks: Mapping[str, "HealthCheck"],
) -> tuple[Stopped | None, str | None]:
    if stopped == "budget" and ranking.share_proven == 1:
        stopped, cause = "done", None
    for check in checks.values():
        if stopped in ("done", "budget") and check.failed_most(finished=stopped == "done"):
            return "oracle-failed", check.complaint()
    return stopped, cause


class HealthCheck:
    """Fed in the order asked. Failures often come back first, and would look like a majority."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._verdicts = self._ties = self._recovered = 0
        self._mended = Counter[str]()
        self._failures: dict[Hashable, str] = {}
        self._first: defaultdict[tuple[int, int], list[float]] = defaultdict(lambda: [0.0, 0])
        self._longer = [0.0, 0]
        self._ahead = self._in_a_row = 0

    def add_verdict(
        self, pair: tuple[int, int], score: float, draws: int, lengths: tuple[int, int] | None
    ) -> None:
        self._verdicts += draws
        if draws > 1:
            return  # A sum does not tell ties from split votes.
        if score == 0.5:
            self._ties += 1
            return
        first = self._first[pair]
        first[0] += score > 0.5
        first[1] += 1
        if lengths and lengths[0] != lengths[1]:
            self._longer[0] += (score > 0.5) == (lengths[0] > lengths[1])
            self._longer[1] += 1

    def add_failure(self, cell: Hashable, reason: str) -> None:
        self._failures[cell] = reason[:300]

    def recover(self, cell: Hashable, *, retried: bool) -> None:
        """The cell got its verdict at a later attempt, or in a later run."""
        if (reason := self._failures.pop(cell, None)) is not None:
            self._mended[reason] += 1
        self._recovered += retried or reason is not None

    def add_call(self, *, failed: bool) -> bool:
        """Count a cell's first purchase. True if the oracle now counts as failed."""
        self._ahead += 1 if failed else -1
        self._in_a_row = self._in_a_row + 1 if failed else 0
        return self._ahead >= FAILURES_AHEAD or self._in_a_row >= FAILURES_IN_A_ROW

    def failed_most(self, *, finished: bool) -> bool:
        """Unless the run finished, earlier runs' failures may just not have had their turn."""
        return len(self._failures) > self._verdicts and (finished or self._ahead > 0)

    def complaint(self) -> str:
        reason = Counter(self._failures.values()).most_common(1)[0][0]
        name, failures = self._oracle.name, len(self._failures)
        asked = failures + self._verdicts
        return f"Oracle {name!r} gave no verdict on {failures} of {asked} cells: {reason}"

    def health(self) -> Health:
        return Health(
            self._verdicts,
            self._ties,
            len(self._failures),
            self._first_wins(),
            _wilson(self._longer[0] / self._longer[1], self._longer[1])
            if self._longer[1]
            else None,
            dict((Counter(self._failures.values()) + self._mended).most_common(_ERRORS_SHOWN)),
            self._oracle.voters(),
            self._recovered,
        )

    def _first_wins(self) -> Interval | None:
        """A pair's two orders count equally, so that a better item shown first is no bias."""
        share = votes = 0.0
        for (left, right), (wins, count) in self._first.items():
            if left < right and (swapped := self._first.get((right, left))):
                # The number of votes, evenly split, that would give the same variance.
                worth = 4 / (1 / count + 1 / swapped[1])
                share += worth * (wins / count + swapped[0] / swapped[1]) / 2
                votes += worth
        return _wilson(share / votes, votes) if votes else None


def _wilson(share: float, votes: float) -> Interval:
    """Wilson's 95% interval."""
    pull = _Z_95**2 / votes
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(max(share * (1 - share), 0) * pull + pull**2 / 4) / (1 + pull)
    return Interval(
        share, max(min(centre - reach, share), 0.0), min(max(centre + reach, share), 1.0)
    )
