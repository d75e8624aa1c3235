"""What becomes of each answer: a reply for the method, and a vote for the reports."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from rmo_async.journal.format import RETRIED, SAME_CALL, Row
from rmo_async.journal.results import MemoryJournal, StoredResult
from rmo_async.journal.store import Journal
from rmo_async.oracles.oracle import Oracle, Verdict, overrides
from rmo_async.protocol import CellId, Reply, Request
from rmo_async.scheduler.health import HealthCheck
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.money import Ledger
from rmo_async.scheduler.queries import Ticket, prompt_name
from rmo_async.text import storable


def reply_to(request: Request, tickets: Sequence[Ticket]) -> Reply:
    total = retried_total = 0.0
    verdicts = failed = retried = 0
    for ticket in tickets:
        if ticket.repeats_another:
            continue
        answer, draws = ticket.answer, ticket.draws
        if isinstance(answer, Verdict):
            total, verdicts = total + answer.score * draws, verdicts + draws
        elif answer is None or answer.total is None:
            failed += draws
        elif answer.flags & RETRIED:
            failed, retried = failed + draws, retried + draws
            retried_total += answer.total
        else:
            total, verdicts = total + answer.total, verdicts + draws
    return Reply(request, total, verdicts, failed, retried=retried, retried_total=retried_total)


def lone_reply(ticket: Ticket) -> Reply:
    """The reply that a request for this ticket alone would get."""
    request = ticket.request
    if ticket.draw is not None:
        request = request._replace(draws=ticket.draws, first_draw=ticket.draw)
    return reply_to(request, [ticket])


class VoteRecorder:
    """Counts and records each answer once, however often it is asked for."""

    def __init__(
        self, job: Job, journal: MemoryJournal, ledger: Ledger, on_failed: Callable[[str], object]
    ) -> None:
        """`on_failed` is told the cause when an oracle's failures should end the run."""
        self._job = job
        self._journal = journal
        self._ledger = ledger
        self._on_failed = on_failed
        self._file = journal if isinstance(journal, Journal) and journal.path else None
        self._noted: dict[Hashable, tuple[int, ...]] = {}
        """For each observation, the group in which it was first asked for."""
        self._judged: set[CellId] = set()
        self._answers: dict[tuple[object, ...], tuple[int | None, float | None]] = {}
        self._cases: dict[tuple[object, ...], tuple[Any, ...]] = {}
        self._has_texts = [overrides(one, "prompt_json", "answer_json") for one in job.oracles]
        self.checks = {oracle.name: HealthCheck(oracle) for oracle in job.oracles}
        self.results: set[int] = set()
        """The ids of the journal's results that have been noted."""
        self.replaying = journal.last_earlier_result > 0
        """True until a result of this run has been noted."""

    def note(self, ticket: Ticket) -> bool:
        """Count its answer, and store it as a vote. False if that has been done before."""
        request, answer, draws = ticket.request, ticket.answer, ticket.draws
        if (observation := ticket.observation) in self._noted:
            ticket.repeats_another = request.shown != self._noted[observation]
            return False
        self._noted[observation] = request.shown
        oracle = self._job.oracles[request.oracle]
        check = self.checks[oracle.name]
        assert answer is not None
        total: float | None
        if isinstance(answer, Verdict):
            total, text, retried = answer.score * draws, answer.reason, False
            if answer.score == 0.5 and not _was_graded(oracle, *ticket.pair[:3]):
                check.free_ties += draws
        else:
            total, retried = answer.total, bool(answer.flags & RETRIED)
            text = self._journal.text(answer) if total is None else None
            self._count_call(ticket, answer)
        if total is None:
            check.add_failure(text or "")
        else:
            check.add_verdict(request.pair, total, draws, oracle.lengths(ticket.pair), retried)
        if total is None and check.has_failed:
            self._on_failed(check.complaint())
        if self._file:
            self._put(self._file, ticket, None if total is None else total / draws, text)
        return True

    def has_noted(self, ticket: Ticket) -> bool:
        return ticket.observation in self._noted

    def _count_call(self, ticket: Ticket, result: StoredResult) -> None:
        index, failed = ticket.request.oracle, result.total is None
        again = result.id in self.results
        self.results.add(result.id)
        if result.id <= self._journal.last_earlier_result:
            account = self._ledger.accounts[self._job.oracles[index].name]
            account.spend.reused += 0 if failed else ticket.draws
            return
        self.replaying = False
        # A call counts once. One that failed before often fails again, through no new fault.
        if not (again or result.flags & SAME_CALL or (failed and result.flags & RETRIED)):
            self.checks[self._job.oracles[index].name].add_call(failed=failed)

    def _put(self, journal: Journal, ticket: Ticket, score: float | None, text: str | None) -> None:
        """Write one row of the table `votes`."""
        index, result = ticket.request.oracle, ticket.result
        left, right, case = ticket.pair[:3]
        about_case: Row = (None,) * 8  # The columns from `case_id` to `cluster`.
        grades: Row = ()
        if case is not None:
            names, task, cluster = self._about_case(journal, index, case)
            left_text, left_grade = self._about_answer(journal, index, left, case)
            right_text, right_grade = self._about_answer(journal, index, right, case)
            about_case = *names, left_text, right_text, task, cluster
            if left_grade is not None and right_grade is not None:
                grades = left_grade, right_grade
            if score is not None:
                self._judged.add(ticket.request.cell)
        # A paid verdict's reasons and group are in its row of `results`.
        shown = ticket.query.shown if score is None or not result else ()
        verdict = self._job.oracles[index].name, left, right, score, ticket.draws
        text_and_shown = text and storable(text), json.dumps(shown) if shown else None
        journal.put_vote((*verdict, result and result.id, *about_case, *text_and_shown, *grades))

    def _about_case(self, journal: Journal, index: int, case: Any) -> tuple[Any, ...]:
        """Its names (id, prompt, id in the user's files, and text's id), task and cluster."""
        if (index, case) not in self._cases:
            oracle = self._job.oracles[index]
            task, source = oracle.task(case), oracle.source_id(case)
            if source is not None and not (type(source) is int and abs(source) < 2**63):
                source = storable(str(source))
            for image in oracle.images(case):
                journal.put_image(image)
            names = storable(str(case)), prompt_name(oracle, case), source
            text = journal.put_text(oracle.prompt_json(case))
            labels = (None if x is None else storable(str(x)) for x in (task, oracle.cluster(case)))
            self._cases[index, case] = (*names, text), *labels
        return self._cases[index, case]

    def _about_answer(
        self, journal: Journal, index: int, item: str, case: Any
    ) -> tuple[int | None, float | None]:
        """Its text's id, and its grade."""
        oracle = self._job.oracles[index]
        if not (self._has_texts[index] or oracle.grades):
            return None, None
        text, grade = self._answers.get((index, item, case), (None, None))
        # A live answer that is not there yet, or its grade, may still come.
        if text is None:
            text = journal.put_text(oracle.answer_json(item, case))
            for image in oracle.images(case, item):
                journal.put_image(image)
        if oracle.grades and grade is None:
            grade = oracle.grades.of(item, case)
        self._answers[index, item, case] = text, grade
        return text, grade

    def answer_scores(
        self, score_of: Callable[[int, int, Hashable], float | None]
    ) -> Iterator[tuple[str, str, str, float]]:
        """The oracle, item, case and score of each answer that has a verdict."""
        job = self._job
        answers = {
            (index, item, job.views[index].cases(left, right)[position or 0])
            for index, left, right, position in self._judged
            for item in (left, right)
        }
        for index, item, case in answers:
            if (score := score_of(index, item, case)) is not None:
                yield job.oracles[index].name, job.items[item], storable(str(case)), float(score)


def _was_graded(oracle: Oracle, left: str, right: str, case: Any) -> bool:
    """A tie between two grades needs no call of its own, but it is a judge's verdict."""
    grades = oracle.grades
    return grades is not None and None not in (grades.of(left, case), grades.of(right, case))
