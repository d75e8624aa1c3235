"""What becomes of each answer: a reply for the method, and a vote for the reports."""

import math
from collections.abc import Hashable
from typing import Any

from rmo_async.journal.format import RETRIED
from rmo_async.journal.store import Journal, Result
from rmo_async.oracles.oracle import Query, Verdict, overrides
from rmo_async.protocol import Reply, Request
from rmo_async.scheduler.health import HealthCheck
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.money import Ledger
from rmo_async.scheduler.queries import prompt_name
from rmo_async.scheduler.stopping import Ending
from rmo_async.text import storable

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
            name = request.cell
            if (cell := (name, result)) in self._cells:
                return
            self._cells.add(cell)
        if total is not None:
            check.add_verdict(request.pair, total, draws, oracle.lengths(query))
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
        about = prompt_name(oracle, case), task and storable(str(task)), source
        return (*about, *texts) if any(texts) else about
